"""The `render` command."""

from pathlib import Path
from typing import Annotated

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.loading import loaded_models
from wamprobe_gym.cli.shared import SharedFlags, with_options
from wamprobe_gym.studies.videos.render import render_video


@with_options(render_video)
def render(
    shared: SharedFlags,
    output: Annotated[Path, typer.Option(help="The .mp4 or .gif to write.")],
    benchmark: flag.Benchmark = "blockpush",
    env: Annotated[str | None, typer.Option(help="Any Gymnasium id, in place of the benchmark.")] = None,
    task: Annotated[str | None, typer.Option(help="The LIBERO task; by default the first.")] = None,
    kind: Annotated[str, typer.Option(help="episode, branches, prediction, planning or failure.")] = "episode",
    model: Annotated[str | None, typer.Option(help="Who predicts, or who steers instead of the oracle.")] = None,
    size: Annotated[int | None, typer.Option(help="The side of each picture, in pixels.")] = None,
) -> None:
    """Write a video of an episode, of branches side by side, of predictions, of planning, or of a failure."""
    environment = next(iter(shared.environments(None if env else benchmark, env, task).values()))
    with shared.read() as options, loaded_models(model) as models:
        path = render_video(environment, output, kind, model=models[0] if models else None, size=size, **options)
    typer.echo(f"Wrote {path}")

"""The `render` command."""

from pathlib import Path
from typing import Annotated

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import environments
from wamprobe_gym.cli.loading import loaded_models


def render(
    output: Annotated[Path, typer.Option(help="The .mp4 or .gif to write.")],
    benchmark: flag.Benchmark = "blockpush",
    env: Annotated[str | None, typer.Option(help="Any Gymnasium id, in place of the benchmark.")] = None,
    env_kwargs: flag.EnvKwargs = None,
    kind: Annotated[str, typer.Option(help="episode, branches, prediction, planning or failure.")] = "episode",
    model: Annotated[str | None, typer.Option(help="Who predicts, or who steers instead of the oracle.")] = None,
    planner: flag.PlannerName = None,
    seed: flag.Seed = 0,
    size: Annotated[int | None, typer.Option(help="The side of each picture, in pixels.")] = None,
    task: Annotated[str | None, typer.Option(help="The LIBERO task; by default the first.")] = None,
    suite: flag.GoalSuite = None,
    horizon: Annotated[int | None, typer.Option(help="Steps in a branch, or in a plan.")] = None,
    steps: flag.Steps = None,
    execute_prefix: flag.Prefix = None,
) -> None:
    """Write a video of an episode, of branches side by side, of predictions, of planning, or of a failure."""
    from wamprobe_gym.studies.videos.render import render_video

    environment = next(iter(environments(None if env else benchmark, env, task, env_kwargs).values()))
    with loaded_models(model) as models:
        path = render_video(
            environment.given,
            output,
            kind,
            model=models[0] if models else None,
            planner=flag.planner_named(planner),
            seed=seed,
            size=size,
            env_kwargs=environment.kwargs,
            suite=suite,
            horizon=horizon,
            steps=steps,
            execute_prefix=execute_prefix,
        )
    typer.echo(f"Wrote {path}")

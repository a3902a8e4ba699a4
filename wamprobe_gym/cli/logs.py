"""The commands that write and check branch logs and data sets."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.shared import SharedFlags, with_options
from wamprobe_gym.harness.options import Options
from wamprobe_gym.logs.branch_log import BranchLog, read_shards
from wamprobe_gym.logs.datasets import export_dataset, validate_dataset
from wamprobe_gym.logs.reader import LogFolder
from wamprobe_gym.logs.writer import require_room_for_log
from wamprobe_gym.recording.plan import RecordingPlan
from wamprobe_gym.studies import record as recording
from wamprobe_gym.studies.benchmarks import reference_if_any
from wamprobe_gym.studies.record import stored_view, write_log


@with_options(recording.record)
def record(
    shared: SharedFlags,
    output: flag.Folder,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    task: flag.LiberoTask = None,
    history: Annotated[int | None, typer.Option(help="Steps of history to keep; by default 4, or the task's.")] = None,
    image_size: Annotated[
        str | None, typer.Option(help="Also store frames of this size, such as 64 or 96x128.")
    ] = None,
    camera: Annotated[list[str] | None, typer.Option(help="A camera of those frames. Repeatable.")] = None,
) -> None:
    """Write a branch log. After an interruption, the same command resumes."""
    sides = flag.numbers("--image-size", image_size and image_size.lower().replace("x", ","))
    view = stored_view(sides * 2 if len(sides) == 1 else sides or None, camera or ())
    envs = shared.environments(benchmark, env, task)
    targets = [(each, output / name if len(envs) > 1 else output) for name, each in envs.items()]
    for _, folder in targets:
        require_room_for_log(folder)
    with shared.working(output, resumes=False) as given:
        options = Options.of(given)
        for environment, folder in targets:
            plan = RecordingPlan.of(
                options.environment(environment),
                options.suite,
                options.contexts,
                options.seed,
                options.horizon,
                history,
            )
            with closing(plan.environment):
                plan.warn_if_slow()
                write_log(plan, folder, view, options)
            typer.echo(f"Wrote {plan.contexts:,} contexts of the {plan.suite} suite to {folder}")


@with_options(recording.record, only=("suite", "contexts", "seed", "horizon", "env_kwargs"))
def dataset_export(
    shared: SharedFlags, output: flag.File, benchmark: flag.Benchmark = "pointmass", task: flag.LiberoTask = None
) -> None:
    """Write contexts, candidates and true futures as JSON Lines, by default of the reference suite."""
    with shared.read() as given:
        options = Options.of(given)
    plans = [
        RecordingPlan.of(each, options.suite or reference_if_any(each), options.contexts, options.seed, options.horizon)
        for each in shared.environments(benchmark, None, task).values()
    ]

    def logs() -> Iterator[BranchLog]:
        for plan in plans:
            with closing(plan.environment):
                yield from map(replace(plan, watches_noise=False).record, plan.pieces())

    export_dataset(logs(), total := sum(plan.contexts for plan in plans), output)
    typer.echo(f"Wrote {total:,} contexts to {output}")


def dataset_validate(
    path: Annotated[Path, typer.Argument(help="A .jsonl data set, ours or WAMProbe 0.1's; or a log folder.")],
) -> None:
    """Check every record's checksum and shape."""
    if path.is_dir():
        typer.echo(f"{sum(map(len, read_shards(LogFolder(path)))):,} valid contexts in a branch log")
    else:
        typer.echo(validate_dataset(path))

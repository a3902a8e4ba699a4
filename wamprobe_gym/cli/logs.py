"""The commands that write and check branch logs and data sets."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import environments
from wamprobe_gym.cli.running import working

if TYPE_CHECKING:
    from wamprobe_gym.logs.recording import Recording


def record(
    output: flag.Folder,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 0,
    horizon: flag.Horizon = None,
    history: Annotated[int | None, typer.Option(help="Steps of history to keep; by default 4, or the task's.")] = None,
    image_size: Annotated[
        str | None, typer.Option(help="Also store frames of this size, such as 64 or 96x128.")
    ] = None,
    camera: Annotated[list[str] | None, typer.Option(help="A camera of those frames. Repeatable.")] = None,
    task: flag.Task = None,
    env_kwargs: flag.EnvKwargs = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
    cache_dir: flag.CacheDir = None,
) -> None:
    """Write a branch log. After an interruption, the same command resumes."""
    from wamprobe_gym.logs.writer import require_room_for_log
    from wamprobe_gym.studies.recording.plan import RecordingPlan
    from wamprobe_gym.studies.recording.record import stored_view, write_log

    sides = flag.numbers("--image-size", image_size and image_size.lower().replace("x", ","))
    view = stored_view(sides * 2 if len(sides) == 1 else sides or None, camera or ())
    envs = environments(benchmark, env, task, env_kwargs)
    targets = [(each, output / name if len(envs) > 1 else output) for name, each in envs.items()]
    for _, folder in targets:
        require_room_for_log(folder)
    with working(locals(), resumes=False) as options:
        for environment, folder in targets:
            plan = RecordingPlan.of(environment, suite, contexts, seed, horizon, history)
            with closing(plan.environment):
                plan.warn_if_slow()
                write_log(plan, folder, view, options)
            typer.echo(f"Wrote {plan.contexts:,} contexts of the {plan.suite} suite to {folder}")


def dataset_export(
    output: flag.File,
    benchmark: flag.Benchmark = "pointmass",
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 0,
    horizon: flag.Horizon = None,
    task: flag.Task = None,
) -> None:
    """Write contexts, candidates and true futures as JSON Lines, by default of the reference suite."""
    from wamprobe_gym.core.seeding import require_seed
    from wamprobe_gym.logs.datasets import export_dataset
    from wamprobe_gym.studies.benchmarks import reference_if_any
    from wamprobe_gym.studies.recording.plan import RecordingPlan

    envs = list(environments(benchmark, task=task).values())
    plans = [
        RecordingPlan.of(each, suite or reference_if_any(each), contexts, require_seed(seed), horizon) for each in envs
    ]

    def logs() -> Iterator["Recording"]:
        for plan in plans:
            with closing(plan.environment):
                yield from map(replace(plan, watches_noise=False).record, plan.pieces())

    export_dataset(logs(), total := sum(plan.contexts for plan in plans), output)
    typer.echo(f"Wrote {total:,} contexts to {output}")


def dataset_validate(
    path: Annotated[Path, typer.Argument(help="A .jsonl data set, ours or WAMProbe 0.1's; or a log folder.")],
) -> None:
    """Check every record's checksum and shape."""
    from wamprobe_gym.logs.datasets import validate_dataset
    from wamprobe_gym.logs.reader import LogFolder

    if path.is_dir():
        typer.echo(f"{sum(map(len, LogFolder(path))):,} valid contexts in a branch log")
    else:
        typer.echo(validate_dataset(path))

"""The commands that write and check branch logs and data sets."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import environments, outputs, reference_if_any
from wamprobe_gym.cli.running import working

if TYPE_CHECKING:
    from wamprobe_gym.core.log import BranchLog


def record(
    output: flag.Folder,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 7,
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
) -> None:
    """Write a branch log. After an interruption, the same command resumes."""
    from wamprobe_gym.core.log_writer import require_room_for_log
    from wamprobe_gym.studies.recipe import Recipe
    from wamprobe_gym.studies.record import stored_view, write_log

    sides = flag.numbers("--image-size", image_size and image_size.lower().replace("x", ","))
    view = stored_view(sides * 2 if len(sides) == 1 else sides or None, camera or ())
    targets = outputs(output, environments(benchmark, env, task, env_kwargs))
    for _, folder in targets:
        require_room_for_log(folder)
    with working(output, workers, scheduler) as executor:
        for environment, folder in targets:
            recipe = Recipe.of(environment, suite, contexts, seed, horizon, history)
            with closing(recipe.environment):
                write_log(recipe, folder, view, executor)
            typer.echo(f"Wrote {recipe.contexts:,} contexts of the {recipe.suite} suite to {folder}")


def dataset_export(
    output: flag.File,
    benchmark: flag.Benchmark = "pointmass",
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 7,
    horizon: flag.Horizon = None,
    task: flag.Task = None,
) -> None:
    """Write contexts, candidates and true futures as JSON Lines, by default of the reference suite."""
    from wamprobe_gym.studies.datasets import export_dataset
    from wamprobe_gym.studies.recipe import Recipe

    envs = list(environments(benchmark, task=task).values())
    recipes = [Recipe.of(each, suite or reference_if_any(each), contexts, seed, horizon) for each in envs]

    def logs() -> Iterator["BranchLog"]:
        for recipe in recipes:
            with closing(recipe.environment):
                yield from map(replace(recipe, watches_noise=False).record, recipe.pieces())

    export_dataset(logs(), total := sum(recipe.contexts for recipe in recipes), output)
    typer.echo(f"Wrote {total:,} contexts to {output}")


def dataset_validate(
    path: Annotated[Path, typer.Argument(help="A .jsonl data set, ours or WAMProbe 0.1's; or a log folder.")],
) -> None:
    """Check every record's checksum and shape."""
    from wamprobe_gym.core.log_reader import LogFolder
    from wamprobe_gym.studies.datasets import validate_dataset

    if path.is_dir():
        typer.echo(f"{sum(map(len, LogFolder(path))):,} valid contexts in a branch log")
    else:
        typer.echo(validate_dataset(path))

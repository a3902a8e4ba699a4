"""The commands that write and read logs, runs, data sets and releases."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.running import publish, working
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.storage.atomic import write_file

if TYPE_CHECKING:
    from wamprobe_gym.core.log import BranchLog

Run = Annotated[Path, typer.Argument(help="A run folder, ours or WAMProbe 0.1's, or its summary.json.")]
Resamples = Annotated[int | None, typer.Option(help="Of the bootstrap; by default the run's.")]
BootstrapSeed = Annotated[int | None, typer.Option(help="Of the bootstrap; by default the run's.")]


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
    from wamprobe_gym.studies.recipe import Recipe
    from wamprobe_gym.studies.record import stored_view, write_log

    sides = flag.numbers("--image-size", image_size and image_size.lower().replace("x", ","))
    view = stored_view(sides * 2 if len(sides) == 1 else sides or None, camera or ())
    with working(output, workers, scheduler) as executor:
        for environment, folder in flag.outputs(output, flag.environments(benchmark, env, task, env_kwargs)):
            recipe = Recipe.of(environment, suite, contexts, seed, horizon, history)
            with closing(recipe.environment):
                write_log(recipe, recipe.pieces(), folder, view, executor)
            typer.echo(f"Wrote {recipe.contexts:,} contexts of the {recipe.suite} suite to {folder}")


def report(run: Run, output: flag.Folder, resamples: Resamples = None, seed: BootstrapSeed = None) -> None:
    """Write a run's four files again from its rows."""
    from wamprobe_gym.studies.run_folder import load_run, resampled

    publish(resampled(load_run(run), resamples, seed), output)


def compare(
    left: Run,
    right: Run,
    left_model: Annotated[str, typer.Option(help="A model of the left run.")],
    right_model: Annotated[str, typer.Option(help="A model of the right run.")],
    metric: Annotated[str, typer.Option(help="A metric id, such as state_fde.")],
    output: Annotated[Path | None, typer.Option(help="Also write the comparison to this JSON file.")] = None,
    resamples: Resamples = None,
    seed: BootstrapSeed = None,
) -> None:
    """Compare two models on the same contexts, with a paired interval."""
    from wamprobe_gym.reports.content import figure
    from wamprobe_gym.studies.comparison import Comparison, paired_comparison
    from wamprobe_gym.studies.run_folder import load_run, resampled

    first = resampled(load_run(left), resamples, seed)
    found = Comparison.of(
        paired_comparison(first, left_model, first if right == left else load_run(right), right_model, metric)
    )
    typer.echo(
        f"{metric}: {left_model} {figure(found.left)} - {right_model} {figure(found.right)} = {figure(found.estimate)} "
        f"(95% interval {figure(found.lower)} to {figure(found.upper)}; "
        f"{found.contexts:,} contexts paired by {found.paired_by})"
    )
    if found.paired_by != "content":
        typer.echo(
            "Note: a run of WAMProbe 0.1 has no content fingerprint, so the pairing rests on ids alone. "
            "Check that both runs used the same seed and horizon."
        )
    if output is not None:
        typer.echo(f"Wrote {write_file(output, found.to_bytes())}")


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

    envs = list(flag.environments(benchmark, task=task).values())
    recipes = [Recipe.of(each, suite or flag.reference_if_any(each), contexts, seed, horizon) for each in envs]

    def logs() -> Iterator["BranchLog"]:
        for recipe in recipes:
            with closing(recipe.environment):
                yield from map(recipe.record, recipe.pieces())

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


def release_audit(
    dist: Annotated[Path, typer.Argument(help="A folder with one wheel and one sdist.")] = Path("dist"),
    source: Annotated[Path, typer.Option(help="The git checkout that they were built from.")] = Path(),
    output: Annotated[Path | None, typer.Option(help="By default release-audit.json beside the archives.")] = None,
) -> None:
    """Check that the archives hold exactly the committed package, and record their hashes with that commit."""
    from wamprobe_gym.studies.release import audit_release

    if not dist.is_dir():
        raise WamprobeError(f"there is no folder {dist}; build the archives with make dist")
    audit = audit_release(dist, source)
    for artifact in audit.artifacts:
        typer.echo(f"{artifact.sha256}  {artifact.name}")
    typer.echo(
        f"Both match commit {audit.commit}. Wrote {write_file(output or dist / 'release-audit.json', audit.to_bytes())}"
    )

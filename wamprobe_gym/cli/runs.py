"""The commands that read run folders."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.running import publish, working
from wamprobe_gym.core.errors import WamprobeError, require_choice
from wamprobe_gym.evaluators.catalog import OPEN_LOOP_METRICS
from wamprobe_gym.reports.export import export_table
from wamprobe_gym.reports.numbers import figure
from wamprobe_gym.results.comparison import Comparison, paired_comparison
from wamprobe_gym.results.folder import load_run
from wamprobe_gym.results.result import Result
from wamprobe_gym.storage.atomic import write_file
from wamprobe_gym.storage.replacing import require_replaceable_file
from wamprobe_gym.studies.benchmarks import OPEN_LOOP

RunFolder = Annotated[Path, typer.Argument(help="A run folder, ours or WAMProbe 0.1's, or its summary.json.")]
Resamples = Annotated[int | None, typer.Option(help="Of the bootstrap; by default the run's.")]
BootstrapSeed = Annotated[int | None, typer.Option(help="Of the bootstrap; by default the run's.")]


def report(run: RunFolder, output: flag.Folder, resamples: Resamples = None, seed: BootstrapSeed = None) -> None:
    """Write a run's files again from its rows."""
    with working(output):
        publish(output, lambda: Result(load_run(run).resampled(resamples, seed)))


def compare(
    left: RunFolder,
    right: RunFolder,
    left_model: Annotated[str, typer.Option(help="A model of the left run.")],
    right_model: Annotated[str, typer.Option(help="A model of the right run.")],
    metric: Annotated[str, typer.Option(help="A metric id, such as state_fde.")],
    output: Annotated[Path | None, typer.Option(help="Also write the comparison to this JSON file.")] = None,
    resamples: Resamples = None,
    seed: BootstrapSeed = None,
    differing: Annotated[
        list[str] | None, typer.Option(help="A setting in which the runs may differ, such as planner. Repeatable.")
    ] = None,
) -> None:
    """Compare two models on the same contexts, with a paired interval."""
    if output is not None:
        require_replaceable_file(output, "a comparison", '"left_model"')
    first = load_run(left).resampled(resamples, seed)
    second = first if right == left else load_run(right)
    if metric in OPEN_LOOP_METRICS and metric not in first.columns and (left / OPEN_LOOP).is_dir():
        raise WamprobeError(f"{left} is a closed-loop run; {metric} is in {left / OPEN_LOOP}")
    found = Comparison.of(paired_comparison(first, left_model, second, right_model, metric, differing or ()))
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


def across(
    runs: Annotated[list[Path], typer.Argument(help="Run folders to pool.")],
    method: Annotated[list[str], typer.Option(help="NAME=ID,ID,ID: a method and its seeds' model ids. Repeatable.")],
    metric: Annotated[list[str] | None, typer.Option(help="Only this metric. Repeatable.")] = None,
    against: Annotated[str | None, typer.Option(help="Give each other method's lead over this one.")] = None,
    aggregate: Annotated[str, typer.Option(help="mean or iqm.")] = "mean",
    output: Annotated[Path | None, typer.Option(help="A .tex or .csv file to write.")] = None,
) -> None:
    """Sum up methods over their training seeds, and over tasks."""
    methods: dict[str, Any] = {}
    for name, equals, ids in (each.partition("=") for each in method):
        if not equals or name in methods:
            raise WamprobeError(f"--method takes NAME=ID,ID,ID, once for each name; not {name!r}")
        methods[name] = [each.strip() for each in ids.split(",")]
    first, *others = map(Result.load, runs)
    table = first.across(methods, against=against, others=others, aggregate=aggregate)
    for name in metric or ():
        require_choice("metric", name, table.metric.unique())
    table = table[table.metric.isin(metric)] if metric else table
    typer.echo(table.to_string(index=False, float_format="{:.3g}".format))
    if output is not None:
        typer.echo(f"Wrote {export_table(table, output)}")

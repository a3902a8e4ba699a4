"""The commands behind a paper's tables. Each imports its study late, so that --help is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import environments, parsed_kwargs
from wamprobe_gym.cli.loading import load_function, loaded_models
from wamprobe_gym.cli.running import publish, working
from wamprobe_gym.core.errors import WamprobeError, require_choice

OneModel = Annotated[str, typer.Option("--model", help="FILE.py:NAME, MODULE:NAME or ws://HOST:PORT.")]


def robustness(
    model: OneModel,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    variations: Annotated[
        str | None,
        typer.Option(help="A JSON object of names with arguments for gym.make; by default each factor alone."),
    ] = None,
    episodes: Annotated[int | None, typer.Option(help="For each variation; by default as in diagnose.")] = None,
    contexts: Annotated[int | None, typer.Option(help="For each variation; by default as in diagnose.")] = None,
    output: flag.Folder = Path("runs/robustness"),
    seed: flag.Seed = 0,
    planner: flag.PlannerName = None,
    policy: flag.Policy = None,
    execute_prefix: flag.Prefix = None,
    horizon: flag.PlanHorizon = None,
    steps: flag.Steps = None,
    task: flag.Task = None,
    env_kwargs: flag.EnvKwargs = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
    non_finite: flag.NonFinite = "raise",
    samples: flag.Samples = 8,
    resamples: flag.Resamples = 1000,
) -> None:
    """Change the physics and the looks, and say which change hurts your model most."""
    from wamprobe_gym.studies.benchmarks import for_each
    from wamprobe_gym.studies.closed_loop.options import LoopOptions
    from wamprobe_gym.studies.robustness import Robustness

    envs, example = environments(benchmark, env, task, env_kwargs), '{"slow": {"physics": {"speed": 0.1}}}'
    listed = None if variations is None else parsed_kwargs(variations, "--variations", example)
    with working(locals()) as options, loaded_models(model) as models, loaded_models(policy) as policies:
        loop = LoopOptions(flag.planner_named(planner, policies), episodes, execute_prefix, horizon, steps)
        publish(output, for_each(envs, lambda each: Robustness(models[0], each, listed, contexts, loop, options).run))


def rank_policies(
    model: OneModel,
    policy: Annotated[list[str], typer.Option(help="A policy, named as a model is. Give two or more.")],
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    episodes: Annotated[int | None, typer.Option(help="By default 100, or 5 on LIBERO.")] = None,
    success: Annotated[
        str | None, typer.Option(help="FILE.py:NAME of a function that judges predicted frames.")
    ] = None,
    output: flag.Folder = Path("runs/policies"),
    seed: flag.Seed = 0,
    execute_prefix: flag.Prefix = None,
    steps: flag.Steps = None,
    stop_at_success: flag.StopAtSuccess = False,
    task: flag.Task = None,
    env_kwargs: flag.EnvKwargs = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
    non_finite: flag.NonFinite = "raise",
    resamples: flag.Resamples = 1000,
) -> None:
    """Run policies in the real env and inside your model, and say how well the two agree."""
    from wamprobe_gym.studies.benchmarks import for_each
    from wamprobe_gym.studies.closed_loop.options import LoopOptions
    from wamprobe_gym.studies.imagined.policies import PolicyRanking

    envs, judge = environments(benchmark, env, task, env_kwargs), load_function(success) if success else None
    loop = LoopOptions(None, episodes, execute_prefix, steps=steps, stop_at_success=stop_at_success)
    with working(locals()) as options, loaded_models(model) as models, loaded_models(policy) as policies:
        publish(output, for_each(envs, lambda each: PolicyRanking(policies, models[0], each, judge, loop, options).run))


def libero_suite(
    suite: Annotated[str, typer.Option(help="libero_spatial, libero_object, libero_goal, libero_10 or libero_90.")],
    protocol: Annotated[str, typer.Option(help="openpi, openvla, lerobot or starwam.")],
    model: flag.Models = None,
    tasks: Annotated[str | None, typer.Option(help="Only these of its tasks, such as 0,3.")] = None,
    episodes: Annotated[int | None, typer.Option(help="Of each task; by default the protocol's.")] = None,
    output: flag.Folder = Path("runs/libero-suite"),
    seed: flag.Seed = 0,
    planner: flag.PlannerName = None,
    policy: flag.Policy = None,
    env_kwargs: flag.EnvKwargs = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
) -> None:
    """Play every task of a LIBERO suite as another project's evaluation does."""
    from wamprobe_gym.studies.closed_loop.options import LoopOptions
    from wamprobe_gym.studies.libero_suite import LiberoSuite

    numbers, kwargs = None if tasks is None else flag.numbers("--tasks", tasks), parsed_kwargs(env_kwargs)
    with working(locals()) as options, loaded_models(model) as models, loaded_models(policy) as policies:
        options.env_kwargs, loop = kwargs, LoopOptions(flag.planner_named(planner, policies), episodes)
        publish(output, LiberoSuite(models, suite, protocol, numbers, loop, options).run)


def across(
    runs: Annotated[list[Path], typer.Argument(help="Run folders to pool.")],
    method: Annotated[list[str], typer.Option(help="NAME=ID,ID,ID: a method and its seeds' model ids. Repeatable.")],
    metric: Annotated[list[str] | None, typer.Option(help="Only this metric. Repeatable.")] = None,
    against: Annotated[str | None, typer.Option(help="Give each other method's lead over this one.")] = None,
    aggregate: Annotated[str, typer.Option(help="mean or iqm.")] = "mean",
    output: Annotated[Path | None, typer.Option(help="A .tex or .csv file to write.")] = None,
) -> None:
    """Sum up methods over their training seeds, and over tasks."""
    from wamprobe_gym.reports.export import export_table
    from wamprobe_gym.results.result import Result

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


COMMANDS = (robustness, rank_policies, libero_suite, across)

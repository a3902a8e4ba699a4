"""The commands that run one study on each env that they name."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import parsed_kwargs
from wamprobe_gym.cli.loading import load_named, loaded_models
from wamprobe_gym.cli.running import publish
from wamprobe_gym.cli.shared import SharedFlags, with_options
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.results.result import Result
from wamprobe_gym.studies import diagnosis, policies, ranking
from wamprobe_gym.studies.action_chunks import evaluate_action_chunks
from wamprobe_gym.studies.benchmarks import for_each
from wamprobe_gym.studies.libero_suite import evaluate_libero_suite
from wamprobe_gym.studies.robustness import evaluate_robustness


def _run_on_each(
    shared: SharedFlags,
    env_flags: Sequence[str | None],
    output: Path,
    names: Sequence[str] | str | None,
    study: Callable[..., Result],
) -> None:
    """`study(models, env, **options)`."""
    if not names:
        raise WamprobeError("name a model with --model")
    envs = shared.environments(*env_flags)
    with shared.working(output) as options, loaded_models(names) as models:
        publish(output, for_each(envs, lambda each: partial(study, models, each, **options)))


@with_options(diagnosis.diagnose)
def diagnose(
    shared: SharedFlags,
    model: flag.ModelNames = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    task: flag.LiberoTask = None,
    output: flag.Folder = Path("runs/diagnose"),
) -> None:
    """Say whether your models control and, if one doesn't, why."""
    _run_on_each(shared, (benchmark, env, task), output, model, diagnosis.diagnose)


@with_options(ranking.rank_models)
def rank_models(
    shared: SharedFlags,
    model: flag.ModelNames = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    task: flag.LiberoTask = None,
    budget: Annotated[int, typer.Option(help="The most episodes to play, over all models.")] = 240,
    output: flag.Folder = Path("runs/ranking"),
) -> None:
    """Race your models on the same starts, to find the one that controls best."""
    study = partial(ranking.rank_models, budget=budget)
    _run_on_each(shared, (benchmark, env, task), output, model, study)


@with_options(evaluate_robustness)
def robustness(
    shared: SharedFlags,
    model: flag.OneModel,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    task: flag.LiberoTask = None,
    variations: Annotated[
        str | None,
        typer.Option(help="A JSON object of names with arguments for gym.make; by default each factor alone."),
    ] = None,
    output: flag.Folder = Path("runs/robustness"),
) -> None:
    """Change the physics and the looks, and say which change hurts your model most."""
    example = '{"slow": {"physics": {"speed": 0.1}}}'
    listed = None if variations is None else parsed_kwargs(variations, "--variations", example)
    _run_on_each(
        shared,
        (benchmark, env, task),
        output,
        model,
        lambda models, each, **options: evaluate_robustness(*models, each, listed, **options),
    )


@with_options(policies.rank_policies)
def rank_policies(
    shared: SharedFlags,
    model: flag.OneModel,
    policy: Annotated[list[str], typer.Option(help="A policy, named as a model is. Give two or more.")],
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    task: flag.LiberoTask = None,
    success: Annotated[
        str | None, typer.Option(help="FILE.py:NAME of a function that judges predicted frames.")
    ] = None,
    output: flag.Folder = Path("runs/policies"),
) -> None:
    """Run policies in the real env and inside your model, and say how well the two agree."""
    judge = load_named(success) if success else None

    def study(models: Sequence[Model], each: EnvHandle, **options: Any) -> Result:
        return policies.rank_policies(models[1:], models[0], each, success=judge, **options)

    _run_on_each(shared, (benchmark, env, task), output, [model, *policy], study)


@with_options(evaluate_action_chunks)
def experiment_report(
    shared: SharedFlags,
    model: flag.ModelNames = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    task: flag.LiberoTask = None,
    seeds: Annotated[int, typer.Option(help="Chunks to draw at each context.")] = 3,
    setting: Annotated[list[str] | None, typer.Option(help="An inference setting, such as nfe=4. Repeatable.")] = None,
    prefixes: Annotated[str | None, typer.Option(help="Steps of each chunk to execute, such as 8,16,32.")] = None,
    output: flag.Folder = Path("runs/experiment"),
) -> None:
    """Run action-chunk models over contexts, seeds, settings and prefixes, and report on their chunks."""
    steps, settings = flag.numbers("--prefixes", prefixes), list(map(flag.setting, setting or ()))
    study = partial(evaluate_action_chunks, prefixes=steps, seeds=seeds, settings=settings)
    _run_on_each(shared, (benchmark, env, task), output, model, study)


@with_options(evaluate_libero_suite)
def libero_suite(
    shared: SharedFlags,
    suite: Annotated[str, typer.Option(help="libero_spatial, libero_object, libero_goal, libero_10 or libero_90.")],
    protocol: Annotated[str, typer.Option(help="openpi, openvla, lerobot or starwam.")],
    model: flag.ModelNames = None,
    tasks: Annotated[str | None, typer.Option(help="Only these of its tasks, such as 0,3.")] = None,
    output: flag.Folder = Path("runs/libero-suite"),
) -> None:
    """Play every task of a LIBERO suite as another project's evaluation does."""
    numbers = None if tasks is None else flag.numbers("--tasks", tasks)
    with shared.working(output) as options, loaded_models(model) as models:
        publish(output, partial(evaluate_libero_suite, models, suite, protocol, tasks=numbers, **options))


COMMANDS = (diagnose, rank_models, robustness, rank_policies, libero_suite, experiment_report)

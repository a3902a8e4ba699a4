"""The commands in which models act."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.loading import loaded_models
from wamprobe_gym.cli.running import publish, working
from wamprobe_gym.core.errors import ModelError, WamprobeError, require_choice
from wamprobe_gym.storage.atomic import write_file

if TYPE_CHECKING:
    from wamprobe_gym.studies.environment import Environment

FINISHED = "finished-episodes.jsonl"


def require_able_to_steer(models: list[Any], environment: Environment, planner: Any, prefix: int | None) -> None:
    """Refuse now what closed loop would refuse after the open-loop run."""
    from wamprobe_gym.wrappers.controller import Controller

    for model in models:
        Controller.of(model, environment.simulator.task, planner, None, prefix)


def play_and_publish(models: list[Any], environment: Environment, folder: Path, **settings: Any) -> None:
    """Closed loop for the models and the baselines. If a model fails, the finished episodes are written."""
    from wamprobe_gym.studies.closed_loop import evaluate_closed_loop
    from wamprobe_gym.studies.evaluate import environment_baselines

    # The baselines give the comparison with offline metrics its range. They are left out where that would take
    # far longer than the models themselves: with a slow simulator, and the noisy one under a sampling planner.
    is_quick = settings["suite"] is not None and settings["planner"] is None
    beside = environment_baselines(environment, False) if environment.simulator.vectorised or not models else []
    beside = [model for model in beside if is_quick or not model.capabilities.stochastic]
    environment.close()
    try:
        result = evaluate_closed_loop([*models, *beside], environment.given, env_kwargs=environment.kwargs, **settings)
    except ModelError as error:
        if error.finished is None or error.finished.empty:
            raise
        path = write_file(
            folder / FINISHED,
            error.finished.to_json(orient="records", lines=True, double_precision=15).encode(),
        )
        raise ModelError(f"{error}; the {len(error.finished)} finished episodes are in {path}") from error
    publish(result, folder)
    (folder / FINISHED).unlink(missing_ok=True)


def closed_loop_study(
    benchmark: flag.Benchmarks = "all",
    model: flag.Models = None,
    suite: Annotated[
        str | None, typer.Option(help="reference, or random starts; by default reference where it can rank.")
    ] = None,
    contexts: Annotated[int | None, typer.Option(help="How many episodes.")] = None,
    seed: flag.Seed = 7,
    planner: flag.PlannerName = None,
    policy: flag.Policy = None,
    control_steps: Annotated[int | None, typer.Option(help="Steps in an episode.")] = None,
    execute_prefix: flag.Prefix = None,
    budgets: flag.Budgets = None,
    resamples: Annotated[int, typer.Option(help="Of the bootstrap.")] = 1000,
    output: flag.Folder = Path("runs/closed-loop"),
    task: flag.Task = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
) -> None:
    """Let the baselines and your models steer, and set their offline metrics against their returns."""
    from wamprobe_gym.studies.evaluate import profile_with_baselines

    require_choice("suite", suite or "random", ("reference", "random"))
    settings: dict[str, Any] = {
        "budgets": flag.numbers("--budgets", budgets),
        "seed": seed,
        "steps": control_steps,
        "execute_prefix": execute_prefix,
        "resamples": resamples,
        "cache_dir": cache_dir,
    }
    with (
        working(output, workers, scheduler) as executor,
        loaded_models(model) as models,
        loaded_models(policy) as policies,
    ):
        settings["planner"] = flag.planner_named(planner, policies)
        for environment, folder in flag.outputs(output, flag.study_environments(benchmark, task)):
            spec = environment.simulator.task
            calibrates = suite == "reference" or (suite is None and "reference" in spec.suites and spec.policy is None)
            start = "reference" if calibrates else None
            offline = profile_with_baselines(models, [environment], start, None, seed, None, cache_dir, executor)
            episodes = 12 if contexts is None and calibrates else contexts
            play_and_publish(
                models,
                environment,
                folder,
                suite=start,
                episodes=episodes,
                offline=offline,
                executor=executor,
                **settings,
            )


def _setting(text: str) -> dict[str, Any]:
    setting = {}
    for part in text.split(","):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not name.isidentifier():
            raise WamprobeError(f"--setting takes NAME=VALUE, once for each value, not {text!r}")
        setting[name] = value
        with suppress(ValueError):
            setting[name] = json.loads(value)
    return setting


def experiment_report(
    model: flag.Models = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 7,
    seeds: Annotated[int, typer.Option(help="Chunks to draw at each context.")] = 3,
    setting: Annotated[list[str] | None, typer.Option(help="An inference setting, such as nfe=4. Repeatable.")] = None,
    prefixes: Annotated[str | None, typer.Option(help="Steps of each chunk to execute, such as 8,16,32.")] = None,
    output: flag.Folder = Path("runs/experiment"),
    task: flag.Task = None,
    env_kwargs: flag.EnvKwargs = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
) -> None:
    """Run action-chunk models over contexts, seeds, settings and prefixes, and report on their chunks."""
    from wamprobe_gym.studies.action_chunks import evaluate_action_chunks

    if not model:
        raise WamprobeError("name an action-chunk model with --model")
    matrix: dict[str, Any] = {
        "seeds": seeds,
        "settings": list(map(_setting, setting or ())),
        "seed": seed,
        "prefixes": flag.numbers("--prefixes", prefixes),
        "suite": suite,
        "contexts": contexts,
        "cache_dir": cache_dir,
    }
    envs = flag.environments(benchmark, env, task, env_kwargs)
    with working(output, workers, scheduler) as executor, loaded_models(model) as models:
        for environment, folder in flag.outputs(output, envs):
            publish(
                evaluate_action_chunks(
                    models, environment.given, env_kwargs=environment.kwargs, executor=executor, **matrix
                ),
                folder,
            )

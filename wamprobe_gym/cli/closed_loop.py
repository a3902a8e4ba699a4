"""Closed loop on the command line."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import outputs, study_environments
from wamprobe_gym.cli.loading import loaded_models
from wamprobe_gym.cli.running import run_and_publish, studying
from wamprobe_gym.core.errors import ModelError, require_choice

if TYPE_CHECKING:
    from wamprobe_gym.studies.closed_loop import LoopOptions
    from wamprobe_gym.studies.environment import Environment


def steering_baselines(environment: Environment, loop: LoopOptions) -> list[Any]:
    """They give the comparison with offline metrics its range. The noisy one is slow under a sampling planner."""
    from wamprobe_gym.studies.baselines import environment_baselines

    is_quick = loop.suite is not None and loop.planner is None
    found = environment_baselines(environment, is_random=False)
    return [model for model in found if is_quick or not model.capabilities.stochastic]


def closed_loop_study(
    benchmark: flag.Benchmarks = "all",
    model: flag.Models = None,
    suite: Annotated[
        str | None, typer.Option(help="reference, or random starts; by default reference, except on LIBERO.")
    ] = None,
    contexts: Annotated[
        int | None, typer.Option("--contexts", "--episodes", help="How many episodes, and how many open-loop contexts.")
    ] = None,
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
    non_finite: flag.NonFinite = "raise",
) -> None:
    """Let the baselines and your models steer, and set their offline metrics against their returns."""
    from wamprobe_gym.studies.closed_loop import ClosedLoopStudy, LoopOptions
    from wamprobe_gym.studies.evaluate import profile_with_baselines
    from wamprobe_gym.studies.options import StudyOptions

    require_choice("suite", suite or "random", ("reference", "random"))
    targets = outputs(output, study_environments(benchmark, task))
    with (
        studying(output, workers, scheduler, (folder for _, folder in targets)) as executor,
        loaded_models(model) as models,
        loaded_models(policy) as policies,
    ):
        options = StudyOptions(
            seed=seed, resamples=resamples, by_step=False, non_finite=non_finite, cache_dir=cache_dir, executor=executor
        )
        for environment, folder in targets:
            spec = environment.simulator.task
            calibrates = suite == "reference" or (suite is None and "reference" in spec.suites and not spec.costly)
            if calibrates:
                require_choice("suite", "reference", spec.suites)
            loop = LoopOptions(
                planner=flag.planner_named(planner, policies),
                suite="reference" if calibrates else None,
                episodes=spec.suites["reference"].default_contexts if calibrates and contexts is None else contexts,
                execute_prefix=execute_prefix,
                budgets=flag.numbers("--budgets", budgets),
                steps=control_steps,
            )
            study = ClosedLoopStudy([*models, *steering_baselines(environment, loop)], environment, loop, options)
            try:
                offline = profile_with_baselines(models, [environment], loop.suite, contexts, None, options)
            except ModelError as error:
                # Closed loop meets the same fault, and keeps the other models' episodes.
                if (offline := error.result) is None:
                    raise
            run_and_publish(partial(study.run, offline), folder)

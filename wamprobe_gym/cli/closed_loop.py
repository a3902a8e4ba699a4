"""Closed loop on the command line."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import outputs, study_environments
from wamprobe_gym.cli.loading import loaded_models
from wamprobe_gym.cli.running import publish, studying
from wamprobe_gym.core.errors import ModelError, require_choice
from wamprobe_gym.storage.atomic import write_file

if TYPE_CHECKING:
    from wamprobe_gym.studies.environment import Environment
    from wamprobe_gym.studies.result import Result

FINISHED = "finished-episodes.jsonl"


@dataclass(frozen=True, kw_only=True)
class Loop:
    """What the flags say of closed loop, under the names of `evaluate_closed_loop`'s arguments."""

    planner: Any
    suite: str | None
    episodes: int | None
    seed: int
    execute_prefix: int | None
    budgets: Sequence[int]
    cache_dir: Path | None
    horizon: int | None = None
    steps: int | None = None
    controls: Sequence[str] | None = None
    resamples: int = 1000

    def baselines(self, environment: Environment) -> list[Any]:
        """They give the comparison with offline metrics its range. The noisy one is slow under a sampling planner."""
        from wamprobe_gym.studies.baselines import environment_baselines

        is_quick = self.suite is not None and self.planner is None
        found = environment_baselines(environment, is_random=False)
        return [model for model in found if is_quick or not model.capabilities.stochastic]

    def require_possible(self, models: Sequence[Any], environment: Environment) -> None:
        """Refuse now what closed loop would refuse after the open-loop run."""
        from wamprobe_gym.studies.closed_loop import planner_for, require_episodes
        from wamprobe_gym.studies.lineup import checked_controls
        from wamprobe_gym.wrappers.controller import Controller

        require_episodes(self.episodes)
        checked_controls(self.controls)
        planner = planner_for(self.planner, self.suite)
        for model in models:
            Controller.of(model, environment.simulator.task, planner, self.horizon, self.execute_prefix)

    def play_and_publish(
        self, models: Sequence[Any], environment: Environment, offline: Result, executor: Executor | None, folder: Path
    ) -> None:
        """If a model fails, the finished episodes are written."""
        from wamprobe_gym.studies.closed_loop import evaluate_closed_loop

        environment.close()
        try:
            result = evaluate_closed_loop(
                models,
                environment.given,
                env_kwargs=environment.kwargs,
                offline=offline,
                executor=executor,
                **vars(self),
            )
        except ModelError as error:
            if error.finished is None or error.finished.empty:
                raise
            lines = error.finished.to_json(orient="records", lines=True, double_precision=15)
            path = write_file(folder / FINISHED, lines.encode())
            raise ModelError(
                f"{error}; the {len(error.finished)} finished episodes of all controllers are in {path}"
            ) from error
        publish(result, folder)
        (folder / FINISHED).unlink(missing_ok=True)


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
) -> None:
    """Let the baselines and your models steer, and set their offline metrics against their returns."""
    from wamprobe_gym.studies.evaluate import profile_with_baselines

    require_choice("suite", suite or "random", ("reference", "random"))
    with (
        studying(output, workers, scheduler) as executor,
        loaded_models(model) as models,
        loaded_models(policy) as policies,
    ):
        for environment, folder in outputs(output, study_environments(benchmark, task)):
            spec = environment.simulator.task
            calibrates = suite == "reference" or (suite is None and "reference" in spec.suites and not spec.costly)
            if calibrates:
                require_choice("suite", "reference", spec.suites)
            loop = Loop(
                planner=flag.planner_named(planner, policies),
                suite="reference" if calibrates else None,
                episodes=spec.suites["reference"].default_contexts if calibrates and contexts is None else contexts,
                seed=seed,
                execute_prefix=execute_prefix,
                budgets=flag.numbers("--budgets", budgets),
                cache_dir=cache_dir,
                steps=control_steps,
                resamples=resamples,
            )
            entrants = [*models, *loop.baselines(environment)]
            loop.require_possible(entrants, environment)
            offline = profile_with_baselines(
                models, [environment], loop.suite, contexts, seed, None, cache_dir, executor, by_step=False
            )
            loop.play_and_publish(entrants, environment, offline, executor, folder)

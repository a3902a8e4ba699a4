"""The studies behind the commands: models beside the baselines, on one or more tasks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from wamprobe_gym.core.errors import ModelError, require_choice
from wamprobe_gym.models.adapters.stored import from_predictions
from wamprobe_gym.models.baselines.lineups import gallery_models, pixel_baselines
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.results.result import Result
from wamprobe_gym.simulation.random_suite import all_suites
from wamprobe_gym.studies.baselines import baselines, environment_baselines
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.closed_loop.study import ClosedLoopStudy
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.goals.goals import SuiteChoice, is_goals
from wamprobe_gym.studies.open_loop.profile import profile
from wamprobe_gym.studies.options import StudyOptions
from wamprobe_gym.studies.recording.plan import plan_for
from wamprobe_gym.studies.recording.sources import PlannedSource, recorded_sources


class Stage(NamedTuple):
    """One run of a study. A study checks its arguments while it lists its stages, and they do the work in order."""

    folder: str  # within the output
    run: Callable[[], Result]


Envs: TypeAlias = Mapping[str, EnvHandle]
OPEN_LOOP = "open-loop"


def for_each(envs: Envs, study: Callable[[EnvHandle], Callable[[], Result]]) -> list[Stage]:
    """A stage for each env, in a subfolder of its name if there are several."""
    stages = []
    for name, environment in envs.items():
        stages.append(Stage(name if len(envs) > 1 else "", study(environment)))
        if len(envs) > 1:
            environment.close()
    return stages


def reference_if_any(environment: EnvHandle) -> str | None:
    return "reference" if environment.entry and "reference" in environment.entry.suites else None


def profile_with_baselines(
    models: Sequence[Any],
    envs: Iterable[EnvHandle],
    suite: SuiteChoice,
    contexts: int | None,
    horizon: int | None,
    options: StudyOptions,
) -> Result:
    """On the pooled contexts of all the envs."""
    plans = [plan_for(models, environment, suite, contexts, options.seed, horizon) for environment in envs]
    listed = model_list([*models, *environment_baselines(plans[0].environment, plans[0].draws > 1)])
    return profile(listed, [PlannedSource(plan) for plan in plans], options)


def profile_stored_log(
    log: Path, models: Sequence[Any], predictions: Sequence[Path], seed: int | None, options: StudyOptions
) -> Result:
    listed = model_list([*models, *(from_predictions(path, log) for path in predictions), *baselines(log)])
    sources = recorded_sources(log)
    return profile(listed, sources, replace(options, seed=sources[0].origin.seed or 0) if seed is None else options)


def _steering_baselines(environment: EnvHandle, loop: LoopOptions) -> list[Any]:
    """They give the comparison with offline metrics its range. The noisy one is slow under a sampling planner."""
    is_quick = loop.suite == "reference" and loop.planner is None
    found = environment_baselines(environment, is_random=False)
    return [model for model in found if is_quick or not model.capabilities.stochastic]


def profile_then_steer(
    models: Sequence[Any], envs: Envs, open_loop: Callable[[], Result], loop: LoopOptions, options: StudyOptions
) -> list[Stage]:
    offline = cache(open_loop)

    def steer(environment: EnvHandle) -> Callable[[], Result]:
        # With a slow simulator, the baselines would take far longer than the models themselves.
        is_quick = loop.controls is None and environment.simulator.vectorised
        study = ClosedLoopStudy(
            [*models, *(_steering_baselines(environment, loop) if is_quick else [])], environment, loop, options
        )
        return lambda: study.run(offline())

    return [Stage(OPEN_LOOP, offline), *for_each(envs, steer)]


def steer_against_offline(models: Sequence[Any], envs: Envs, loop: LoopOptions, options: StudyOptions) -> list[Stage]:
    """As many open-loop contexts as episodes. The suite `"random"` stands for the env's own starts."""

    def steer(environment: EnvHandle) -> Callable[[], Result]:
        task = environment.simulator.task
        suite = loop.suite or (None if task.costly else reference_if_any(environment))
        own = replace(loop, suite=None if suite == "random" else suite)
        if suite is not None and not is_goals(suite):
            require_choice("suite", suite, all_suites(task))
        if suite == "reference" and loop.episodes is None:
            own = replace(own, episodes=task.suites["reference"].default_contexts)
        study = ClosedLoopStudy([*models, *_steering_baselines(environment, own)], environment, own, options)

        def run() -> Result:
            try:
                offline = profile_with_baselines(models, [environment], own.suite, loop.episodes, None, options)
            except ModelError as error:
                # Closed loop meets the same fault, and keeps the other models' episodes.
                if (offline := error.result) is None:
                    raise
            return study.run(offline)

        return run

    return for_each(envs, steer)


def _profile(
    models: Sequence[Any], environment: EnvHandle, suite: str | None, contexts: int | None, options: StudyOptions
) -> Result:
    return profile(models, [PlannedSource(plan_for(models, environment, suite, contexts, options.seed, None))], options)


def video_against_control(envs: Envs, suite: str | None, contexts: int | None, options: StudyOptions) -> list[Stage]:
    return for_each(
        envs, lambda env: partial(_profile, pixel_baselines(), env, suite or reference_if_any(env), contexts, options)
    )


def profile_gallery(environment: EnvHandle, contexts: int | None, options: StudyOptions) -> Result:
    broken = gallery_models(has_object="object" in environment.simulator.task.groups)
    return _profile(
        [*environment_baselines(environment, is_random=False), *broken], environment, None, contexts, options
    )

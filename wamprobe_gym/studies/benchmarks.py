"""The studies behind the commands: models beside the baselines, on one or more tasks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from wamprobe_gym.core.errors import require_choice
from wamprobe_gym.core.model import Model, WAMAdapter
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.harness.env_handle import EnvHandle, environment_baselines
from wamprobe_gym.harness.failures import outlasting
from wamprobe_gym.harness.goals.goals import is_goals
from wamprobe_gym.harness.options import Options
from wamprobe_gym.models.adapters.stored import from_predictions
from wamprobe_gym.models.baselines.lineups import gallery_models, pixel_baselines
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.profiling.profile import profile
from wamprobe_gym.recording.plan import plan_for
from wamprobe_gym.recording.sources import PlannedSource
from wamprobe_gym.results.result import Result
from wamprobe_gym.simulation.random_suite import all_suites
from wamprobe_gym.studies.baselines import baselines
from wamprobe_gym.studies.evaluate import profile_of_logs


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
    has_suites = environment.own_task or environment.entry
    return "reference" if has_suites and "reference" in has_suites.suites else None


def profile_with_baselines(models: Sequence[Model], envs: Iterable[EnvHandle], options: Options) -> Result:
    """On the pooled contexts of all the envs."""
    plans = [plan_for(models, options.environment(each), options) for each in envs]
    listed = model_list([*models, *environment_baselines(plans[0].environment, plans[0].draws > 1)])
    return profile(listed, [PlannedSource(plan) for plan in plans], options)


def profile_stored_log(log: Path, models: Sequence[Model], predictions: Sequence[Path], options: Options) -> Result:
    listed = model_list([*models, *(from_predictions(path, log) for path in predictions), *baselines(log)])
    return profile_of_logs(listed, log, options)


def _steering_baselines(environment: EnvHandle, options: Options) -> list[WAMAdapter]:
    """They give the comparison with offline metrics its range. The noisy one is slow under a sampling planner."""
    is_quick = options.suite == "reference" and options.planner is None
    found = environment_baselines(environment, is_random=False)
    return [model for model in found if is_quick or not model.capabilities.stochastic]


def profile_then_steer(models: Sequence[Model], envs: Envs, options: Options) -> list[Stage]:
    """The suites of contexts in mid-episode are for the profile alone."""
    offline = cache(partial(profile_with_baselines, models, envs.values(), options))
    own = options if options.suite == "reference" or is_goals(options.suite) else replace(options, suite=None)

    def steer(environment: EnvHandle) -> Callable[[], Result]:
        environment = own.environment(environment)
        # With a slow simulator, the baselines would take far longer than the models themselves.
        is_quick = own.controls is None and environment.simulator.vectorised
        loop = ClosedLoop([*models, *(_steering_baselines(environment, own) if is_quick else [])], environment, own)
        return lambda: loop.run(offline())

    return [Stage(OPEN_LOOP, offline), *for_each(envs, steer)]


def steer_against_offline(models: Sequence[Model], envs: Envs, options: Options) -> list[Stage]:
    """As many open-loop contexts as episodes, by default. The suite `"random"` stands for the env's own starts."""

    def steer(environment: EnvHandle) -> Callable[[], Result]:
        task = (environment := options.environment(environment)).simulator.task
        suite = options.suite or (None if task.costly else reference_if_any(environment))
        own = replace(
            options, suite=None if suite == "random" else suite, episodes=options.episodes or options.contexts
        )
        if suite is not None and not is_goals(suite):
            require_choice("suite", suite, all_suites(task))
        of_profile = replace(own, contexts=own.contexts or own.episodes, by_step=False, draws_examples=False)
        if suite == "reference" and own.episodes is None:
            own = replace(own, episodes=task.suites["reference"].default_contexts)
        loop = ClosedLoop([*models, *_steering_baselines(environment, own)], environment, own)
        # Closed loop meets the same fault as the profile, and keeps the other models' episodes.
        return lambda: loop.run(outlasting(partial(profile_with_baselines, models, [environment], of_profile))[0])

    return for_each(envs, steer)


def video_against_control(envs: Envs, options: Options) -> list[Stage]:
    def study(environment: EnvHandle) -> Result:
        models, environment = pixel_baselines(), options.environment(environment)
        own = replace(options, suite=options.suite or reference_if_any(environment))
        return profile(models, [PlannedSource(plan_for(models, environment, own))], options)

    return for_each(envs, lambda each: partial(study, each))


def profile_gallery(environment: EnvHandle, options: Options) -> Result:
    broken = gallery_models(has_object="object" in environment.simulator.task.groups)
    models = [*environment_baselines(environment, is_random=False), *broken]
    return profile(models, [PlannedSource(plan_for(models, environment, options))], options)

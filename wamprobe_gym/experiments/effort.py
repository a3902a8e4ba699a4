"""Defaults that go by the env and the models: how much a study does, and where its planner searches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.control.planner_choice import is_for_agents
from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.core.model import Model
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.goals.collection import STEPS_PER_STEP_AHEAD
from wamprobe_gym.harness.goals.goals import with_suite
from wamprobe_gym.harness.options import Options
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.planners import CEM, Planner
from wamprobe_gym.planners.plain_cem import PlainCEM


class Effort(NamedTuple):
    episodes: int
    contexts: int
    wiring_contexts: int
    planner: Planner | None = None  # None for the task's default
    stops_early: bool = True  # whether a change that surely helps plays no more episodes


_QUICK, _COSTLY = Effort(50, 200, 48, stops_early=False), Effort(5, 16, 8)
_SLOW = Effort(16, 48, 16, CEM(samples=32, iterations=2))
_STEPS_WITHOUT_END, _SLOW_DECISIONS, _LONGEST_PREFIX = 200, 50, 4


FEWER_WHERE_SLOW = {
    "contexts": "Of the profile. By default 200; 48 where work is slow, which is on an env that is forked one step at "
    "a time, or for models that use frames; and 16 where the task is costly.",
    "episodes": "By default 50; 16 where work is slow; and 5 where the task is costly.",
    "planner": "By default as in `evaluate_closed_loop`, but a smaller `CEM` where work is slow.",
    "horizon": "Steps in a plan; by default the planner's.",
}


def effort_for(models: Sequence[Model], environment: EnvHandle) -> Effort:
    simulator = environment.simulator
    is_quick = simulator.vectorised and not any(uses_frames(model.capabilities) for model in models)
    return _COSTLY if simulator.task.costly else _QUICK if is_quick else _SLOW


def with_shared_goals(models: Sequence[Model], environment: EnvHandle, options: Options) -> EnvHandle:
    """The profile and the episodes share them."""
    effort = effort_for(models, environment)
    pairs = max(options.episodes or effort.episodes, options.contexts or effort.contexts, effort.wiring_contexts)
    return with_suite(environment, options.suite, pairs, options.seed)[0]


def sized(models: Sequence[Model], environment: EnvHandle, options: Options) -> tuple[Effort, Options]:
    """Fill in what the user left open, by what a step and a prediction cost. An episode is never cut for that."""
    simulator, effort = environment.simulator, effort_for(models, environment)
    is_slow = effort is _SLOW
    if (goals := environment.goals) is not None:
        sizes = (min(size, len(goals.pairs)) for size in (effort.episodes, effort.contexts, effort.wiring_contexts))
        effort = Effort(next(sizes), next(sizes), next(sizes), *effort[3:])
        options = replace(options, steps=STEPS_PER_STEP_AHEAD * goals.ahead) if options.steps is None else options
    if options.steps is None and simulator.time_limit is None:
        options = replace(options, steps=Suggested(_STEPS_WITHOUT_END))
    if is_slow:
        effort = effort._replace(planner=None) if simulator.task.policy else effort
        # A plan knows only which of its first moves are legal.
        is_masked = simulator.reset(np.zeros(1, dtype=int), 1).mask is not None
        plans_as_usual = options.planner is None or is_for_agents(options.planner, models)
        if plans_as_usual and options.execute_prefix is None and effort.planner is not None and not is_masked:
            steps = options.steps or simulator.time_limit or _STEPS_WITHOUT_END
            options = replace(options, execute_prefix=Suggested(min(-(-steps // _SLOW_DECISIONS), _LONGEST_PREFIX)))
    episodes = effort.episodes if options.episodes is None else options.episodes
    return effort, replace(
        options,
        episodes=episodes,
        contexts=options.contexts or effort.contexts,
        usual_planner=effort.planner,
    )


def scaled_to_the_data(planner: Planner | None, models: Sequence[Model], environment: EnvHandle) -> Planner | None:
    """The JEPA papers search in actions that are standardised by their training data."""
    shape = environment.simulator.action_space.shape
    if not isinstance(planner, PlainCEM) or not shape:
        return planner
    scalers = (model.action_statistics(shape[0]) for model in models if hasattr(model, "action_statistics"))
    if (found := next(filter(None, scalers), None)) is None and environment.goals is not None:
        actions = np.concatenate([episode.actions for episode in environment.goals.episodes])
        # A number that the episodes never vary has no scale, as in scikit-learn's scaler.
        found = actions.mean(axis=0), np.where(np.ptp(actions, axis=0) > 0, actions.std(axis=0), 1.0)
    scale: dict[str, Any] = {
        name: tuple(np.round(values, 6).tolist())
        for name, values in zip(("mean", "deviation"), found or (), strict=False)
        if getattr(planner, name) is None
    }
    return replace(planner, **scale)

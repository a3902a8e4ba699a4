"""How much a study does by default, going by what a step and a prediction cost."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.planners import CEM, Planner
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.goals.collection import BUDGET_FACTOR


class Effort(NamedTuple):
    episodes: int
    contexts: int
    wiring_contexts: int
    planner: Planner | None = None  # None for the task's default


_QUICK, _COSTLY = Effort(50, 200, 48), Effort(5, 16, 8)
_SLOW = Effort(16, 48, 16, CEM(samples=32, iterations=2))
_STEPS_WITHOUT_END, _SLOW_DECISIONS, _LONGEST_PREFIX = 200, 50, 4


def effort_for(models: list[Any], environment: EnvHandle) -> Effort:
    simulator = environment.simulator
    is_quick = simulator.vectorised and not any(uses_frames(model.capabilities) for model in models)
    return _COSTLY if simulator.task.costly else _QUICK if is_quick else _SLOW


def sized(models: list[Any], environment: EnvHandle, loop: LoopOptions) -> tuple[Effort, LoopOptions]:
    """Fill in what the user left open, by what a step and a prediction cost. An episode is never cut for that."""
    simulator, effort = environment.simulator, effort_for(models, environment)
    is_slow = effort is _SLOW
    if (goals := environment.goals) is not None:
        sizes = (min(size, len(goals.pairs)) for size in (effort.episodes, effort.contexts, effort.wiring_contexts))
        effort = Effort(next(sizes), next(sizes), next(sizes), effort.planner)
        loop = replace(loop, steps=BUDGET_FACTOR * goals.ahead) if loop.steps is None else loop
    if loop.steps is None and simulator.time_limit is None:
        loop = replace(loop, steps=Suggested(_STEPS_WITHOUT_END))
    if is_slow:
        effort = effort._replace(planner=None) if simulator.task.policy else effort
        # A plan knows only which of its first moves are legal.
        is_masked = simulator.reset(np.zeros(1, dtype=int), 1).mask is not None
        if loop.planner is None and loop.execute_prefix is None and effort.planner is not None and not is_masked:
            steps = loop.steps or simulator.time_limit or _STEPS_WITHOUT_END
            loop = replace(loop, execute_prefix=Suggested(min(-(-steps // _SLOW_DECISIONS), _LONGEST_PREFIX)))
    episodes = effort.episodes if loop.episodes is None else loop.episodes
    return effort, replace(loop, episodes=episodes, planner=loop.planner or effort.planner)

"""The task and the suite that a list of pairs makes of an env."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import checked_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.reach import reaching_a_state
from wamprobe_gym.core.simulator import ForkPoints, Simulator
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.suite import Suite, SuiteRequest
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.logs.goal_pairs import GoalEpisode, GoalPair, GoalPairs
from wamprobe_gym.simulation.random_suite import varied_candidates

GOALS = "goals"


def is_near(found: Any, recorded: Any) -> bool:
    """Up to the rounding in which single precision, or another machine, differs."""
    return np.shape(found) == np.shape(recorded) and bool(np.allclose(found, recorded, rtol=1e-4, atol=1e-4))


def _option(value: Any) -> Any:
    return array if isinstance(value, list) and (array := np.asarray(value)).dtype.kind in "if" else value


def begun(simulator: Simulator, seed: int, options: Mapping[str, Any] | None, history: int) -> StateBatch:
    rows = {name: [_option(value)] for name, value in (options or {}).items()}
    return simulator.reset(np.array([seed], dtype=np.uint64), history, rows or None)


def played_again(simulator: Simulator, episode: GoalEpisode, history: int) -> Iterator[StateBatch]:
    """The situation before each action, and after the last. It stops short where the env terminates."""
    now = begun(simulator, episode.seed, episode.options, history)
    # A goal of the right size, for the task's functions to be called with.
    yield (now := now.aiming_at(now))
    for action in checked_actions(episode.actions, simulator.action_space, "H"):
        moved = simulator.advance(now, action[None])
        yield (now := moved.starts)
        if moved.terminated[0]:
            break


def reaching_states(task: TaskSpec, tolerance: Mapping[str, float]) -> TaskSpec:
    """Without all that concerns the env's own goal."""
    cleared: dict[str, Any] = dict.fromkeys(("solved", "guidance", "fewest_steps", "candidates", "policy"))
    return reaching_a_state(
        replace(task, **cleared, tolerance=tolerance, suites={}, instruction="reach the goal state")
    )


@dataclass(frozen=True)
class _Builder:
    listed: GoalPairs
    _built: dict[int, StateBatch] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Builder, (self.listed,)

    def _replayed(self, simulator: Simulator, pair: GoalPair, history: int) -> StateBatch:
        situations = played_again(simulator, self.listed.episodes[pair.episode], history)
        ends = list(islice(situations, pair.step, pair.step + self.listed.ahead + 1, self.listed.ahead))
        if len(ends) < 2 or not (is_near(ends[0].state[0], pair.start) and is_near(ends[1].state[0], pair.goal)):
            raise WamprobeError(
                f"these goals are of {self.listed.env}, and their actions lead elsewhere in this env: its physics, its "
                "wrappers or the version of its simulator differ"
            )
        return ends[0].aiming_at(ends[1])

    def _start(self, simulator: Simulator, index: int, history: int) -> StateBatch:
        """Every controller asks for the same starts, so they are kept."""
        if index not in self._built or self._built[index].states.shape[1] < history:
            self._built[index] = self._replayed(simulator, self.listed.pairs[index], history)
        return self._built[index].recent(history)

    def _recorded_plan(self, pair: GoalPair, horizon: int) -> Array:
        steps = pair.step + np.minimum(np.arange(horizon), self.listed.ahead - 1)
        return np.asarray(np.array(self.listed.episodes[pair.episode].actions)[steps])

    def __call__(self, simulator: Simulator, request: SuiteRequest) -> ForkPoints:
        # Studies ask for no more than there are, but the best fixed action is tuned on a set number.
        indices = (request.indices % len(self.listed.pairs)).tolist()
        starts = StateBatch.concatenate([self._start(simulator, index, request.history) for index in indices])
        pairs = [self.listed.pairs[index] for index in indices]
        plans = np.stack([self._recorded_plan(pair, request.horizon) for pair in pairs])
        keys = seeding.derive(request.indices, "goal candidates", request.seed)
        candidates = varied_candidates(simulator, starts, keys, request.horizon, plans)
        return ForkPoints(starts, candidates, np.full(len(keys), GOALS), np.array([pair.episode for pair in pairs]))


def goal_task(task: TaskSpec, listed: GoalPairs) -> TaskSpec:
    if (size := len(listed.pairs[0].goal)) != len(task.fields):
        raise WamprobeError(
            f"these goals are states of {size} numbers, from {listed.env}; this env's have {len(task.fields)}"
        )
    if task.units is not None and task.units.state_scale and not listed.own_units:
        task = TaskSpec(task.fields, noop=task.noop)
    suite = Suite(
        _Builder(listed), listed.ahead, len(listed.pairs), len(listed.pairs), max(pair.step for pair in listed.pairs)
    )
    try:
        return replace(reaching_states(task, listed.tolerance), suites={GOALS: suite})
    except WamprobeError as error:
        raise WamprobeError(
            f"these goals are of {listed.env}, whose state has other parts than this env's under its wrappers: {error}"
        ) from error

"""What an agent expected along its episodes, beside the rewards that came."""

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.simulator import Transition
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import judge

_LONGEST_IMAGINED, _MARKS = 1000, 50


def marked_steps(steps: int) -> Array:
    """The steps of an episode after which an imagined return is set beside the real one."""
    last = min(steps, _LONGEST_IMAGINED)
    return np.unique(np.linspace(0, last, _MARKS + 1)[1:].round().clip(1)).astype(int)


class RewardTrail:
    """Of a batch of episodes. Where the model has no rewards of its own, a step earns its gain in the task's score."""

    def __init__(self, controller: Controller, count: int) -> None:
        declared, self._count = controller.model.capabilities, count
        self._discount, self._score = (
            declared.discount,
            None if "rewards" in declared.outputs else controller.task.score,
        )
        self._rewards, self._values, self._terminated = list[Array](), list[Array](), np.zeros(count, dtype=bool)

    def add(self, rows: Array, before: StateBatch, transition: Transition, values: Array | None) -> None:
        """`values` are the value head's before the step, if it was asked."""
        rewards, expected = np.zeros(self._count), np.full(self._count, np.nan)
        rewards[rows], expected[rows] = transition.rewards, np.nan if values is None else values
        if (score := self._score) is not None:
            rewards[rows] = judge(score, transition.starts.state, before.goal) - judge(score, before.state, before.goal)
        self._terminated[rows] = transition.terminated
        self._rewards.append(rewards)
        self._values.append(expected)

    def totals(self, steps: int) -> dict[str, Array]:
        """A value head looks past a time limit. So in an episode that is cut, its last value stands for the rest."""
        rewards, values = np.array(self._rewards), np.array(self._values)
        returns, following = np.full(values.shape, np.nan), np.zeros(self._count)
        is_open = ~self._terminated
        for step in reversed(range(len(rewards))):
            is_anchor = is_open & ~np.isnan(values[step])
            following = np.where(is_anchor, values[step], rewards[step] + self._discount * following)
            returns[step], is_open = np.where(is_anchor, np.nan, following), is_open & ~is_anchor
        known = ~np.isnan(values + returns)
        ours, true = np.where(known, values, 0.0), np.where(known, returns, 0.0)
        moments = np.stack([each.sum(axis=0) for each in (ours, true, ours**2, true**2, ours * true, known)], axis=1)
        earned = rewards.cumsum(axis=0)[np.minimum(marked_steps(steps), len(rewards)) - 1].T
        return {"value_moments": moments, "earned": earned}

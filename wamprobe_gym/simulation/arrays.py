"""The simulator for an unmodified planar env: all contexts and branches advance together as arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from wamprobe_gym.core.actions import ActionSpace
from wamprobe_gym.core.arrays import Array, Nest
from wamprobe_gym.core.simulator import Futures, Transition, View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge
from wamprobe_gym.envs.planar.rules import ARRAYS, assemble, columns
from wamprobe_gym.envs.planar.spec import Observer, action_space_of, chosen_starts


def _goal_beside(starts: StateBatch, states: Array) -> Array:
    return starts.scene_goal.reshape(len(starts), *[1] * (states.ndim - 2), starts.scene_goal.shape[-1])


class ArraySimulator:
    vectorised, replays, any_step_counts = True, False, False

    def __init__(self, observer: Observer, task: TaskSpec, time_limit: int | None) -> None:
        self._rules, self._observer = observer.rules, observer
        self.task = task
        self.action_space: ActionSpace = action_space_of(observer.rules)
        self.env_action_space: Space[Any] = self.action_space
        self.time_limit = time_limit

    def dealt(self, seeds: Array, episodes: Array, study_seed: int) -> Array:
        return seeds

    def reset(self, seeds: Array, history: int, options: Mapping[str, Any] | None = None) -> StateBatch:
        uniform = np.zeros((len(seeds), self._rules.layout_draws))
        if not {"state", "goal"} <= set(options or ()):
            for row, seed in zip(uniform, seeds.tolist(), strict=True):
                np.random.default_rng(seed).random(out=row)
        state, goal = chosen_starts(self._rules, uniform, options)
        padding = np.zeros((len(seeds), self._rules.action_size))
        return StateBatch.begin(state, self._observer(state, goal), goal, None, history=history, padding=padding)

    def advance(self, starts: StateBatch, actions: Array) -> Transition:
        before, goal = self._rules.named(starts.state, starts.scene_goal)
        after = self._rules.step(ARRAYS, before, columns(actions))
        state = assemble(after, (len(starts),))
        later = starts.after(actions, state, self._observer(state, starts.scene_goal), None)
        never = np.zeros(len(starts), dtype=bool)
        success = self.task.success
        return Transition(
            later,
            self._rules.score(ARRAYS, after, goal) - self._rules.score(ARRAYS, before, goal),
            never,
            never if self.time_limit is None or starts.target is not None else later.elapsed >= self.time_limit,
            (self._rules.success(ARRAYS, after, goal) if success is None else judge(success, state, starts.goal)) * 1.0,
        )

    def rollout(
        self, starts: StateBatch, actions: Array, *, noise: Array | None = None, observe: bool = False
    ) -> Futures:
        contexts, branches, horizon = actions.shape[:3]
        # Laid out [field, step, context, branch], so that each operation runs over contiguous memory.
        path = np.empty((starts.state.shape[-1], horizon + 1, contexts, branches))
        path[:, 0] = starts.state.T[..., None]
        for step, action in enumerate(actions.transpose(2, 3, 0, 1)):
            for field, values in enumerate(self._rules.step(ARRAYS, self._rules.State(*path[:, step]), action)):
                path[field, step + 1] = values
        score = self._rules.score(ARRAYS, *self._rules.named(np.moveaxis(path, 0, -1), starts.scene_goal[:, None]))
        states = path[:, 1:].transpose(2, 3, 1, 0)
        observations = self.observe(starts, states) if observe else None
        rewards = np.diff(score, axis=0).transpose(1, 2, 0)
        return Futures(states, rewards, np.zeros(rewards.shape, dtype=bool), observations)

    def observe(self, starts: StateBatch, states: Array) -> Nest:
        return self._observer(states, _goal_beside(starts, states))

    def camera(self, start: StateBatch) -> None:
        """No wrapper that alters anything runs as arrays."""

    def draw(self, starts: StateBatch, states: Array, view: View) -> Array:
        from wamprobe_gym.envs.planar.canvas import draw

        return draw(self._rules, states, _goal_beside(starts, states), view.size, view.cameras)

"""The planar tasks as Gymnasium environments."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import copy
from typing import Any, ClassVar, cast

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.actions import checked_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.shadowing import still_has
from wamprobe_gym.core.task import TaskSpec, position_groups
from wamprobe_gym.envs.families import entry_of
from wamprobe_gym.envs.planar.conditions import Conditions, episode_keys, has_hidden_state, varied_rules
from wamprobe_gym.envs.planar.rules import ARRAYS, FLOATS, Columns, Rules, assemble, columns
from wamprobe_gym.envs.planar.spec import RENDER_SIDE, Observer, action_space_of, chosen_starts, task_spec_of
from wamprobe_gym.envs.rendering import DrawnEnv


class PlanarEnv(DrawnEnv):
    """What the planar tasks share.

    Actions are clipped to [-1, 1], and the no-op is all zeros. The reward is the change in score. Episodes
    never terminate; the time limit truncates them. `info["is_success"]` tells whether the state is a success
    now. `reset(options={"state": ..., "goal": ...})` starts from exactly that.

    Args:
        obs_type: `"state"` (a flat float64 Box: the state, then the goal), `"pixels"` or `"pixels_state"`.
        image_size: The side of a pixel observation.
        arena: Positions are clipped to ± this, and so are starts: in a smaller arena than the default, they can
            lie on a wall or be solved already.
        render_mode: `"rgb_array"` or `"human"`.
        physics: Changes such as `{"speed": 0.1, "action_delay": (0, 2)}`. A pair is a range, drawn at each reset.
        appearance: Likewise, such as `{"background": "black", "distractors": 3}`.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 10}  # noqa: RUF012
    _rules_type: ClassVar[type[Rules]]

    def __init__(
        self,
        obs_type: str = "state",
        image_size: int = 64,
        arena: float | None = None,
        render_mode: str | None = None,
        *,
        physics: Mapping[str, Any] | None = None,
        appearance: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(render_mode, RENDER_SIDE)
        self._rules, self._variation = varied_rules(self._rules_type, arena, physics, appearance)
        self._conditions = Conditions(self._rules, self._variation, 1) if has_hidden_state(self._variation) else None
        self._observer = Observer(self._rules, obs_type, image_size)
        self.observation_space = self._observer.space
        self.action_space = self._action_box = action_space_of(self._rules)
        self._action_shape = self._action_box.shape
        self.task_spec = task_spec_of(self._rules, entry_of(self))
        self._snapshot_settings = {"arena": self._rules.physics.arena, **self._variation.settings}
        self._state: Columns = None
        self._goal: Columns = None

    @classmethod
    def _complete_task(cls, stored: TaskSpec, **kwargs: Any) -> TaskSpec:
        """The task of a stored log, with the functions that a file can't hold."""
        return cls(**{name: kwargs[name] for name in ("arena", "physics", "appearance") if name in kwargs}).task_spec

    def _put(self, state: list[float], goal: list[float]) -> None:
        self._state, self._goal = self._rules.named_floats(state, goal)
        self._score = self._rules.score(FLOATS, self._state, self._goal)

    def _take_up(self, keys: Any = 0, waiting: Any = 0.0) -> None:
        if self._conditions is not None:
            self._conditions.restart(slice(None), keys)
            self._conditions.waiting[:], self._rules = waiting, self._conditions.rules_of(0)

    def _require_reset(self) -> None:
        if self._state is None:
            raise gym.error.ResetNeeded("reset the env first")

    @property
    def state(self) -> Array:
        """A copy of the true state, float64 `[D]`."""
        self._require_reset()
        return np.array(self._state)

    @property
    def goal(self) -> Array:
        """A copy of the goal, float64 `[G]`."""
        self._require_reset()
        return np.array(self._goal)

    def dynamics(self, states: Array, actions: Array) -> Array:
        """The true next states of `states[..., D]` under `actions[..., A]`. A pure function.

        It has the present episode's physics, but not the delay or the noise of its actions.

        A subclass may override it: `step` then follows the override, and studies take one step at a time.
        """
        states, actions = np.asarray(states, dtype=np.float64), np.asarray(actions, dtype=np.float64)
        sizes = (len(self._rules.fields),), (self._rules.action_size,)
        if (states.shape[-1:], actions.shape[-1:]) != sizes:
            raise WamprobeError(
                f"dynamics takes states[..., {sizes[0][0]}] and actions[..., {sizes[1][0]}], "
                f"not {list(states.shape)} and {list(actions.shape)}"
            )
        shape = np.broadcast_shapes(states.shape[:-1], actions.shape[:-1])
        return assemble(self._rules.step(ARRAYS, self._rules.state_of(states), columns(actions)), shape)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        uniform = self.np_random.random((1, self._rules.layout_draws))
        state, goal = chosen_starts(self._rules, uniform, options)
        self._take_up(episode_keys(uniform))
        self._put(state[0].tolist(), goal[0].tolist())
        if self.render_mode == "human":
            self.render()
        return self.observe(), {"is_success": self._rules.success(FLOATS, self._state, self._goal)}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rules, state, goal = self._rules, self._state, self._goal
        if state is None:
            self._require_reset()
        usual = type(action) is np.ndarray and action.shape == self._action_shape and action.dtype.kind == "f"
        values = action.tolist() if usual else checked_actions(action, self._action_box, "").tolist()
        # Most actions are finite and need no clipping. Making sure of both would take a fifth of the step.
        advance = rules.move
        for value in values:
            if not -1.0 <= value <= 1.0:
                advance = rules.step
                if not math.isfinite(value):
                    checked_actions(action, self._action_box, "")  # Raises the error that every env gives.
        if self._conditions is not None:
            values, advance = self._conditions.executed(np.array([values]), self.np_random)[0].tolist(), rules.step
        if getattr(self.dynamics, "__func__", None) is _OWN["dynamics"]:
            state = self._state = advance(FLOATS, state, values)
        else:
            state = self._state = self._overridden_step(values)
        if self.render_mode == "human":
            self.render()
        before, self._score = self._score, rules.score(FLOATS, state, goal)
        return self.observe(), self._score - before, False, False, {"is_success": rules.success(FLOATS, state, goal)}

    def _branches_as_arrays(self, *, observe: bool) -> bool:
        """With hidden state, each episode has its snapshots, but the branches from one still advance together."""
        is_drawn = observe and self._observer.obs_type != "state"
        return still_has(self, _OWN) and self._conditions is not None and not is_drawn

    def _branches(self, actions: Array, *, observe: bool) -> tuple[Array, Array, Array, Array | None]:
        """The states, rewards, endings and observations of `actions[K, H, A]` from the present."""
        rules, conditions = self._rules, copy(cast(Conditions, self._conditions))
        conditions.waiting = conditions.waiting.repeat(len(actions), axis=0)
        path = np.tile(self.state, (len(actions), actions.shape[1] + 1, 1))
        for step in range(actions.shape[1]):
            executed = columns(conditions.executed(actions[:, step], self.np_random))
            path[:, step + 1] = assemble(rules.step(ARRAYS, rules.state_of(path[:, step]), executed), path.shape[:1])
        named = rules.named(path, self.goal)
        seen = assemble(rules.observe(ARRAYS, *named), path.shape[:2])[:, 1:] if observe else None
        return path[:, 1:], np.diff(rules.score(ARRAYS, *named), axis=1), np.zeros(actions.shape[:2], dtype=bool), seen

    def _overridden_step(self, action: list[float]) -> Any:
        # With a batch axis, which an override may count on.
        states = np.asarray(self.dynamics(self.state[None], np.clip([action], -1.0, 1.0)), dtype=np.float64)
        if states.shape != (1, len(self._state)):
            raise WamprobeError(f"dynamics turned states of shape [1, {len(self._state)}] into {list(states.shape)}")
        return self._rules.State(*states[0].tolist())

    def observe(self) -> Any:
        if self._observer.obs_type == "state":
            return np.array(self._rules.observe(FLOATS, self._state, self._goal))
        return self._observer(self.state, self.goal, self._conditions)

    def snapshot_state(self) -> Any:
        hidden = [] if self._conditions is None else [self._conditions.keys.copy(), self._conditions.waiting.copy()]
        return [self.state.tolist(), list(self._goal), *hidden]

    def restore_state(self, state: Any) -> None:
        self._take_up(*state[2:])
        self._put(*state[:2])

    def draw_states(self, states: Array, size: tuple[int, int], cameras: tuple[str, ...] = ()) -> Array:
        """Frames `[..., height, width, 3]` of `states[..., D]`, with the present goal."""
        from wamprobe_gym.envs.planar.canvas import draw

        return draw(self._rules, np.asarray(states), self.goal, size, cameras)

    def _pixel_paths(self, states: Array, size: tuple[int, int]) -> list[Array]:
        """Where the effector and the object of `states[L, D]` fall in a frame of `size`, as (x, y) pixels."""
        from wamprobe_gym.envs.planar.canvas import pixels_per_unit

        scale = np.array([1, -1]) * pixels_per_unit(self._rules.physics.arena, size)
        groups = (self.task_spec.groups[name] for name in position_groups(self.task_spec))
        return [np.array(size[::-1]) / 2 + states[:, list(group)] * scale for group in groups]


_OWN = {
    name: vars(PlanarEnv)[name]
    for name in ("dynamics", "reset", "step", "observe", "state", "goal", "draw_states", "restore_state")
}


def unmodified_observer(env: Any) -> Observer | None:
    """All that it takes to run a planar env as arrays; None if it has hidden state, or was changed by its user."""
    return env._observer if still_has(env, _OWN) and env._conditions is None else None

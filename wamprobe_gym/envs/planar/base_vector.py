"""The planar tasks as native vector environments, behind `gym.make_vec`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from wamprobe_gym.core.actions import checked_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.envs.families.family import is_subclass
from wamprobe_gym.envs.planar.conditions import Conditions, episode_keys, has_hidden_state, varied_rules
from wamprobe_gym.envs.planar.rules import ARRAYS, Rules, columns
from wamprobe_gym.envs.planar.spec import RENDER_SIDE, Observer, action_space_of, chosen_starts, task_spec_of
from wamprobe_gym.envs.registry import ENTRIES


def _checked_seed(seed: Any) -> int:
    # Seeds drawn from a SeedSequence can be 128 bits wide.
    return require_count("seed", seed, 2**128, lowest=0)


class PlanarVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` copies that advance as arrays. An episode that ended restarts on the next step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    _rules_type: ClassVar[type[Rules]]

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        obs_type: str = "state",
        image_size: int = 64,
        arena: float | None = None,
        render_mode: str | None = None,
        *,
        physics: Mapping[str, Any] | None = None,
        appearance: Mapping[str, Any] | None = None,
    ) -> None:
        if render_mode is not None:
            require_choice("render_mode", render_mode, self.metadata["render_modes"])
        self.num_envs = require_count("num_envs", num_envs, 10_000_000)
        self.render_mode = render_mode
        entry = next(
            entry for entry in ENTRIES if entry.vectorised and is_subclass(type(self), entry.vector_entry_point)
        )
        # As in `gym.make`: None is the task's own limit, and -1 is no limit.
        steps = entry.time_limit if max_episode_steps is None else max_episode_steps
        self._time_limit = np.inf if steps == -1 else require_count("max_episode_steps, unless -1,", steps, 2**63 - 1)
        self._rules, variation = varied_rules(self._rules_type, arena, physics, appearance)
        self._conditions = Conditions(self._rules, variation, num_envs) if has_hidden_state(variation) else None
        self._observer = Observer(self._rules, obs_type, image_size)
        self.task_spec = task_spec_of(self._rules, entry)
        self.single_action_space = self._action_box = action_space_of(self._rules)
        self.single_observation_space = self._observer.space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        # One row per field, so that every operation runs over contiguous memory.
        self._state = np.zeros((len(self._rules.fields), num_envs))
        self._goal = np.zeros((self._rules.goal_size, num_envs))
        self._score = np.zeros(num_envs)
        self._elapsed = np.zeros(num_envs, dtype=np.int64)
        self._ended: Array | None = None

    @property
    def state(self) -> Array:
        """A copy of the true states, `[num_envs, D]`."""
        return self._state.T.copy()

    @property
    def goal(self) -> Array:
        """A copy of the goals, `[num_envs, G]`."""
        return self._goal.T.copy()

    def _restart(self, rows: Array, options: dict[str, Any] | None = None, uniform: Array | None = None) -> None:
        draws = self.np_random.random((int(rows.sum()), self._rules.layout_draws)) if uniform is None else uniform[rows]
        state, goal = chosen_starts(self._rules, draws, options)
        self._state[:, rows], self._goal[:, rows], self._elapsed[rows] = state.T, goal.T, 0
        if self._conditions is not None:
            self._conditions.restart(rows, episode_keys(draws))
            self._rules = self._conditions.rules

    def _outcome(self, rows: Array | None = None) -> tuple[Any, dict[str, Any]]:
        named = self._rules.named(self._state.T, self._goal.T)
        self._score, success = self._rules.score(ARRAYS, *named), self._rules.success(ARRAYS, *named)
        info = {"is_success": success, "_is_success": np.ones(self.num_envs, dtype=bool)}
        if rows is not None:
            # As in Gymnasium's own, a copy that was not reset reports nothing.
            info = {name: flags & rows for name, flags in info.items()}
        return self._observer(self._state.T, self._goal.T, self._conditions), info

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """One seed draws all the starts. With a seed for each copy, each first starts as a single env would."""
        uniform = None
        options = dict(options or {})
        rows = np.asarray(options.pop("reset_mask", np.ones(self.num_envs)), dtype=bool)
        if rows.shape != (self.num_envs,):
            raise WamprobeError(f"reset_mask must have one flag for each of the {self.num_envs} copies")
        if self._ended is None and not rows.all():
            raise gym.error.ResetNeeded("reset every copy once before resetting some with reset_mask")
        if not isinstance(seed, Sequence | np.ndarray):
            super().reset(seed=None if seed is None else _checked_seed(seed))
        elif len(seed) == self.num_envs:
            seeds = [int(self.np_random.integers(2**63)) if own is None else _checked_seed(own) for own in seed]
            uniform = np.stack([np.random.default_rng(own).random(self._rules.layout_draws) for own in seeds])
            self.np_random = np.random.default_rng([len(seeds), *seeds])
        else:
            raise WamprobeError(f"seed must be one int, or one for each of the {self.num_envs} copies")
        self._restart(rows, options, uniform)
        self._ended = self._elapsed >= self._time_limit
        return self._outcome(rows)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        if self._ended is None:
            raise gym.error.ResetNeeded("reset the env first")
        actions = checked_actions(actions, self._action_box, "N")
        if len(actions) != self.num_envs:
            raise WamprobeError(f"actions must have {self.num_envs} rows, one for each env, not {len(actions)}")
        if self._conditions is not None:
            actions = self._conditions.executed(actions, self.np_random)
        state = np.empty_like(self._state)
        for field, values in enumerate(self._rules.step(ARRAYS, self._rules.State(*self._state), columns(actions))):
            state[field] = values
        self._state, before, restarted = state, self._score, self._ended
        self._elapsed += 1
        if restarted.any():
            self._restart(restarted)
        observation, info = self._outcome()
        reward = self._score - before
        reward[restarted] = 0.0
        self._ended = self._elapsed >= self._time_limit
        return observation, reward, np.zeros(self.num_envs, dtype=bool), self._ended.copy(), info

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None:
            return None
        return tuple(self._observer.frames(self.state, self.goal, (RENDER_SIDE, RENDER_SIDE), self._conditions))

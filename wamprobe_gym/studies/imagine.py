"""`imagine`, and the Gymnasium envs that it makes."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from wamprobe_gym.control.imagination import Imagination, SuccessJudge
from wamprobe_gym.core.arrays import Array, Nest, map_nest
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.model import WAMAdapter
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.task import TaskSpec, conceal
from wamprobe_gym.envs.planar.spec import RENDER_SIDE
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.snapshots.layers import Env

_SEED_LIMIT = 2**31


def _within(space: spaces.Space[Any], observations: Nest) -> Nest:
    if isinstance(space, spaces.Dict):
        return {name: _within(part, observations[name]) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_within, space, observations))
    return observations.clip(space.low, space.high) if isinstance(space, spaces.Box) else observations.copy()


class _Episodes:
    """What the single and the vector env share."""

    def __init__(self, real: EnvHandle, inside: Imagination, render_mode: str | None, time_limit: int | None) -> None:
        self.real, self.inside, self.time_limit, self._has_begun = real, inside, time_limit, False
        self._shows = "frames" if inside.has_frames else "states" if inside.has_states else "latents"
        if render_mode is not None:
            require_choice("render_mode", render_mode, ["rgb_array"])
            if not (inside.has_frames or (inside.has_states and inside.samples.can_draw)):
                raise WamprobeError("rendering needs a model of frames, or one of states on an env that can draw those")
        self.space = real.env.observation_space
        if not inside.observes:
            inside.begin(np.zeros(1, dtype=int))
            shape = inside.shown(self._shows).shape[1:]
            self.space = (
                spaces.Box(0, 255, shape, np.uint8)
                if inside.has_frames
                else spaces.Box(-np.inf, np.inf, shape, np.float64)
            )
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": real.env.metadata.get("render_fps", 10)}

    def begin(self, seeds: Array, options: Mapping[str, Any] | None, rows: Array | None = None) -> None:
        each = {name: [value] * len(seeds) for name, value in options.items()} if options else None
        self.inside.begin(seeds, each, rows)
        self._has_begun = True

    def require_begun(self) -> Imagination:
        if not self._has_begun:
            raise gym.error.ResetNeeded("reset the env first")
        return self.inside

    def observations(self) -> Nest:
        inside = self.inside
        if inside.observes:
            return _within(self.space, map_nest(lambda past: past[:, -1], inside.now().observations))
        shown = inside.shown(self._shows)
        return conceal(inside.simulator.task, shown).copy() if self._shows == "states" else shown.copy()

    def info(self) -> dict[str, Array]:
        return {"is_success": self.inside.success() == 1} if self.inside.judges_success else {}

    def step(self, rows: Array, actions: Array) -> tuple[Array, Array, Array]:
        moved, _ = self.inside.step(rows, actions)
        terminated = moved.terminated | ((moved.success == 1) & self.real.ends_at_success)
        return moved.rewards, terminated, moved.starts.elapsed >= (self.time_limit or np.inf)

    def frames(self) -> Array:
        if (inside := self.require_begun()).has_frames:
            return inside.shown("frames").copy()
        return inside.simulator.draw(inside.now(), inside.shown("states"), View((RENDER_SIDE, RENDER_SIDE)))


class ImaginedEnv(gym.Env[Any, Any]):
    def __init__(self, episodes: _Episodes, render_mode: str | None) -> None:
        self._episodes, self.render_mode, self.metadata = episodes, render_mode, episodes.metadata
        self.observation_space, self.action_space = episodes.space, episodes.inside.simulator.env_action_space

    def _first(self, nest: Nest) -> Nest:
        return map_nest(lambda rows: rows[0] if rows.ndim > 1 else rows[0].item(), nest)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._episodes.begin(np.array([self.np_random.integers(_SEED_LIMIT) if seed is None else seed]), options)
        return self._first(self._episodes.observations()), self._first(self._episodes.info())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = self._episodes.require_begun().samples.flat_actions(action, "")[None]
        outcome = self._episodes.step(np.zeros(1, dtype=int), actions)
        seen, (reward, terminated, truncated), info = self._first(
            (self._episodes.observations(), outcome, self._episodes.info())
        )
        return seen, reward, terminated, truncated, info

    def render(self) -> Any:
        return None if self.render_mode is None else self._episodes.frames()[0]

    def close(self) -> None:
        self._episodes.real.close()


class ImaginedVectorEnv(VectorEnv[Any, Any, Any]):
    """The model gets all copies in one batch. An episode that ended restarts on the next step."""

    def __init__(self, episodes: _Episodes, render_mode: str | None, num_envs: int) -> None:
        self._episodes, self.render_mode, self.num_envs = episodes, render_mode, num_envs
        self.metadata = episodes.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = (
            episodes.space,
            episodes.inside.simulator.env_action_space,
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def _info(self) -> dict[str, Any]:
        info = self._episodes.info()
        return info | {f"_{name}": np.ones(self.num_envs, dtype=bool) for name in info}

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """With one seed, copy i starts as the real env does with that seed plus i."""
        if seed is None:
            seeds = self.np_random.integers(_SEED_LIMIT, size=self.num_envs)
        elif (seeds := np.array(seed) + np.arange(self.num_envs) if np.ndim(seed) == 0 else np.array(seed)).shape != (
            self.num_envs,
        ):
            raise WamprobeError(f"seed must be one int, or one for each of the {self.num_envs} copies")
        super().reset(seed=None if seed is None else int(seeds[0]))
        self._episodes.begin(seeds, options)
        self._ended = np.zeros(self.num_envs, dtype=bool)
        return self._episodes.observations(), self._info()

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        actions = self._episodes.require_begun().samples.flat_actions(actions, "N")
        if len(actions) != self.num_envs:
            raise WamprobeError(f"actions must have {self.num_envs} rows, one for each env, not {len(actions)}")
        rewards, (terminated, truncated) = np.zeros(self.num_envs), np.zeros((2, self.num_envs), dtype=bool)
        if len(rows := np.flatnonzero(~self._ended)):
            rewards[rows], terminated[rows], truncated[rows] = self._episodes.step(rows, actions[rows])
        if len(rows := np.flatnonzero(self._ended)):
            self._episodes.begin(self.np_random.integers(_SEED_LIMIT, size=len(rows)), None, rows)
        self._ended = terminated | truncated
        return self._episodes.observations(), rewards, terminated, truncated, self._info()

    def render(self) -> tuple[Any, ...] | None:
        return None if self.render_mode is None else tuple(self._episodes.frames())

    def close_extras(self, **kwargs: Any) -> None:
        self._episodes.real.close()


def imagine(
    env: str | Env,
    model: WAMAdapter,
    *,
    num_envs: int | None = None,
    success: SuccessJudge | None = None,
    render_mode: str | None = None,
    max_episode_steps: int | None = None,
    task: TaskSpec | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """A Gymnasium env whose steps are the model's. `reset(seed=...)` gives the real env's start for that seed.

    It observes as the real env does wherever the predictions tell that; otherwise it observes the predictions
    themselves. Its reward is the model's own; or else the change in the task's score; or else 1 for a success.

    Args:
        env: An id, or an env with its wrappers, which is reset at each start.
        model: A `WAMAdapter` that predicts states, frames or latents.
        num_envs: Gives a vector env of so many copies.
        success: Judges predicted uint8 frames `[M, height, width, 3]`, with a flag or a probability for each. If the
            model has no frames, it gets its states, or else its latents. By default the task's test judges states.
        render_mode: `"rgb_array"` shows the predicted frame, or a drawing of the predicted state.
        max_episode_steps: By default the real env's time limit.
        task: Replaces the env's own `TaskSpec`.
        env_kwargs: Arguments for `gym.make`.
    """
    count = None if num_envs is None else require_count("num_envs", num_envs, 1_000_000)
    real = EnvHandle.of(env, env_kwargs, task)
    inside = Imagination(model, real.simulator, real.env.observation_space, success)
    limit = (
        real.simulator.time_limit
        if max_episode_steps is None
        else require_count("max_episode_steps", max_episode_steps, 2**62)
    )
    is_scored = inside.has_states and real.simulator.task.score is not None
    if not (is_scored or inside.judges_success or "rewards" in inside.declared.outputs):
        warnings.warn(
            f"every reward will be 0: model {inside.declared.model_id!r} predicts none, and nothing can score what it "
            "does predict. Give success=, or a task with a score",
            stacklevel=2,
        )
    if limit is not None and (rest := limit % inside.declared.frame_skip):
        warnings.warn(
            f"the last {rest} of each episode's {limit} steps make no whole step of model "
            f"{inside.declared.model_id!r}, so they will have no effect: give max_episode_steps={limit - rest}",
            stacklevel=2,
        )
    episodes = _Episodes(real, inside, render_mode, limit)
    return ImaginedEnv(episodes, render_mode) if count is None else ImaginedVectorEnv(episodes, render_mode, count)

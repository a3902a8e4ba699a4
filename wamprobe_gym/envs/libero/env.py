"""LIBERO as a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import checked_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.mesa import refuse_inherited
from wamprobe_gym.core.model import MAX_IMAGE_SIDE
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.libero.controls import RATE
from wamprobe_gym.envs.libero.factors import FACTORS
from wamprobe_gym.envs.libero.files import load_task_files
from wamprobe_gym.envs.libero.gl import known_to_open
from wamprobe_gym.envs.libero.install import load_libero, warn_if_not_pinned
from wamprobe_gym.envs.libero.protocols import PROTOCOLS, protocol_name
from wamprobe_gym.envs.libero.spec import completed
from wamprobe_gym.envs.libero.starts import Starts
from wamprobe_gym.envs.libero.tasks import DEFAULT_TASK, PINNED_TASKS, find_task
from wamprobe_gym.envs.rendering import DrawnEnv
from wamprobe_gym.envs.variation import Variation

if TYPE_CHECKING:
    from wamprobe_gym.envs.libero.world import World

CAMERAS = ("agentview", "wrist")


class LiberoEnv(DrawnEnv):
    """A LIBERO task on its own simulator, with exact snapshots.

    | | |
    |---|---|
    | Action | 7 values clipped to [-1, 1], at 20 Hz: translation (3), rotation (3), gripper (−1 opens, +1 closes) |
    | No-op | all zeros, which leaves the gripper's command as it is |
    | State | the effector's pose, the fingers, the arm's joints, each object's pose, articulated joints, and velocities; `task_spec.fields` names them |
    | Goal | the position and quaternion of each fixture, which the seed places |
    | Start | one of the task's 50 init states, then 30 steps with the gripper opening; `options={"init_state": i}` names it, or else the seed draws it, and later resets take those not yet used |
    | Success | LIBERO's own test, in `info["is_success"]` |
    | Score | for the four pinned tasks: dense, and 1 on success |
    | Instruction | `info["instruction"]` |
    | Time limit, branch horizon | 520, 8 |

    Args:
        task: `"spatial-task0"`, `"object-task0"`, `"goal-task0"` or `"long-horizon-task0"`; or any LIBERO task
            as `"libero_90/12"`, which then has no score, expert or challenge suite.
        obs_type: `"state"` (a flat float64 Box: the state, then the goal), `"pixels"` (a Dict of the upright
            images `"agentview"` and `"wrist"`) or `"pixels_state"` (that Dict, with `"state"`).
        reward_type: `"sparse"` (1 while the task is solved) or `"dense"` (the change in score).
        terminate_on_success: Whether success ends the episode.
        image_size: The side of each camera's image, and of `render()`'s.
        render_quality: `"stock"` gives LIBERO's images; `"fast"` leaves out anti-aliasing and reflections;
            `"draft"` has simplified meshes, and is many times faster.
        stepper: `"fast"` (the compiled controller) or `"robosuite"` (robosuite's own step, the reference).
        render_mode: `"rgb_array"` or `"human"`, from the agent view.
        physics: `"object_mass"` and `"friction"`, as multiples of the usual. A pair is a range, drawn at each reset.
        appearance: Likewise `"light"`; and the agent view's `"camera_shift"` and `"camera_turn"`, in metres and as a
            rotation vector, in the world's axes.
        starts: A protocol's name, such as `"openpi"`. Episodes then settle and have their fixtures placed as there,
            and take the init states in order, from the seed modulo 50.
    """  # noqa: E501

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": RATE}  # noqa: RUF012

    def __init__(
        self,
        task: str = DEFAULT_TASK,
        *,
        obs_type: str = "state",
        reward_type: str = "sparse",
        terminate_on_success: bool = True,
        image_size: int = 256,
        render_quality: str = "stock",
        stepper: str = "fast",
        render_mode: str | None = None,
        physics: Mapping[str, Any] | None = None,
        appearance: Mapping[str, Any] | None = None,
        starts: str | None = None,
    ) -> None:
        chosen, self._variation = find_task(task), Variation(FACTORS, physics, appearance)
        protocol = None if starts is None else PROTOCOLS[protocol_name(starts)]
        require_choice("obs_type", obs_type, ("state", "pixels", "pixels_state"))
        require_choice("reward_type", reward_type, ("sparse", "dense"))
        require_choice("render_quality", render_quality, ("stock", "fast", "draft"))
        require_choice("stepper", stepper, ("fast", "robosuite"))
        if not isinstance(terminate_on_success, bool | np.bool_):
            raise WamprobeError(f"terminate_on_success must be True or False, not {terminate_on_success!r}")
        if reward_type == "dense" and chosen.key not in PINNED_TASKS:
            raise WamprobeError(f"{chosen.key} has no dense reward; only {', '.join(PINNED_TASKS)} have one")
        super().__init__(render_mode, require_count("image_size", image_size, MAX_IMAGE_SIDE, 8))
        self._obs_type, self._dense = obs_type, reward_type == "dense"
        self._terminate_on_success = bool(terminate_on_success)
        self._arguments: dict[str, Any] = {
            "task": task,
            "obs_type": obs_type,
            "reward_type": reward_type,
            "terminate_on_success": terminate_on_success,
            "image_size": image_size,
            "render_quality": render_quality,
            "stepper": stepper,
            "render_mode": render_mode,
            "physics": physics,
            "appearance": appearance,
            "starts": starts,
        }
        self._snapshot_settings = {"task": chosen.key, "stepper": stepper, **self._variation.settings}

        files = load_task_files(chosen)
        warn_if_not_pinned()
        load_libero()
        from wamprobe_gym.envs.libero.world import World

        self._world: World = World(files, fast_step=stepper == "fast", quality=render_quality)
        self._starts, self._key = Starts(len(files.init_states), protocol), 0
        self._has_reset = False
        self._draws = obs_type != "state" or render_mode is not None
        if self._draws and not known_to_open():
            self._world.cameras()  # so that a lack of GL shows now, and not in the middle of a run

        self.task_spec = completed(replace(self._world.layout.describe(), instruction=files.instruction), chosen)
        self.action_space = self._action_box = spaces.Box(-1.0, 1.0, (7,), np.float32)
        size = len(self._world.state) + len(self._world.fixtures)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float64)
        if obs_type != "state":
            parts: dict[str, spaces.Space[Any]] = {
                name: spaces.Box(0, 255, (self._side, self._side, 3), np.uint8) for name in CAMERAS
            }
            if obs_type == "pixels_state":
                parts["state"] = self.observation_space
            self.observation_space = spaces.Dict(parts)

    @staticmethod
    def _complete_task(stored: TaskSpec, task: str = DEFAULT_TASK, **_: Any) -> TaskSpec:
        """The task of a stored log, with the functions that a file can't hold. It needs no simulator."""
        return completed(stored, find_task(task))

    def __getstate__(self) -> dict[str, Any]:
        # The compiled step holds addresses inside the simulator, so a copy has to build its own.
        kept = {name: getattr(self, name) for name in ("spec", "action_space", "_np_random", "_np_random_seed")}
        moment = self.snapshot_state() if self._has_reset else None
        return {"arguments": self._arguments, "kept": kept, "moment": moment}

    def __setstate__(self, state: dict[str, Any]) -> None:
        LiberoEnv.__init__(self, **state["arguments"])
        vars(self).update(state["kept"])
        if state["moment"] is not None:
            self.restore_state(state["moment"])

    def _running(self) -> World:
        if not self._has_reset:
            raise gym.error.ResetNeeded("reset the env first")
        return self._world

    @property
    def state(self) -> Array:
        """A copy of the state at the end of the last step, float64 `[D]`."""
        return self._running().state.copy()

    @property
    def goal(self) -> Array:
        """A copy of the fixtures' poses, float64 `[G]`."""
        return self._running().fixtures.copy()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._draws:
            # Not on creation: Gymnasium hands a worker's error to the parent only from here on.
            refuse_inherited()
        for name in options or {}:
            require_choice("reset option", name, ["init_state"])
        if (named := (options or {}).get("init_state")) is not None:
            named = require_count("init_state", named, self._starts.count - 1, lowest=0)
        super().reset(seed=seed)
        start, self._key = self._starts.next(self.np_random, seed, named)
        self._world.vary(self._variation.drawn_for(self._key))
        self._world.reset(start)
        self._has_reset = True
        return self._shown()

    def _dealt(self, seeds: Array, episodes: Array, study_seed: int) -> Array:
        return self._starts.dealt(seeds, episodes, study_seed)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        world = self._running()
        before = world.state
        world.step(checked_actions(action, self._action_box, "").clip(-1.0, 1.0))
        reward = float(world.success)
        if self._dense:
            assert self.task_spec.score is not None
            earlier, later = self.task_spec.score(np.stack([before, world.state]), world.fixtures)
            reward = float(later - earlier)
        observation, info = self._shown()
        return observation, reward, world.success and self._terminate_on_success, False, info

    def _foreseeing(self, branches: Array) -> AbstractContextManager[None]:
        """Meanwhile, steps along `branches[K, H, 7]` from the present state are quick: their physics ran on threads."""
        return self._running().foreseeing(checked_actions(branches, self._action_box, "KH").clip(-1.0, 1.0))

    def _shown(self) -> tuple[Any, dict[str, Any]]:
        if self.render_mode == "human":
            self.render()
        return self.observe(), {"is_success": self._world.success, "instruction": self.task_spec.instruction}

    def observe(self) -> Any:
        world = self._running()
        flat = np.concatenate([world.state, world.fixtures])
        if self._obs_type == "state":
            return flat
        images = dict(zip(CAMERAS, world.draw(world.state[None], (self._side, self._side), CAMERAS)[0], strict=True))
        return images if self._obs_type == "pixels" else {**images, "state": flat}

    def snapshot_state(self) -> Any:
        return self._running().save() | {"episode": [self._key, self._starts.used]}

    def restore_state(self, state: Any) -> None:
        moment = dict(state)
        # 0.1.0 stored no such entry.
        self._key, self._starts.used = moment.pop("episode", (0, []))
        self._world.vary(self._variation.drawn_for(self._key))
        self._world.load(moment)
        self._has_reset = True

    def draw_states(self, states: Array, size: tuple[int, int], cameras: tuple[str, ...] = ()) -> Array:
        """Upright frames `[..., height, width × cameras, 3]` of `states[..., D]`, among the present fixtures.

        The arm is drawn from its joints, not from the effector's fields. No cameras means the agent view.
        """
        world = self._running()
        states = np.asarray(states, dtype=np.float64)
        if states.shape[-1:] != world.state.shape or not np.isfinite(states).all():
            raise WamprobeError(
                f"states to draw must be finite and of shape [..., {len(world.state)}]; these have the "
                f"shape {list(states.shape)}"
            )
        height, width = (require_count("a side of size", side, MAX_IMAGE_SIDE) for side in size)
        cameras = tuple(cameras) or CAMERAS[:1]
        for name in cameras:
            require_choice("camera", name, CAMERAS)
        frames = world.draw(states.reshape(-1, len(world.state)), (height, width), cameras)
        return frames.swapaxes(1, 2).reshape(*states.shape[:-1], height, width * len(cameras), 3)

    def _pixel_paths(self, states: Array, size: tuple[int, int]) -> list[Array]:
        """Where the effector's fields of `states[L, D]` fall in the agent view, as (x, y) pixels."""
        return [self._world.cameras().project(states[:, list(self.task_spec.groups["effector"])], size)]

    def close(self) -> None:
        self._world.close()
        super().close()

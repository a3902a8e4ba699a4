"""Image-goal navigation as a Gymnasium environment."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import checked_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError, as_list, require_choice, require_count
from wamprobe_gym.core.model import MAX_IMAGE_SIDE
from wamprobe_gym.core.shadowing import still_has
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.navigation.layout import SIDE, layout_of, random_poses
from wamprobe_gym.envs.navigation.pictures import CAMERAS, on_the_map, picture, require_miniworld
from wamprobe_gym.envs.navigation.routes import REACHED, distance
from wamprobe_gym.envs.navigation.spec import TASK
from wamprobe_gym.envs.rendering import DrawnEnv

_MOST_LAYOUTS, _TRIED_POSES = 2**24, 256  # a layout's number stays exact in single precision
_NEAREST, _FARTHEST = 1.5, 4.5


def _layout_numbers(layouts: Any) -> Sequence[int]:
    if isinstance(layouts, Real):
        return range(require_count("layouts", layouts, _MOST_LAYOUTS))
    numbers = [require_count("each of layouts", each, _MOST_LAYOUTS - 1, 0) for each in as_list("layouts", layouts)]
    require_count("the number of layouts", len(numbers), _MOST_LAYOUTS)
    return numbers


def _given(options: Mapping[str, Any], name: str, size: int) -> Array:
    try:
        return np.array(options[name], dtype=np.float64).reshape(size)
    except (TypeError, ValueError) as error:
        raise WamprobeError(f"the {name} must be {size} numbers: {error}") from error


def _standing(name: str, pose: Array, number: int) -> Array:
    if not (np.isfinite(pose).all() and layout_of(number).is_free(pose[:2])):
        raise WamprobeError(f"the {name} {pose.tolist()} is not on the free floor of layout {number}")
    return np.array([*pose[:2], pose[2] if abs(pose[2]) <= math.pi else math.remainder(pose[2], math.tau)])


class ImageGoalNavEnv(DrawnEnv):
    """Walk through a house of four furnished rooms to where a picture was taken.

    | | |
    |---|---|
    | Action | 0: forward 0.2 m; 1: left 22.5°; 2: right 22.5° |
    | State | x, y, heading |
    | Goal | x, y, heading, and the layout's number |
    | Score | −distance to the goal, round walls and furniture. The reward is its change |
    | Success | within 0.5 m of the goal, whatever the heading |
    | Start | 1.5 to 4.5 m from the goal |
    | Time limit, branch horizon | 100, 5 |

    Args:
        obs_type: `"pixels"` (a Dict of the view, `front`, and the goal image, `goal`), `"state"` (a flat Box: the
            state, then the goal) or `"pixels_state"` (a Dict of all three).
        image_size: The side of each image.
        layouts: How many layouts, from number 0, an episode draws its own from; or a list of their numbers.
        terminate_on_success: Whether an episode ends at the goal.
        render_mode: `"rgb_array"` or `"human"`, which show the view, a map and the goal image.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 6}  # noqa: RUF012
    task_spec = TASK
    _map_path = staticmethod(on_the_map)

    def __init__(
        self,
        obs_type: str = "pixels",
        image_size: int = 64,
        layouts: int | Sequence[int] = 1000,
        terminate_on_success: bool = True,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode, 320, CAMERAS)
        require_choice("obs_type", obs_type, ("pixels", "state", "pixels_state"))
        side = require_count("image_size", image_size, MAX_IMAGE_SIDE, 16)
        self._obs_type, self._size, self._layouts = obs_type, (side, side), _layout_numbers(layouts)
        self._terminate_on_success = bool(terminate_on_success)
        self._snapshot_settings = {"terminate_on_success": self._terminate_on_success}
        low, high = np.array([[0, 0, -math.pi] * 2 + [0], [SIDE, SIDE, math.pi] * 2 + [_MOST_LAYOUTS]])
        self.observation_space = flat = spaces.Box(low, high, dtype=np.float64)
        if obs_type != "state":
            require_miniworld()
            parts = [(name, spaces.Box(0, 255, (side, side, 3), np.uint8)) for name in ("front", "goal")]
            self.observation_space = spaces.Dict(parts + [("state", flat)] * (obs_type == "pixels_state"))
        self.action_space = self._moves = spaces.Discrete(3)
        self._situation: Array | None = None  # the state, then the goal

    @classmethod
    def _complete_task(cls, stored: TaskSpec, **kwargs: Any) -> TaskSpec:
        return TASK

    def _numbers(self) -> Array:
        if self._situation is None:
            raise gym.error.ResetNeeded("reset the env first")
        return self._situation.copy()

    @property
    def state(self) -> Array:
        """A copy of the true pose."""
        return self._numbers()[:3]

    @property
    def goal(self) -> Array:
        """A copy of the goal's pose, and then the layout's number."""
        return self._numbers()[3:]

    def _random_pose(self, number: int, goal: Array | None = None) -> Array:
        """A start for that goal; or a goal, which looks into the room and not at a wall."""
        layout = layout_of(number)
        while True:
            poses = random_poses(self.np_random.random((_TRIED_POSES, 3)))
            poses = poses[layout.is_free(poses[:, :2]) & (layout.clearance(poses[:, :2]) >= 0.4)]
            away = 0 if goal is None else distance(poses, goal)
            fits = layout.has_room_ahead(poses, 7) if goal is None else (away >= _NEAREST) & (away <= _FARTHEST)
            if np.any(fits):
                return np.asarray(poses[np.argmax(fits)])

    def _told(self) -> dict[str, Any]:
        if self.render_mode == "human":
            self.render()
        away = float(distance(self.state, self.goal))
        return {"is_success": away <= REACHED, "distance": away}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options` may give the `"goal"`, and with that the `"state"` to start from."""
        super().reset(seed=seed)
        for name in (options := options or {}):
            require_choice("reset option", name, ("state", "goal"))
        if "goal" in options:
            *pose, number = _given(options, "goal", 4).tolist()
            number = require_count(
                "the goal's layout", int(number) if number.is_integer() else number, _MOST_LAYOUTS - 1, 0
            )
            goal = np.append(_standing("goal", np.array(pose), number), number)
        elif options:
            raise WamprobeError("a state needs a goal beside it, which names the layout")
        else:
            number = self._layouts[int(self.np_random.integers(len(self._layouts)))]
            goal = np.append(self._random_pose(number), number)
        given = _given(options, "state", 3) if "state" in options else self._random_pose(number, goal)
        self._situation = np.concatenate([_standing("state", given, number), goal])
        return self.observe(), self._told()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state, goal, move = self.state, self.goal, checked_actions(action, self._moves, "")
        self._situation = np.concatenate([layout_of(int(goal[3])).moved(state, move), goal])
        info = self._told()
        reward = float(distance(state, goal)) - info["distance"]
        return self.observe(), reward, self._terminate_on_success and info["is_success"], False, info

    def _branches_as_arrays(self, *, observe: bool) -> bool:
        return not observe and still_has(self, _OWN)

    def _branches(self, actions: Array, *, observe: bool) -> tuple[Array, Array, Array, None]:
        """The states, rewards and endings of `actions[K, H]` from the present, with nothing drawn."""
        goal, path, ended = self.goal, [np.tile(self.state, (len(actions), 1))], [np.zeros(len(actions), dtype=bool)]
        layout, away = layout_of(int(goal[3])), [distance(path[0], goal)]
        for moves in actions.T:
            path.append(np.where(ended[-1][:, None], path[-1], layout.moved(path[-1], moves)))
            away.append(distance(path[-1], goal))
            ended.append(self._terminate_on_success & (away[-1] <= REACHED))
        return np.stack(path[1:], axis=1), -np.diff(away, axis=0).T, np.stack(ended[1:], axis=1), None

    def observe(self) -> Any:
        if self._obs_type == "state":
            return self._numbers()
        images = {name: picture(name, self.state, self.goal, self._size) for name in ("front", "goal")}
        return images | ({"state": self._numbers()} if self._obs_type == "pixels_state" else {})

    def snapshot_state(self) -> Any:
        return self._numbers().tolist()

    def restore_state(self, state: Any) -> None:
        self._situation = np.array(state, dtype=np.float64)

    def draw_states(self, states: Array, size: tuple[int, int], cameras: tuple[str, ...] = ()) -> Array:
        """Frames of `states[..., 3]` in the present layout, from `"front"`, `"map"` or `"goal"`, side by side."""
        poses, goal = np.asarray(states, dtype=np.float64), self.goal
        frames = [
            np.concatenate([picture(name, pose, goal, size) for name in cameras or ("front",)], axis=1)
            for pose in poses.reshape(-1, 3)
        ]
        return np.array(frames).reshape(*poses.shape[:-1], *frames[0].shape)


_OWN = {name: vars(ImageGoalNavEnv)[name] for name in ("step", "state", "goal", "observe")}

"""The planar tasks as Gymnasium environments."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.actions import checked_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.task import TaskSpec, position_groups
from wamprobe_gym.envs.planar.blockpush import BlockPush
from wamprobe_gym.envs.planar.grippercatch import GripperCatch
from wamprobe_gym.envs.planar.occluded import OccludedObject
from wamprobe_gym.envs.planar.pointmass import PointMass
from wamprobe_gym.envs.planar.spec import RENDER_SIDE, Observer, action_space_of, chosen_starts, task_spec_of
from wamprobe_gym.envs.planar.world import ARRAYS, FLOATS, Columns, World, assemble, columns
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
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 10}  # noqa: RUF012
    _world_type: ClassVar[type[World]]

    def __init__(
        self,
        obs_type: str = "state",
        image_size: int = 64,
        arena: float | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode, RENDER_SIDE)
        self._world = self._world_type(arena)
        self._observer = Observer(self._world, obs_type, image_size)
        self.observation_space = self._observer.space
        self.action_space = self._action_box = action_space_of(self._world)
        self.task_spec = task_spec_of(self._world)
        self._snapshot_settings = {"arena": self._world.arena}
        self._state: Columns = None
        self._goal: Columns = None

    @classmethod
    def _complete_task(cls, stored: TaskSpec, arena: float | None = None, **_: Any) -> TaskSpec:
        """The task of a stored log, with the functions that a file can't hold."""
        return task_spec_of(cls._world_type(arena))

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

        A subclass may override it: `step` then follows the override, and studies take one step at a time.
        """
        states, actions = np.asarray(states, dtype=np.float64), np.asarray(actions, dtype=np.float64)
        sizes = (len(self._world.fields),), (self._world.action_size,)
        if (states.shape[-1:], actions.shape[-1:]) != sizes:
            raise WamprobeError(
                f"dynamics takes states[..., {sizes[0][0]}] and actions[..., {sizes[1][0]}], "
                f"not {list(states.shape)} and {list(actions.shape)}"
            )
        shape = np.broadcast_shapes(states.shape[:-1], actions.shape[:-1])
        return assemble(self._world.step(ARRAYS, columns(states), columns(actions)), shape)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        state, goal = chosen_starts(self._world, self.np_random.random((1, self._world.layout_draws)), options)
        self._state, self._goal = state[0].tolist(), goal[0].tolist()
        if self.render_mode == "human":
            self.render()
        return self.observe(), {"is_success": self._world.success(FLOATS, self._state, self._goal)}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._require_reset()
        world, goal = self._world, self._goal
        usual = type(action) is np.ndarray and action.shape == (world.action_size,) and action.dtype.kind == "f"
        if not (usual and math.isfinite(sum(values := action.tolist()))):
            values = checked_actions(action, self._action_box, "").tolist()
        before = world.score(FLOATS, self._state, goal)
        if getattr(self.dynamics, "__func__", None) is _OWN["dynamics"]:
            state = self._state = world.step(FLOATS, self._state, values)
        else:
            state = self._state = self._overridden_step(values)
        if self.render_mode == "human":
            self.render()
        reward = world.score(FLOATS, state, goal) - before
        return self.observe(), reward, False, False, {"is_success": world.success(FLOATS, state, goal)}

    def _overridden_step(self, action: list[float]) -> list[float]:
        # With a batch axis, which an override may count on.
        states = np.asarray(self.dynamics(self.state[None], np.clip([action], -1.0, 1.0)), dtype=np.float64)
        if states.shape != (1, len(self._state)):
            raise WamprobeError(f"dynamics turned states of shape [1, {len(self._state)}] into {list(states.shape)}")
        return list(states[0].tolist())

    def _is_unmodified(self) -> bool:
        """Whether no subclass or assignment has changed what this env does."""
        return all(getattr(type(self), name) is own and name not in vars(self) for name, own in _OWN.items())

    def observe(self) -> Any:
        if self._observer.obs_type == "state":
            return np.array(self._world.observe(FLOATS, self._state, self._goal))
        return self._observer(self.state, self.goal)

    def snapshot_state(self) -> Any:
        return [self.state.tolist(), self._goal]

    def restore_state(self, state: Any) -> None:
        self._state, self._goal = state

    def draw_states(self, states: Array, size: tuple[int, int], cameras: tuple[str, ...] = ()) -> Array:
        """Frames `[..., height, width, 3]` of `states[..., D]`, with the present goal."""
        from wamprobe_gym.envs.planar.canvas import draw

        return draw(self._world, np.asarray(states), self.goal, size, cameras)

    def _pixel_paths(self, states: Array, size: tuple[int, int]) -> list[Array]:
        """Where the effector and the object of `states[L, D]` fall in a frame of `size`, as (x, y) pixels."""
        from wamprobe_gym.envs.planar.canvas import pixels_per_unit

        scale = np.array([1, -1]) * pixels_per_unit(self._world.arena, size)
        groups = (self.task_spec.groups[name] for name in position_groups(self.task_spec))
        return [np.array(size[::-1]) / 2 + states[:, list(group)] * scale for group in groups]


_OWN = {
    name: vars(PlanarEnv)[name]
    for name in ("dynamics", "reset", "step", "observe", "state", "goal", "draw_states", "restore_state")
}


class PointMassEnv(PlanarEnv):
    """Move a point to a goal.

    | | |
    |---|---|
    | Action | dx, dy; the point moves 0.25 × action |
    | State | x, y |
    | Score | −distance to the goal |
    | Success | within 0.1 of the goal |
    | Start | position and goal in ±1.5, at least 0.5 apart |
    | Arena, time limit, branch horizon | 2.0, 30, 4 |
    | Challenge phases | far (over 1.5 from the goal), near (0.5 to 1.5) |
    """

    _world_type = PointMass


class BlockPushEnv(PlanarEnv):
    """Push a block to a goal.

    The effector always moves. If, before the move, the block is at most 0.132 away and the move points toward
    it, the block makes the same move. `closed` and `attached` stay 0.

    | | |
    |---|---|
    | Action | dx, dy; the effector moves 0.06 × action |
    | State | effector x, y; object x, y; closed, attached, in contact |
    | Score | −the block's distance to the goal |
    | Success | the block within 0.05 of the goal |
    | Start | block in ±0.3; effector and goal each 0.15 to 0.35 from it, in any direction |
    | Arena, time limit, branch horizon | 0.75, 50, 6 |
    | Challenge phases | free, about to touch, in contact |
    """

    _world_type = BlockPush


class GripperCatchEnv(PlanarEnv):
    """Catch a falling object and hold it at a goal.

    The effector moves first. An attached object stays at the effector while the command is close. Otherwise it
    falls 0.06, not below y = 0; then, if the command is close and it is within 0.075 of the effector, it
    attaches and jumps there. `in contact` equals `attached`.

    An object that has landed can still be picked up. The floor stops only a loose object: the effector can
    carry it below y = 0, and if released there it is back at y = 0 on that step.

    | | |
    |---|---|
    | Action | dx, dy, close (when above 0); the effector moves 0.04 × action |
    | State | effector x, y; object x, y; closed, attached, in contact |
    | Score | attached − the object's distance to the goal |
    | Success | attached, and within 0.05 of the goal |
    | Start | effector at (±0.25, 0); object at (±0.25, 0.3 to 0.45); goal at (±0.3, 0.1 to 0.3) |
    | Arena, time limit, branch horizon | 0.5, 40, 5 |
    | Challenge phases | free, about to touch, held |
    """

    _world_type = GripperCatch


class OccludedObjectEnv(PlanarEnv):
    """Meet a moving object after it has passed behind a screen.

    The object flies in a straight line. While |x| ≤ 0.15 it is behind the screen, and its position reads 0;
    its velocity always reads 0. So only history tells where it is. Between the screen's far edge and
    |x| = 0.3 it is caught, and stops, when within 0.05 of the effector. There is no goal vector.

    | | |
    |---|---|
    | Action | dx, dy; the effector moves 0.04 × action |
    | State | effector x, y; object x, y; object vx, vy; visible, caught |
    | Score | 1 once caught; until then, −the distance from effector to object |
    | Success | caught |
    | Start | object 0.27 to 0.35 to one side, crossing at 0.04 to 0.06 a step; effector on the other side |
    | Arena, time limit, branch horizon | 0.5, 20, 6 |
    | History given to models | 10 steps, which show the object at least twice in every challenge context |
    | Challenge phases | visible, hidden |
    """

    _world_type = OccludedObject

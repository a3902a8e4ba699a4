"""BlockPush: push a block to a goal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.envs.planar.base_env import PlanarEnv
from wamprobe_gym.envs.planar.base_vector import PlanarVectorEnv
from wamprobe_gym.envs.planar.rules import (
    ARRAYS,
    MANIPULATION_GROUPS,
    CalibratedRules,
    Columns,
    Manipulation,
    Maths,
    Physics,
    Point,
    between,
    to_object,
    toward,
)

if TYPE_CHECKING:
    from wamprobe_gym.envs.planar.canvas import Canvas


_PUSHING_GAP = 0.11


@dataclass(frozen=True)
class BlockPushPhysics(Physics):
    goal_radius: float = 0.05
    contact_radius: float = 0.132
    push: float = 1.0  # the block's move, over the effector's


def _behind_object(state: Manipulation, goal: Point, gap: float) -> tuple[Any, Any, Any]:
    """The offset from the object to where the effector pushes from, and the object's distance to the goal."""
    dx, dy = state.object_x - goal.x, state.object_y - goal.y
    distance = ARRAYS.length(dx, dy)
    scale = gap / np.maximum(distance, 1e-9)
    return dx * scale, dy * scale, distance


class BlockPush(CalibratedRules):
    State = Manipulation
    default_physics = BlockPushPhysics(arena=0.75, speed=0.06)
    groups = MANIPULATION_GROUPS
    instruction = "push the block to the goal"
    phases = ("free", "about to touch", "in contact")
    isotropic = True
    layout_draws = 6
    horizon = 6

    @property
    def _pushing_gap(self) -> float:
        return float(_PUSHING_GAP * (self.physics.contact_radius / BlockPushPhysics.contact_radius))

    def move(self, maths: Maths, state: Manipulation, action: Columns) -> Manipulation:
        physics, (dx, dy) = self.physics, to_object(state)
        move_x, move_y = physics.speed * action[0], physics.speed * action[1]
        contact = 1.0 * ((maths.length(dx, dy) <= physics.contact_radius) & (dx * move_x + dy * move_y > 1e-15))
        carried, clip, arena = contact * physics.push, maths.clip, physics.arena
        x, y = clip(state.effector_x + move_x, arena), clip(state.effector_y + move_y, arena)
        object_x, object_y = (
            clip(state.object_x + carried * move_x, arena),
            clip(state.object_y + carried * move_y, arena),
        )
        return Manipulation(x, y, object_x, object_y, 0.0, 0.0, contact)

    def score(self, maths: Maths, state: Manipulation, goal: Point) -> Any:
        return -maths.length(state.object_x - goal.x, state.object_y - goal.y)

    def success(self, maths: Maths, state: Manipulation, goal: Point) -> Any:
        return self.score(maths, state, goal) >= -self.physics.goal_radius

    def guidance(self, state: Manipulation, goal: Point) -> Any:
        # The score is flat until contact. This draws the effector behind the block, until the block is home.
        dx, dy, distance = _behind_object(state, goal, self._pushing_gap)
        detour = ARRAYS.length(state.object_x + dx - state.effector_x, state.object_y + dy - state.effector_y)
        return -distance - detour * np.minimum(distance / self.physics.goal_radius, 1.0)

    def solved(self, state: Manipulation, goal: Point) -> Manipulation:
        dx, dy, _ = _behind_object(state, goal, self._pushing_gap)
        return Manipulation(goal.x + dx, goal.y + dy, *goal)

    def layout(self, uniform: Columns) -> tuple[Manipulation, Point]:
        x, y = between(uniform[0], -0.3, 0.3), between(uniform[1], -0.3, 0.3)

        def around(distance: Any, turn: Any) -> Point:
            radius, angle = between(distance, 0.15, 0.35), 2 * np.pi * turn
            return Point(x + radius * np.cos(angle), y + radius * np.sin(angle))

        return Manipulation(*around(*uniform[2:4]), x, y), around(*uniform[4:6])

    def expert(self, state: Manipulation, goal: Point) -> Columns:
        (back_x, back_y, distance), (dx, dy) = _behind_object(state, goal, self._pushing_gap), to_object(state)
        gap = np.maximum(ARRAYS.length(dx, dy), 1e-9)
        touching = gap <= self.physics.contact_radius
        pushing = touching & (-(back_x * dx + back_y * dy) > 0.2 * gap * self._pushing_gap)
        # From the wrong side, circle the block, leaning outward so as not to move it.
        side = np.where(dx * back_y - dy * back_x >= 0, 1.0, -1.0) / gap
        x = np.where(pushing, goal.x - state.object_x, np.where(touching, -side * dy - 0.05 * dx / gap, dx + back_x))
        y = np.where(pushing, goal.y - state.object_y, np.where(touching, side * dx - 0.05 * dy / gap, dy + back_y))
        return [part * (distance > 1e-3) for part in toward(x, y, self.physics.speed)]

    def phase(self, state: Manipulation, goal: Point) -> Any:
        gap, radius = ARRAYS.length(*to_object(state)), self.physics.contact_radius
        return np.select([gap <= radius, gap <= radius + self.physics.speed], [2, 1], 0)

    def reference_layout(self, uniform: Columns, best: Columns, horizon: int) -> tuple[Manipulation, Point]:
        x, y = between(uniform[0], -0.2, 0.2), between(uniform[1], -0.2, 0.2)
        dx, dy = self.physics.speed * best[0], self.physics.speed * best[1]
        return Manipulation(x - 3 * dx, y - 3 * dy, x, y), Point(x + (horizon - 1) * dx, y + (horizon - 1) * dy)

    def reference_reach(self, horizon: int) -> Any:
        return 0.2 + self.physics.speed * (3 + horizon)

    def paint(self, canvas: Canvas, state: Manipulation, goal: Point) -> None:
        canvas.goal(*goal, radius=0.1)
        canvas.box("object", state.object_x, state.object_y, 0.07, 0.07, corner=0.035)
        canvas.disc("effector", state.effector_x, state.effector_y, radius=0.055)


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

    _rules_type = BlockPush


class BlockPushVectorEnv(PlanarVectorEnv):
    _rules_type = BlockPush

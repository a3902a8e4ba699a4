"""BlockPush: push a block to a goal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.envs.planar.world import (
    ARRAYS,
    MANIPULATION_FIELDS,
    MANIPULATION_GROUPS,
    CalibratedWorld,
    Columns,
    Maths,
    between,
    toward,
)

if TYPE_CHECKING:
    from wamprobe_gym.envs.planar.canvas import Canvas

GOAL_RADIUS = 0.05
CONTACT_RADIUS = 0.132
_PUSHING_GAP = 0.11


def _behind_object(state: Columns, goal: Columns) -> tuple[Any, Any, Any]:
    """The offset from the object to where the effector pushes from, and the object's distance to the goal."""
    dx, dy = state[2] - goal[0], state[3] - goal[1]
    distance = ARRAYS.length(dx, dy)
    scale = _PUSHING_GAP / np.maximum(distance, 1e-9)
    return dx * scale, dy * scale, distance


class BlockPush(CalibratedWorld):
    fields = MANIPULATION_FIELDS
    groups = MANIPULATION_GROUPS
    instruction = "push the block to the goal"
    phases = ("free", "about to touch", "in contact")
    isotropic = True
    layout_draws = 6
    default_arena = 0.75
    speed = 0.06
    horizon = 6

    def move(self, maths: Maths, state: Columns, action: Columns) -> Columns:
        x, y, object_x, object_y = state[:4]
        move_x, move_y = self.speed * action[0], self.speed * action[1]
        dx, dy = object_x - x, object_y - y
        contact = 1.0 * ((maths.length(dx, dy) <= CONTACT_RADIUS) & (dx * move_x + dy * move_y > 1e-15))
        return (
            maths.clip(x + move_x, self.arena),
            maths.clip(y + move_y, self.arena),
            maths.clip(object_x + contact * move_x, self.arena),
            maths.clip(object_y + contact * move_y, self.arena),
            0.0,
            0.0,
            contact,
        )

    def score(self, maths: Maths, state: Columns, goal: Columns) -> Any:
        return -maths.length(state[2] - goal[0], state[3] - goal[1])

    def success(self, maths: Maths, state: Columns, goal: Columns) -> Any:
        return self.score(maths, state, goal) >= -GOAL_RADIUS

    def guidance(self, state: Columns, goal: Columns) -> Any:
        # The score is flat until contact. This draws the effector behind the block, until the block is home.
        dx, dy, distance = _behind_object(state, goal)
        detour = ARRAYS.length(state[2] + dx - state[0], state[3] + dy - state[1])
        return -distance - detour * np.minimum(distance / GOAL_RADIUS, 1.0)

    def solved(self, state: Columns, goal: Columns) -> Columns:
        dx, dy, _ = _behind_object(state, goal)
        return goal[0] + dx, goal[1] + dy, goal[0], goal[1], 0.0, 0.0, 0.0

    def layout(self, uniform: Columns) -> tuple[Columns, Columns]:
        x, y = between(uniform[0], -0.3, 0.3), between(uniform[1], -0.3, 0.3)

        def around(distance: Any, turn: Any) -> tuple[Any, Any]:
            radius, angle = between(distance, 0.15, 0.35), 2 * np.pi * turn
            return x + radius * np.cos(angle), y + radius * np.sin(angle)

        return (*around(*uniform[2:4]), x, y, 0.0, 0.0, 0.0), around(*uniform[4:6])

    def expert(self, state: Columns, goal: Columns) -> Columns:
        back_x, back_y, distance = _behind_object(state, goal)
        dx, dy = state[2] - state[0], state[3] - state[1]
        gap = np.maximum(ARRAYS.length(dx, dy), 1e-9)
        touching = gap <= CONTACT_RADIUS
        pushing = touching & (-(back_x * dx + back_y * dy) > 0.2 * gap * _PUSHING_GAP)
        # From the wrong side, circle the block, leaning outward so as not to move it.
        side = np.where(dx * back_y - dy * back_x >= 0, 1.0, -1.0) / gap
        circle = (-side * dy - 0.05 * dx / gap, side * dx - 0.05 * dy / gap)
        move = [
            np.where(pushing, goal[axis] - state[2 + axis], np.where(touching, circle[axis], approach))
            for axis, approach in enumerate((dx + back_x, dy + back_y))
        ]
        return [part * (distance > 1e-3) for part in toward(move[0], move[1], self.speed)]

    def phase(self, state: Columns, goal: Columns) -> Any:
        gap = ARRAYS.length(state[2] - state[0], state[3] - state[1])
        return np.select([gap <= CONTACT_RADIUS, gap <= CONTACT_RADIUS + self.speed], [2, 1], 0)

    def reference_layout(self, uniform: Columns, best: Columns, horizon: int) -> tuple[Columns, Columns]:
        x, y = between(uniform[0], -0.2, 0.2), between(uniform[1], -0.2, 0.2)
        dx, dy = self.speed * best[0], self.speed * best[1]
        goal = (x + (horizon - 1) * dx, y + (horizon - 1) * dy)
        return (x - 3 * dx, y - 3 * dy, x, y, 0.0, 0.0, 0.0), goal

    @classmethod
    def reference_reach(cls, horizon: int) -> float:
        return 0.2 + cls.speed * (3 + horizon)

    def paint(self, canvas: Canvas, state: Columns, goal: Columns) -> None:
        canvas.goal(*goal, radius=0.1)
        canvas.box("object", state[2], state[3], 0.07, 0.07, corner=0.035)
        canvas.disc("effector", state[0], state[1], radius=0.055)

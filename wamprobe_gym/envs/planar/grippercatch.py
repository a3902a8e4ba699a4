"""GripperCatch: catch a falling object and carry it to a goal."""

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
)

if TYPE_CHECKING:
    from wamprobe_gym.envs.planar.canvas import Canvas


@dataclass(frozen=True)
class GripperCatchPhysics(Physics):
    goal_radius: float = 0.05
    catch_radius: float = 0.075
    fall: float = 0.06


class GripperCatch(CalibratedRules):
    State = Manipulation
    default_physics = GripperCatchPhysics(arena=0.5, speed=0.04)
    groups = MANIPULATION_GROUPS
    instruction = "catch the object and hold it at the goal"
    phases = ("free", "about to touch", "held")
    constant_candidates = ((0.0, 0.0, 0.0), (-1.0, 0.0, 1.0), (0.0, 0.0, 1.0), (1.0, 0.0, 1.0))
    mirror = (-1.0, 1.0, 1.0)
    layout_draws = 5
    horizon = 5

    def move(self, maths: Maths, state: Manipulation, action: Columns) -> Manipulation:
        x, y = self.moved(maths, state.effector_x, state.effector_y, action)
        closed, fallen_y = action[2] > 0, maths.maximum(state.object_y - self.physics.fall, 0.0)
        in_reach = maths.length(state.object_x - x, fallen_y - y) <= self.physics.catch_radius
        held = closed & ((state.attached > 0.5) | in_reach)
        object_x, object_y, attached = maths.where(held, x, state.object_x), maths.where(held, y, fallen_y), 1.0 * held
        return Manipulation(x, y, object_x, object_y, 1.0 * closed, attached, attached)

    def score(self, maths: Maths, state: Manipulation, goal: Point) -> Any:
        return state.attached - maths.length(state.object_x - goal.x, state.object_y - goal.y)

    def success(self, maths: Maths, state: Manipulation, goal: Point) -> Any:
        distance = maths.length(state.object_x - goal.x, state.object_y - goal.y)
        return (state.attached > 0.5) & (distance <= self.physics.goal_radius)

    def guidance(self, state: Manipulation, goal: Point) -> Any:
        return self.score(ARRAYS, state, goal) - ARRAYS.length(*to_object(state))

    def solved(self, state: Manipulation, goal: Point) -> Manipulation:
        return Manipulation(*goal, *goal, 1.0, 1.0, 1.0)

    def layout(self, uniform: Columns) -> tuple[Manipulation, Point]:
        falling = Point(between(uniform[1], -0.25, 0.25), between(uniform[2], 0.3, 0.45))
        goal = Point(between(uniform[3], -0.3, 0.3), between(uniform[4], 0.1, 0.3))
        return Manipulation(between(uniform[0], -0.25, 0.25), 0.0, *falling), goal

    def expert(self, state: Manipulation, goal: Point) -> Columns:
        speed, held = self.physics.speed, state.attached > 0.5
        steps_away = np.maximum(np.abs(state.object_x - state.effector_x) / speed, 1.0)
        x = np.where(held, goal.x, state.object_x)
        y = np.where(held, goal.y, np.maximum(state.object_y - self.physics.fall * steps_away, 0.0))
        return *(ARRAYS.clip(gap / speed, 1.0) for gap in (x - state.effector_x, y - state.effector_y)), 1.0

    def phase(self, state: Manipulation, goal: Point) -> Any:
        near = self.physics.catch_radius + self.physics.fall + self.physics.speed
        return np.select([state.attached > 0.5, ARRAYS.length(*to_object(state)) <= near], [2, 1], 0)

    def reference_layout(self, uniform: Columns, best: Columns, horizon: int) -> tuple[Manipulation, Point]:
        x = between(uniform[0], -0.05, 0.05)
        goal_x = x + self.physics.speed * horizon * best[0]
        return Manipulation(x, 0.0, goal_x, self.physics.fall * horizon), Point(goal_x, 0.0)

    def reference_reach(self, horizon: int) -> Any:
        return max(0.05 + self.physics.speed * horizon, self.physics.fall * horizon)

    def paint(self, canvas: Canvas, state: Manipulation, goal: Point) -> None:
        x, y, arena = state.effector_x, state.effector_y, self.physics.arena
        canvas.box("ground", 0.0, -0.04 - arena, arena * 4, arena)
        canvas.goal(*goal, radius=0.065)
        canvas.disc("object", state.object_x, state.object_y, radius=0.04)
        opening, size = 0.048 if state.closed > 0.5 else 0.08, self.appearance.effector_size
        canvas.box("effector", x, y - 0.052 * size, opening + 0.012, 0.012, corner=0.008)
        for side in (-opening, opening):
            canvas.box("effector", x + side * size, y - 0.012 * size, 0.012, 0.05, corner=0.008)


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

    _rules_type = GripperCatch


class GripperCatchVectorEnv(PlanarVectorEnv):
    _rules_type = GripperCatch

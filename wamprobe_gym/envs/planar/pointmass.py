"""PointMass: move a point to a goal."""

from __future__ import annotations

from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.envs.planar.base_env import PlanarEnv
from wamprobe_gym.envs.planar.base_vector import PlanarVectorEnv
from wamprobe_gym.envs.planar.rules import ARRAYS, CalibratedRules, Columns, Maths, Physics, Point, between, toward

if TYPE_CHECKING:
    from wamprobe_gym.envs.planar.canvas import Canvas


_GOAL_TRIES = 8


@dataclass(frozen=True)
class PointMassPhysics(Physics):
    goal_radius: float = 0.1


class PointMass(CalibratedRules):
    State = Point
    default_physics = PointMassPhysics(arena=2.0, speed=0.25)
    groups = MappingProxyType({"effector": (0, 1)})
    instruction = "move to the goal"
    phases = ("far", "near")
    isotropic = True
    layout_draws = 2 + 2 * _GOAL_TRIES
    horizon = 4

    def move(self, maths: Maths, state: Point, action: Columns) -> Point:
        return Point(*self.moved(maths, state.x, state.y, action))

    def score(self, maths: Maths, state: Point, goal: Point) -> Any:
        return -maths.length(state.x - goal.x, state.y - goal.y)

    def success(self, maths: Maths, state: Point, goal: Point) -> Any:
        return self.score(maths, state, goal) >= -self.physics.goal_radius

    def guidance(self, state: Point, goal: Point) -> Any:
        # Summed along the way, the score itself makes arriving sooner better.
        return self.score(ARRAYS, state, goal)

    def solved(self, state: Point, goal: Point) -> Point:
        return goal

    def layout(self, uniform: Columns) -> tuple[Point, Point]:
        x, y, *tries = (between(draw, -1.5, 1.5) for draw in uniform)
        goal = Point(x - np.copysign(1.0, x), y)
        for try_x, try_y in zip(tries[::2], tries[1::2], strict=True):
            far_enough = ARRAYS.length(try_x - x, try_y - y) >= 0.5
            goal = Point(np.where(far_enough, try_x, goal.x), np.where(far_enough, try_y, goal.y))
        return Point(x, y), goal

    def expert(self, state: Point, goal: Point) -> Columns:
        return toward(goal.x - state.x, goal.y - state.y, self.physics.speed)

    def phase(self, state: Point, goal: Point) -> Any:
        # Very near the goal, the shortest candidate wins whatever the state.
        steps_away = -self.score(ARRAYS, state, goal) / self.physics.speed
        return np.select([steps_away > 1.5 * self.horizon, steps_away > 2], [0, 1], -1)

    def reference_layout(self, uniform: Columns, best: Columns, horizon: int) -> tuple[Point, Point]:
        x, y, reach = between(uniform[0], -0.5, 0.5), between(uniform[1], -0.5, 0.5), self.physics.speed * horizon
        return Point(x, y), Point(x + reach * best[0], y + reach * best[1])

    def reference_reach(self, horizon: int) -> Any:
        return 0.5 + self.physics.speed * horizon

    def paint(self, canvas: Canvas, state: Point, goal: Point) -> None:
        canvas.goal(*goal, radius=0.22)
        canvas.disc("effector", *state, radius=0.15)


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

    _rules_type = PointMass


class PointMassVectorEnv(PlanarVectorEnv):
    _rules_type = PointMass

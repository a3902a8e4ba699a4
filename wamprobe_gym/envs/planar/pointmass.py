"""PointMass: move a point to a goal."""

from __future__ import annotations

from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.envs.planar.world import ARRAYS, CalibratedWorld, Columns, Maths, between, toward

if TYPE_CHECKING:
    from wamprobe_gym.envs.planar.canvas import Canvas

GOAL_RADIUS = 0.1
_GOAL_TRIES = 8


class PointMass(CalibratedWorld):
    fields = ("x", "y")
    groups = MappingProxyType({"effector": (0, 1)})
    instruction = "move to the goal"
    phases = ("far", "near")
    isotropic = True
    layout_draws = 2 + 2 * _GOAL_TRIES
    default_arena = 2.0
    speed = 0.25
    horizon = 4

    def move(self, maths: Maths, state: Columns, action: Columns) -> Columns:
        return (
            maths.clip(state[0] + self.speed * action[0], self.arena),
            maths.clip(state[1] + self.speed * action[1], self.arena),
        )

    def score(self, maths: Maths, state: Columns, goal: Columns) -> Any:
        return -maths.length(state[0] - goal[0], state[1] - goal[1])

    def success(self, maths: Maths, state: Columns, goal: Columns) -> Any:
        return self.score(maths, state, goal) >= -GOAL_RADIUS

    def guidance(self, state: Columns, goal: Columns) -> Any:
        # Summed along the way, the score itself makes arriving sooner better.
        return self.score(ARRAYS, state, goal)

    def solved(self, state: Columns, goal: Columns) -> Columns:
        return goal

    def layout(self, uniform: Columns) -> tuple[Columns, Columns]:
        x, y, *tries = (between(draw, -1.5, 1.5) for draw in uniform)
        goal_x, goal_y = x - np.copysign(1.0, x), y
        for try_x, try_y in zip(tries[::2], tries[1::2], strict=True):
            far_enough = ARRAYS.length(try_x - x, try_y - y) >= 0.5
            goal_x, goal_y = np.where(far_enough, try_x, goal_x), np.where(far_enough, try_y, goal_y)
        return (x, y), (goal_x, goal_y)

    def expert(self, state: Columns, goal: Columns) -> Columns:
        return toward(goal[0] - state[0], goal[1] - state[1], self.speed)

    def phase(self, state: Columns, goal: Columns) -> Any:
        # Very near the goal, the shortest candidate wins whatever the state.
        steps_away = -self.score(ARRAYS, state, goal) / self.speed
        return np.select([steps_away > 1.5 * self.horizon, steps_away > 2], [0, 1], -1)

    def reference_layout(self, uniform: Columns, best: Columns, horizon: int) -> tuple[Columns, Columns]:
        x, y = between(uniform[0], -0.5, 0.5), between(uniform[1], -0.5, 0.5)
        return (x, y), (x + self.speed * horizon * best[0], y + self.speed * horizon * best[1])

    @classmethod
    def reference_reach(cls, horizon: int) -> float:
        return 0.5 + cls.speed * horizon

    def paint(self, canvas: Canvas, state: Columns, goal: Columns) -> None:
        canvas.goal(*goal, radius=0.22)
        canvas.disc("effector", *state, radius=0.15)

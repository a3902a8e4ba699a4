"""GripperCatch: catch a falling object and carry it to a goal."""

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
)

if TYPE_CHECKING:
    from wamprobe_gym.envs.planar.canvas import Canvas

GOAL_RADIUS = 0.05
CATCH_RADIUS = 0.075
FALL = 0.06


class GripperCatch(CalibratedWorld):
    fields = MANIPULATION_FIELDS
    groups = MANIPULATION_GROUPS
    instruction = "catch the object and hold it at the goal"
    phases = ("free", "about to touch", "held")
    constant_candidates = ((0.0, 0.0, 0.0), (-1.0, 0.0, 1.0), (0.0, 0.0, 1.0), (1.0, 0.0, 1.0))
    mirror = (-1.0, 1.0, 1.0)
    layout_draws = 5
    default_arena = 0.5
    speed = 0.04
    horizon = 5

    def move(self, maths: Maths, state: Columns, action: Columns) -> Columns:
        x = maths.clip(state[0] + self.speed * action[0], self.arena)
        y = maths.clip(state[1] + self.speed * action[1], self.arena)
        closed = action[2] > 0
        object_x, object_y = state[2], maths.maximum(state[3] - FALL, 0.0)
        held = closed & ((state[5] > 0.5) | (maths.length(object_x - x, object_y - y) <= CATCH_RADIUS))
        attached = 1.0 * held
        return (
            x,
            y,
            maths.where(held, x, object_x),
            maths.where(held, y, object_y),
            1.0 * closed,
            attached,
            attached,
        )

    def score(self, maths: Maths, state: Columns, goal: Columns) -> Any:
        return state[5] - maths.length(state[2] - goal[0], state[3] - goal[1])

    def success(self, maths: Maths, state: Columns, goal: Columns) -> Any:
        return (state[5] > 0.5) & (maths.length(state[2] - goal[0], state[3] - goal[1]) <= GOAL_RADIUS)

    def guidance(self, state: Columns, goal: Columns) -> Any:
        return self.score(ARRAYS, state, goal) - ARRAYS.length(state[2] - state[0], state[3] - state[1])

    def solved(self, state: Columns, goal: Columns) -> Columns:
        return *goal, *goal, 1.0, 1.0, 1.0

    def layout(self, uniform: Columns) -> tuple[Columns, Columns]:
        effector = (between(uniform[0], -0.25, 0.25), 0.0)
        falling = (between(uniform[1], -0.25, 0.25), between(uniform[2], 0.3, 0.45))
        goal = (between(uniform[3], -0.3, 0.3), between(uniform[4], 0.1, 0.3))
        return (*effector, *falling, 0.0, 0.0, 0.0), goal

    def expert(self, state: Columns, goal: Columns) -> Columns:
        steps_away = np.maximum(np.abs(state[2] - state[0]) / self.speed, 1.0)
        held = state[5] > 0.5
        target_x = np.where(held, goal[0], state[2])
        target_y = np.where(held, goal[1], np.maximum(state[3] - FALL * steps_away, 0.0))
        return (
            *(ARRAYS.clip(gap / self.speed, 1.0) for gap in (target_x - state[0], target_y - state[1])),
            1.0,
        )

    def phase(self, state: Columns, goal: Columns) -> Any:
        gap = ARRAYS.length(state[2] - state[0], state[3] - state[1])
        return np.select([state[5] > 0.5, gap <= CATCH_RADIUS + FALL + self.speed], [2, 1], 0)

    def reference_layout(self, uniform: Columns, best: Columns, horizon: int) -> tuple[Columns, Columns]:
        x = between(uniform[0], -0.05, 0.05)
        goal_x = x + self.speed * horizon * best[0]
        return (x, 0.0, goal_x, FALL * horizon, 0.0, 0.0, 0.0), (goal_x, 0.0)

    @classmethod
    def reference_reach(cls, horizon: int) -> float:
        return max(0.05 + cls.speed * horizon, FALL * horizon)

    def paint(self, canvas: Canvas, state: Columns, goal: Columns) -> None:
        x, y = state[:2]
        canvas.box("ground", 0.0, -0.04 - self.arena, self.arena * 4, self.arena)
        canvas.goal(*goal, radius=0.065)
        canvas.disc("object", state[2], state[3], radius=0.04)
        opening = 0.048 if state[4] > 0.5 else 0.08
        canvas.box("effector", x, y - 0.052, opening + 0.012, 0.012, corner=0.008)
        for side in (-opening, opening):
            canvas.box("effector", x + side, y - 0.012, 0.012, 0.05, corner=0.008)

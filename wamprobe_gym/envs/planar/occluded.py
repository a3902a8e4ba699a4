"""OccludedObject: meet a moving object after it has passed behind a screen."""

from __future__ import annotations

from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.envs.planar.world import Columns, Maths, World, between, toward

if TYPE_CHECKING:
    from wamprobe_gym.envs.planar.canvas import Canvas

SCREEN_HALF_WIDTH = 0.15
CATCH_ZONE_END = 0.3
CATCH_RADIUS = 0.05
_MEETING_X = 0.22


def _progress(state: Columns) -> Any:
    """The object's x, measured along its direction of travel."""
    return state[2] * np.sign(state[4])


def _meeting_point(state: Columns) -> tuple[Any, Any]:
    steps = np.maximum(_MEETING_X - _progress(state), 0.0) / np.maximum(np.abs(state[4]), 1e-9)
    return state[2] + steps * state[4], state[3] + steps * state[5]


class OccludedObject(World):
    fields = (
        "effector_x",
        "effector_y",
        "object_x",
        "object_y",
        "object_vx",
        "object_vy",
        "visible",
        "caught",
    )
    groups = MappingProxyType({"effector": (0, 1), "object": (2, 3), "velocity": (4, 5), "flags": (6, 7)})
    secondary = ("velocity",)
    instruction = "meet the object after it has passed behind the screen"
    phases = ("visible", "hidden")
    goal_size = 0
    layout_draws = 7
    default_arena = 0.5
    speed = 0.04
    horizon = 6
    # The slowest object is hidden for eight steps, and two sightings give its velocity.
    history = 10

    def move(self, maths: Maths, state: Columns, action: Columns) -> Columns:
        x = maths.clip(state[0] + self.speed * action[0], self.arena)
        y = maths.clip(state[1] + self.speed * action[1], self.arena)
        object_x = maths.clip(state[2] + state[4], self.arena)
        object_y = maths.clip(state[3] + state[5], self.arena)
        visible = abs(object_x) > SCREEN_HALF_WIDTH
        in_zone = visible & (object_x * state[4] > 0) & (abs(object_x) <= CATCH_ZONE_END)
        caught = (state[7] > 0.5) | (in_zone & (maths.length(object_x - x, object_y - y) <= CATCH_RADIUS))
        velocity = (maths.where(caught, 0.0, state[4]), maths.where(caught, 0.0, state[5]))
        return x, y, object_x, object_y, *velocity, 1.0 * visible, 1.0 * caught

    def visible(self, state: Columns) -> Columns:
        in_sight = state[6] > 0.5
        return True, True, in_sight, in_sight, False, False, True, True

    def score(self, maths: Maths, state: Columns, goal: Columns) -> Any:
        return state[7] - (1.0 - state[7]) * maths.length(state[2] - state[0], state[3] - state[1])

    def success(self, maths: Maths, state: Columns, goal: Columns) -> Any:
        return state[7] > 0.5

    def guidance(self, state: Columns, goal: Columns) -> Any:
        # Wait on the far side, level with the object, instead of running toward it.
        waiting_x = np.abs(np.abs(state[0]) - _MEETING_X)
        return state[7] - (1.0 - state[7]) * (2 * waiting_x + np.abs(state[3] - state[1]))

    def solved(self, state: Columns, goal: Columns) -> Columns:
        meeting = _meeting_point(state)
        return *meeting, *meeting, 0.0, 0.0, 1.0, 1.0

    def layout(self, uniform: Columns) -> tuple[Columns, Columns]:
        heading = np.where(uniform[0] < 0.5, 1.0, -1.0)
        distance, speed = between(uniform[1], 0.27, 0.35), between(uniform[2], 0.04, 0.06)
        y, meeting_y = between(uniform[3], -0.2, 0.2), between(uniform[4], -0.3, 0.3)
        effector = (heading * between(uniform[5], 0.2, 0.3), between(uniform[6], -0.05, 0.05))
        velocity = (heading * speed, (meeting_y - y) * speed / (distance + _MEETING_X))
        return (*effector, -heading * distance, y, *velocity, 1.0, 0.0), ()

    def expert(self, state: Columns, goal: Columns) -> Columns:
        x, y = _meeting_point(state)
        return toward(x - state[0], y - state[1], self.speed)

    def phase(self, state: Columns, goal: Columns) -> Any:
        return np.where(_progress(state) > SCREEN_HALF_WIDTH, -1, np.where(state[6] > 0.5, 0, 1))

    def paint(self, canvas: Canvas, state: Columns, goal: Columns) -> None:
        canvas.box("screen", 0.0, 0.0, SCREEN_HALF_WIDTH, self.arena * 4)
        canvas.disc("effector", state[0], state[1], radius=0.05)
        # All or nothing, so that a frame gives away exactly what the state observation does.
        if state[6] > 0.5:
            canvas.disc("object", state[2], state[3], radius=0.035)

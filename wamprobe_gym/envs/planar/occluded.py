"""OccludedObject: meet a moving object after it has passed behind a screen."""

from __future__ import annotations

from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wamprobe_gym.envs.planar.base_env import PlanarEnv
from wamprobe_gym.envs.planar.base_vector import PlanarVectorEnv
from wamprobe_gym.envs.planar.rules import Columns, Maths, Physics, Point, Rules, between, to_object, toward

if TYPE_CHECKING:
    from wamprobe_gym.envs.planar.canvas import Canvas


_MEETING_X = 0.22


@dataclass(frozen=True)
class OccludedObjectPhysics(Physics):
    screen_half_width: float = 0.15
    catch_zone_end: float = 0.3
    catch_radius: float = 0.05


class Flight(NamedTuple):
    effector_x: Any
    effector_y: Any
    object_x: Any
    object_y: Any
    object_vx: Any
    object_vy: Any
    visible: Any
    caught: Any


def _progress(state: Flight) -> Any:
    """The object's x, measured along its direction of travel."""
    return state.object_x * np.sign(state.object_vx)


def _meeting_point(state: Flight) -> Point:
    steps = np.maximum(_MEETING_X - _progress(state), 0.0) / np.maximum(np.abs(state.object_vx), 1e-9)
    return Point(state.object_x + steps * state.object_vx, state.object_y + steps * state.object_vy)


class OccludedObject(Rules):
    State = Flight
    default_physics = OccludedObjectPhysics(arena=0.5, speed=0.04)
    groups = MappingProxyType({"effector": (0, 1), "object": (2, 3), "velocity": (4, 5), "flags": (6, 7)})
    secondary = ("velocity",)
    instruction = "meet the object after it has passed behind the screen"
    phases = ("visible", "hidden")
    goal_size = 0
    layout_draws = 7
    horizon = 6
    # The slowest object is hidden for eight steps, and two sightings give its velocity.
    history = 10

    def move(self, maths: Maths, state: Flight, action: Columns) -> Flight:
        physics, (x, y) = self.physics, self.moved(maths, state.effector_x, state.effector_y, action)
        object_x = maths.clip(state.object_x + state.object_vx, physics.arena)
        object_y = maths.clip(state.object_y + state.object_vy, physics.arena)
        visible = abs(object_x) > physics.screen_half_width
        in_zone = visible & (object_x * state.object_vx > 0) & (abs(object_x) <= physics.catch_zone_end)
        caught = (state.caught > 0.5) | (in_zone & (maths.length(object_x - x, object_y - y) <= physics.catch_radius))
        velocity = maths.where(caught, 0.0, state.object_vx), maths.where(caught, 0.0, state.object_vy)
        return Flight(x, y, object_x, object_y, *velocity, 1.0 * visible, 1.0 * caught)

    def visible(self, state: Flight) -> Flight:
        in_sight = state.visible > 0.5
        return Flight(True, True, in_sight, in_sight, False, False, True, True)

    def score(self, maths: Maths, state: Flight, goal: Point) -> Any:
        return state.caught - (1.0 - state.caught) * maths.length(*to_object(state))

    def success(self, maths: Maths, state: Flight, goal: Point) -> Any:
        return state.caught > 0.5

    def guidance(self, state: Flight, goal: Point) -> Any:
        # Wait on the far side, level with the object, instead of running toward it.
        waiting_x = np.abs(np.abs(state.effector_x) - _MEETING_X)
        return state.caught - (1.0 - state.caught) * (2 * waiting_x + np.abs(state.object_y - state.effector_y))

    def solved(self, state: Flight, goal: Point) -> Flight:
        meeting = _meeting_point(state)
        return Flight(*meeting, *meeting, 0.0, 0.0, 1.0, 1.0)

    def layout(self, uniform: Columns) -> tuple[Flight, Columns]:
        heading = np.where(uniform[0] < 0.5, 1.0, -1.0)
        distance, speed = between(uniform[1], 0.27, 0.35), between(uniform[2], 0.04, 0.06)
        y, meeting_y = between(uniform[3], -0.2, 0.2), between(uniform[4], -0.3, 0.3)
        effector = (heading * between(uniform[5], 0.2, 0.3), between(uniform[6], -0.05, 0.05))
        velocity = (heading * speed, (meeting_y - y) * speed / (distance + _MEETING_X))
        return Flight(*effector, -heading * distance, y, *velocity, 1.0, 0.0), ()

    def expert(self, state: Flight, goal: Point) -> Columns:
        x, y = _meeting_point(state)
        return toward(x - state.effector_x, y - state.effector_y, self.physics.speed)

    def phase(self, state: Flight, goal: Point) -> Any:
        return np.where(_progress(state) > self.physics.screen_half_width, -1, np.where(state.visible > 0.5, 0, 1))

    def paint(self, canvas: Canvas, state: Flight, goal: Point) -> None:
        canvas.box("screen", 0.0, 0.0, self.physics.screen_half_width, self.physics.arena * 4)
        canvas.disc("effector", state.effector_x, state.effector_y, radius=0.05)
        # All or nothing, so that a frame gives away exactly what the state observation does.
        if state.visible > 0.5:
            canvas.disc("object", state.object_x, state.object_y, radius=0.035)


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

    _rules_type = OccludedObject


class OccludedObjectVectorEnv(PlanarVectorEnv):
    _rules_type = OccludedObject

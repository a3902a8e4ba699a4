"""The three tasks in which things are picked up and put somewhere."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.envs.libero.controls import CLOSE, OPEN
from wamprobe_gym.envs.libero.geometry import nearness, ramp, rotate
from wamprobe_gym.envs.libero.skill import (
    COMMAND,
    POINTING_DOWN,
    POSITION,
    Intent,
    Skill,
    grip_credit,
    pinches,
    wants_closed,
)


@dataclass(frozen=True)
class Descent:
    """A way down onto a point: `height` above it when `wide` to the side, and on it when within `narrow`."""

    height: float
    narrow: float
    wide: float

    def _level(self, offset: Array) -> Array:
        return self.height * ramp(length(offset[..., :2]), self.narrow, self.wide)

    def travel(self, offset: Array) -> Array:
        """The way still to go, for something at `offset` from the point: up if too low, across, then down."""
        level = self._level(offset)
        return np.asarray(length(offset[..., :2]) + abs(offset[..., 2] - level) + level)

    def move(self, offset: Array) -> Array:
        rise = self._level(offset) - offset[2]
        # Going across while too low would sweep the things in between.
        return np.append(-offset[:2] * ramp(rise, 0.06, 0.02) * 0.06 / max(0.06, length(offset[:2])), rise)


@dataclass(frozen=True)
class Item:
    position: slice
    grip: Array  # the effector's place while holding it, from the item's origin
    release: Array  # where it is let go, from the receiver's origin
    rest: Array  # where it then lies


class Carrying(Skill):
    """A placed item earns 1. Until then: up to 0.5 for its own way, 0.3 for the reach, 0.1 for the grip."""

    phases = ("approach", "grasp", "carry", "release")
    _items: Sequence[Item]
    _receiver: slice
    _reaching: Descent
    _delivering: Descent
    _thickness: float
    _HELD_WITHIN = 0.04

    @abstractmethod
    def _placed(self, states: Array, item: Item) -> Array: ...

    def _from_grip(self, states: Array, item: Item) -> Array:
        return np.asarray(states[..., POSITION] - states[..., item.position] - item.grip)

    def _from_release(self, states: Array, item: Item) -> Array:
        return np.asarray(states[..., item.position] - states[..., self._receiver] - item.release)

    def success(self, states: Array, goal: Array) -> Array:
        return np.asarray(np.all([self._placed(states, item) for item in self._items], axis=0))

    def score(self, states: Array, goal: Array) -> Array:
        items, hands = [], []
        for item in self._items:
            placed, offset = self._placed(states, item), self._from_grip(states, item)
            from_rest = self._from_release(states, item) + item.release - item.rest
            way = Descent(self._delivering.height + item.release[2] - item.rest[2], 0.02, self._delivering.wide)
            hand = 0.3 * nearness(self._reaching.travel(offset)) + 0.1 * grip_credit(states, offset)
            # Letting go costs nothing where the item would fall into place.
            over = ramp(length(from_rest[..., :2]), 0.04, 0.02) * ramp(
                self._from_release(states, item)[..., 2], 0.04, 0.02
            )
            hand = np.maximum(hand, 0.4 * over)
            items.append(np.where(placed, 1.0, 0.5 * nearness(way.travel(from_rest))))
            hands.append(np.where(placed, 0.0, hand))
        return np.asarray((np.sum(items, axis=0) + np.max(hands, axis=0)) / len(self._items))

    def solved(self, states: Array, goal: Array) -> Array:
        states = np.array(states, dtype=np.float64)
        for item in self._items:
            states[..., item.position] = states[..., self._receiver] + item.rest
        return states

    def _holds(self, state: Array, item: Item) -> bool:
        return bool(pinches(state, self._thickness) and length(self._from_grip(state, item)) < self._HELD_WITHIN)

    def intent(self, state: Array, goal: Array) -> Intent:
        waiting = [item for item in self._items if not self._placed(state, item)]
        if not waiting:
            return Intent("release", np.zeros(3), POINTING_DOWN, OPEN)
        item = min(waiting, key=lambda item: float(self._reaching.travel(self._from_grip(state, item))))
        to_go, offset = self._from_release(state, item), self._from_grip(state, item)
        arriving = length(to_go[:2]) < 0.025 and length(offset[:2]) < self._HELD_WITHIN
        if arriving and to_go[2] < 0.01 and state[COMMAND] > -1.0:
            return Intent("release", self._delivering.move(to_go), POINTING_DOWN, OPEN)
        there = length(to_go) < 0.06
        if self._holds(state, item):
            return Intent("release" if there else "carry", self._delivering.move(to_go), POINTING_DOWN, CLOSE)
        phase = "release" if there else "grasp" if length(offset) < 0.05 else "approach"
        return Intent(phase, self._reaching.move(offset), POINTING_DOWN, wants_closed(state, offset))

    def drag(self, state: Array, goal: Array, shift: Array) -> None:
        for item in self._items:
            if self._holds(state, item):
                state[item.position] += shift


class BowlOntoPlate(Carrying):
    """The bowl is wider than the gripper, and is taken by its rim."""

    _thickness = 0.006
    _reaching = Descent(0.08, 0.012, 0.05)
    _delivering = Descent(0.05, 0.015, 0.06)

    def __init__(self, fields: Sequence[str]) -> None:
        super().__init__(fields)
        self._receiver = self._span("plate_1_x", 3)
        self._contact = self._fields.index("akita_black_bowl_1_touches_plate_1")
        grip, release, rest = np.array([[0.0, -0.045, 0.03], [0.0, 0.0, 0.012], [0.0, 0.0, 0.006]])
        self._items = [Item(self._span("akita_black_bowl_1_x", 3), grip, release, rest)]

    def _placed(self, states: Array, item: Item) -> Array:
        offset = states[..., item.position] - states[..., self._receiver]
        above = (length(offset[..., :2]) < 0.03) & (offset[..., 2] >= 0.0)
        return np.asarray(above & (states[..., self._contact] > 0.5))

    def solved(self, states: Array, goal: Array) -> Array:
        states = super().solved(states, goal)
        states[..., self._contact] = 1.0
        return states


class CansIntoBasket(Carrying):
    _thickness = 0.07
    _reaching = Descent(0.16, 0.012, 0.06)
    _delivering = Descent(0.05, 0.015, 0.06)
    # The box that LIBERO counts as inside, in the basket's frame, from which it is half a turn about z.
    _CENTRE = np.array([0.0, 0.0, 0.07185])
    _CORNER = np.array([-0.06108, -0.06108, 0.06949])

    def __init__(self, fields: Sequence[str], cans: Sequence[str]) -> None:
        super().__init__(fields)
        self._receiver, self._tilt = self._span("basket_1_x", 3), self._span("basket_1_qx", 4)
        # Along the basket's diagonal, where two cans have room.
        places = 0.052 * (np.arange(len(cans)) - (len(cans) - 1) / 2)
        self._items = [
            Item(self._span(f"{can}_x", 3), *np.array([[0.0, 0.0, 0.015], [x, x, 0.15], [x, x, 0.055]]))
            for can, x in zip(cans, places, strict=True)
        ]

    def _placed(self, states: Array, item: Item) -> Array:
        # LIBERO's test: along the world's axes, out to the turned corner, with a centimetre's grace below.
        centre, corner = np.moveaxis(
            rotate(states[..., None, self._tilt], np.stack([self._CENTRE, self._CORNER])), -2, 0
        )
        offset = states[..., item.position] - states[..., self._receiver] - centre
        return np.asarray(((offset < abs(corner)) & (offset > -abs(corner) - [0.0, 0.0, 0.01])).all(axis=-1))

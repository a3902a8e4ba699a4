"""What a pinned task knows about itself: how to judge a state, and how to act in it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.envs.libero.controls import CLOSE, OPEN, REACH, TURN
from wamprobe_gym.envs.libero.geometry import ramp, rotation_between

POSITION, ORIENTATION, FINGERS, COMMAND, VELOCITY = slice(0, 3), slice(3, 7), slice(7, 9), 9, slice(10, 13)
POINTING_DOWN = np.array([1.0, 0.0, 0.0, 0.0])
_GAIN = 2.0


def pinches(state: Array, thickness: float) -> bool:
    """Whether the gripper presses on something that thick. The fingers lag their command by a few steps."""
    left, right = state[FINGERS]
    return bool(state[COMMAND] > 0.4 and left - right < thickness + 0.008)


def wants_closed(state: Array, offset: Array) -> float:
    """The gripper's action at `offset` from the grip. Once closing, it keeps to it over a wider range."""
    return CLOSE if length(offset) < (0.012 if state[COMMAND] <= -1.0 else 0.02) else OPEN


def grip_credit(states: Array, offset: Array) -> Array:
    """1 for a gripper closed at the grip, 0 for an open one, and a little below 0 for one closed on air."""
    return np.asarray(ramp(states[..., COMMAND], -1.0, 0.5) * (1.25 * ramp(length(offset), 0.05, 0.025) - 0.25))


class Intent(NamedTuple):
    phase: str
    move: Array  # where the effector should be, less where it is
    orientation: Array
    gripper: float


class Skill(ABC):
    """Pure functions of the state and the goal. The judging ones take any leading axes; the expert, none."""

    phases: tuple[str, str, str, str]
    """The phases of the four challenge contexts that each expert episode gives."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = tuple(fields)

    def _span(self, first_field: str, size: int) -> slice:
        start = self._fields.index(first_field)
        return slice(start, start + size)

    @abstractmethod
    def score(self, states: Array, goal: Array) -> Array:
        """From 0 to 1, and 1 exactly on success."""

    @abstractmethod
    def success(self, states: Array, goal: Array) -> Array: ...

    @abstractmethod
    def solved(self, states: Array, goal: Array) -> Array: ...

    @abstractmethod
    def intent(self, state: Array, goal: Array) -> Intent: ...

    @abstractmethod
    def drag(self, state: Array, goal: Array, shift: Array) -> None:
        """Move in `state` whatever the gripper holds, as if the effector were about to move by `shift`."""

    def expert(self, state: Array, goal: Array) -> Array:
        intent = self.intent(state, goal)
        move = _GAIN * intent.move / REACH
        turn = _GAIN * rotation_between(state[ORIENTATION], intent.orientation) / TURN
        # Scaled and not clipped, which would bend the direction.
        return np.array([*move / max(1.0, *abs(move)), *turn / max(1.0, *abs(turn)), intent.gripper])

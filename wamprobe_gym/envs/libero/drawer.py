"""Opening the cabinet's middle drawer. The cabinet's pose is the first seven numbers of the goal."""

from collections.abc import Sequence

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.envs.libero.controls import CLOSE
from wamprobe_gym.envs.libero.geometry import compose, from_rotation_vector, nearness, ramp, rotate, rotation_between
from wamprobe_gym.envs.libero.skill import (
    ORIENTATION,
    POINTING_DOWN,
    POSITION,
    Intent,
    Skill,
    grip_credit,
    pinches,
    wants_closed,
)

_OPEN_BEYOND = 0.14  # LIBERO's threshold; the joint counts outward travel as negative
# In the cabinet's frame: the middle of the closed drawer's handle, and the way out.
_HANDLE_AND_OUTWARD = np.array([[-0.003, -0.1, 0.111], [0.0, -1.0, 0.0]])
_PITCH = np.radians(10.0)  # of the fingers, below the horizontal
_STANDOFF = 0.07


class OpenDrawer(Skill):
    """Up to 0.3 for the reach, 0.1 for the grip and 0.5 for the drawer's travel."""

    phases = ("approach", "grasp", "pull", "pull")

    def __init__(self, fields: Sequence[str]) -> None:
        super().__init__(fields)
        self._slide = self._fields.index("wooden_cabinet_1_middle_level")

    def _from_handle(self, states: Array, goal: Array) -> tuple[Array, Array]:
        """The effector's offset from the handle, and the direction in which the drawer opens."""
        handle, outward = np.moveaxis(rotate(goal[..., None, 3:7], _HANDLE_AND_OUTWARD), -2, 0)
        return states[..., POSITION] - (goal[..., :3] + handle - states[..., self._slide, None] * outward), outward

    def _lane(self, offset: Array, outward: Array) -> tuple[Array, Array, Array]:
        """The line on which the fingers slide onto the handle: its direction, how far out, how far off."""
        lane = np.cos(_PITCH) * outward + [0.0, 0.0, np.sin(_PITCH)]
        along = (offset * lane).sum(axis=-1)
        return lane, along, offset - along[..., None] * lane

    def success(self, states: Array, goal: Array) -> Array:
        return np.asarray(states[..., self._slide] < -_OPEN_BEYOND)

    def score(self, states: Array, goal: Array) -> Array:
        offset, outward = self._from_handle(states, goal)
        _, along, aside = self._lane(offset, outward)
        standoff = _STANDOFF * ramp(length(aside), 0.01, 0.04)
        reach = nearness(length(aside) + abs(along - standoff) + standoff)
        grip = grip_credit(states, offset)
        travel = ramp(states[..., self._slide], 0.0, -_OPEN_BEYOND)
        return np.where(self.success(states, goal), 1.0, 0.3 * reach + 0.1 * grip + 0.5 * travel)

    def solved(self, states: Array, goal: Array) -> Array:
        states = np.array(states, dtype=np.float64)
        states[..., self._slide] = -0.155
        return states

    def _holds(self, state: Array, offset: Array) -> bool:
        return bool(pinches(state, 0.016) and length(offset) < 0.025)

    def intent(self, state: Array, goal: Array) -> Intent:
        offset, outward = self._from_handle(state, goal)
        tipping = (np.pi / 2 - _PITCH) * np.cross([0.0, 0.0, 1.0], outward)
        facing = compose(from_rotation_vector(tipping), POINTING_DOWN)
        if self._holds(state, offset):
            across = offset - (offset * outward).sum() * outward
            return Intent("pull", 0.025 * outward - across, facing, CLOSE)
        lane, along, aside = self._lane(offset, outward)
        misturned = length(rotation_between(state[ORIENTATION], facing))
        standoff = _STANDOFF * max(ramp(length(aside), 0.01, 0.04), ramp(misturned, 0.15, 0.4))
        move = (standoff - along) * lane - aside
        # It stays above the things on the table until it is in front of the cabinet.
        move[2] += 0.15 * ramp(length(aside[:2] - (aside * outward).sum() * outward[:2]), 0.04, 0.14)
        return Intent("grasp" if length(offset) < 0.05 else "approach", move, facing, wants_closed(state, offset))

    def drag(self, state: Array, goal: Array, shift: Array) -> None:
        offset, outward = self._from_handle(state, goal)
        if self._holds(state, offset):
            state[self._slide] -= (shift * outward).sum()

"""The floor plan that a layout's number stands for, and moving about in it. Nothing here draws.

A pose is x (east), y (north) and a heading, in metres and in radians anticlockwise from east.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array

FORWARD, LEFT, RIGHT = range(3)
STRIDE, TURN, RADIUS = 0.2, math.pi / 8, 0.2
WALL, DOOR, SIDE = 0.2, 1.2, 8.6  # no house is wider than SIDE
LOOKS, PIECES = 8, 8  # how many the scene has of rooms' looks and of pieces of furniture


class Room(NamedTuple):
    west: float
    east: float
    south: float
    north: float
    look: int


class Door(NamedTuple):
    rooms: tuple[int, int]
    along: int  # the axis that its wall runs along
    begins: float


class Furniture(NamedTuple):
    x: float
    y: float
    radius: float
    piece: int


@dataclass(frozen=True)
class Layout:
    rooms: tuple[Room, ...]  # south-west, south-east, north-west, north-east
    doors: tuple[Door, ...]
    furniture: tuple[Furniture, ...]

    @cached_property
    def walls(self) -> Array:
        """`[N, 2, 2]`: the south-west and the north-east corner of each."""
        first, last = self.rooms[0], self.rooms[-1]
        ends, middle = (last.east, last.north), (first.east, first.north)
        walls = []
        for along in (0, 1):
            gaps = sorted(door.begins for door in self.doors if door.along == along)
            cuts = [0.0, *(edge for gap in gaps for edge in (gap, gap + DOOR)), ends[along]]
            pieces = [(*each, middle[1 - along]) for each in zip(cuts[::2], cuts[1::2], strict=True)]
            pieces += [(-WALL, ends[along] + WALL, at) for at in (-WALL, ends[1 - along])]
            walls += [np.roll([[start, at], [end, at + WALL]], along, axis=1) for start, end, at in pieces]
        return np.array(walls)

    @cached_property
    def _obstacles(self) -> tuple[Array, Array, Array]:
        """Walls and furniture alike, as boxes with a margin."""
        things = np.array(self.furniture)
        low, high = (np.concatenate([self.walls[:, corner], things[:, :2]]) for corner in (0, 1))
        return low, high, np.concatenate([np.zeros(len(self.walls)), things[:, 2]])

    def clearance(self, points: Array) -> Array:
        """How far `points[..., 2]` are from the nearest wall or piece of furniture."""
        (low, high, margin), points = self._obstacles, points[..., None, :]
        outside = np.maximum(np.maximum(low - points, points - high), 0.0)
        return np.asarray((np.sqrt(outside[..., 0] ** 2 + outside[..., 1] ** 2) - margin).min(axis=-1))

    def is_free(self, points: Array) -> Array:
        """Whether the agent can stand there."""
        is_inside = ((points > 0) & (points < (self.rooms[-1].east, self.rooms[-1].north))).all(axis=-1)
        return np.asarray(is_inside & (self.clearance(points) >= RADIUS))

    def room_of(self, points: Array) -> Array:
        first = self.rooms[0]
        return np.asarray((points[..., 0] > first.east + WALL / 2) + 2 * (points[..., 1] > first.north + WALL / 2))

    def moved(self, poses: Array, actions: Array) -> Array:
        """After `actions[...]` from `poses[..., 3]`. A step that would touch something isn't taken."""
        there = ahead(poses, STRIDE)
        goes = (actions == FORWARD) & (self.clearance(there) >= RADIUS)
        turned = (poses[..., 2] + np.where(actions == LEFT, TURN, -TURN) + math.pi) % math.tau - math.pi
        heading = np.where(actions == FORWARD, poses[..., 2], turned)
        return np.concatenate([np.where(goes[..., None], there, poses[..., :2]), heading[..., None]], axis=-1)

    def has_room_ahead(self, poses: Array, steps: int) -> Array:
        return np.asarray(np.all([self.is_free(ahead(poses, STRIDE * (1 + step))) for step in range(steps)], axis=0))


def ahead(poses: Array, metres: float) -> Array:
    return np.asarray(poses[..., :2] + metres * np.stack([np.cos(poses[..., 2]), np.sin(poses[..., 2])], axis=-1))


def random_poses(uniform: Array) -> Array:
    """From `uniform[..., 3]`: anywhere in or beside the house, with one of the headings that turns lead to."""
    return np.concatenate([uniform[..., :2] * SIDE, TURN * np.floor(16 * uniform[..., 2:]) - math.pi], axis=-1)


@lru_cache(1024)
def layout_of(number: int) -> Layout:
    def draws(name: str, *shape: int) -> Array:
        return np.asarray(seeding.uniform(seeding.derive(np.array([number]), "layout", name), *shape)[0])

    spans = [[(0.0, first), (first + WALL, first + WALL + second)] for first, second in 3.2 + draws("sizes", 2, 2)]
    looks = draws("looks", LOOKS).argsort()
    rooms = [Room(*x, *y, int(look)) for (y, x), look in zip(product(spans[1], spans[0]), looks, strict=False)]
    doors = []
    for (first, second, along), share in zip(
        ((0, 1, 1), (2, 3, 1), (0, 2, 0), (1, 3, 0)), draws("doors", 4), strict=True
    ):
        # A metre from each corner is kept for furniture.
        low, high = rooms[first][2 * along : 2 * along + 2]
        doors.append(Door((first, second), along, low + 1 + share * (high - low - 2 - DOOR)))
    shut = int(8 * draws("shut", 1)[0])  # in half of the houses, one door is missing
    furniture, pieces = [], iter(draws("pieces", PIECES).argsort().tolist())
    for room, corners, radii in zip(
        rooms, draws("corners", 4, 4).argsort(), 0.33 + 0.12 * draws("radii", 4, 2), strict=True
    ):
        for corner, radius in zip(corners, radii, strict=False):
            inset = radius + 0.05
            x, y = (room.west + inset, room.east - inset), (room.south + inset, room.north - inset)
            furniture.append(Furniture(x[corner % 2], y[corner // 2], radius, next(pieces)))
    return Layout(tuple(rooms), tuple(doors[:shut] + doors[shut + 1 :]), tuple(furniture))

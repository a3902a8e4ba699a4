"""How far it is to a goal along the floor, and how few actions get there."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.navigation.layout import SIDE, TURN, ahead, layout_of

REACHED = 0.5
_CELL = 0.1
_CELLS = round(SIDE / _CELL) + 1
_GRID = _CELL * np.moveaxis(np.indices((_CELLS, _CELLS)), 0, -1)
# Hops in so many directions make a path at most 1.3% longer than a straight one.
_HOPS = [hop for hop in product(range(4), range(-3, 4)) if math.gcd(*hop) == 1 and hop > (0, 0)]
_KEPT_POSES, _MOST_ACTIONS = 300, 400


@lru_cache(32)
def _floor(number: int) -> tuple[Array, Any]:
    """The grid's points where the agent can stand, and the hops between them. None is long enough to cross a wall."""
    free, names = layout_of(number).is_free(_GRID), np.arange(_CELLS**2).reshape(_CELLS, _CELLS)
    hops = []
    for hop in _HOPS:
        # The grid's rim is never free, so nothing wraps round.
        start = names[
            free & np.roll(free, np.negative(hop), axis=(0, 1)) & np.roll(free, -np.floor_divide(hop, 2), (0, 1))
        ]
        hops.append((np.full(len(start), _CELL * math.hypot(*hop)), start, start + hop[0] * _CELLS + hop[1]))
    return free, [np.concatenate(part) for part in zip(*hops, strict=True)]


@lru_cache(512)
def _detours(number: int, x: float, y: float) -> Array:
    """At each point of the grid, how much longer the way to (x, y) is than a straight line. Within a wall, it is as at
    the nearest point of the floor."""
    from scipy.ndimage import distance_transform_edt
    from scipy.sparse import csgraph, csr_matrix

    (free, hops), goal, end = _floor(number), np.array([x, y]), _CELLS**2
    straight, names = length(_GRID - goal), np.flatnonzero(free)
    lines = goal + np.linspace(0, 1, 40)[:, None, None] * (_GRID[free] - goal)
    passable = free | (straight < 2 * _CELL)
    seen = names[passable[tuple(np.rint(lines / _CELL).astype(int).T)].all(axis=1)]
    direct = straight.ravel()[seen] + 1e-12, seen, np.full(len(seen), end)
    lengths, starts, ends = (np.concatenate(pair) for pair in zip(hops, direct, strict=True))
    ways = csgraph.dijkstra(csr_matrix((lengths, (starts, ends)), shape=(end + 1, end + 1)), False, end)
    detours = ways[:end].reshape(free.shape) - straight
    nearest = distance_transform_edt(np.isinf(detours), return_distances=False, return_indices=True)
    return np.asarray(detours[tuple(nearest)].round(9).clip(min=0), dtype=np.float32)


def _distance(points: Array, goal: Array) -> Array:
    detours = _detours(int(goal[3]), float(goal[0]), float(goal[1]))
    place = np.minimum(np.fmax(points[..., :2] / _CELL, 0.0), _CELLS - 1.001)
    x, y, across, up = place[..., 0].astype(int), place[..., 1].astype(int), place[..., 0] % 1, place[..., 1] % 1
    south, north = ((1 - across) * detours[x, row] + across * detours[x + 1, row] for row in (y, y + 1))
    return np.asarray(length(points[..., :2] - goal[:2]) + (1 - up) * south + up * north)


def for_each_goal(function: Callable[[Array, Array], Array], states: Array, goal: Array) -> Array:
    """`function(states[M, D], goal[G])` for each goal that broadcasts against `states[..., D]`."""
    states, goal = np.asarray(states, dtype=np.float64), np.asarray(goal, dtype=np.float64)
    shape, goals = np.broadcast_shapes(states.shape[:-1], goal.shape[:-1]), goal.reshape(-1, goal.shape[-1])
    whose = np.broadcast_to(np.arange(len(goals)).reshape(goal.shape[:-1]), shape)
    states, values = np.broadcast_to(states, (*shape, states.shape[-1])), np.empty(shape)
    for row, own in enumerate(goals):
        values[whose == row] = function(states[whose == row], own)
    return values


def distance(states: Array, goal: Array) -> Array:
    """Along the floor. A goal is a pose, and then the layout's number."""
    return _distance(states, goal) if np.ndim(goal) == 1 else for_each_goal(_distance, states, goal)


@lru_cache(4096)
def _fewest(pose: tuple[float, ...], goal: tuple[float, ...]) -> int:
    """Breadth first, over the most promising poses that haven't been met before."""
    layout, poses, met = layout_of(int(goal[3])), np.array([pose]), np.zeros(0, dtype=int)
    for taken in range(_MOST_ACTIONS + 1):
        if not len(poses):
            break
        if _distance(poses, np.array(goal)).min() <= REACHED:
            return taken
        poses = layout.moved(poses.repeat(3, axis=0), np.tile(np.arange(3), len(poses)))
        poses = poses[_distance(ahead(poses, 0.3), np.array(goal)).argsort(kind="stable")]
        cells = np.rint(poses / (0.04, 0.04, TURN)).astype(int) % (1000, 1000, 16) @ (16_000, 16, 1)
        first = np.sort(np.unique(cells, return_index=True)[1])
        first = first[~np.isin(cells[first], met)][:_KEPT_POSES]
        poses, met = poses[first], np.concatenate([met, cells[first]])
    raise WamprobeError(f"no way leads from {list(pose)} to the goal {list(goal)}")


def fewest_actions(states: Array, goal: Array) -> Array:
    return for_each_goal(lambda poses, own: np.array([_fewest(tuple(p), tuple(own)) for p in poses]), states, goal)

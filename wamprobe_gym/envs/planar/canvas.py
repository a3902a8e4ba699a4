"""Drawing planar scenes with pygame, on plain surfaces that need no display."""

import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.planar.appearance import Appearance, Drawable

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

_SCENERY = {"ground": (222, 218, 207), "screen": (96, 102, 114)}
_USUAL_GOAL_FILL = (204, 233, 219)
_MARGIN = 1.08
_TILE_BYTES = 8 * 2**20


@dataclass(frozen=True, eq=False, slots=True)
class _Shape:
    """A part as it looks anywhere, in the pixels of the large drawing."""

    part: str
    width: int
    height: int
    corner: int | None = None
    """None for a disc."""
    filling: int = 0
    """The radius of a goal's pale middle."""


_Placed: TypeAlias = tuple[_Shape, int, int]
"""A shape and its centre."""


class _Backdrop(NamedTuple):
    """What every frame has behind all else. Two areas of `large` are alike if their `rows` and `columns` are."""

    large: Array
    shrunk: Array
    rows: Sequence[int]
    columns: Sequence[int]


def _surface_on(pixels: Array) -> pygame.Surface:
    """Pixels are kept in arrays, since NumPy copies a small area ten times as fast as a surface does."""
    return pygame.image.frombuffer(pixels.data, pixels.shape[::-1], "RGBX")


def pixels_per_unit(arena: float, size: tuple[int, int]) -> float:
    return min(size) / (2 * arena * _MARGIN)


def _palette(looks: Appearance) -> dict[str, Sequence[int]]:
    is_usual = tuple(looks.goal_colour) == Appearance.goal_colour
    fill = _USUAL_GOAL_FILL if is_usual else [round(0.22 * level + 0.78 * 255) for level in looks.goal_colour]
    parts = {"effector": looks.effector_colour, "object": looks.object_colour, "goal": looks.goal_colour}
    return {**_SCENERY, **parts, "goal fill": fill, "background": looks.background}


def _shape_makers(sizes: Mapping[str, float], scale: float) -> tuple[Callable[..., _Shape], Callable[..., _Shape]]:
    """For discs and for boxes. Each gives the same object for the same part, which makes it cheap to compare."""

    def pixels(part: str, radius: float) -> int:
        return max(round(radius * sizes[part] * scale), 2)

    def disc(part: str, radius: float, filling: float) -> _Shape:
        side = 2 * pixels(part, radius)
        return _Shape(part, side, side, filling=pixels(part, filling) if filling else 0)

    def box(part: str, half_width: float, half_height: float, corner: float) -> _Shape:
        own = sizes[part] * scale
        return _Shape(part, round(2 * half_width * own), round(2 * half_height * own), round(corner * own))

    return cache(disc), cache(box)


class Canvas:
    """A square arena centred on a surface. It is drawn large and shrunk, so that a move of less than a pixel shows.

    A task's `paint` lists shapes. Each cluster of them is shrunk on its own, and remembered: most come again, moved
    by whole pixels.
    """

    def __init__(self, rules: Drawable, size: tuple[int, int]) -> None:
        arena, looks = rules.physics.arena, rules.appearance
        self._rules, self._colours, self._size = rules, _palette(looks), size
        self._factor = factor = 4 if min(size) <= 128 else 2
        self._scale = pixels_per_unit(arena, size) * factor
        sizes = {"effector": looks.effector_size, "object": looks.object_size, "goal": looks.goal_size}
        self._disc, self._box = _shape_makers(dict.fromkeys(_SCENERY, 1.0) | sizes, self._scale)
        self._across, self._down = size[1] * factor / 2, size[0] * factor / 2
        self._placed: list[_Placed] = []
        self._tiles: dict[Hashable, Array] = {}
        self._backdrop: _Backdrop | None = None

    def disc(self, part: str, x: float, y: float, *, radius: float, filling: float = 0) -> None:
        # Written out here and in `box`, since a shared method slows a frame by nearly a tenth.
        shape, scale = self._disc(part, radius, filling), self._scale
        self._placed.append((shape, round(self._across + x * scale), round(self._down - y * scale)))

    def goal(self, x: float, y: float, *, radius: float) -> None:
        self.disc("goal", x, y, radius=radius, filling=radius * 0.82)

    def box(self, part: str, x: float, y: float, half_width: float, half_height: float, corner: float = 0) -> None:
        shape, scale = self._box(part, half_width, half_height, corner), self._scale
        self._placed.append((shape, round(self._across + x * scale), round(self._down - y * scale)))

    def _shrunk(self, large: Array, placed: Sequence[_Placed]) -> Array:
        surface = _surface_on(large)
        for shape, x, y in placed:
            colour, width, height = self._colours[shape.part], shape.width, shape.height
            if shape.corner is None:
                pygame.draw.circle(surface, colour, (x, y), width // 2)
            else:
                pygame.draw.rect(surface, colour, (x - width // 2, y - height // 2, width, height), 0, shape.corner)
            if shape.filling:
                pygame.draw.circle(surface, self._colours["goal fill"], (x, y), shape.filling)
        height, width = len(large) // self._factor, large.shape[1] // self._factor
        small = pygame.transform.smoothscale(surface, (width, height))
        return np.ndarray((height, width, 3), np.uint8, pygame.image.tobytes(small, "RGB"))

    def _still(self, scenery: Sequence[_Placed]) -> _Backdrop:
        large = np.empty((self._size[0] * self._factor, self._size[1] * self._factor), np.uint32)
        (surface := _surface_on(large)).fill(self._colours["background"])
        arena, looks = self._rules.physics.arena, self._rules.appearance
        keys = seeding.derive(np.array([looks.clutter]), "clutter")
        for x, y, size, *colour in seeding.uniform(keys, looks.distractors, 6)[0].tolist():
            x, y, radius = (arena * share * self._scale for share in (2 * x - 1, 2 * y - 1, 0.04 + 0.06 * size))
            centre = round(self._across + x), round(self._down - y)
            pygame.draw.circle(surface, [int(256 * level) for level in colour], centre, radius)
        shrunk = self._shrunk(large, scenery)
        if looks.distractors:
            return _Backdrop(large, shrunk, *map(range, large.shape))
        # Lines differ only in whether they cross the scenery, which is one rectangle.
        shape, x, y = scenery[0] if scenery else (_Shape("", 0, 0), 0, 0)
        down, across = np.arange(len(large)) - y + shape.height // 2, np.arange(large.shape[1]) - x + shape.width // 2
        rows, columns = (down >= 0) & (down < shape.height), (across >= 0) & (across < shape.width)
        return _Backdrop(large, shrunk, rows.tobytes(), columns.tobytes())

    def _clusters(self, placed: Sequence[_Placed]) -> list[tuple[int, int, int, int, list[int]]]:
        """The edges, in the frame's pixels, of each set of shapes that shares none with another; and its members."""
        found: list[tuple[int, int, int, int, list[int]]] = []
        factor = self._factor
        for place, (shape, x, y) in enumerate(placed):
            x, y = x - shape.width // 2, y - shape.height // 2
            left, top, members, at = x // factor, y // factor, [place], len(found)
            right, bottom = (x + shape.width) // factor + 1, (y + shape.height) // factor + 1
            while at:
                at -= 1
                a, b, c, d, others = found[at]
                if a < right and left < c and b < bottom and top < d:
                    del found[at]
                    # Several times quicker than `min` and `max`.
                    left, top = a if a < left else left, b if b < top else top
                    right, bottom = c if c > right else right, d if d > bottom else bottom
                    members, at = others + members, len(found)
            members.sort()
            found.append((left, top, right, bottom, members))
        return found

    def paint(self, frame: Array, state: list[float], goal: list[float]) -> None:
        (placed := self._placed).clear()
        self._rules.paint(self, *self._rules.named_floats(state, goal))
        scenery = [placed.pop(0)] if placed[0][0].part in _SCENERY else []
        if self._backdrop is None:
            self._backdrop = self._still(scenery)
        (large, frame[:], rows, columns), (height, width), factor = self._backdrop, self._size, self._factor
        for left, top, right, bottom, members in self._clusters(placed):
            if left < 0 or top < 0 or right > width or bottom > height:
                left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
                if left >= right or top >= bottom:
                    continue
            x, y, relative = left * factor, top * factor, []
            for place in members:
                shape, across, down = placed[place]
                relative.append((shape, across - x, down - y))
            key = rows[y : bottom * factor], columns[x : right * factor], *relative
            if (tile := self._tiles.get(key)) is None:
                tile = self._shrunk(large[y : bottom * factor, x : right * factor].copy(), relative)
                if len(self._tiles) * tile.size > _TILE_BYTES:
                    self._tiles.clear()
                self._tiles[key] = tile
            frame[top:bottom, left:right] = tile


_LAST_CANVAS = threading.local()


def draw(rules: Drawable, states: Array, goal: Array, size: tuple[int, int], cameras: tuple[str, ...] = ()) -> Array:
    """Frames `[..., height, width, 3]` of `states[..., D]`, with a `goal[..., G]` that broadcasts."""
    if cameras:
        raise WamprobeError(f"planar tasks have one view and no named cameras, but {list(cameras)} were asked for")
    if getattr(_LAST_CANVAS, "of", None) != (rules, tuple(size)):
        _LAST_CANVAS.of, _LAST_CANVAS.canvas = (rules, tuple(size)), Canvas(rules, size)
    count, canvas = int(np.prod(states.shape[:-1])), _LAST_CANVAS.canvas
    goals = np.broadcast_to(goal, (*states.shape[:-1], goal.shape[-1])).reshape(count, goal.shape[-1])
    # A predicted state may lie anywhere, and pygame takes only coordinates that fit a C int.
    nearby = states.reshape(count, -1).clip(-4 * rules.physics.arena - 1, 4 * rules.physics.arena + 1)
    frames = np.empty((count, *size, 3), dtype=np.uint8)
    for scene in zip(frames, nearby.tolist(), goals.tolist(), strict=True):
        canvas.paint(*scene)
    return frames.reshape(*states.shape[:-1], *size, 3)

"""Drawing planar scenes with pygame, on plain surfaces that need no display."""

import os
import threading
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.planar.rules import Appearance, Rules

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

_SCENERY = {"ground": (222, 218, 207), "screen": (96, 102, 114)}
_USUAL_GOAL_FILL = (204, 233, 219)
_MARGIN = 1.08
_TILE_BYTES = 8 * 2**20
_Shape: TypeAlias = tuple[str, int, int, int, int, int | None]
"""A part, its left and top edges, its width and height, and the radius of its corners or None for a disc."""


def pixels_per_unit(arena: float, size: tuple[int, int]) -> float:
    return min(size) / (2 * arena * _MARGIN)


def _palette(looks: Appearance) -> dict[str, Sequence[int]]:
    is_usual = tuple(looks.goal_colour) == Appearance.goal_colour
    fill = _USUAL_GOAL_FILL if is_usual else [round(0.22 * level + 0.78 * 255) for level in looks.goal_colour]
    parts = {"effector": looks.effector_colour, "object": looks.object_colour, "goal": looks.goal_colour}
    return {**_SCENERY, **parts, "goal fill": fill, "background": looks.background}


class Canvas:
    """A square arena centred on a surface. It is drawn large and shrunk, so that a move of less than a pixel shows.

    A task's `paint` lists shapes. Each cluster of them is shrunk on its own, and remembered: most come again, moved
    by whole pixels.
    """

    def __init__(self, rules: Rules, size: tuple[int, int]) -> None:
        arena, looks = rules.physics.arena, rules.appearance
        self._rules, self._colours, self._size = rules, _palette(looks), size
        self._factor = factor = 4 if min(size) <= 128 else 2
        self._scale = pixels_per_unit(arena, size) * factor
        self._scales = dict.fromkeys(_SCENERY, 1.0) | {"effector": looks.effector_size, "object": looks.object_size}
        self._scales |= dict.fromkeys(("goal", "goal fill"), looks.goal_size)
        self._centre = (size[1] * factor / 2, size[0] * factor / 2)
        self._shapes: list[_Shape] = []
        self._tiles: dict[Hashable, Array] = {}
        self._backdrop: tuple[pygame.Surface, Array] | None = None

    def _at(self, x: float, y: float) -> tuple[int, int]:
        return round(self._centre[0] + x * self._scale), round(self._centre[1] - y * self._scale)

    def disc(self, part: str, x: float, y: float, *, radius: float) -> None:
        (x, y), pixels = self._at(x, y), max(round(radius * self._scales[part] * self._scale), 2)
        self._shapes.append((part, x - pixels, y - pixels, 2 * pixels, 2 * pixels, None))

    def goal(self, x: float, y: float, *, radius: float) -> None:
        self.disc("goal", x, y, radius=radius)
        self.disc("goal fill", x, y, radius=radius * 0.82)

    def box(self, part: str, x: float, y: float, half_width: float, half_height: float, corner: float = 0) -> None:
        scale, (across, down) = self._scales[part] * self._scale, self._centre
        width, height = round(2 * half_width * scale), round(2 * half_height * scale)
        left, top = round(across + x * self._scale) - width // 2, round(down - y * self._scale) - height // 2
        self._shapes.append((part, left, top, width, height, round(corner * scale)))

    def _shrunk(self, surface: pygame.Surface, shapes: Sequence[_Shape]) -> Array:
        for part, x, y, width, height, corner in shapes:
            if corner is None:
                centre = x + width // 2, y + height // 2
                pygame.draw.circle(surface, self._colours[part], centre, width // 2)
            else:
                pygame.draw.rect(surface, self._colours[part], (x, y, width, height), border_radius=corner)
        width, height = (side // self._factor for side in surface.get_size())
        small = pygame.transform.smoothscale(surface, (width, height))
        return np.frombuffer(pygame.image.tobytes(small, "RGB"), np.uint8).reshape(height, width, 3)

    def _still(self, scenery: Sequence[_Shape]) -> tuple[pygame.Surface, Array]:
        """What every frame has behind all else, large and shrunk."""
        large = pygame.Surface((self._size[1] * self._factor, self._size[0] * self._factor), depth=32)
        large.fill(self._colours["background"])
        arena, looks = self._rules.physics.arena, self._rules.appearance
        keys = seeding.derive(np.array([looks.clutter]), "clutter")
        for x, y, size, *colour in seeding.uniform(keys, looks.distractors, 6)[0].tolist():
            centre, radius = self._at(arena * (2 * x - 1), arena * (2 * y - 1)), arena * (0.04 + 0.06 * size)
            pygame.draw.circle(large, [int(256 * level) for level in colour], centre, radius * self._scale)
        return large, self._shrunk(large, scenery)

    def _clusters(self, shapes: Sequence[_Shape]) -> list[tuple[int, int, int, int, list[int]]]:
        """The edges, in the frame's pixels, of each set of shapes that shares none with another; and its members."""
        found: list[tuple[int, int, int, int, list[int]]] = []
        factor = self._factor
        for place, (_, x, y, width, height, _) in enumerate(shapes):
            left, top, members, at = x // factor, y // factor, [place], 0
            right, bottom = (x + width) // factor + 1, (y + height) // factor + 1
            while at < len(found):
                a, b, c, d, others = found[at]
                if a < right and left < c and b < bottom and top < d:
                    del found[at]
                    # Several times quicker than `min` and `max`.
                    left, top = a if a < left else left, b if b < top else top
                    right, bottom = c if c > right else right, d if d > bottom else bottom
                    members, at = sorted(others + members), 0
                else:
                    at += 1
            found.append((left, top, right, bottom, members))
        return found

    def paint(self, frame: Array, state: list[float], goal: list[float]) -> None:
        (shapes := self._shapes).clear()
        self._rules.paint(self, *self._rules.named_floats(state, goal))
        scenery = [shapes.pop(0)] if shapes[0][0] in _SCENERY else []
        if self._backdrop is None:
            self._backdrop = self._still(scenery)
        (large, frame[:]), (height, width), factor = self._backdrop, self._size, self._factor
        is_plain = not self._rules.appearance.distractors
        for left, top, right, bottom, members in self._clusters(shapes):
            if left < 0 or top < 0 or right > width or bottom > height:
                left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
            if left >= right or top >= bottom:
                continue
            x, y, window = left * factor, top * factor, frame[top:bottom, left:right]
            own = [shapes[place] for place in members]
            relative = [(part, a - x, b - y, c, d, corner) for part, a, b, c, d, corner in own]
            key = *relative, right - left, window.tobytes() if is_plain else (left, top, bottom)
            if (tile := self._tiles.get(key)) is None:
                if len(self._tiles) * window.size > _TILE_BYTES:
                    self._tiles.clear()
                behind = large.subsurface(x, y, (right - left) * factor, (bottom - top) * factor).copy()
                tile = self._tiles[key] = self._shrunk(behind, relative)
            window[:] = tile


_LAST_CANVAS = threading.local()


def draw(rules: Rules, states: Array, goal: Array, size: tuple[int, int], cameras: tuple[str, ...] = ()) -> Array:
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

"""Drawing planar scenes with pygame, on plain surfaces that need no display."""

import os
from collections.abc import Sequence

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


def pixels_per_unit(arena: float, size: tuple[int, int]) -> float:
    return min(size) / (2 * arena * _MARGIN)


def _palette(looks: Appearance) -> dict[str, Sequence[int]]:
    is_usual = tuple(looks.goal_colour) == Appearance.goal_colour
    fill = _USUAL_GOAL_FILL if is_usual else [round(0.22 * level + 0.78 * 255) for level in looks.goal_colour]
    parts = {"effector": looks.effector_colour, "object": looks.object_colour, "goal": looks.goal_colour}
    return {**_SCENERY, **parts, "goal fill": fill, "background": looks.background}


class Canvas:
    """A square arena centred on a surface. It is drawn large and shrunk, so that a move of less than a pixel shows."""

    def __init__(self, rules: Rules, size: tuple[int, int]) -> None:
        (height, width), arena, looks = size, rules.physics.arena, rules.appearance
        self._rules, self._colours = rules, _palette(looks)
        self._sizes = {"effector": looks.effector_size, "object": looks.object_size}
        self._sizes |= dict.fromkeys(("goal", "goal fill"), looks.goal_size)
        self._distractors = seeding.uniform(seeding.derive(np.array([looks.clutter]), "clutter"), looks.distractors, 6)[
            0
        ]
        factor = 4 if min(size) <= 128 else 2
        self._large = pygame.Surface((width * factor, height * factor), depth=32)
        self._small = pygame.Surface((width, height), depth=32)
        self._scale = pixels_per_unit(arena, size) * factor
        self._centre = (width * factor / 2, height * factor / 2)
        self._shape = (height, width, 3)

    def _at(self, x: float, y: float) -> tuple[int, int]:
        return round(self._centre[0] + x * self._scale), round(self._centre[1] - y * self._scale)

    def disc(self, part: str, x: float, y: float, *, radius: float) -> None:
        pixels = max(round(radius * self._sizes.get(part, 1.0) * self._scale), 2)
        pygame.draw.circle(self._large, self._colours[part], self._at(x, y), pixels)

    def goal(self, x: float, y: float, *, radius: float) -> None:
        self.disc("goal", x, y, radius=radius)
        self.disc("goal fill", x, y, radius=radius * 0.82)

    def box(self, part: str, x: float, y: float, half_width: float, half_height: float, corner: float = 0) -> None:
        scale = self._sizes.get(part, 1.0) * self._scale
        rectangle = pygame.Rect(0, 0, round(2 * half_width * scale), round(2 * half_height * scale))
        rectangle.center = self._at(x, y)
        pygame.draw.rect(self._large, self._colours[part], rectangle, border_radius=round(corner * scale))

    def frame(self, state: list[float], goal: list[float]) -> Array:
        self._large.fill(self._colours["background"])
        arena = self._rules.physics.arena
        for x, y, size, *colour in self._distractors.tolist():
            centre, radius = self._at(arena * (2 * x - 1), arena * (2 * y - 1)), arena * (0.04 + 0.06 * size)
            pygame.draw.circle(self._large, [int(256 * level) for level in colour], centre, radius * self._scale)
        self._rules.paint(self, *self._rules.named_floats(state, goal))
        pygame.transform.smoothscale(self._large, self._small.get_size(), self._small)
        return np.frombuffer(pygame.image.tobytes(self._small, "RGB"), np.uint8).reshape(self._shape)


def draw(rules: Rules, states: Array, goal: Array, size: tuple[int, int], cameras: tuple[str, ...] = ()) -> Array:
    """Frames `[..., height, width, 3]` of `states[..., D]`, with a `goal[..., G]` that broadcasts."""
    if cameras:
        raise WamprobeError(f"planar tasks have one view and no named cameras, but {list(cameras)} were asked for")
    canvas = Canvas(rules, size)
    count = int(np.prod(states.shape[:-1]))
    goals = np.broadcast_to(goal, (*states.shape[:-1], goal.shape[-1])).reshape(count, goal.shape[-1])
    # A predicted state may lie anywhere, and pygame takes only coordinates that fit a C int.
    nearby = states.reshape(count, -1).clip(-4 * rules.physics.arena - 1, 4 * rules.physics.arena + 1)
    frames = np.empty((count, *size, 3), dtype=np.uint8)
    for index, scene in enumerate(zip(nearby.tolist(), goals.tolist(), strict=True)):
        frames[index] = canvas.frame(*scene)
    return frames.reshape(*states.shape[:-1], *size, 3)

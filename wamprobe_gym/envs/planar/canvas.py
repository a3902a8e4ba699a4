"""Drawing planar scenes with pygame, on plain surfaces that need no display."""

import os

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.planar.rules import Rules

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

COLOURS = {
    "background": (247, 246, 242),
    "ground": (222, 218, 207),
    "screen": (96, 102, 114),
    "goal": (26, 152, 108),
    "goal fill": (204, 233, 219),
    "effector": (33, 102, 196),
    "object": (230, 120, 23),
}
_MARGIN = 1.08


def pixels_per_unit(arena: float, size: tuple[int, int]) -> float:
    return min(size) / (2 * arena * _MARGIN)


class Canvas:
    """A square arena centred on a surface. It is drawn large and shrunk, so that a move of less than a pixel shows."""

    def __init__(self, arena: float, size: tuple[int, int]) -> None:
        height, width = size
        factor = 4 if min(size) <= 128 else 2
        self._large = pygame.Surface((width * factor, height * factor), depth=32)
        self._small = pygame.Surface((width, height), depth=32)
        self._scale = pixels_per_unit(arena, size) * factor
        self._centre = (width * factor / 2, height * factor / 2)
        self._shape = (height, width, 3)

    def _at(self, x: float, y: float) -> tuple[int, int]:
        return round(self._centre[0] + x * self._scale), round(self._centre[1] - y * self._scale)

    def disc(self, colour: str, x: float, y: float, *, radius: float) -> None:
        pygame.draw.circle(self._large, COLOURS[colour], self._at(x, y), max(round(radius * self._scale), 2))

    def goal(self, x: float, y: float, *, radius: float) -> None:
        self.disc("goal", x, y, radius=radius)
        self.disc("goal fill", x, y, radius=radius * 0.82)

    def box(self, colour: str, x: float, y: float, half_width: float, half_height: float, corner: float = 0) -> None:
        rectangle = pygame.Rect(0, 0, round(2 * half_width * self._scale), round(2 * half_height * self._scale))
        rectangle.center = self._at(x, y)
        pygame.draw.rect(self._large, COLOURS[colour], rectangle, border_radius=round(corner * self._scale))

    def frame(self, rules: Rules, state: list[float], goal: list[float]) -> Array:
        self._large.fill(COLOURS["background"])
        rules.paint(self, *rules.named_floats(state, goal))
        pygame.transform.smoothscale(self._large, self._small.get_size(), self._small)
        return np.frombuffer(pygame.image.tobytes(self._small, "RGB"), np.uint8).reshape(self._shape)


def draw(rules: Rules, states: Array, goal: Array, size: tuple[int, int], cameras: tuple[str, ...] = ()) -> Array:
    """Frames `[..., height, width, 3]` of `states[..., D]`, with a `goal[..., G]` that broadcasts."""
    if cameras:
        raise WamprobeError(f"planar tasks have one view and no named cameras, but {list(cameras)} were asked for")
    canvas = Canvas(rules.physics.arena, size)
    count = int(np.prod(states.shape[:-1]))
    goals = np.broadcast_to(goal, (*states.shape[:-1], goal.shape[-1])).reshape(count, goal.shape[-1])
    # A predicted state may lie anywhere, and pygame takes only coordinates that fit a C int.
    nearby = states.reshape(count, -1).clip(-4 * rules.physics.arena - 1, 4 * rules.physics.arena + 1)
    frames = np.empty((count, *size, 3), dtype=np.uint8)
    for index, scene in enumerate(zip(nearby.tolist(), goals.tolist(), strict=True)):
        frames[index] = canvas.frame(rules, *scene)
    return frames.reshape(*states.shape[:-1], *size, 3)

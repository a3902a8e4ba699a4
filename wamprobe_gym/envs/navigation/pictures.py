"""What each camera shows."""

import math
import threading
from contextlib import ExitStack
from functools import lru_cache
from importlib.util import find_spec

import numpy as np

from wamprobe_gym.core import mesa
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import MissingDependencyError, one_line, require_choice
from wamprobe_gym.envs.navigation.layout import RADIUS, SIDE, WALL, ahead, layout_of
from wamprobe_gym.envs.navigation.routes import REACHED

CAMERAS = ("front", "map", "goal")
# The rooms' colours are pale forms of their walls'.
_ROOMS = ("#e3b5a8", "#d2b899", "#b5d0ee", "#e6dfc8", "#e8c9a0", "#bfe0b0", "#cfcfcf", "#f4f4f0")
_INK, _FURNITURE, _AGENT, _GOAL = "#33373d", "#80858c", "#1f62c9", "#1d9448"
_DRAWING = threading.Lock()  # all threads share one scene


def require_miniworld() -> None:
    if find_spec("miniworld") is None:
        raise MissingDependencyError("navigation is drawn by miniworld: pip install 'wamprobe-gym[navigation]'")


@lru_cache(64)  # above all for the goal image, which every observation holds
def _first_person(number: int, pose: tuple[float, ...], size: tuple[int, int]) -> Array:
    mesa.refuse_inherited()
    mesa.shield_triton()
    with _DRAWING, ExitStack() as stack:
        try:
            from wamprobe_gym.envs.navigation import scene

            stack.enter_context(mesa.context_kept(scene.EGL))
            house = scene.house()
        except Exception as error:
            require_miniworld()
            raise MissingDependencyError(
                f"navigation needs OpenGL, and got none ({one_line(error)}); on Debian or Ubuntu run `apt-get install "
                "libegl1 libgl1 libglu1-mesa libegl-mesa0 libgl1-mesa-dri`"
            ) from error
        mesa.note_opened()
        return house.seen_from(number, pose, size)


def on_the_map(points: Array, goal: Array) -> Array:
    """Where `points[..., 2]` fall, in shares of the map's side from its top left corner."""
    corner = layout_of(int(goal[3])).rooms[-1]
    return np.asarray(0.5 + (points[..., :2] - (corner.east / 2, corner.north / 2)) * (1, -1) / (SIDE + 2 * WALL))


def _map(pose: Array, goal: Array, size: tuple[int, int]) -> Array:
    from PIL import Image, ImageDraw

    layout, large = layout_of(int(goal[3])), 2 * np.array(size[::-1])
    pen = ImageDraw.Draw(image := Image.new("RGB", tuple(large.tolist()), "white"))

    def box(low: Array, high: Array) -> list[float]:
        return list(np.sort(on_the_map(np.array([low, high]), goal) * large, axis=0).ravel())

    def marker(at: Array, colour: str) -> None:
        corners = [ahead(at + np.array([0, 0, angle]), 1.5 * RADIUS) for angle in (0, 0.8 * math.pi, -0.8 * math.pi)]
        pen.polygon(list((on_the_map(np.array(corners), goal) * large).ravel()), colour)

    for west, east, south, north, look in layout.rooms:
        pen.rectangle(box(np.array([west, south]) - WALL / 2, np.array([east, north]) + WALL / 2), _ROOMS[look])
    pen.ellipse(box(goal[:2] - REACHED, goal[:2] + REACHED), outline=_GOAL, width=max(large[0] // 200, 1))
    for wall in layout.walls:
        pen.rectangle(box(*wall), _INK)
    for x, y, radius, _ in layout.furniture:
        pen.ellipse(box(np.array([x, y]) - radius, np.array([x, y]) + radius), _FURNITURE)
    marker(goal[:3], _GOAL)
    marker(pose, _AGENT)
    return np.asarray(image.reduce(2))


def picture(camera: str, pose: Array, goal: Array, size: tuple[int, int]) -> Array:
    require_choice("camera", camera, CAMERAS)
    # A model may predict anything.
    pose = np.nan_to_num(goal[:3] if camera == "goal" else pose).clip(-1e3, 1e3)
    if camera == "map":
        return _map(pose, goal, size)
    return _first_person(int(goal[3]), tuple(pose.tolist()), (int(size[0]), int(size[1]))).copy()

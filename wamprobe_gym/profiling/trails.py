"""What pictures and videos mark in a scene, on the envs that can place things in a frame."""

from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.reports.framing import TRAIL_COLOURS, Colour, Trail

_ANY_SIDE = 1000


def can_place(base: Any, situations: Situations) -> bool:
    return hasattr(base, "_pixel_paths") and situations.can_draw


def trails_of(
    base: Any, situations: Situations, path: Array, colour: Colour | None = None, width: int = 5
) -> list[Trail]:
    """Where the effector and the object go along `path[L, D]`, in shares of the frame's side."""
    if not can_place(base, situations) or len(path) < 2:
        return []
    paths = base._pixel_paths(path, (_ANY_SIDE, _ANY_SIDE))
    return [
        Trail(np.nan_to_num(points / _ANY_SIDE), colour or own, width)
        for points, own in zip(paths, TRAIL_COLOURS, strict=False)
    ]


def goal_frames(situations: Situations, view: View) -> list[Array]:
    """The task done, if that can be drawn, so that framing keeps the goal in sight."""
    has_one = situations.starts.target is not None or (situations.can_draw and situations.task.solved is not None)
    return [situations.goal_image(view)[0]] if has_one else []

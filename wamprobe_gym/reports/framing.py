"""Framing a scene on its action, and laying a ghost over it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageOps

from wamprobe_gym.core.arrays import Array

Colour = tuple[int, int, int]
GHOST: Colour = (214, 0, 160)
TRAIL_COLOURS: tuple[Colour, ...] = ((16, 62, 130), (160, 70, 0))
_CHANGED, _GHOST_OPACITY, _MOST_OVERLAID = 24, 0.3, 0.2
_SMALLEST_SHARE, _FEWEST_PIXELS, _MARGIN = 0.45, 56, 0.05
_ENOUGH_PIXELS = 96
_EDGE_TO_OPACITY = [min(max(6 * (level - 12), 0), 255) for level in range(256)]


class Trail(NamedTuple):
    points: Array  # [L, 2] as x and y
    colour: Colour
    width: int


def _corners_of_change(frames: Sequence[Array]) -> Array:
    """`[0 or 2, 2]`, as shares of the sides."""
    stride = max(len(frames[0]) // _ENOUGH_PIXELS, 1)
    small = np.array([frame[::stride, ::stride] for frame in frames])
    rows, columns, _ = np.nonzero(np.ptp(small, axis=0) > _CHANGED)
    if not len(rows):
        return np.empty((0, 2))
    return np.divide([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]], small.shape[2:0:-1])


class Window(NamedTuple):
    """A part of a frame, in shares of its sides."""

    left: float = 0.0
    top: float = 0.0
    side: float = 1.0

    @classmethod
    def around(cls, clips: Sequence[Sequence[Array]], points: Iterable[Array] = ()) -> Window:
        """It holds all that changes within each clip, and the points."""
        corners = np.concatenate([np.empty((0, 2)), *map(_corners_of_change, clips), *points]).clip(0, 1)
        if not len(corners):
            return cls()
        low, high, pixels = corners.min(axis=0), corners.max(axis=0), min(len(clip[0]) for clip in clips)
        side = min(max(float((high - low).max()) + 2 * _MARGIN, _SMALLEST_SHARE, _FEWEST_PIXELS / pixels), 1.0)
        left, top = ((low + high - side) / 2).clip(0, 1 - side).tolist()
        return cls(left, top, side)

    def cut(self, frame: Array) -> Array:
        height, width = frame.shape[:2]
        top, left = round(self.top * height), round(self.left * width)
        return frame[top : top + int(self.side * height), left : left + int(self.side * width)]

    def placed(self, trail: Trail, picture: Array) -> Trail:
        """From shares of the whole frame to the pixels of a picture of this window."""
        return trail._replace(points=(trail.points - self[:2]) / self.side * picture.shape[1::-1])


def resized(frame: Array, height: int, width: int | None = None) -> Array:
    size = width or round(height * frame.shape[1] / frame.shape[0]), height
    return np.asarray(Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR))


def _edges(image: Image.Image) -> Image.Image:
    """How far each pixel's colour lies from its neighbours'."""
    return ImageChops.difference(image, image.filter(ImageFilter.BoxBlur(1)))


def ghosted(true: Array, predicted: Array) -> Array:
    """The true frame, with the other faint over it. The edges that only the other has are traced in colour."""
    picture, other = Image.fromarray(true), Image.fromarray(predicted)
    if (differing := ImageChops.difference(picture, other).getbbox()) is None:
        return true
    box = np.add(differing, (-2, -2, 2, 2)).clip(0, picture.size * 2).tolist()
    solid, faint = picture.crop(box), other.crop(box)
    new_edges = ImageChops.subtract(_edges(faint), _edges(solid)).convert("L", (0.7, 0.7, 0.7, 0))
    both = Image.blend(solid, faint, _GHOST_OPACITY)
    both.paste(GHOST, mask=new_edges.point(_EDGE_TO_OPACITY))
    picture.paste(both, box)
    return np.asarray(picture)


def can_overlay(true: Array, predicted: Array) -> bool:
    """A camera that has moved changes most of the picture, and a ghost is then a blur."""
    step = max(len(true) // 32, 1)  # a thousand pixels tell
    changed = np.abs(true[::step, ::step].astype(np.int16) - predicted[::step, ::step]).max(axis=-1) > _CHANGED
    return bool(changed.mean() < _MOST_OVERLAID)


def side_by_side(true: Array, predicted: Array) -> Array:
    """The second in the ghost's colour of frame."""
    framed = [
        ImageOps.expand(Image.fromarray(each), 6, colour) for each, colour in ((true, "white"), (predicted, GHOST))
    ]
    return np.concatenate(list(map(np.asarray, framed)), axis=1)

"""Laying out video frames with pygame, and writing them as MP4 or GIF. No display and no system ffmpeg."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import StorageError, WamprobeError
from wamprobe_gym.storage.atomic import staged

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

Colour = tuple[int, int, int]
INK, GOOD, BAD, MUTED = (29, 35, 43), (10, 122, 84), (190, 62, 10), (150, 158, 170)
WHITE = (255, 255, 255)
TRAIL_COLOURS: tuple[Colour, ...] = ((33, 102, 196), (214, 98, 6))
_GAP, _HEADER, _CAPTION = 10, 44, 28
_VISIBLE_ERROR = 30


@dataclass
class Tile:
    frame: Array
    caption: str
    colour: Colour = INK
    trails: list[tuple[Array, Colour, int]] = field(default_factory=list)  # pixel points, colour, width


@cache
def _font(size: int) -> pygame.font.Font:
    pygame.font.init()
    return pygame.font.Font(None, size)


def _write(surface: pygame.Surface, text: str, size: int, colour: Colour, area: pygame.Rect) -> None:
    while size > 12 and _font(size).size(text)[0] > area.width:
        size -= 1
    label = _font(size).render(text, True, colour)
    surface.blit(label, label.get_rect(center=area.center))


def _picture(tile: Tile) -> pygame.Surface:
    picture = pygame.surfarray.make_surface(tile.frame.swapaxes(0, 1))
    if tile.trails:
        # Drawn at twice the size and shrunk, for smooth lines.
        layer = pygame.Surface((2 * picture.get_width(), 2 * picture.get_height()), pygame.SRCALPHA)
        layer.fill((*MUTED, 0))
        is_dark = bool(tile.frame.mean() < 180)
        for points, colour, width in tile.trails:
            doubled = (2 * points).clip(-30_000, 30_000).tolist()
            # A white edge lifts a coloured trail off a dark scene.
            for paint, thickness in [(WHITE, width + 3)] * (is_dark and colour != MUTED) + [(colour, width)]:
                pygame.draw.lines(layer, paint, False, doubled, thickness)
                pygame.draw.circle(layer, paint, doubled[-1], thickness + 1 + is_dark)
        picture.blit(pygame.transform.smoothscale(layer, picture.get_size()), (0, 0))
    return picture


def compose(title: str, rows: Sequence[Sequence[Tile]]) -> Array:
    """A titled grid of captioned tiles, with the even sides that H.264 needs."""
    height, width = rows[0][0].frame.shape[:2]
    size = (
        _GAP + max(map(len, rows)) * (width + _GAP),
        _HEADER + len(rows) * (height + _CAPTION) + _GAP // 2,
    )
    sheet = pygame.Surface([side + side % 2 for side in size])
    sheet.fill(WHITE)
    _write(sheet, title, 28, INK, pygame.Rect(_GAP, 0, size[0] - 2 * _GAP, _HEADER))
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            left, top = _GAP + column * (width + _GAP), _HEADER + row * (height + _CAPTION)
            sheet.blit(_picture(tile), (left, top))
            _write(sheet, tile.caption, 22, tile.colour, pygame.Rect(left, top + height, width, _CAPTION))
    return np.ascontiguousarray(pygame.surfarray.array3d(sheet).swapaxes(0, 1))


def require_video_name(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise WamprobeError(f"a video's name must end in .mp4 or .gif, not {path.name!r}")


def _paletted(frame: Array) -> Image.Image:
    """A palette goes by area, and would drop the colours of thin trails and captions."""
    kept = np.array([GOOD, BAD, *TRAIL_COLOURS])
    image = Image.fromarray(frame).quantize(256 - len(kept))
    palette, indices = np.reshape(image.getpalette() or (), (-1, 3)), np.array(image)
    error = np.abs(palette[indices] - frame).sum(axis=-1)
    poor = error > _VISIBLE_ERROR
    errors = np.abs(frame[poor][:, None] - kept).sum(axis=-1)
    indices[poor] = np.where(errors.min(axis=1) < error[poor], len(palette) + errors.argmin(axis=1), indices[poor])
    image = Image.fromarray(indices)
    image.putpalette([*palette.ravel().tolist(), *kept.ravel().tolist()])
    return image


def write_video(path: Path, frames: Iterable[Array], fps: float) -> None:
    """Write the frames whole or not at all, and linger on the last for a second."""
    is_gif = path.suffix.lower() == ".gif"
    listed: list[Any] = list(map(_paletted, frames) if is_gif else frames)
    listed += listed[-1:] * round(fps)
    with staged(path) as (scratch,):
        if is_gif:
            first, *rest = listed
            first.save(scratch, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
            return
        import imageio_ffmpeg

        height, width = listed[0].shape[:2]
        writer = imageio_ffmpeg.write_frames(
            str(scratch.absolute()),
            (width, height),
            fps=fps,
            quality=8,
            macro_block_size=2,
            ffmpeg_log_level="error",
        )
        writer.send(None)
        for frame in listed:
            writer.send(frame)
        writer.close()
        # ffmpeg writes this index last, and its exit status isn't passed on.
        if b"moov" not in scratch.read_bytes():
            raise StorageError(f"can't write {path}: the encoder stopped early")

"""Laying out video frames with pygame, and writing them as MP4 or GIF. No display and no system ffmpeg."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import StorageError, WamprobeError
from wamprobe_gym.reports.framing import GHOST, TRAIL_COLOURS, Colour, Trail
from wamprobe_gym.storage.atomic import staged

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

INK, GOOD, BAD, MUTED = (29, 35, 43), (10, 122, 84), (190, 62, 10), (150, 158, 170)
WHITE, _LEGEND = (255, 255, 255), (93, 102, 115)
FPS = 24
_GAP, _HEADER, _CAPTION, _LINE = 10, 44, 28, 22
_VISIBLE_ERROR, _LONGEST_TEXT, _TRAIL_MARGIN = 30, 300, 10


@dataclass
class Tile:
    frame: Array
    caption: str
    colour: Colour = INK
    trails: Sequence[Trail] = ()  # in pixels


@lru_cache(64)
def _label(text: str, size: int, colour: Colour, width: int) -> pygame.Surface:
    """No font is kept, since closing one of Gymnasium's envs quits pygame."""
    pygame.font.init()
    font, line = pygame.font.Font(None, size), " ".join(text.replace("\0", "").split())[:_LONGEST_TEXT]
    while font.point_size > 12 and font.size(line)[0] > width:
        font.point_size -= 1
    label = font.render(line, True, colour)
    if label.get_width() <= width:
        return label
    return pygame.transform.smoothscale_by(label, width / label.get_width())


def _write(surface: pygame.Surface, text: str, size: int, colour: Colour, area: pygame.Rect) -> None:
    label = _label(text, size, colour, area.width)
    surface.blit(label, label.get_rect(center=area.center))


def _picture(tile: Tile) -> pygame.Surface:
    picture = pygame.image.frombytes(tile.frame.tobytes(), tile.frame.shape[1::-1], "RGB")
    if tile.trails:
        ends = np.concatenate([points for points, _, _ in tile.trails]).clip(0, picture.get_size())
        corner = np.floor(ends.min(axis=0)) - _TRAIL_MARGIN
        size = np.ceil(ends.max(axis=0)) + _TRAIL_MARGIN - corner
        # Drawn at twice the size and shrunk, for smooth lines.
        layer = pygame.Surface((2 * size).tolist(), pygame.SRCALPHA)
        layer.fill((*MUTED, 0))
        is_dark = bool(tile.frame[::8, ::8].mean() < 180)
        for points, colour, width in tile.trails:
            doubled = (2 * (points - corner)).clip(-30_000, 30_000).tolist()
            # A white edge lifts a coloured trail off a dark scene.
            for paint, thickness in [(WHITE, width + 3)] * (is_dark and colour != MUTED) + [(colour, width)]:
                pygame.draw.lines(layer, paint, False, doubled, thickness)
                pygame.draw.circle(layer, paint, doubled[-1], thickness + 1 + is_dark)
        picture.blit(pygame.transform.smoothscale(layer, size.tolist()), corner.tolist())
    return picture


def picture_of(tile: Tile) -> Array:
    return _pixels(_picture(tile)) if tile.trails else tile.frame


def _pixels(surface: pygame.Surface) -> Array:
    return np.frombuffer(pygame.image.tobytes(surface, "RGB"), np.uint8).reshape(*surface.get_size()[::-1], 3)


def compose(title: str, rows: Sequence[Sequence[Tile]], *legend: str) -> Array:
    """A titled grid of captioned tiles, with the even sides that H.264 needs."""
    height, width = rows[0][0].frame.shape[:2]
    size = (
        _GAP + max(map(len, rows)) * (width + _GAP),
        _HEADER + len(rows) * (height + _CAPTION) + len(legend) * _LINE + _GAP // 2,
    )
    sheet = pygame.Surface([side + side % 2 for side in size])
    sheet.fill(WHITE)
    _write(sheet, title, 28, INK, pygame.Rect(_GAP, 0, size[0] - 2 * _GAP, _HEADER))
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            left, top = _GAP + column * (width + _GAP), _HEADER + row * (height + _CAPTION)
            sheet.blit(_picture(tile), (left, top))
            _write(sheet, tile.caption, 22, tile.colour, pygame.Rect(left, top + height, width, _CAPTION))
    for place, line in enumerate(legend):
        top = _HEADER + len(rows) * (height + _CAPTION) + place * _LINE
        _write(sheet, line, 22, _LEGEND, pygame.Rect(_GAP, top, size[0] - 2 * _GAP, _LINE))
    return _pixels(sheet)


def require_video_name(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise WamprobeError(f"a video's name must end in .mp4 or .gif, not {path.name!r}")


def _paletted(frame: Array) -> Image.Image:
    """A palette goes by area, and would drop the colours of thin trails and captions."""
    kept = np.array([GOOD, BAD, GHOST, *TRAIL_COLOURS])
    image = Image.fromarray(frame).quantize(256 - len(kept))
    palette, indices = np.reshape(image.getpalette() or (), (-1, 3)), np.array(image)
    error = np.abs(palette[indices] - frame).sum(axis=-1)
    poor = error > _VISIBLE_ERROR
    errors = np.abs(frame[poor][:, None] - kept).sum(axis=-1)
    indices[poor] = np.where(errors.min(axis=1) < error[poor], len(palette) + errors.argmin(axis=1), indices[poor])
    image = Image.fromarray(indices)
    image.putpalette([*palette.ravel().tolist(), *kept.ravel().tolist()])
    return image


def _write_gif(path: Path, frames: Iterable[Array]) -> None:
    """At half the rate, since a GIF's timing is coarse and its frames are large."""
    images: list[Image.Image] = []
    last = None
    for frame in islice(frames, 0, None, 2):
        images.append(images[-1] if frame is last else _paletted(frame))
        last = frame
    images[0].save(path, "GIF", save_all=True, append_images=images[1:], duration=2000 / FPS, loop=0)


def _write_mp4(path: Path, frames: Iterator[Array]) -> bool:
    """Returns whether it was finished."""
    import imageio_ffmpeg

    size = (first := next(frames)).shape[1::-1]
    options = {"fps": FPS, "quality": 8, "macro_block_size": 2, "ffmpeg_log_level": "error"}
    with closing(imageio_ffmpeg.write_frames(str(path.absolute()), size, **options)) as writer:
        for frame in chain([None, first], frames):
            writer.send(frame)
    # ffmpeg writes this index last, and its exit status isn't passed on.
    return b"moov" in path.read_bytes()


def lingering(frames: Iterable[Array], seconds: float = 1.5) -> Iterator[Array]:
    for frame in frames:
        yield frame
    yield from [frame] * round(seconds * FPS)


def write_video(path: Path, frames: Iterable[Array]) -> None:
    """Write the frames whole or not at all."""
    with staged(path) as (scratch,):
        if path.suffix.lower() == ".gif":
            _write_gif(scratch, frames)
        elif not _write_mp4(scratch, iter(frames)):
            raise StorageError(f"can't write {path}: the encoder stopped early")

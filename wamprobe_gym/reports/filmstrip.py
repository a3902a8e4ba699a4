"""True frames above predicted ones, as a small PNG."""

import base64
import io

import numpy as np

from wamprobe_gym.core.arrays import Array

_MOST_STEPS = 6
_SIDE = 72
_GAP = 3
_LABEL_WIDTH = 62


def filmstrip_png(true: Array, predicted: Array) -> str:
    """Base64 of the two branches whose true futures differ most, from frames `[K, H, h, w, 3]`."""
    from PIL import Image, ImageDraw

    ends = true[:, -1].reshape(len(true), -1).astype(np.int16)
    first = int(np.abs(ends - ends[0]).sum(axis=1).argmax())
    second = int(np.abs(ends - ends[first]).sum(axis=1).argmax())
    steps = np.unique(np.linspace(0, true.shape[1] - 1, _MOST_STEPS).round().astype(int))
    width = round(_SIDE * true.shape[3] / true.shape[2])
    rows = [
        (label, side[branch, steps])
        for branch in (first, second)
        for label, side in (("true", true), ("predicted", predicted))
    ]
    sheet = Image.new("RGB", (_LABEL_WIDTH + len(steps) * (width + _GAP), 4 * (_SIDE + _GAP) + 3 * _GAP), "white")
    for row, (label, frames) in enumerate(rows):
        top = row * (_SIDE + _GAP) + (row // 2) * 3 * _GAP
        ImageDraw.Draw(sheet).text((2, top + _SIDE // 2 - 6), label, fill="#47505c")
        for column, frame in enumerate(frames):
            tile = Image.fromarray(frame).resize((width, _SIDE), Image.Resampling.BILINEAR)
            sheet.paste(tile, (_LABEL_WIDTH + column * (width + _GAP), top))
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG", compress_level=3)
    return base64.b64encode(buffer.getvalue()).decode()

"""Video diagnostics. They say how frames look, and never stand in for the three questions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.appearance import FrameEvidence
from wamprobe_gym.evaluators.metric import SIGNED_SHARE, VIDEO, mean_terms, metric, ratio, shared
from wamprobe_gym.evaluators.paths import BranchLayout

EXACT_PSNR = 100.0
_WINDOW = 7
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def _decibels(mean_squared_error: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.minimum(10 * np.log10(255.0**2 / mean_squared_error), EXACT_PSNR))


def _similarity(sums: Sequence[Array], count: int, correction: float) -> Array:
    """SSIM from exact sums of x, y, x² + y² and xy over `count` pixels."""
    x, y, squares, products = sums
    cross, power = x * y, x * x + y * y
    c1, c2 = np.float32(_C1 * count**2), np.float32(_C2 * count**2 / correction)
    covariance, variance = (count * products - cross).astype(np.float32), (count * squares - power).astype(np.float32)
    luminance = (2 * cross.astype(np.float32) + c1) / (power.astype(np.float32) + c1)
    return np.asarray(luminance * (2 * covariance + c2) / (variance + c2))


def _window_sums(planes: Array) -> Array:
    """Sums over each 7 × 7 window of `planes[M, h, w, 3]`, built as 4 + 2 + 1 along each axis."""
    for _ in range(2):
        twos = planes[:, :-1] + planes[:, 1:]
        sevens = twos[:, :-5] + twos[:, 2:-3]
        sevens += twos[:, 4:-1]
        sevens += planes[:, 6:]
        planes = sevens.swapaxes(1, 2)
    return planes


def _channel_totals(planes: Array) -> Array:
    # A column of 2,048 sums of two squares still fits 32 bits.
    return np.asarray(np.ones(planes.shape[2]) @ planes.sum(axis=1, dtype=np.int32))


class TrueVideo:
    """True frames `[N, K, H, h, w, 3]`, with what every model's diagnostics need of them."""

    def __init__(self, frames: Array, layout: BranchLayout) -> None:
        self.frames, self.layout = frames, layout
        self.changed = np.empty(frames.shape[:-1], dtype=bool)
        self.totals = np.empty((2, *frames.shape[:3], 3))
        for row, own in enumerate(frames):
            # The action shows where a branch differs from the no-op's; with no no-op, from any other branch.
            references = own[layout.reference[row] > 0]
            differs = (own != references.min(axis=0)) | (own != references.max(axis=0))
            self.changed[row] = differs[..., 0] | differs[..., 1] | differs[..., 2]
            for branch, clip in enumerate(own):
                self.totals[:, row, branch] = _channel_totals(clip), _channel_totals(np.square(clip, dtype=np.int32))


def _around(differs: Array) -> tuple[slice, ...]:
    """The part of a clip `[H, h, w, 3]` that holds every window in which something differs."""
    anywhere: Any = differs.any(axis=0)
    spans = (np.flatnonzero(anywhere.any(axis=(1, 2))), np.flatnonzero(anywhere.any(axis=0).any(axis=1)))
    return slice(None), *(slice(max(span[0] - _WINDOW + 1, 0), span[-1] + _WINDOW) for span in spans)


def _compare_clip(predicted: Array, true: TrueVideo, at: tuple[int, int]) -> tuple[Array, ...] | None:
    """For each frame: the mean squared error, its sum where the action shows, and the two SSIMs. None if exact."""
    if not (differs := predicted != true.frames[at]).any():
        return None
    # Elsewhere the error is 0 and the similarity 1, so only this part needs work.
    part, (height, width) = _around(differs), predicted.shape[1:3]
    x, y = predicted[part].astype(np.int32), true.frames[at][part].astype(np.int32)
    x_squared, y_squared, products = x * x, y * y, x * y
    errors = (power := x_squared + y_squared) - 2 * products
    error = _channel_totals(errors)
    changed_error = np.einsum(
        "thw,thw->t", errors[..., 0] + errors[..., 1] + errors[..., 2], true.changed[at][part], dtype=float
    )

    total, total_square = true.totals[:, at[0], at[1]]
    squares = 2 * total_square + _channel_totals(x_squared - y_squared)
    whole = _similarity((total + _channel_totals(x - y), total, squares, (squares - error) / 2), height * width, 1.0)
    count, windows = _WINDOW**2, 3 * (height - _WINDOW + 1) * (width - _WINDOW + 1)
    # A window's sum of levels fits 16 bits, which are quicker to add.
    levels = (_window_sums(plane.astype(np.int16)).astype(np.int32) for plane in (x, y))
    local = _similarity([*levels, *map(_window_sums, (power, products))], count, count / (count - 1))
    windowed = 1 - (1 - local).reshape(len(local), -1).sum(axis=1) / windows
    return error.sum(axis=1) / predicted[0].size, changed_error, whole.mean(axis=1), windowed


@shared
def _per_frame(frames: FrameEvidence) -> Array:
    """What `_compare_clip` gives, as `[4, N, K, H]`."""
    samples, true = frames.frames, frames.video
    predicted = (
        samples[:, 0] if samples.shape[1] == 1 else np.rint(samples.mean(axis=1, dtype=np.float32)).astype(np.uint8)
    )
    shape = true.frames.shape[:3]
    compared = np.zeros((4, *shape))
    compared[2:] = 1.0
    for row, branch in np.ndindex(shape[:2]):
        if (found := _compare_clip(predicted[row, branch], true, (row, branch))) is not None:
            compared[:, row, branch] = found
    return compared


def _over_frames(frames: FrameEvidence, values: Array, weights: Array | int = 1) -> Array:
    """The ratio of two sums over the branches and the steps so far, `[N, wanted steps]`."""
    layout = frames.true.layout
    running = np.arange(values.shape[2]) < layout.lengths[..., None]
    return ratio(*((each * running).sum(axis=1).cumsum(axis=1)[:, layout.steps] for each in (values, weights)))


@metric(VIDEO, "PSNR, in dB", "100", "frames", bounds=(0, 100))
def psnr(frames: FrameEvidence) -> Array:
    return mean_terms(_over_frames(frames, _decibels(_per_frame(frames)[0])))


@metric(VIDEO, "PSNR where the action shows, in dB", "100", "frames", bounds=(0, 100))
def action_psnr(frames: FrameEvidence) -> Array:
    changed = 3 * np.count_nonzero(frames.video.changed, axis=(-1, -2))
    return mean_terms(_decibels(_over_frames(frames, _per_frame(frames)[1], changed)))


@metric(VIDEO, "Whole-frame SSIM", "1", "frames", bounds=SIGNED_SHARE)
def global_ssim(frames: FrameEvidence) -> Array:
    return mean_terms(_over_frames(frames, _per_frame(frames)[2]))


@metric(VIDEO, "SSIM", "1", "frames", bounds=SIGNED_SHARE)
def ssim(frames: FrameEvidence) -> Array:
    return mean_terms(_over_frames(frames, _per_frame(frames)[3]))

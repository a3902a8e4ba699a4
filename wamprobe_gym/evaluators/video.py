"""Video diagnostics. They say how frames look, and never stand in for the three questions."""

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.catalog import Terms, mean_terms, ratio
from wamprobe_gym.evaluators.paths import Layout

EXACT_PSNR = 100.0
_WINDOW = 7
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def psnr(mean_squared_error: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.minimum(10 * np.log10(255.0**2 / mean_squared_error), EXACT_PSNR))


def _similarity(x: Array, y: Array, squares: Array, products: Array, count: int, correction: float) -> Array:
    """SSIM from integer sums of x, y, x² + y² and xy over `count` pixels."""
    cross, power = x * y, x * x + y * y
    c1, c2 = np.float32(_C1 * count**2), np.float32(_C2 * count**2 / correction)
    covariance, variance = (
        (count * products - cross).astype(np.float32),
        (count * squares - power).astype(np.float32),
    )
    luminance = (2 * cross.astype(np.float32) + c1) / (power.astype(np.float32) + c1)
    return np.asarray(luminance * (2 * covariance + c2) / (variance + c2))


def _window_sums(planes: Array) -> Array:
    """Sums over each 7 × 7 window of `planes[M, h, w, 3]`, built as 4 + 2 + 1 along each axis."""
    for _ in range(2):
        twos = planes[:, :-1] + planes[:, 1:]
        planes = (twos[:, :-5] + twos[:, 2:-3] + twos[:, 4:-1] + planes[:, 6:]).swapaxes(1, 2)
    return planes


def structural_similarity(first: Array, second: Array) -> tuple[Array, Array]:
    """The whole-frame and the windowed SSIM of uint8 frames `[M, h, w, 3]`, each averaged over channels."""
    x, y = first.astype(np.int32), second.astype(np.int32)
    planes = (x, y, x * x + y * y, x * y)
    totals = (plane.sum(axis=1, dtype=np.int64).sum(axis=1).astype(np.float64) for plane in planes)
    whole = _similarity(*totals, count=x.shape[1] * x.shape[2], correction=1.0)
    count = _WINDOW**2
    windowed = _similarity(*map(_window_sums, planes), count=count, correction=count / (count - 1))
    return whole.mean(axis=1, dtype=np.float64), windowed.mean(axis=(1, 2, 3), dtype=np.float64)


def video_metrics(samples: Array, true: Array, layout: Layout) -> Terms:
    """From uint8 frames `[N, S, K, H, h, w, 3]` and the true ones `[N, K, H, h, w, 3]`."""
    predicted = (
        samples[:, 0]
        if samples.shape[1] == 1
        else np.rint(samples.mean(axis=1, dtype=np.float32)).astype(np.uint8)
    )
    shape = true.shape[:3]
    error, changed_error, changed_count = np.zeros((3, *shape))
    whole, windowed = np.ones((2, *shape))
    for row in range(shape[0]):
        # The action shows where a branch differs from the no-op's; with no no-op, from any other branch.
        references = true[row, layout.reference[row] > 0]
        low, high = references.min(axis=0), references.max(axis=0)
        for branch in range(shape[1]):
            at = row, branch
            differs = (true[at] != low) | (true[at] != high)
            changed = differs[..., 0] | differs[..., 1] | differs[..., 2]
            changed_count[at] = 3 * changed.sum(axis=(1, 2))
            if not np.array_equal(predicted[at], true[at]):
                squares = np.subtract(predicted[at], true[at], dtype=np.int32) ** 2
                squares = squares[..., 0] + squares[..., 1] + squares[..., 2]
                error[at], changed_error[at] = (
                    squares.mean(axis=(1, 2)) / 3,
                    (squares * changed).sum(axis=(1, 2)),
                )
                whole[at], windowed[at] = structural_similarity(predicted[at], true[at])

    running = np.arange(shape[2]) < layout.lengths[..., None]

    def so_far(values: Array) -> Array:
        return np.asarray((values * running).sum(axis=1).cumsum(axis=1)[:, layout.steps])

    per_frame = {"psnr": psnr(error), "global_ssim": whole, "ssim": windowed}
    terms = {name: mean_terms(so_far(values) / so_far(running)) for name, values in per_frame.items()}
    return terms | {"action_psnr": mean_terms(psnr(ratio(so_far(changed_error), so_far(changed_count))))}

"""Does the action matter, judged on frames or in a model's own latent space."""

from collections.abc import Callable

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.evaluators.catalog import Terms, mean_terms, ratio
from wamprobe_gym.evaluators.dependence import cross_distances, dependence, retrieval, with_diagonal
from wamprobe_gym.evaluators.paths import NOISE_MARGIN, Layout, held

# Frames nearer than this, in Euclidean distance over values of 0 to 255, look the same: it is about what an
# antialiased edge changes when it moves by a tenth of a pixel.
FRAME_RESOLUTION = 32.0
# Latents nearer than this share of their length can't be told apart in float32.
LATENT_RESOLUTION = 1e-5

Distances = Callable[[Array, Array], Array]
"""`[K, K]` distances between the rows of two arrays `[K, F]`."""


def _significant_pairs(samples: Array, layout: Layout, measure: Distances, resolution: Array) -> Array:
    """`[N, pairs, wanted steps]` between the means of `samples[N, S, K, H, F]`; 0 within resolution or noise."""
    first, second = layout.pairs
    shared = np.minimum(layout.steps, layout.pair_lengths[..., None] - 1)
    pairs, count = np.zeros(shared.shape), samples.shape[1]
    for row in range(len(samples)):
        for step in np.unique(shared[row]):
            ends = samples[row, :, :, step].astype(np.float64)
            mean = ends.mean(axis=0)
            euclidean, floor = cross_distances(mean, mean), resolution[row]
            if count > 1:
                deviations = (ends - mean).swapaxes(0, 1).reshape(len(mean), -1)
                error = cross_distances(deviations, deviations) / np.sqrt(count * (count - 1))
                # In many dimensions the length of the noise hardly varies, so a narrower margin is as safe.
                floor = np.maximum(floor, error * (1 + (NOISE_MARGIN - 1) / mean.shape[-1] ** 0.25))
            distances = (euclidean if measure is cross_distances else measure(mean, mean)) * (
                euclidean > floor
            )
            pairs[row] = np.where(shared[row] == step, distances[first, second][:, None], pairs[row])
    return pairs


def _at_ends(measure: Distances, first: Array, second: Array, layout: Layout) -> Array:
    """`[N, wanted steps, K, K]` between the endpoints of two arrays `[N, K, H, F]`."""
    first, second = held(first, layout.lengths), held(second, layout.lengths)
    return np.array(
        [
            [
                measure(ours[:, step].astype(np.float64), theirs[:, step].astype(np.float64))
                for step in layout.steps
            ]
            for ours, theirs in zip(first, second, strict=True)
        ]
    )


def looks_identical(true: Array, layout: Layout, resolution: float) -> Array:
    """`[N, wanted steps, K, K]` for true futures `[N, K, H, F]`."""
    return with_diagonal(_at_ends(cross_distances, true, true, layout) <= resolution)


def appearance_metrics(
    samples: Array,
    true: Array,
    identical: Array,
    layout: Layout,
    resolution: Array,
    measure: Distances = cross_distances,
) -> Terms:
    """From predictions `[N, S, K, H, F]` and true futures `[N, K, H, F]`, with a `resolution[N]` on their distances."""
    ours, theirs = (
        _significant_pairs(side, layout, measure, resolution) for side in (samples, true[:, None])
    )
    mean = (
        samples[:, 0]
        if samples.shape[1] == 1
        else samples.mean(axis=1, dtype=np.float32 if samples.itemsize == 1 else None)
    )
    distances = _at_ends(measure, mean, true, layout)
    tie = 1e-6 * distances.max(axis=(-1, -2), keepdims=True)
    return {"action_dependence": mean_terms(dependence(ours, theirs, 0.0))} | retrieval(
        distances, identical, tie
    )


def latent_metrics(samples: Array, true: Array, repeated: Array, identical: Array, layout: Layout) -> Terms:
    """`true` is the model's encoding of the true futures, and `repeated[N, F]` a second one of `true[:, 0, -1]`."""
    # An encoder that gives two answers for one frame can't tell apart frames nearer than those answers are.
    jitter = NOISE_MARGIN * length(repeated - true[:, 0, -1])
    resolution = np.maximum(LATENT_RESOLUTION * length(true[:, :, -1]).max(axis=1), jitter)
    apart = _at_ends(cross_distances, true, true, layout) > resolution[:, None, None, None]
    separation = ratio((apart & ~identical).sum(axis=(-1, -2)), (~identical).sum(axis=(-1, -2)))
    return appearance_metrics(samples, true, identical, layout, resolution) | {
        "encoder_separation": mean_terms(separation)
    }

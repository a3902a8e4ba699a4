"""Frames and latents, in the forms that the metrics compare."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.evaluators.paths import NOISE_MARGIN, BranchLayout, cross_distances, held, with_diagonal

# Frames nearer than this, in Euclidean distance over values of 0 to 255, look the same: it is about what an
# antialiased edge changes when it moves by a tenth of a pixel.
FRAME_RESOLUTION = 32.0
# Latents nearer than this share of their length can't be told apart in float32.
LATENT_RESOLUTION = 1e-5

Distances = Callable[[Array, Array], Array]
"""`[K, K]` distances between the rows of two arrays `[K, F]`."""


def _table(measure: Distances, first: Array, second: Array, steps: Array) -> Array:
    """`[N, steps, K, K]` between two arrays `[N, K, H, F]`. One context and step at a time stays in the cache."""

    def between(row: int, step: int) -> Array:
        ours, theirs = first[row, :, step], second[row, :, step]
        if measure is cross_distances and ours.dtype == np.uint8:
            # Most of a frame is usually the same in every branch, and adds nothing to a Euclidean distance.
            varying = np.flatnonzero((ours != theirs[0]).any(axis=0) | (theirs != theirs[0]).any(axis=0))
            if len(varying) < ours.shape[1] // 4:
                ours, theirs = ours.take(varying, axis=1), theirs.take(varying, axis=1)
        return measure(ours, ours if second is first else theirs)

    return np.array([[between(row, step) for step in steps] for row in range(len(first))], dtype=np.float64)


@dataclass(frozen=True)
class Appearances:
    """Samples `[N, S, K, H, F]` of flattened frames or latents: a model's, or the truth's single one."""

    samples: Array
    layout: BranchLayout
    resolution: Array | float  # on Euclidean distances; `[N, 1, 1, 1]` if it varies
    measure: Distances = cross_distances

    @cached_property
    def mean(self) -> Array:
        samples = self.samples
        return (
            samples[:, 0] if samples.shape[1] == 1 else samples.mean(axis=1, dtype=np.result_type(samples, np.float32))
        )

    @cached_property
    def ends(self) -> Array:
        return held(self.mean, self.layout.lengths)

    @cached_property
    def _apart(self) -> Array:
        return _table(cross_distances, self.mean, self.mean, self.layout.needed_steps)

    @cached_property
    def identical(self) -> Array:
        """`[N, wanted steps, K, K]`: which branches end alike."""
        apart = (
            self._apart if self.ends is self.mean else _table(cross_distances, self.ends, self.ends, self.layout.steps)
        )
        return with_diagonal(apart <= self.resolution)

    @cached_property
    def pair_distances(self) -> Array:
        """`[N, pairs, wanted steps]`; 0 within the resolution, or within the noise of sampling."""
        steps, floor = self.layout.needed_steps, self.resolution
        count, size = self.samples.shape[1], self.samples.shape[-1]
        if count > 1:
            deviations = (sample - self.mean for sample in self.samples.swapaxes(0, 1))
            error = np.sqrt(
                sum(_table(cross_distances, each, each, steps) ** 2 for each in deviations) / (count**2 - count)
            )
            # In many dimensions the length of the noise hardly varies, so a narrower margin is as safe.
            floor = np.maximum(floor, error * (1 + (NOISE_MARGIN - 1) / size**0.25))
        distances = (
            self._apart if self.measure is cross_distances else _table(self.measure, self.mean, self.mean, steps)
        )
        first, second = self.layout.pairs
        return self.layout.at_shared_steps((distances * (self._apart > floor))[..., first, second].swapaxes(1, 2))


@dataclass
class AppearanceEvidence:
    """Predicted frames or latents beside the true ones. `identical` tells which true futures look the same."""

    predicted: Appearances
    true: Appearances
    identical: Array

    def matching(self) -> tuple[Array, Array, Array | float]:
        distances = _table(self.true.measure, self.predicted.ends, self.true.ends, self.true.layout.steps)
        return distances, self.identical, 1e-6 * distances.min(axis=-1, keepdims=True)


@dataclass
class FrameEvidence(AppearanceEvidence):
    task: TaskSpec
    frames: Array  # predicted, `[N, S, K, H, h, w, 3]`
    video: Any  # the `TrueVideo`
    unmoved: Array | None  # the true endpoints with no effect on the object, where the simulator can draw that


def latent_resolution(encoded: Array, repeated: Array) -> Array:
    """`[N]`. `encoded` is the model's encoding of the true futures, and `repeated` a second of `encoded[:, 0, -1]`."""
    # An encoder that gives two answers for one frame can't tell apart frames nearer than those answers are.
    jitter = NOISE_MARGIN * length(repeated - encoded[:, 0, -1])
    return np.asarray(np.maximum(LATENT_RESOLUTION * np.median(length(encoded[:, :, -1]), axis=1), jitter))

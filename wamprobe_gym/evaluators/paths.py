"""Branches through time, in the forms that the metrics compare.

States are kept `batch_first`. Their other axes are short, and NumPy is quick only along a long one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wamprobe_gym.core.arrays import Array, batch_first, length, picked, side_by_side
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.rotations import continuous, difference
from wamprobe_gym.core.task import TaskSpec, whole_state
from wamprobe_gym.evaluators.metric import WITHOUT_FLAGS

# A difference within this many standard errors of sampling counts as none.
NOISE_MARGIN = 3.0


@dataclass(frozen=True)
class BranchLayout:
    """What true and predicted branches share."""

    lengths: Array  # [N, K] steps until each true branch ends
    is_noop: Array  # [N, K]
    steps: Array  # the 0-based steps at which metrics are wanted: all of them, or only the last

    @cached_property
    def reference(self) -> Array:
        """`[N, K]` weights of the branch that effects are measured from: the no-op, or else all alike."""
        members = self.is_noop | ~self.is_noop.any(axis=1, keepdims=True)
        return batch_first(members / members.sum(axis=1, keepdims=True))

    @cached_property
    def effect_lengths(self) -> Array:
        reference_length = np.where(self.reference > 0, self.lengths, self.lengths.max()).min(axis=1, keepdims=True)
        return batch_first(np.minimum(self.lengths, reference_length))

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        first, second = np.triu_indices(self.lengths.shape[1], 1)
        return first, second

    @cached_property
    def needed_steps(self) -> Array:
        """The wanted steps, and any earlier one at which a branch ends."""
        return np.unique(np.minimum(self.steps, np.unique(self.lengths)[:, None] - 1))

    def at_shared_steps(self, by_pair: Array) -> Array:
        """From `[N, pairs, needed steps, ...]`, the wanted steps: each cut to the last that both branches share."""
        if self.lengths.min() > self.steps[-1]:
            return by_pair
        pair_lengths = np.minimum(*(self.lengths[:, side] for side in self.pairs))
        places = np.searchsorted(self.needed_steps, np.minimum(self.steps, pair_lengths[..., None] - 1))
        return np.take_along_axis(by_pair, places.reshape(*places.shape, *[1] * (by_pair.ndim - 3)), axis=2)


def held(sequence: Array, lengths: Array) -> Array:
    """`sequence[N, ..., K, H, D]` in which each branch stands still after its `lengths[N, K]` steps."""
    horizon = sequence.shape[-2]
    if lengths.min() >= horizon:
        return sequence
    steps = np.minimum(np.arange(horizon), lengths[..., None] - 1)
    return np.take_along_axis(sequence, steps.reshape(len(steps), *[1] * (sequence.ndim - 4), *steps.shape[1:], 1), -2)


def cross_distances(first: Array, second: Array) -> Array:
    """`[..., K, K]` between the long rows of two arrays `[..., K, D]`."""
    # Centring keeps the expanded square from cancelling. Frames are small whole numbers, so float32 will do.
    centre = second[..., :1, :].astype(np.result_type(second, np.float32))
    theirs = second - centre
    ours = theirs if first is second else first - centre
    products = (ours @ theirs.swapaxes(-1, -2)).astype(np.float64, copy=False)
    if first is second:
        our_squares = their_squares = np.einsum("...kk->...k", products)
    else:
        our_squares, their_squares = (np.vecdot(side, side) for side in (ours, theirs))
    return np.asarray(np.sqrt(np.maximum(our_squares[..., :, None] - 2 * products + their_squares[..., None, :], 0.0)))


def with_diagonal(identical: Array) -> Array:
    return np.asarray(identical | np.eye(identical.shape[-1], dtype=bool))


class StateParts:
    """The whole state and each group, judged at once: they make up the last axis of what `total` returns."""

    def __init__(self, task: TaskSpec) -> None:
        members = {"state": whole_state(task), **task.groups}
        if WITHOUT_FLAGS in members:
            raise WamprobeError(f"rename the group {WITHOUT_FLAGS!r}: that is our name for the state less its flags")
        if (unflagged := whole_state(task, flags=False)) != members["state"]:
            members[WITHOUT_FLAGS] = unflagged
        self.task, self.names, self.whole = task, list(members), list(members["state"])
        self.unflagged = len(members) - 1 if WITHOUT_FLAGS in members else 0
        self.resolution = np.array([task.resolution.get(name, task.resolution["state"]) for name in members])
        self._membership = np.zeros((len(task.fields), len(members)))
        for column, indices in enumerate(members.values()):
            self._membership[list(indices), column] = 1.0
        self.field_resolution = np.maximum((self._membership * self.resolution).max(axis=1), self.resolution.min())

    def total(self, by_field: Array) -> Array:
        flat = by_field.reshape(-1, by_field.shape[-1], order="F")
        return np.asarray((self._membership.T @ flat.T).T.reshape(*by_field.shape[:-1], -1, order="F"))

    def size(self, vectors: Array) -> Array:
        return np.asarray(np.sqrt(self.total(vectors * vectors)))

    def split(self, terms: Array) -> dict[str, Array]:
        """`terms[..., parts, m]` for the whole state, and for each group."""
        return {name: terms[..., place, :] for place, name in enumerate(["", *self.names[1:]])}


class BranchPaths:
    """Samples `[N, S, K, H, D]` of the branches: a model's across seeds, or the truth's across draws."""

    def __init__(self, samples: Array, start: Array, layout: BranchLayout, parts: StateParts) -> None:
        self.start, self.layout, self.parts = batch_first(start), layout, parts
        self.count = samples.shape[1]
        self._raw = samples = batch_first(continuous(parts.task, samples, start))
        self._raw_mean = samples[:, 0] if self.count == 1 else samples.mean(axis=1)

    @cached_property
    def samples(self) -> Array:
        return batch_first(held(self._raw, self.layout.lengths))

    @cached_property
    def mean(self) -> Array:
        """`[N, K, H, D]`."""
        return batch_first(held(self._raw_mean, self.layout.lengths))

    def _effects(self, states: Array) -> Array:
        reference = np.einsum("nk,nkhd->nhd", self.layout.reference, states)
        return batch_first(held(states - reference[:, None], self.layout.effect_lengths))

    @cached_property
    def effects(self) -> Array:
        """`[N, K, H, D]` each branch minus the reference branch, at the last step that both share."""
        return self._effects(self._raw_mean)

    def _variance(self, samples: Iterable[Array], mean: Array) -> Array:
        """The variance of one sample, summed over each part's fields."""
        return self.parts.total(np.asarray(sum(np.square(sample - mean) for sample in samples)) / (self.count - 1))

    @cached_property
    def variance(self) -> Array:
        """`[N, K, H, parts]`."""
        if self.count == 1:
            return np.zeros((1, 1, self._raw.shape[3], 1))
        return self._variance(self.samples.swapaxes(0, 1), self.mean)

    @cached_property
    def effect_variance(self) -> Array:
        if self.count == 1:
            return self.variance
        return self._variance(map(self._effects, self._raw.swapaxes(0, 1)), self.effects)

    def threshold(self, variance: Array) -> Array:
        """Below this size, a mean over the samples is no more than resolution or sampling noise."""
        return np.asarray(np.maximum(self.parts.resolution, NOISE_MARGIN * np.sqrt(variance / self.count)))

    @cached_property
    def raw_effect_sizes(self) -> Array:
        return self.parts.size(self.effects)

    @cached_property
    def field_effects(self) -> Array:
        """`[N, K, D]` the size of each field's effect at the last step; 0 within the noise of sampling."""
        sizes = np.abs(self.effects[:, :, -1])
        if self.count == 1:
            return np.asarray(sizes)
        spread = np.std([self._effects(sample)[:, :, -1] for sample in self._raw.swapaxes(0, 1)], axis=0, ddof=1)
        return np.asarray(sizes * (sizes > NOISE_MARGIN * spread / np.sqrt(self.count)))

    @cached_property
    def whole(self) -> Array:
        """`[N, H, K, fields of the whole state]`."""
        return picked(self.mean.swapaxes(1, 2), self.parts.whole)

    @cached_property
    def identical(self) -> Array:
        """`[N, wanted steps, K, K]`: which branches end alike."""
        return batch_first(with_diagonal(self.distances_to(self) <= self.parts.resolution[0]))

    def distances_to(self, other: "BranchPaths") -> Array:
        """`[N, wanted steps, K, K]` from each endpoint to each of the other's."""
        ours, theirs = (side.whole[:, self.layout.steps[0] :] for side in (self, other))
        return side_by_side([length(ours - theirs[:, :, branch, None]) for branch in range(theirs.shape[2])])

    @cached_property
    def moves(self) -> Array:
        """`[N, K, H, D]` from the start."""
        return np.asarray(self.mean - self.start[:, None, None])

    @cached_property
    def move_sizes(self) -> Array:
        return self.parts.size(self.moves)

    @cached_property
    def ends(self) -> Array:
        """`[S, N, K, wanted steps, fields of the whole state]`."""
        return picked(self.samples[:, :, :, self.layout.steps[0] :], self.parts.whole).swapaxes(0, 1)

    @cached_property
    def effect_sizes(self) -> Array:
        """`[N, K, H, parts]`, 0 where there is no effect to speak of."""
        sizes = self.raw_effect_sizes
        return np.asarray(sizes * (sizes > self.threshold(self.effect_variance)))

    def _pair_distances(self, step: int) -> Array:
        first, second = self.layout.pairs
        ends, variance = self._raw_mean[:, :, step], np.zeros(1)
        distances = self.parts.size(picked(ends, first, 1) - picked(ends, second, 1))
        if self.count > 1:
            deviations = self._raw[:, :, :, step] - ends[:, None]
            gaps = (deviations[:, :, one + 1 :] - deviations[:, :, one, None] for one in range(ends.shape[1] - 1))
            squares = np.concatenate([np.einsum("nskd,nskd->nkd", gap, gap).T for gap in gaps], axis=1).T
            variance = self.parts.total(squares) / (self.count - 1)
        return np.asarray(distances * (distances > self.threshold(variance)))

    @cached_property
    def pair_distances(self) -> Array:
        """`[N, pairs, wanted steps, parts]` between endpoints, at the last step that both branches share."""
        return self.layout.at_shared_steps(
            side_by_side([self._pair_distances(step) for step in self.layout.needed_steps], 2)
        )


class StateEvidence:
    """Predicted states beside the true ones. Terms are `[N, steps, m]`, and their steps end at the horizon."""

    def __init__(self, predicted: BranchPaths, true: BranchPaths) -> None:
        self.predicted, self.true = predicted, true
        self.parts, self.layout, self.task = true.parts, true.layout, true.parts.task

    @cached_property
    def errors(self) -> Array:
        """`[N, K, H, parts]`."""
        return self.parts.size(difference(self.task, self.predicted.mean, self.true.mean))

    def matching(self) -> tuple[Array, Array, Array | float]:
        """Distances from predictions to true futures, which of those are identical, and the size of a tie."""
        return self.predicted.distances_to(self.true), self.true.identical, float(self.parts.resolution[0])

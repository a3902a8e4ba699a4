"""Does a stochastic model know how wrong it is?"""

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.evaluators.metric import CORRECT, SHARE, SIZE, metric, pooled_terms, ratio, root_of_quotient
from wamprobe_gym.evaluators.paths import StateEvidence

LEVEL = 0.9
# Fewer samples than this may all have drawn one member of an ensemble.
_ENOUGH_TO_AGREE = 6


def _distinct(samples: Array) -> Array:
    """`[N, S]`, true for one of each set of equal samples. An ensemble of five has five, however many are drawn."""
    ends = samples[:, :, :, -1].reshape(*samples.shape[:2], -1)
    prints = (ends * seeding.uniform(seeding.derive(np.arange(1), "samples"), ends.shape[-1])).sum(axis=-1)
    order = prints.argsort(axis=1, kind="stable")
    is_first = np.diff(np.take_along_axis(prints, order, 1), axis=1, prepend=-np.inf) > 0
    return np.take_along_axis(is_first, order.argsort(axis=1), 1)


class SpreadEvidence:
    """The spread of a model's samples beside the errors of their mean. Arrays are `[N, K, wanted steps, D]`."""

    def __init__(self, states: StateEvidence) -> None:
        from scipy.special import stdtrit

        wanted, self.parts = slice(states.layout.steps[0], None), states.parts
        samples, draws = (side.samples[:, :, :, wanted] for side in (states.predicted, states.true))
        # In a random env, how often an outcome is drawn is what the model says of it.
        kept = _distinct(samples) if draws.shape[1] == 1 else np.ones(samples.shape[:2], dtype=bool)
        self.count = count = kept.sum(axis=1)[:, None, None, None]
        # From the first sample, so that equal samples have no spread even by rounding.
        mean = samples[:, 0] + np.einsum("ns,ns...->n...", kept * 1.0, samples - samples[:, :1]) / count
        self.usable = (count > 1) | (samples.shape[1] >= _ENOUGH_TO_AGREE)
        freedom, centred = np.maximum(count - 1, 1), samples - mean[:, None]
        self.variance = np.einsum("ns,ns...->n...", kept * 1.0, centred * centred) / freedom
        errors = np.abs(difference(states.task, draws, mean[:, None]))
        # Less what the mean is off by only because the samples are few.
        self.squares = ((errors * errors).mean(axis=1) - self.variance / count) * self.usable
        # Student's prediction interval holds its level at any count. The samples' own quantiles don't.
        reach = stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(self.variance * (1 + 1 / count))
        resolution = self.parts.field_resolution
        self.at_stake = ((errors > resolution).any(axis=1) | (self.variance > resolution**2)) & self.usable
        self.covered = (errors <= np.maximum(reach, resolution)[:, None]).mean(axis=1) * self.at_stake

    def pooled(self, *by_branch: Array) -> dict[str, Array]:
        return self.parts.split(pooled_terms(*(each.sum(axis=1) for each in by_branch)))


@metric(CORRECT, "Coverage of 90% intervals", "0.9", "samples", pooled=True, bounds=SHARE)
def coverage(spread: SpreadEvidence) -> dict[str, Array]:
    """A field that is exact and has no spread, such as a block that nothing touches, doesn't count."""
    return spread.pooled(*map(spread.parts.total, (spread.covered, spread.at_stake * 1.0)))


@metric(CORRECT, "Error over spread", "1", "samples", pooled=True, reduce=root_of_quotient, bounds=SIZE)
def error_over_spread(spread: SpreadEvidence) -> dict[str, Array]:
    return spread.pooled(*(spread.parts.total(each * spread.at_stake) for each in (spread.squares, spread.variance)))


def _lift(sums: Array) -> Array:
    weighted, squares, branches, variance = np.moveaxis(sums, -1, 0)
    return np.asarray(np.sqrt(np.maximum(ratio(weighted * branches, variance * squares), 0.0)))


@metric(CORRECT, "Error where the spread is wide", "above 1", "samples", pooled=True, reduce=_lift, bounds=SIZE)
def spread_lift(spread: SpreadEvidence) -> dict[str, Array]:
    """The root mean square error with each branch weighted by its variance, over that with all alike."""
    squares, variance = (spread.parts.total(each * spread.at_stake) for each in (spread.squares, spread.variance))
    # The variance's own noise is in both factors, with opposite signs.
    shared = spread.parts.total(2 * spread.variance**2 / (spread.count + 1) / spread.count * spread.at_stake)
    return spread.pooled(variance * squares + shared, squares, np.broadcast_to(spread.usable, squares.shape), variance)

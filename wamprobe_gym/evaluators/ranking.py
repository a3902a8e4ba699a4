"""Is the future useful? Ranking candidates by their predicted values."""

import numpy as np

from wamprobe_gym.core.arrays import Array, batch_first
from wamprobe_gym.core.choice import favourites, tie_ranges
from wamprobe_gym.evaluators.metric import (
    SHARE,
    SIGNED_SHARE,
    SIZE,
    USEFUL,
    Need,
    mean_terms,
    metric,
    pooled_terms,
    ratio,
    shared,
)
from wamprobe_gym.evaluators.paths import NOISE_MARGIN

SAME_SCALE = Need(
    lambda evidence: evidence.same_scale,
    "the model's values only rank; if its scores are predicted returns, declare scores_are_returns",
)


def _order(values: Array, resolution: float) -> Array:
    """`[..., k, l]`: 1 where k is above l, -1 where below, and 0 for a tie."""
    low, high = tie_ranges(values, resolution)
    above = low[..., :, None] > high[..., None, :]
    return batch_first(above.astype(np.int8) - above.swapaxes(-1, -2))


def _discounted_gain(order: Array, gains: Array) -> Array:
    """Tied candidates share the discounts of the places that they take."""
    above, tied = (order < 0).sum(axis=-1), (order == 0).sum(axis=-1)
    running = np.concatenate([[0.0], np.cumsum(1 / np.log2(np.arange(gains.shape[-1]) + 2))])
    return np.asarray((gains * (running[above + tied] - running[above]) / tied).sum(axis=-1))


def _cosine(first: Array, second: Array) -> Array:
    """Along the last axis; 0 where either is all zeros."""
    norms = np.sqrt((first * first).sum(axis=-1, dtype=float) * (second * second).sum(axis=-1, dtype=float))
    return np.asarray(np.nan_to_num(ratio((first * second).sum(axis=-1, dtype=float), norms)))


def _of_choice(values: Array, chosen: Array) -> Array:
    return np.asarray((values * chosen).sum(axis=-1) / chosen.sum(axis=-1))


class ValueEvidence:
    """A model's values `[S, N, steps, K]` beside the true returns `[R, N, steps, K]`."""

    def __init__(self, samples: Array, draws: Array, is_noop: Array, resolution: float, *, same_scale: bool) -> None:
        self.samples, self.draws, self.is_noop = samples, draws, is_noop
        self.resolution, self.same_scale = resolution, same_scale
        self.predicted, self.true = batch_first(samples.mean(axis=0)), batch_first(draws.mean(axis=0))
        self.ours, self.theirs = _order(self.predicted, resolution * same_scale), _order(self.true, resolution)
        if len(draws) > 1:
            gaps = draws[..., :, None] - draws[..., None, :]
            self.theirs *= np.abs(gaps.mean(axis=0)) > NOISE_MARGIN * np.sqrt(gaps.var(axis=0, ddof=1) / len(draws))
        self.pairs = [order.reshape(*order.shape[:-2], -1, order="F") for order in (self.ours, self.theirs)]
        self.unequal, self.spread = np.abs(self.pairs[1]).sum(axis=-1), np.ptp(self.true, axis=-1)
        self.chosen = favourites(self.predicted, resolution * same_scale, is_noop)

    def where_ranked(self, values: Array) -> Array:
        """The terms of a metric that is undefined where all true returns tie."""
        return mean_terms(np.where(self.unequal > 0, values, np.nan))


@metric(USEFUL, "Spearman correlation", "1", "values", bounds=SIGNED_SHARE)
def candidate_ranking_spearman(values: ValueEvidence) -> Array:
    # A candidate's wins less its losses is twice its centred average rank.
    return values.where_ranked(_cosine(values.ours.sum(axis=-1), values.theirs.sum(axis=-1)))


@metric(USEFUL, "Kendall's tau-b", "1", "values", bounds=SIGNED_SHARE)
def candidate_ranking_kendall_tau(values: ValueEvidence) -> Array:
    return values.where_ranked(_cosine(*values.pairs))


@metric(USEFUL, "Pairwise accuracy", "1", "values", bounds=SHARE)
def candidate_ranking_pairwise_accuracy(values: ValueEvidence) -> Array:
    """The share of truly unequal pairs that are ordered right. A predicted tie earns half."""
    return values.where_ranked((1 + ratio((values.pairs[0] * values.pairs[1]).sum(axis=-1), values.unequal)) / 2)


@metric(USEFUL, "Pairwise accuracy of true futures", "1", "true_values", bounds=SHARE)
def true_future_ranking(values: ValueEvidence) -> Array:
    """What the model's own cost would earn if its predictions were exact."""
    return candidate_ranking_pairwise_accuracy(values)


@metric(USEFUL, "NDCG", "1", "values", bounds=SHARE)
def candidate_ranking_ndcg(values: ValueEvidence) -> Array:
    true, spread = values.true, values.spread
    gains = (true - true.min(axis=-1, keepdims=True)) / np.where(spread > 0, spread, 1.0)[..., None]
    ours, best = (_discounted_gain(order, gains) for order in (values.ours, values.theirs))
    return values.where_ranked(np.minimum(ratio(ours, best), 1))


@metric(USEFUL, "Regret of the choice", "0", "values", bounds=SIZE)
def top1_regret(values: ValueEvidence) -> Array:
    shortfall = (values.true.max(axis=-1, keepdims=True) - values.true) * (values.theirs < 0).any(axis=-1)
    return values.where_ranked(_of_choice(shortfall, values.chosen))


@shared
def _optimism(values: ValueEvidence) -> Array:
    predicted, chosen = values.predicted, values.chosen
    if len(values.draws) > 1 and len(values.samples) > 1:
        # The luckiest of several noisy means is too high even for an exact sampler. So choose on half the
        # samples, and value the choice on the other half.
        chosen = favourites(values.samples[::2].mean(axis=0), values.resolution, values.is_noop)
        predicted = values.samples[1::2].mean(axis=0)
    return _of_choice(predicted - values.true, chosen)


@metric(USEFUL, "Optimism", "0", "values", needs=[SAME_SCALE])
def optimism(values: ValueEvidence) -> Array:
    """The predicted minus the true return of the choice."""
    return mean_terms(_optimism(values))


@metric(USEFUL, "Optimism over the spread of returns", "0", "values", needs=[SAME_SCALE], pooled=True)
def relative_optimism(values: ValueEvidence) -> Array:
    excess = _optimism(values)
    return pooled_terms(excess * (np.abs(excess) > values.resolution), values.spread * (values.unequal > 0))

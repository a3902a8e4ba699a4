"""Is the future useful? Ranking candidates by their predicted values."""

import numpy as np

from wamprobe_gym.core.arrays import Array, batch_first
from wamprobe_gym.core.choice import favourites, tie_ranges
from wamprobe_gym.evaluators.catalog import Terms, mean_terms, pooled_terms, ratio
from wamprobe_gym.evaluators.paths import NOISE_MARGIN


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


def ranking_metrics(samples: Array, draws: Array, is_noop: Array, resolution: float, *, same_scale: bool) -> Terms:
    """From a model's values `[S, ..., K]` and true returns `[R, ..., K]`. Optimism needs them on the `same_scale`."""
    predicted, true = batch_first(samples.mean(axis=0)), batch_first(draws.mean(axis=0))
    our_resolution = resolution if same_scale else 0.0
    ours, theirs = _order(predicted, our_resolution), _order(true, resolution)
    if len(draws) > 1:
        gaps = draws[..., :, None] - draws[..., None, :]
        theirs *= np.abs(gaps.mean(axis=0)) > NOISE_MARGIN * np.sqrt(gaps.var(axis=0, ddof=1) / len(draws))
    our_pairs, true_pairs = (order.reshape(*order.shape[:-2], -1, order="F") for order in (ours, theirs))
    unequal = np.abs(true_pairs).sum(axis=-1)

    spread = np.ptp(true, axis=-1)
    gains = (true - true.min(axis=-1, keepdims=True)) / np.where(spread > 0, spread, 1.0)[..., None]
    shortfall = (true.max(axis=-1, keepdims=True) - true) * (theirs < 0).any(axis=-1)
    chosen = favourites(predicted, our_resolution, is_noop)
    values = {
        # A candidate's wins less its losses is twice its centred average rank.
        "candidate_ranking_spearman": _cosine(ours.sum(axis=-1), theirs.sum(axis=-1)),
        "candidate_ranking_kendall_tau": _cosine(our_pairs, true_pairs),
        "candidate_ranking_pairwise_accuracy": (1 + ratio((our_pairs * true_pairs).sum(axis=-1), unequal)) / 2,
        "candidate_ranking_ndcg": np.minimum(ratio(_discounted_gain(ours, gains), _discounted_gain(theirs, gains)), 1),
        "top1_regret": _of_choice(shortfall, chosen),
    }
    terms = {name: mean_terms(np.where(unequal > 0, value, np.nan)) for name, value in values.items()}
    if not same_scale:
        return terms
    if len(draws) > 1 and len(samples) > 1:
        # The luckiest of several noisy means is too high even for an exact sampler. So choose on half the
        # samples, and value the choice on the other half.
        chosen = favourites(samples[::2].mean(axis=0), resolution, is_noop)
        predicted = samples[1::2].mean(axis=0)
    optimism = _of_choice(predicted - true, chosen)
    relative = pooled_terms(optimism * (np.abs(optimism) > resolution), spread * (unequal > 0))
    return terms | {"optimism": mean_terms(optimism), "relative_optimism": relative}

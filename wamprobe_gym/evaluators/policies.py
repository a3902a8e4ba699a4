"""Does a model rank policies as the real env does?"""

from collections.abc import Callable

import numpy as np

from wamprobe_gym.core.arrays import Array, batches
from wamprobe_gym.evaluators.control import NO_SUCCESS_TEST, Totals
from wamprobe_gym.evaluators.metric import SHARE, Need, mean_terms, metric, ratio

POLICIES = "Policies, in truth and in the model"
NO_JUDGE = "nothing can judge success in what the model predicts: give success="
NO_RETURN = "the model predicts no rewards, and no states that the task can score"
# Means that differ only by rounding tie.
_DECIMALS = 9


def _has(name: str, otherwise: str) -> Need:
    return Need(lambda totals: not np.isnan(totals[name]).all(), otherwise)


_TESTED, _JUDGED = _has("true_success", NO_SUCCESS_TEST), _has("imagined_success", NO_JUDGE)


@metric(POLICIES, "True success", "1", "policy", needs=[_TESTED], interval="proportion", bounds=SHARE)
def true_success(totals: Totals) -> Array:
    return mean_terms(totals["true_success"])


@metric(POLICIES, "Imagined success", "–", "policy", needs=[_JUDGED], interval="proportion", bounds=SHARE)
def imagined_success(totals: Totals) -> Array:
    return mean_terms(totals["imagined_success"])


@metric(POLICIES, "True return", "high", "policy")
def true_return(totals: Totals) -> Array:
    return mean_terms(totals["true_return"])


@metric(POLICIES, "Imagined return", "–", "policy", needs=[_has("imagined_return", NO_RETURN)])
def imagined_return(totals: Totals) -> Array:
    return mean_terms(totals["imagined_return"])


@metric(POLICIES, "False successes", "0", "policy", needs=[_TESTED, _JUDGED], interval="proportion", bounds=SHARE)
def false_success(totals: Totals) -> Array:
    """The share of all episodes that succeed in the model, and fail in truth."""
    return mean_terms(totals["imagined_success"] * (1 - totals["true_success"]))


def _pearson(true: Array, imagined: Array) -> Array:
    """Undefined if the policies truly tie. A model that ties them all gains nothing by it."""
    ours, theirs = (side - side.mean(axis=-1, keepdims=True) for side in (true, imagined))
    found = np.nan_to_num(ratio(np.vecdot(ours, theirs), np.sqrt(np.vecdot(ours, ours) * np.vecdot(theirs, theirs))))
    return np.where(np.ptp(true, axis=-1) > 0, found * (np.ptp(imagined, axis=-1) > 0), np.nan)


def _spearman(true: Array, imagined: Array) -> Array:
    from scipy.stats import rankdata

    return _pearson(rankdata(true, axis=-1), rankdata(imagined, axis=-1))


def _mean_maximum_rank_violation(true: Array, imagined: Array) -> Array:
    """For each policy, the largest true gap to one that the model orders otherwise; and the mean of those."""
    gaps, seen = (side[..., None] - side[..., None, :] for side in (true, imagined))
    return np.asarray((np.abs(gaps) * ((gaps < 0) != (seen < 0))).max(axis=-1).mean(axis=-1))


def _regret(true: Array, imagined: Array) -> Array:
    """Of the model's favourite, or the mean over its favourites."""
    return np.asarray(true.max(axis=-1) - true.mean(axis=-1, where=imagined == imagined.max(axis=-1, keepdims=True)))


AGREEMENTS: dict[str, Callable[[Array, Array], Array]] = {
    "pearson": _pearson,
    "spearman": _spearman,
    "mean_maximum_rank_violation": _mean_maximum_rank_violation,
    "regret": _regret,
}


def agreement(true: Array, imagined: Array, resamples: int, seed: int) -> dict[str, Array]:
    """From `[policies, episodes]`: each measure with its 95% interval, over resampled episodes."""
    count = true.shape[1]
    draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), resamples)
    weights = np.concatenate([np.ones((1, count)), draws]) / count
    means = [(weights @ side.T).round(_DECIMALS) for side in (true, imagined)]
    found = {}
    for name, measure in AGREEMENTS.items():
        values = np.concatenate([measure(means[0][rows], means[1][rows]) for rows in batches(len(weights), 100)])
        estimate = values[0]
        has_interval = count > 1 and not np.isnan(estimate)
        lower, upper = np.nanquantile(values, [0.025, 0.975]) if has_interval else (np.nan, np.nan)
        found[name] = np.array([estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)])
    return found

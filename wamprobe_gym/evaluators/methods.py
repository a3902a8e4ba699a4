"""Methods over training seeds: intervals that cover the seeds as well as the contexts."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.metric import Metric

TRIMS = {"mean": 0.0, "iqm": 0.25}


class Score(NamedTuple):
    """One trained model on one task."""

    task: int
    seed: str
    value: float
    contexts: str  # the same for scores that share them
    left_out: Array  # its value without each episode in turn


class Variance(NamedTuple):
    size: float
    freedom: float


def _trimmed(values: Array, weights: Array, trim: float) -> Array:
    """Over the first axis. Tasks weigh alike in a mean, and scores in an interquartile mean, as in rliable."""
    cut = int(trim * len(values))
    return np.asarray(np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0) if trim else weights @ values)


class Method:
    """Either the same seeds were scored on every task, or each task has seeds of its own."""

    def __init__(self, scores: Sequence[Score], trim: float) -> None:
        self._scores, self._trim = scores, trim
        self.values, self.tasks = (np.array([getattr(each, name) for each in scores]) for name in ("value", "task"))
        self.shares_seeds = len({each.seed for each in scores}) < len(scores)
        counts = np.bincount(self.tasks)
        self.seeds = int(counts[self.tasks].min())
        self._weights = (
            np.full(len(scores), 1 / len(scores)) if trim else 1 / counts[self.tasks] / np.count_nonzero(counts)
        )
        self.estimate = float(_trimmed(self.values, self._weights, trim))

    def between_seeds(self) -> list[Variance]:
        """A trimmed mean's is that of the winsorised scores, after Yuen."""
        cut, ordered = int(self._trim * len(self.values)), np.sort(self.values)
        kept = len(ordered) - 2 * cut
        shares = self.values.clip(ordered[cut], ordered[-1 - cut]) * self._weights
        stretch = len(ordered) * (len(ordered) - 1) / (kept * (kept - 1))
        if self.shares_seeds:
            seeds = np.unique([each.seed for each in self._scores], return_inverse=True)[1]
            groups = [np.bincount(seeds, shares)]
        else:
            groups = [shares[self.tasks == task] for task in np.unique(self.tasks)]
        return [Variance(stretch * len(own) * own.var(ddof=1), min(len(own), kept) - 1) for own in groups]

    def without_each_episode(self) -> dict[str, Array]:
        """For each set of contexts, the estimate with each of its episodes left out."""
        found = {}
        for contexts, count in {each.contexts: len(each.left_out) for each in self._scores}.items():
            values = [
                each.left_out if each.contexts == contexts else np.full(count, each.value) for each in self._scores
            ]
            found[contexts] = _trimmed(np.array(values), self._weights, self._trim)
        return found


def _squared_half_width(parts: Sequence[Variance]) -> float:
    """With Welch and Satterthwaite's degrees of freedom."""
    from scipy.special import stdtrit

    if not (total := sum(each.size for each in parts)) > 1e-30:
        return 0.0 if total >= 0 else math.nan
    freedom = 1 / sum((each.size / total) ** 2 / each.freedom for each in parts)
    return float(stdtrit(freedom, 0.975) ** 2 * total)


def half_width(method: Method, against: Method | None = None) -> float:
    """Of the 95% interval of a method, or of its lead over another. Contexts that both were scored on cancel."""
    methods = [method] if against is None else [method, against]
    if min(each.seeds for each in methods) < 2:
        return math.nan
    shifts = method.without_each_episode()
    for contexts, theirs in against.without_each_episode().items() if against else ():
        shifts[contexts] = shifts.get(contexts, 0.0) - theirs
    by_contexts = [Variance((len(own) - 1) * own.var(), len(own) - 1) for own in shifts.values() if len(own) > 1]
    by_seeds = [part for each in methods for part in each.between_seeds()]
    # Apart, so that many contexts can't lend their certainty to a few seeds.
    return math.sqrt(_squared_half_width(by_seeds) + _squared_half_width(by_contexts))


def merit(metric: Metric, values: Array) -> Array:
    """Higher is better; NaN for a metric that has no better."""
    if metric.ideal in ("high", "above 1", "low"):
        return -values if metric.ideal == "low" else values
    return -np.abs(values - (math.nan if metric.ideal == "–" else float(metric.ideal)))


def probability_of_improvement(metric: Metric, method: Method, against: Method) -> tuple[float, float, float]:
    """That a seed of one beats a seed of the other, ties counting half, as a mean over tasks; with a 95% interval.

    The interval is Newcombe's, corrected for continuity. A bootstrap of three seeds that all win would claim certainty.
    """
    wins, tasks = [], np.unique(method.tasks)
    for task in tasks:
        ours, theirs = (merit(metric, each.values[each.tasks == task]).round(12) for each in (method, against))
        wins.append((np.sign(ours[:, None] - theirs).mean() + 1) / 2)
    estimate, first, second = float(np.mean(wins)), method.seeds, against.seeds
    if math.isnan(estimate) or min(first, second) < 2:
        return estimate, math.nan, math.nan
    pairs = first * second * (1 if method.shares_seeds or against.shares_seeds else len(tasks))
    odds, others = np.linspace(0, 1, 10_001), (first + second) / 2 - 1
    variance = odds * (1 - odds) / pairs * (1 + others * ((1 - odds) / (2 - odds) + odds / (1 + odds)))
    plausible = odds[np.abs(odds - estimate) <= NormalDist().inv_cdf(0.975) * np.sqrt(variance) + 0.5 / pairs]
    return estimate, float(plausible[0]), float(plausible[-1])

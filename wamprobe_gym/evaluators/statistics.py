"""Intervals: one bootstrap for every metric and comparison."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cache
from statistics import NormalDist
from typing import NamedTuple, TypeVar

import numpy as np

from wamprobe_gym.core.arrays import Array, batch_first, batches, picked
from wamprobe_gym.core.errors import require_count
from wamprobe_gym.evaluators.metric import Column, Metric, Terms

Key = TypeVar("Key", bound=Hashable)
DEFAULT_RESAMPLES = 1000
MAX_RESAMPLES = 100_000
DECIMALS = 12
_NORMAL = NormalDist()
_Z = _NORMAL.inv_cdf(0.975)
_FEW_UNITS = 20
# Past this, t is within 0.5% of the normal quantile, which spares loading SciPy.
_MANY_UNITS = 250
# Past this, t lies between 1.96 and 2, which spares the same for the steps of a large run.
_T_BELOW_TWO = 61
_BLOCK_CELLS = 1_000_000


class Estimate(NamedTuple):
    estimate: float
    lower: float
    upper: float
    contexts: int


def require_resamples(resamples: int) -> int:
    return require_count("resamples", resamples, MAX_RESAMPLES, 20)


def shown(values: Array) -> Array:
    """Rounded, since the last bits depend on how the work was split."""
    return np.asarray(np.round(values, DECIMALS) + 0.0)


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


@cache
def student_t(units: int) -> float:
    """The multiple of a standard error that a 95% interval from this many units spans on each side."""
    if units > _MANY_UNITS:
        return _Z
    from scipy.special import stdtrit

    return float(stdtrit(units - 1, 0.975))


def is_ahead(gaps: Array, resolution: float = 0.0) -> bool:
    """Whether Student's 95% interval of paired differences lies above `resolution`."""
    if len(gaps) < 2:
        return False
    return bool(gaps.mean() - student_t(len(gaps)) * gaps.std(ddof=1) / math.sqrt(len(gaps)) > resolution)


def _bca_interval(estimate: float, resampled: Array, left_out: Array, units: int) -> tuple[float, float]:
    """The bias-corrected and accelerated interval, widened for small samples."""
    resampled, left_out = resampled[~np.isnan(resampled)], left_out[~np.isnan(left_out)]
    if units < 2 or not len(resampled) or not len(left_out) or math.isnan(estimate):
        return math.nan, math.nan
    rounding = 1e-11 * max(abs(estimate), 1e-3)
    if np.ptp(resampled) <= rounding:
        return estimate, estimate
    below = ((resampled < estimate - rounding).sum() + (resampled <= estimate + rounding).sum()) / 2
    bias = _NORMAL.inv_cdf((below + 0.5) / (len(resampled) + 1))
    influence = left_out.mean() - left_out
    influence = influence / (np.abs(influence).max() or 1.0)
    squares = influence * influence
    acceleration = float((squares * influence).sum() / (6 * squares.sum() ** 1.5 or 1.0))
    # The root is the factor by which a bootstrap understates the standard error.
    shifted = (bias + sign * student_t(units) * math.sqrt(units / (units - 1)) for sign in (-1, 1))
    levels = [_NORMAL.cdf(bias + z / max(1 - acceleration * z, 1e-6)) for z in shifted]
    lower, upper = np.quantile(resampled, levels)
    # No resample leaves the range of the data, which a few units understate. Student's interval does.
    half = student_t(units) * math.sqrt((len(left_out) - 1) * left_out.var()) if units < _FEW_UNITS else 0.0
    return min(float(lower), estimate - half), max(float(upper), estimate + half)


def jackknife(metric: Metric, sums: Array) -> Array:
    """`[steps, 3]`: estimates and their 95% intervals, from terms that were summed in `[buckets, steps, m]`."""
    sums = sums[sums.any(axis=(1, 2))]
    total = sums.sum(axis=0)
    values = metric.reduce(np.concatenate([total[None], total - sums]))
    estimate, left_out, half = values[0], values[1:], np.full(len(total), np.nan)
    units = (sums[..., -1] > 0).sum(axis=0)
    if metric.interval != "none" and len(sums) > 1:
        multiples = [
            2.0 if count > _T_BELOW_TWO else student_t(count) if count > 1 else math.nan for count in units.tolist()
        ]
        half = multiples * np.sqrt((len(sums) - 1) * left_out.var(axis=0))
    return shown(np.stack([estimate, *np.clip([estimate - half, estimate + half], *metric.bounds)], axis=-1))


class Resampler:
    """Resamples whole episodes, after putting them in an order given by their content."""

    def __init__(self, episodes: Array, digests: Array, resamples: int, seed: int) -> None:
        by_content = np.lexsort((episodes, digests))
        _, first, episode = np.unique(episodes[by_content], return_index=True, return_inverse=True)
        rank = first.argsort().argsort()[episode]
        self._order = by_content[rank.argsort(kind="stable")]
        self._edges = np.flatnonzero(np.diff(np.sort(rank), prepend=-1))
        self._resamples, self._seed = resamples, seed

    def _by_episode(self, terms: Array) -> Array:
        ordered = picked(terms, self._order, 0)
        return ordered if len(self._edges) == len(ordered) else batch_first(np.add.reduceat(ordered, self._edges))

    def left_out(self, metric: Metric, terms: Array) -> tuple[float, Array]:
        """A metric's value, and its values without each episode in turn."""
        episodes = self._by_episode(terms)
        value, others = float(metric.reduce(total := episodes.sum(axis=0))), metric.reduce(total - episodes)
        return value, np.where(np.isnan(others), value, others)

    def _units(self, defined: Array) -> int:
        """How many episodes have a context on which a metric is defined."""
        return int(np.count_nonzero(self._by_episode(defined * 1.0)))

    def _counts(self) -> Iterator[tuple[slice, Array]]:
        """Blocks `[resamples, episodes]` of how often each episode is drawn."""
        units = len(self._edges)
        generator = np.random.default_rng(self._seed)
        for block in batches(self._resamples, max(_BLOCK_CELLS // units, 64)):
            counts = np.empty((block.stop - block.start, units))
            for row in counts:
                row[:] = np.bincount(generator.integers(units, size=units), minlength=units)
            yield block, counts

    def _estimate(
        self,
        terms: Array,
        resampled: Array,
        reduce: Callable[[Array], Array],
        defined: Array,
        bounds: tuple[float, float],
    ) -> Estimate:
        episodes = self._by_episode(terms)
        total = episodes.sum(axis=0)
        estimate = float(reduce(total))
        left_out = reduce(total - episodes)[episodes.any(axis=1)]
        lower, upper = np.clip(_bca_interval(estimate, reduce(resampled), left_out, self._units(defined)), *bounds)
        return _rounded(estimate, lower, upper, int(defined.sum()))

    def _resampled_sums(self, matrices: Iterable[Array]) -> list[Array]:
        """`[resamples, columns]` for each matrix `[episodes, columns]`, all from the same resamples."""
        varying, narrow, sums = [], [], []
        for matrix in matrices:
            # A constant column has the same sum in every resample, and many columns are constant.
            varying.append(np.flatnonzero((matrix != matrix[0]).any(axis=0)))
            narrow.append(matrix[:, varying[-1]])
            sums.append(np.tile(matrix.sum(axis=0), (self._resamples, 1)))
        for block, counts in self._counts():
            for total, columns, matrix in zip(sums, varying, narrow, strict=True):
                total[block, columns] = counts @ matrix
        return sums

    def _estimate_metric(self, column: Column, terms: Array, resampled: Array) -> Estimate:
        metric, defined = column.metric, terms[:, -1] > 0
        if metric.interval == "bootstrap":
            return self._estimate(terms, resampled, metric.reduce, defined, metric.bounds)
        if metric.interval == "counts":
            found = self._estimate(terms, resampled, metric.reduce, defined, metric.bounds)
            if math.isnan(share := found.estimate):
                return found
            # When every episode comes out the same way the resamples agree, which makes nothing certain.
            within, trials = min(max(share, 0.0), 1.0), terms[:, 1].sum() * self._units(defined) / defined.sum()
            lower, upper = (end + share - within for end in wilson_interval(within * trials, trials))
            return _rounded(share, np.fmin(found.lower, lower), np.fmax(found.upper, upper), found.contexts)
        estimate, units = float(metric.reduce(self._by_episode(terms).sum(axis=0))), self._units(defined)
        has_interval = metric.interval == "proportion" and units
        lower, upper = wilson_interval(estimate * units, units) if has_interval else (math.nan, math.nan)
        return _rounded(estimate, lower, upper, int(defined.sum()))

    def estimates(self, tables: Mapping[Key, Terms]) -> dict[Key, dict[Column, Estimate]]:
        """Each metric of each table, with its 95% interval."""
        tables = {key: table for key, table in tables.items() if table}
        matrices = (self._by_episode(np.concatenate(list(table.values()), axis=1)) for table in tables.values())
        results = {}
        for (key, table), sums in zip(tables.items(), self._resampled_sums(matrices), strict=True):
            parts = np.split(sums, np.cumsum([terms.shape[1] for terms in table.values()])[:-1], axis=1)
            results[key] = {
                name: self._estimate_metric(name, terms, part)
                for (name, terms), part in zip(table.items(), parts, strict=True)
            }
        return results

    def difference(self, left: Array, right: Array, column: Column) -> tuple[float, float, Estimate]:
        """Both values, and left minus right with its interval, on the contexts that both can be judged on."""
        metric = column.metric
        defined = (left[:, -1] > 0) & (right[:, -1] > 0)
        # A pooled metric's numerator also counts where neither side adds to the denominator.
        alike = (left[:, -1] > 0) == (right[:, -1] > 0)
        both = np.concatenate([left, right], axis=1) * (alike if metric.pooled else defined)[:, None]
        widest = metric.bounds[1] - metric.bounds[0]

        def gap(sums: Array) -> Array:
            return np.asarray(metric.reduce(sums[..., : left.shape[1]]) - metric.reduce(sums[..., left.shape[1] :]))

        episodes = self._by_episode(both)
        estimate = self._estimate(both, self._resampled_sums([episodes])[0], gap, defined, (-widest, widest))
        if metric.interval == "proportion" and estimate.lower == estimate.upper:
            # Every episode came out the same way, which doesn't make the difference certain.
            room = wilson_interval(0, self._units(defined))[1]
            estimate = estimate._replace(lower=max(estimate.lower - room, -1.0), upper=min(estimate.upper + room, 1.0))
        ours, theirs = (float(shown(metric.reduce(half))) for half in np.split(episodes.sum(axis=0), 2))
        return ours, theirs, estimate


def _rounded(estimate: float, lower: float, upper: float, contexts: int) -> Estimate:
    estimate, lower, upper = shown(np.array([estimate, lower, upper])).tolist()
    return Estimate(estimate, lower, upper, contexts)

"""Planners that sample their own candidates.

Candidate 0 is always the no-op (the middle of the space where there is none), and candidate 1 the warm start.
If the model has a policy head, the last few are its plans.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import (
    Countable,
    MixedBox,
    bounds,
    choices,
    clipped,
    neutral_action,
    resting_actions,
)
from wamprobe_gym.core.arrays import Array, seal
from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.core.errors import WamprobeError, require_count
from wamprobe_gym.core.limits import MAX_HORIZON
from wamprobe_gym.planners.actor import varied_policy_plans
from wamprobe_gym.planners.protocol import Plan, PlanningProblem

MAX_SAMPLES = 100_000
_STEPS_PER_KNOT = 4
_OUT_OF_REACH = 50
_CANDIDATES_PER_POLICY_PLAN = 20


@cache
def _smoothing(horizon: int, size: int, round_number: int) -> Array:
    """`[knots × A, H × A]`: interpolates a few normal draws into time-correlated noise of unit variance.

    Each round turns the draws another way first. That gives new candidates for a fraction of the cost of new draws.
    """
    knots = np.linspace(0, horizon - 1, min(-(-horizon // _STEPS_PER_KNOT) + 1, horizon))
    weights = np.stack([np.interp(np.arange(horizon), knots, row) for row in np.eye(len(knots))])
    smoothing = np.kron(weights / np.linalg.norm(weights, axis=0), np.eye(size))
    turn, _ = np.linalg.qr(np.random.default_rng(round_number).standard_normal((len(smoothing),) * 2))
    return np.asarray(turn @ smoothing)


class _Sampler:
    """Draws candidates for each episode from that episode's own generator."""

    def __init__(self, problem: PlanningProblem, count: int) -> None:
        self._generators = [np.random.default_rng(seed) for seed in problem.seeds.tolist()]
        self._count, self._horizon = count, problem.horizon
        task, space = problem.task, problem.action_space
        self._neutral = (
            resting_actions(task, space, problem.context.state)[:, None]
            if task.holding
            else neutral_action(space, task.noop)
        )
        self._rounds = itertools.count()
        self._knots: Array | None = None
        guided = min(max(count // _CANDIDATES_PER_POLICY_PLAN, 1), count - 2) * ("policy" in problem.heads)
        self._policy_plans = varied_policy_plans(problem, guided) if guided else None

    def _anchored(self, candidates: Array, incumbent: Array) -> Array:
        candidates[:, 0], candidates[:, 1] = self._neutral, incumbent
        if self._policy_plans is not None:
            candidates[:, -self._policy_plans.shape[1] :] = self._policy_plans
        return seal(candidates)

    def _draw_knots(self, size: int) -> Array:
        """`[B, K, size + 1]`, in pairs of opposite noise. The last knot is 1, and carries the mean."""
        half = -(-self._count // 2)
        knots = np.empty((len(self._generators), self._count, size + 1))
        for own, generator in zip(knots, self._generators, strict=True):
            generator.standard_normal(out=own[:half])
            np.negative(own[: self._count - half], out=own[half:])
        knots[..., -1] = 1.0
        return knots

    def around(self, space: spaces.Box, mean: Array, deviation: Array, incumbent: Array) -> Array:
        """Normal candidates about `mean[B, H, A]`."""
        smoothing = _smoothing(*mean.shape[1:], round_number := next(self._rounds))
        if self._knots is None:
            self._knots = self._draw_knots(len(smoothing))
        scaled = smoothing * np.full(mean.shape, deviation).reshape(len(mean), 1, -1)
        weights = np.concatenate([scaled, mean.reshape(len(mean), 1, -1)], axis=1)
        candidates = np.empty((len(mean), self._count, *mean.shape[1:]))
        np.matmul(self._knots, weights, out=candidates.reshape(len(mean), self._count, -1))
        for start, end in space.one_hot if isinstance(space, MixedBox) else ():
            # The mean of one-hot rows is their shares. The largest of log odds plus Gumbel noise is a draw by them.
            evenness = 0.2 if round_number else 1.0
            odds = (1 - evenness) * mean[:, None, :, start:end] + evenness / (end - start)
            lots = np.log(odds) + [each.gumbel(size=candidates[0, ..., start:end].shape) for each in self._generators]
            candidates[..., start:end] = lots == lots.max(axis=-1, keepdims=True)
        return self._anchored(clipped(candidates, space), incumbent)

    def categorical(self, space: Countable, probabilities: Array, incumbent: Array) -> Array:
        """Candidates from `probabilities[B, H, A, most choices]`."""
        first, counts = choices(space)
        draws = np.stack([each.random((self._count, self._horizon, *counts.shape)) for each in self._generators])
        edges = probabilities.cumsum(axis=-1)[:, None]
        return self._anchored(first + np.minimum((draws[..., None] >= edges).sum(axis=-1), counts - 1), incumbent)


def _half_range(space: spaces.Box) -> Array:
    low, high = bounds(space)
    if isinstance(space, MixedBox):
        high[space.whole] += 1  # each whole number stands for a range
    return np.asarray((high - low) / 2)


def _nearest(actions: Array, space: spaces.Box) -> Array:
    return space.snapped(actions.copy()) if isinstance(space, MixedBox) else actions


def _one_hot(actions: Array, space: Countable) -> Array:
    first, counts = choices(space)
    return np.asarray((actions - first)[..., None] == np.arange(counts.max()))


def _last_round(problem: PlanningProblem, candidates: Array) -> Plan:
    return Plan(candidates, problem.best(candidates, problem.score(candidates, guided=True)))


def _in_reach(behind: Array) -> Array:
    """The candidates that aren't vastly further `behind[B, K]` the best than its nearest rivals are."""
    gaps = np.sort(np.where(behind < 0, -behind, np.inf), axis=1)
    return np.asarray(-behind <= _OUT_OF_REACH * gaps[:, behind.shape[1] // 20, None])


def _even_odds(space: Countable, problem: PlanningProblem, total: float = 1.0) -> Array:
    counts = choices(space)[1][..., None]
    odds = (np.arange(counts.max()) < counts) * total / counts
    return np.broadcast_to(odds, (*problem.previous.shape, odds.shape[-1]))


@dataclass(frozen=True, kw_only=True)
class _Sampling:
    samples: int = 128
    horizon: int = Suggested(12)

    def __post_init__(self) -> None:
        require_count("samples", self.samples, MAX_SAMPLES, 3)
        require_count("horizon", self.horizon, MAX_HORIZON)


@dataclass(frozen=True, kw_only=True)
class RandomShooting(_Sampling):
    """The best of one round of random candidates. Any actions.

    Args:
        samples: The number of candidates.
        horizon: Their length.
    """

    def plan(self, problem: PlanningProblem) -> Plan:
        space, sampler = problem.action_space, _Sampler(problem, self.samples)
        if not isinstance(space, spaces.Box):
            candidates = sampler.categorical(space, _even_odds(space, problem), problem.previous)
        else:
            centre = np.broadcast_to(sum(bounds(space)) / 2, problem.previous.shape)
            candidates = sampler.around(space, centre, 0.8 * _half_range(space), problem.previous)
        return _last_round(problem, candidates)


@dataclass(frozen=True, kw_only=True)
class CEM(_Sampling):
    """The cross-entropy method: sample, keep the best, refit, and repeat. Any actions.

    Args:
        samples: Candidates in each iteration.
        horizon: Their length.
        iterations: Model calls for each decision.
        elite_share: The share of the candidates that the next iteration is fitted to.
    """

    iterations: int = 4
    elite_share: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("iterations", self.iterations, 1000)
        if not 0 < self.elite_share <= 1:
            raise WamprobeError(f"elite_share must be above 0 and at most 1, not {self.elite_share!r}")

    def plan(self, problem: PlanningProblem) -> Plan:
        space, sampler = problem.action_space, _Sampler(problem, self.samples)
        rows, keep = np.arange(len(problem.seeds))[:, None], max(round(self.elite_share * self.samples), 2)
        if not isinstance(space, spaces.Box):
            candidates = sampler.categorical(space, _even_odds(space, problem), problem.previous)
        else:
            reach = _half_range(space)
            candidates = sampler.around(space, problem.previous, 0.7 * reach, problem.previous)
        for _ in range(self.iterations - 1):
            scores = problem.score(candidates, guided=True)
            places = rows * self.samples + np.argpartition(-scores, keep - 1, axis=1)[:, :keep]
            # Several times quicker than indexing two axes.
            elites = candidates.reshape(-1, *candidates.shape[2:]).take(places, axis=0)
            best = candidates[rows[:, 0], scores.argmax(axis=1)]
            # Freed now, its memory serves the next round while it is still in the processor's cache.
            del candidates
            # A floor under the spread keeps the search from freezing.
            if not isinstance(space, spaces.Box):
                shares = _one_hot(elites, space).mean(axis=1)
                candidates = sampler.categorical(space, 0.8 * shares + _even_odds(space, problem, 0.2), best)
            else:
                mean = np.einsum("beha->bha", elites) / keep
                elites -= mean[:, None]
                deviation = np.sqrt(np.einsum("beha,beha->bha", elites, elites) / keep) + 0.05 * reach
                candidates = sampler.around(space, mean, deviation, best)
        return _last_round(problem, candidates)


@dataclass(frozen=True, kw_only=True)
class MPPI(_Sampling):
    """Model-predictive path integral control: the softmax-weighted mean of the candidates. Any actions.

    Args:
        samples: Candidates in each iteration.
        horizon: Their length.
        iterations: Rounds of averaging; one more model call values the result.
        temperature: In standard deviations of the candidates' values, so it doesn't depend on their units.
            Candidates far behind the rest, such as vetoed ones, are left out of that and get no weight.
        noise: The deviation of the candidates, as a share of half the action range.
    """

    iterations: int = 3
    temperature: float = 0.15
    noise: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("iterations", self.iterations, 1000)
        if not (0 < self.temperature < np.inf and 0 < self.noise < np.inf):
            raise WamprobeError("temperature and noise must be positive numbers")

    def plan(self, problem: PlanningProblem) -> Plan:
        space, sampler, mean = problem.action_space, _Sampler(problem, self.samples), problem.previous
        odds = None if isinstance(space, spaces.Box) else _even_odds(space, problem)
        for _ in range(self.iterations):
            if isinstance(space, spaces.Box):
                candidates = sampler.around(space, mean, self.noise * _half_range(space), _nearest(mean, space))
            else:
                candidates = sampler.categorical(space, np.asarray(odds), mean)
            scores = problem.score(candidates, guided=True)
            behind = scores - scores.max(axis=1, keepdims=True)
            in_reach = _in_reach(behind)
            spread = behind.std(axis=1, keepdims=True, where=in_reach)
            weights = np.exp(behind / (self.temperature * np.where(spread > 0, spread, 1.0))) * in_reach
            # A model that values everything alike gives no reason to act.
            weights[(spread[:, 0] == 0) & in_reach[:, 0], 1:] = 0.0
            weights /= weights.sum(axis=1, keepdims=True)
            if isinstance(space, spaces.Box):
                mean = np.einsum("bk,bkha->bha", weights, candidates)
            else:
                shares = np.einsum("bk,bk...->b...", weights, _one_hot(candidates, space))
                odds, mean = 0.8 * shares + _even_odds(space, problem, 0.2), choices(space)[0] + shares.argmax(axis=-1)
        return Plan(np.concatenate([candidates, mean[:, None]], axis=1), np.full(len(mean), self.samples))

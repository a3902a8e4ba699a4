"""Are the predicted rewards and endings correct?"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.metric import CORRECT, SHARE, SIZE, metric, pooled_terms, ratio
from wamprobe_gym.evaluators.paths import BranchLayout

# Rewards that vary by less than this share of their size are one constant, rounded.
_CONSTANT = 1e-5


def _running(ended: Array) -> Array:
    """Up to and with the step at which a branch ends."""
    return ~np.concatenate([np.zeros_like(ended[..., :1]), ended[..., :-1]], axis=-1)


def _so_far(values: Array) -> Array:
    """From `[N, K, H]` to `[N, H]`."""
    return np.asarray(values.sum(axis=1).cumsum(axis=1))


@dataclass
class RewardEvidence:
    """A model's samples `[N, S, K, H]` beside the truth's draws `[N, R, K, H]`."""

    samples: Array
    draws: Array
    ended: Array  # of the draws
    layout: BranchLayout
    resolution: float

    @cached_property
    def counted(self) -> Array:
        return np.asarray(_running(self.ended).all(axis=1))

    @cached_property
    def predicted(self) -> Array:
        return np.asarray(self.samples.mean(axis=1) * self.counted)

    @cached_property
    def true(self) -> Array:
        return np.asarray(self.draws.mean(axis=1) * self.counted)

    @cached_property
    def chance(self) -> Array:
        """The variance of `true` that comes from its few draws."""
        draws = self.draws.shape[1]
        return np.asarray(self.draws.var(axis=1) / max(draws - 1, 1) * self.counted)

    def with_moments(self, *values: Array) -> Array:
        """Terms that end with those of the true rewards' mean and variance."""
        return pooled_terms(*map(_so_far, (*values, self.true, self.true**2, self.counted)))


def _deviation(sums: Array) -> Array:
    """Of the true rewards; 0 if they are all alike."""
    mean, square = (ratio(sums[..., place], sums[..., -1]) for place in (-3, -2))
    variance = square - mean**2
    return np.asarray(np.sqrt(np.where(variance > _CONSTANT**2 * square, variance, 0.0)))


def _scale(sums: Array) -> Array:
    deviation = _deviation(sums)
    return np.where(deviation > 0, deviation, np.maximum(np.abs(ratio(sums[..., -3], sums[..., -1])), 1.0))


def _error(sums: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(ratio(sums[..., 0], sums[..., -1]), 0.0)) / _scale(sums))


def _bias(sums: Array) -> Array:
    return np.asarray(ratio(sums[..., 0], sums[..., -1]) / _scale(sums))


def _gain(sums: Array) -> Array:
    product, predicted, chance, true = (ratio(sums[..., place], sums[..., -1]) for place in range(4))
    return ratio(product - predicted * true, _deviation(sums) ** 2 - chance)


@metric(CORRECT, "Reward error", "0", "rewards", pooled=True, reduce=_error, bounds=SIZE)
def reward_error(rewards: RewardEvidence) -> Array:
    """The root mean square error of a step's reward, over the standard deviation of the true rewards."""
    errors, samples = rewards.predicted - rewards.true, rewards.samples.shape[1]
    # What an exact sampler would miss by in a random env. The model's own noise excuses nothing.
    excused = rewards.chance * (1 + (samples > 1) * rewards.draws.shape[1] / samples)
    return rewards.with_moments(errors**2 * (np.abs(errors) > rewards.resolution) - excused)


@metric(CORRECT, "Reward bias", "0", "rewards", pooled=True, reduce=_bias)
def reward_bias(rewards: RewardEvidence) -> Array:
    return rewards.with_moments(rewards.predicted - rewards.true)


@metric(CORRECT, "Reward gain", "1", "rewards", pooled=True, reduce=_gain)
def reward_gain(rewards: RewardEvidence) -> Array:
    """The least-squares slope of predicted on true rewards."""
    return rewards.with_moments(rewards.predicted * rewards.true, rewards.predicted, rewards.chance)


@metric(CORRECT, "Reward effect error", "0", "rewards", pooled=True, bounds=SIZE)
def reward_effect_error(rewards: RewardEvidence) -> Array:
    """As `effect_error`, on summed rewards. Where the situation decides most of a reward, only this shows the rest."""

    def effects(sides: Array) -> Array:
        sums = (sides * rewards.counted[:, None]).cumsum(axis=-1)
        return np.asarray(sums - np.einsum("nk,nskh->nsh", rewards.layout.reference, sums)[:, :, None])

    ours, theirs = effects(rewards.samples), effects(rewards.draws)
    (samples, draws), true = (ours.shape[1], theirs.shape[1]), theirs.mean(axis=1)
    chance = theirs.var(axis=1) / max(draws - 1, 1) * (1 + (samples > 1) * draws / samples)
    errors = np.sqrt(np.maximum((ours.mean(axis=1) - true) ** 2 - 4 * chance, 0.0))
    return pooled_terms(*((each * (each > rewards.resolution)).sum(axis=1) for each in (errors, np.abs(true))))


@dataclass
class TerminationEvidence:
    odds: Array  # [N, S, K, H] the model's probability of an ending at each step
    predicted: Array  # [N, S, K, H] whether it has ended by then
    true: Array  # [N, R, K, H]

    @cached_property
    def surplus(self) -> Array:
        """`[N, K, H]` the share of samples that have ended less that of draws, beyond what chance explains."""
        ours, theirs = self.predicted.mean(axis=1), self.true.mean(axis=1)
        samples, draws = self.predicted.shape[1], self.true.shape[1]
        margin = 2 * np.sqrt(theirs * (1 - theirs) * (1 / samples + 1 / draws))
        return np.asarray(np.sign(ours - theirs) * np.maximum(np.abs(ours - theirs) - margin, 0.0))

    def while_running(self, values: Array) -> Array:
        return _so_far((values * _running(self.true)).mean(axis=1))


@metric(CORRECT, "Missed endings", "0", "termination", pooled=True, bounds=SHARE)
def missed_termination(endings: TerminationEvidence) -> Array:
    """Of the branches that have ended, the share that go on in the model."""
    return pooled_terms(np.maximum(-endings.surplus, 0.0).sum(axis=1), endings.true.mean(axis=1).sum(axis=1))


@metric(CORRECT, "False endings", "0", "termination", pooled=True, bounds=SHARE)
def false_termination(endings: TerminationEvidence) -> Array:
    """Of the branches that go on, the share that have ended in the model."""
    return pooled_terms(np.maximum(endings.surplus, 0.0).sum(axis=1), (~endings.true).mean(axis=1).sum(axis=1))


@metric(CORRECT, "Brier score of endings", "0", "termination", pooled=True, bounds=SHARE)
def termination_brier(endings: TerminationEvidence) -> Array:
    squares = (endings.odds.mean(axis=1, keepdims=True) - endings.true) ** 2
    return pooled_terms(endings.while_running(squares), endings.while_running(np.ones(1)))


@metric(CORRECT, "Expected over true endings", "1", "termination", pooled=True, bounds=SIZE)
def termination_calibration(endings: TerminationEvidence) -> Array:
    return pooled_terms(*map(endings.while_running, (endings.odds.mean(axis=1, keepdims=True), endings.true)))

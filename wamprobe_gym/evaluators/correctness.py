"""Is the response correct?"""

from itertools import combinations

import numpy as np

from wamprobe_gym.core.arrays import Array, batch_first, length, picked, running_sum
from wamprobe_gym.core.task import whole_state
from wamprobe_gym.evaluators.appearance import FRAME_RESOLUTION, FrameEvidence
from wamprobe_gym.evaluators.metric import (
    CORRECT,
    SHARE,
    SIGNED_SHARE,
    SIZE,
    WITHOUT_FLAGS,
    Need,
    mean_terms,
    measures,
    metric,
    pooled_terms,
    ratio,
    shared,
)
from wamprobe_gym.evaluators.paths import StateEvidence

# An object moves if its effect exceeds this share of the context's mean effect on positions.
MOTION_SHARE = 0.1
_ENERGY_PAIRINGS = 8
_CLEARLY_MOVED = 4
# A frame that shows the object in neither place, as a blurred one may, lies halfway.
_SHOWN_SHARE = 0.25
_HAS_OBJECT = Need(lambda evidence: "object" in evidence.task.groups, "the task has no group named 'object'")
_CAN_DRAW = Need(lambda frames: frames.unmoved is not None, "on frames it needs the simulator")


def _beyond_chance(errors: Array, variance: Array, states: StateEvidence) -> Array:
    """Errors, less what an exact sampler would make in a random env. The model's own noise excuses nothing."""
    predicted, true = states.predicted, states.true
    if true.count == 1:
        return errors
    sampling = variance * (1 / true.count + (predicted.count > 1) / predicted.count)
    return np.asarray(np.sqrt(np.maximum(errors**2 - 4 * sampling, 0.0)))


def _mean_over_actions(values: Array, is_noop: Array) -> Array:
    """The mean of `values[N, K, ...]` over the branches that aren't the no-op."""
    acting = (~is_noop).reshape(*is_noop.shape, *[1] * (values.ndim - 2))
    return np.asarray((values * acting).sum(axis=1) / np.maximum(acting.sum(axis=1), 1))


@metric(CORRECT, "Mean state error", "0", "states", bounds=SIZE)
def state_ade(states: StateEvidence) -> dict[str, Array]:
    running = (np.arange(states.errors.shape[2]) < states.layout.lengths[..., None])[..., None]
    average = running_sum((states.errors * batch_first(running)).sum(axis=1)) / running_sum(running.sum(axis=1))
    return states.parts.split(mean_terms(average))


@metric(CORRECT, "Final state error", "0", "states", bounds=SIZE)
def state_fde(states: StateEvidence) -> dict[str, Array]:
    return states.parts.split(mean_terms(states.errors.mean(axis=1)))


@metric(CORRECT, "No-op stability", "1", "states", bounds=SHARE)
def noop_stability(states: StateEvidence) -> dict[str, Array]:
    """1 − the no-op's error over the mean size of the other branches' true effects, and not below 0."""
    true, layout, resolution = states.true, states.layout, states.parts.resolution
    drift = _beyond_chance(states.errors, true.variance, states)
    drift = np.einsum("nk,nkhp->nhp", layout.reference, drift * (drift > resolution))
    stability = np.maximum(1 - ratio(drift, _mean_over_actions(true.effect_sizes, layout.is_noop), resolution), 0)
    stability[~layout.is_noop.any(axis=1)] = np.nan
    return states.parts.split(mean_terms(stability))


@metric(CORRECT, "Direction accuracy", "1", "states", bounds=SIGNED_SHARE)
def counterfactual_direction_accuracy(states: StateEvidence) -> dict[str, Array]:
    """The mean cosine of predicted with true displacement, over the branches that truly move."""
    predicted, true, parts = states.predicted, states.true, states.parts
    products, threshold = parts.total(predicted.moves * true.moves), true.threshold(true.variance)
    terms = {}
    for place, group in {parts.unflagged: WITHOUT_FLAGS, 0: ""}.items():
        our_size, true_size = predicted.move_sizes[..., place], true.move_sizes[..., place]
        moves = true_size > threshold[..., place]
        counted = moves & (our_size > parts.resolution[0])
        cosine = products[..., place] * counted / np.where(counted, our_size * true_size, 1.0)
        terms[group] = mean_terms(ratio(cosine.sum(axis=1), moves.sum(axis=1)))
    return terms


@shared
def _real_effects(states: StateEvidence) -> Array:
    true = states.true
    return np.asarray((true.raw_effect_sizes > states.parts.resolution) & (true.effect_sizes > 0).any(1, keepdims=True))


@metric(CORRECT, "Effect error", "0", "states", pooled=True, bounds=SIZE)
def effect_error(states: StateEvidence) -> dict[str, Array]:
    """Σ |predicted effect − true effect| over Σ |true effect|."""
    true, parts = states.true, states.parts
    errors = _beyond_chance(parts.size(states.predicted.effects - true.effects), true.effect_variance, states)
    sizes = true.raw_effect_sizes * _real_effects(states)
    return parts.split(pooled_terms((errors * (errors > parts.resolution)).sum(axis=1), sizes.sum(axis=1)))


@metric(CORRECT, "Effect gain", "1", "states", pooled=True)
def effect_gain(states: StateEvidence) -> dict[str, Array]:
    """The least-squares slope of predicted on true effects."""
    true, parts, real = states.true, states.parts, _real_effects(states)
    # Taking out the draws' variance keeps noise in the truth from shrinking the slope.
    squares = (true.raw_effect_sizes**2 - true.effect_variance / true.count) * real
    products = parts.total(states.predicted.effects * true.effects) * real
    return parts.split(pooled_terms(products.sum(axis=1), squares.sum(axis=1)))


@shared
def _motion_threshold(states: StateEvidence) -> Array:
    sizes = length(picked(states.true.effects, whole_state(states.task, flags=False)))
    typical = _mean_over_actions(sizes, states.layout.is_noop)
    return np.asarray(np.maximum(MOTION_SHARE * typical, states.task.resolution["object"])[:, None])


@metric(CORRECT, "Phantom motion", "0", "states", needs=[_HAS_OBJECT], pooled=True, bounds=SHARE)
def phantom_motion(states: StateEvidence) -> Array:
    """Of the branches with no true effect on the object, the share with a predicted one."""
    place = states.parts.names.index("object")
    still = (states.true.effect_sizes[..., place] == 0) & ~states.layout.is_noop[..., None]
    imagined = states.predicted.effect_sizes[..., place] > _motion_threshold(states)
    return pooled_terms((still & imagined).sum(axis=1), still.sum(axis=1))


@metric(CORRECT, "Missed motion", "0", "states", needs=[_HAS_OBJECT], pooled=True, bounds=SHARE)
def missed_motion(states: StateEvidence) -> Array:
    """Of the branches with a true effect on the object, the share with hardly any predicted."""
    place, threshold = states.parts.names.index("object"), _motion_threshold(states)
    moved = states.true.effect_sizes[..., place] > threshold
    # Half the threshold, so that a slight error on a slight motion isn't called a miss.
    missed = moved & (states.predicted.raw_effect_sizes[..., place] <= threshold / 2)
    return pooled_terms(missed.sum(axis=1), moved.sum(axis=1))


@measures("missed_motion", "frames", needs=[_HAS_OBJECT, _CAN_DRAW])
def _missed_in_frames(frames: FrameEvidence) -> Array:
    """The effector's motion swamps the object's in a whole frame, so this looks only at what the object changes."""
    predicted, true = (side.ends[:, :, side.layout.steps[0] :] for side in (frames.predicted, frames.true))
    unmoved = np.asarray(frames.unmoved)
    terms = np.zeros((*true.shape[:3], 2))
    for at in np.ndindex(true.shape[:3]):
        if len(pixels := np.flatnonzero(true[at] != unmoved[at])):
            motion, imagined = (
                np.subtract(side[at][pixels], unmoved[at][pixels], dtype=float) for side in (true, predicted)
            )
            if motion @ motion > (_CLEARLY_MOVED * FRAME_RESOLUTION) ** 2:
                terms[at] = imagined @ motion < _SHOWN_SHARE * (motion @ motion), 1.0
    return np.asarray(terms.sum(axis=1))


class _Timing:
    """The effects on the effector where there is one: an object's motion also starts and stops with contact."""

    def __init__(self, states: StateEvidence) -> None:
        task, true = states.task, states.true
        part = "effector" if "effector" in task.groups else "state"
        fields = list(task.groups.get(part) or whole_state(task, flags=False) or whole_state(task))
        self.predicted, self.true = picked(states.predicted.effects, fields), picked(true.effects, fields)
        self.steps, self.resolution = np.arange(self.true.shape[2]), task.resolution[part]
        # In a random env the true effects are estimates, and a fit on them would mistake their noise for lag.
        self._running = batch_first((self.steps < states.layout.effect_lengths[..., None]) & (true.count == 1))

    def so_far(self, values: Array) -> Array:
        return running_sum((values * self._running).sum(axis=1))


_timing = shared(_Timing)


def _lag(sums: Array) -> Array:
    """Fit predicted effects as a × the true effect now + b × the true effect a step ago; the lag is b / (a + b)."""
    with_now, with_before, cross, before, now = np.moveaxis(sums, -1, 0)
    determinant = now * before - cross**2
    a = ratio(with_now * before - with_before * cross, determinant, 1e-9 * now * before)
    b = ratio(with_before * now - with_now * cross, determinant, 1e-9 * now * before)
    return ratio(b, a + b, 0.2)


@metric(CORRECT, "Response lag, in steps", "0", "states", pooled=True, reduce=_lag)
def response_lag(states: StateEvidence) -> Array:
    timing = _timing(states)
    ours, now, real = timing.predicted, timing.true, length(timing.true) > timing.resolution
    before = np.concatenate([np.zeros_like(now[:, :, :1]), now[:, :, :-1]], axis=2)
    pairs = ((ours, now), (ours, before), (now, before), (before, before), (now, now))
    return pooled_terms(*(timing.so_far(np.einsum("...d,...d->...", *pair) * real) for pair in pairs))


@metric(CORRECT, "Steering response", "1", "states", pooled=True, bounds=SIZE)
def steering_response(states: StateEvidence) -> Array:
    """The summed size of the second differences in time of predicted effects, over that of true ones."""
    timing = _timing(states)

    def turning(effects: Array) -> Array:
        speeds = effects.copy("K")
        speeds[:, :, 1:] -= effects[:, :, :-1]
        turns = np.zeros_like(effects[..., 0])
        turns[:, :, 1:] = length(np.diff(speeds, axis=2))
        return timing.so_far(turns * (turns > timing.resolution))

    return pooled_terms(turning(timing.predicted), turning(timing.true))


@metric(CORRECT, "Energy score", "low", "states")
def energy_score(states: StateEvidence) -> Array:
    """The mean distance from a sampled endpoint to the true one, less half that between samples."""

    def mean_distance(first: Array, second: Array, pairs: list[tuple[int, int]]) -> Array:
        return np.asarray(sum(length(first[one] - second[other]) for one, other in pairs) / len(pairs))

    ours, theirs = states.predicted.ends, states.true.ends
    rounds, shifts = max(len(ours), len(theirs)), range(min(len(ours), len(theirs), _ENERGY_PAIRINGS))
    across = [(index % len(ours), (index + shift) % len(theirs)) for index in range(rounds) for shift in shifts]
    energy = mean_distance(ours, theirs, across)
    # Any set of pairs is unbiased. With many samples, near neighbours in the list are enough.
    if within := [pair for pair in combinations(range(len(ours)), 2) if pair[1] - pair[0] < _ENERGY_PAIRINGS]:
        energy = energy - mean_distance(ours, ours, within) / 2
    return mean_terms(energy.mean(axis=1))


@metric(CORRECT, "Spread across seeds", "–", "states", bounds=SIZE)
def sample_spread(states: StateEvidence) -> Array:
    spread = np.sqrt(states.predicted.variance[:, :, states.layout.steps, 0]).mean(axis=1)
    return mean_terms(np.broadcast_to(spread, (len(states.errors), spread.shape[1])))

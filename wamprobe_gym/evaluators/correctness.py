"""Is the response correct?"""

from itertools import combinations

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.task import TaskSpec, whole_state
from wamprobe_gym.evaluators.catalog import WITHOUT_FLAGS, Terms, mean_terms, pooled_terms, ratio
from wamprobe_gym.evaluators.paths import Paths

# An object moves if its effect exceeds this share of the context's mean effect on positions.
MOTION_SHARE = 0.1
_ENERGY_PAIRINGS = 8


def _beyond_chance(errors: Array, variance: Array, predicted: Paths, true: Paths) -> Array:
    """Errors, less what an exact sampler would make in a random env. The model's own noise excuses nothing."""
    if true.count == 1:
        return errors
    sampling = variance * (1 / true.count + (predicted.count > 1) / predicted.count)
    return np.asarray(np.sqrt(np.maximum(errors**2 - 4 * sampling, 0.0)))


def _mean_over_actions(values: Array, is_noop: Array) -> Array:
    """The mean of `values[N, K, ...]` over the branches that aren't the no-op."""
    acting = (~is_noop).reshape(*is_noop.shape, *[1] * (values.ndim - 2))
    return np.asarray((values * acting).sum(axis=1) / np.maximum(acting.sum(axis=1), 1))


def error_sizes(predicted: Paths, true: Paths) -> Array:
    """`[N, K, H, parts]`."""
    return true.parts.size(difference(true.parts.task, predicted.mean, true.mean))


def _errors(errors: Array, predicted: Paths, true: Paths) -> Terms:
    parts, layout = true.parts, true.layout
    running = (np.arange(errors.shape[2]) < layout.lengths[..., None])[..., None]
    average = (errors * running).sum(axis=1).cumsum(axis=1) / running.sum(axis=1).cumsum(axis=1)

    drift = _beyond_chance(errors, true.variance, predicted, true)
    drift = np.einsum("nk,nkhp->nhp", layout.reference, drift * (drift > parts.resolution))
    stability = np.maximum(1 - ratio(drift, _mean_over_actions(true.effect_sizes, layout.is_noop), parts.resolution), 0)
    stability[~layout.is_noop.any(axis=1)] = np.nan
    return (
        parts.named("state_ade", mean_terms(average))
        | parts.named("state_fde", mean_terms(errors.mean(axis=1)))
        | parts.named("noop_stability", mean_terms(stability))
    )


def _direction(predicted: Paths, true: Paths) -> Terms:
    parts, resolution = true.parts, true.parts.resolution[0]
    products, threshold = parts.total(predicted.moves * true.moves), true.threshold(true.variance)
    terms = {}
    for column, suffix in {parts.unflagged: f"_{WITHOUT_FLAGS}", 0: ""}.items():
        our_size, true_size = predicted.move_sizes[..., column], true.move_sizes[..., column]
        moves = true_size > threshold[..., column]
        counted = moves & (our_size > resolution)
        cosine = products[..., column] * counted / np.where(counted, our_size * true_size, 1.0)
        terms[f"counterfactual_direction_accuracy{suffix}"] = mean_terms(ratio(cosine.sum(axis=1), moves.sum(axis=1)))
    return terms


def _effects(predicted: Paths, true: Paths) -> Terms:
    parts = true.parts
    errors = _beyond_chance(parts.size(predicted.effects - true.effects), true.effect_variance, predicted, true)
    errors = errors * (errors > parts.resolution)
    # Taking out the draws' variance keeps noise in the truth from shrinking the slope.
    sizes = true.raw_effect_sizes
    real = (sizes > parts.resolution) & (true.effect_sizes > 0).any(axis=1, keepdims=True)
    squares = (sizes**2 - true.effect_variance / true.count) * real
    products = parts.total(predicted.effects * true.effects) * real
    error_terms = pooled_terms(errors.sum(axis=1), (sizes * real).sum(axis=1))
    gain_terms = pooled_terms(products.sum(axis=1), squares.sum(axis=1))
    return parts.named("effect_error", error_terms) | parts.named("effect_gain", gain_terms)


def _object_motion(predicted: Paths, true: Paths, task: TaskSpec) -> Terms:
    column, is_noop = true.parts.names.index("object"), true.layout.is_noop
    typical = _mean_over_actions(length(true.effects[..., list(whole_state(task, flags=False))]), is_noop)
    threshold = np.maximum(MOTION_SHARE * typical, task.resolution["object"])[:, None]
    ours, theirs = predicted.effect_sizes[..., column], true.effect_sizes[..., column]
    still, moved = (theirs == 0) & ~is_noop[..., None], theirs > threshold
    # Half the threshold, so that a slight error on a slight motion isn't called a miss.
    missed = moved & (predicted.raw_effect_sizes[..., column] <= threshold / 2)
    return {
        "phantom_motion": pooled_terms((still & (ours > threshold)).sum(axis=1), still.sum(axis=1)),
        "missed_motion": pooled_terms(missed.sum(axis=1), moved.sum(axis=1)),
    }


def _timing(predicted: Paths, true: Paths, task: TaskSpec) -> Terms:
    """Judged on the effector where there is one: an object's motion also starts and stops with contact."""
    part = "effector" if "effector" in task.groups else "state"
    fields = list(task.groups.get(part) or whole_state(task, flags=False) or whole_state(task))
    ours, now = predicted.effects[..., fields], true.effects[..., fields]
    horizon, resolution = now.shape[2], task.resolution[part]
    # In a random env the true effects are estimates, and a fit on them would mistake their noise for lag.
    running = (np.arange(horizon) < true.layout.effect_lengths[..., None]) & (true.count == 1)
    before = np.concatenate([np.zeros_like(now[:, :, :1]), now[:, :, :-1]], axis=2)

    def so_far(values: Array) -> Array:
        return np.asarray((values * running).sum(axis=1).cumsum(axis=1))

    real = length(now) > resolution
    pairs = ((ours, now), (ours, before), (now, before), (before, before), (now, now))
    lag = pooled_terms(*(so_far(np.einsum("...d,...d->...", *pair) * real) for pair in pairs))

    def turning(effects: Array) -> Array:
        turns = length(np.diff(effects, n=2, axis=2, prepend=np.zeros_like(effects[:, :, :1].repeat(2, axis=2))))
        return so_far(turns * (turns > resolution) * (np.arange(horizon) > 0))

    return {"response_lag": lag, "steering_response": pooled_terms(turning(ours), turning(now))}


def _sampling(predicted: Paths, true: Paths) -> Terms:
    def mean_distance(first: Array, second: Array, pairs: list[tuple[int, int]]) -> Array:
        gaps = (first[one] - second[other] for one, other in pairs)
        return np.asarray(sum(np.sqrt(np.einsum("d...,d...->...", gap, gap)) for gap in gaps) / len(pairs))

    ours, theirs = predicted.planes, true.planes
    rounds, shifts = max(len(ours), len(theirs)), range(min(len(ours), len(theirs), _ENERGY_PAIRINGS))
    across = [(index % len(ours), (index + shift) % len(theirs)) for index in range(rounds) for shift in shifts]
    energy = mean_distance(ours, theirs, across)
    # Any set of pairs is unbiased. With many samples, near neighbours in the list are enough.
    if within := [pair for pair in combinations(range(len(ours)), 2) if pair[1] - pair[0] < _ENERGY_PAIRINGS]:
        energy = energy - mean_distance(ours, ours, within) / 2
    spread = np.sqrt(predicted.variance[:, :, true.layout.steps, 0]).mean(axis=1)
    return {
        "energy_score": mean_terms(energy.mean(axis=1)),
        "sample_spread": mean_terms(np.broadcast_to(spread, energy[:, 0].shape)),
    }


def state_correctness(predicted: Paths, true: Paths, errors: Array, task: TaskSpec) -> Terms:
    terms = _errors(errors, predicted, true) | _direction(predicted, true) | _effects(predicted, true)
    terms |= _timing(predicted, true, task)
    if "object" in task.groups:
        terms |= _object_motion(predicted, true, task)
    return {name: values[:, true.layout.steps[0] :] for name, values in terms.items()} | _sampling(predicted, true)

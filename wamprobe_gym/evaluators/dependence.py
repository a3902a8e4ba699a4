"""Does the action matter?"""

import math
from functools import cache
from itertools import permutations

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, batch_first, length
from wamprobe_gym.evaluators.appearance import AppearanceEvidence
from wamprobe_gym.evaluators.metric import (
    MATTERS,
    SHARE,
    SIGNED_SHARE,
    mean_terms,
    measures,
    metric,
    pooled_terms,
    ratio,
    shared,
)
from wamprobe_gym.evaluators.paths import StateEvidence

MAX_PERMUTATIONS = 128
_FEW_PAIRS = 10
_CORRELATION_TIE = 1e-9
_SMALLEST_P_VALUE = 1e-4


def _dependence(evidence: StateEvidence | AppearanceEvidence, resolution: Array | float) -> Array:
    predicted, true = (side.pair_distances.mean(axis=1) for side in (evidence.predicted, evidence.true))
    return mean_terms(np.minimum(ratio(predicted, true, resolution), 1.0))


@metric(MATTERS, "Action dependence", "1", "states", bounds=SHARE)
def action_dependence(states: StateEvidence) -> dict[str, Array]:
    """The mean distance between predicted endpoints over that between true ones, capped at 1."""
    return states.parts.split(_dependence(states, states.parts.resolution))


@measures("action_dependence", "latents", "frames")
def _dependence_of_looks(looks: AppearanceEvidence) -> Array:
    return _dependence(looks, 0.0)


@cache
def _relabelled_pairs(branches: int) -> Array:
    """`[permutations, pairs]`: where each pair of branches goes under each relabelling."""
    if math.factorial(branches) - 1 <= MAX_PERMUTATIONS:
        orders = np.array(list(permutations(range(branches)))[1:])
    else:
        orders = seeding.uniform(seeding.derive(np.arange(2 * MAX_PERMUTATIONS), "relabel"), branches).argsort(axis=1)
        orders = orders[(orders != np.arange(branches)).any(axis=1)][:MAX_PERMUTATIONS]
    first, second = np.triu_indices(branches, 1)
    pair_index = np.zeros((branches, branches), dtype=np.intp)
    pair_index[first, second] = pair_index[second, first] = np.arange(len(first))
    return np.asarray(pair_index[orders[:, first], orders[:, second]])


def _standardised(distances: Array, resolution: float) -> tuple[Array, Array]:
    """Distances `[pairs, M]`, centred and of unit length; and where they vary at all."""
    centred = distances - distances.mean(axis=0)
    varies = np.ptp(distances, axis=0) > resolution
    return centred * varies / np.where(varies, length(centred.T), 1.0), varies


def _relabelled_products(ours: Array, theirs: Array, relabellings: Array) -> Array:
    """`[permutations, M]`. With few pairs, it is quicker to multiply each with each, and pick by one matrix product."""
    if (pairs := len(ours)) > _FEW_PAIRS:
        return np.stack([np.einsum("pm,pm->m", ours, theirs[order]) for order in relabellings])
    picks = np.eye(pairs)[relabellings].reshape(len(relabellings), -1)
    return np.asarray(picks @ (ours[:, None] * theirs).reshape(pairs * pairs, -1))


@shared
def _permutation_test(states: StateEvidence) -> list[Array]:
    predicted, true = states.predicted.pair_distances[..., 0], states.true.pair_distances[..., 0]
    branches, resolution = states.layout.lengths.shape[1], float(states.parts.resolution[0])
    (ours, _), (theirs, defined) = (
        _standardised(side.transpose(1, 2, 0).reshape(side.shape[1], -1), resolution) for side in (predicted, true)
    )
    observed = np.einsum("pm,pm->m", ours, theirs)
    null = _relabelled_products(ours, theirs, _relabelled_pairs(branches))
    p_value = (1 + (null >= observed - _CORRELATION_TIE).sum(axis=0)) / (1 + len(null))
    null -= (expected := null.mean(axis=0))
    effect = np.nan_to_num(ratio(observed - expected, length(null.T) / math.sqrt(len(null)), _CORRELATION_TIE))
    return [mean_terms(np.where(defined, values, np.nan).reshape(-1, len(true)).T) for values in (effect, p_value)]


@metric(MATTERS, "Permutation effect", "high", "states")
def action_dependence_permutation_effect(states: StateEvidence) -> Array:
    """The correlation of predicted with true pairwise distances, as a z-score among relabellings of the branches."""
    return _permutation_test(states)[0]


@metric(MATTERS, "Mean permutation p (descriptive only)", "low", "states", bounds=SHARE)
def action_dependence_permutation_p_value(states: StateEvidence) -> Array:
    return _permutation_test(states)[1]


def _alignment_p_value(sums: Array) -> Array:
    """The upper tail of a Pearson type III distribution with the relabelling distribution's exact moments."""
    statistic, variance, third_moment, contexts = np.moveaxis(sums, -1, 0)
    deviation = np.sqrt(variance)
    with np.errstate(all="ignore"):
        z, skew = statistic / deviation, third_moment / deviation**3
        # Wilson and Hilferty's cube root makes a gamma variable nearly normal.
        z = np.where(np.abs(skew) > 1e-6, 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6, z)
    z = np.where(variance > 0, z, -np.inf)
    tail = np.frompyfunc(math.erfc, 1, 1)(z / math.sqrt(2))
    return np.where(contexts > 0, np.maximum(np.asarray(tail, dtype=float) / 2, _SMALLEST_P_VALUE), np.nan)


@metric(MATTERS, "Alignment p-value", "low", "states", pooled=True, reduce=_alignment_p_value, interval="none")
def action_alignment_p_value(states: StateEvidence) -> Array:
    """The centred inner product of predicted and true endpoints, and its moments when branches are relabelled."""
    lengths, sides = states.layout.lengths, (states.predicted, states.true)
    # Relabelling is fair only if no branch's prediction is read at a step that its true future chose.
    steps, branches = states.layout.steps, lengths.shape[1]
    common = np.arange(len(lengths))[:, None], np.minimum(steps, lengths.min(axis=1, keepdims=True) - 1)
    ends = (
        side.whole[:, steps[0] :] if lengths.min() > steps[-1] else batch_first(side.whole[common]) for side in sides
    )
    responds, matters = (np.asarray(side.pair_distances[..., 0].any(axis=1)) for side in sides)
    products = np.einsum("nhkd,nhld->nhkl", *(each - each[:, :, :1] for each in ends), order="F")
    # Centring the products along both axes is the same as centring the endpoints.
    products -= products.mean(axis=-1, keepdims=True)
    products -= products.mean(axis=-2, keepdims=True)
    products *= (responds & matters)[..., None, None]
    squares = products * products
    third = (squares * products).sum(axis=(-1, -2)) * branches / max((branches - 1) * (branches - 2), 1)
    return pooled_terms(np.einsum("...kk->...", products), squares.sum(axis=(-1, -2)) / (branches - 1), third, matters)


@shared
def _retrieval(evidence: StateEvidence | AppearanceEvidence) -> tuple[Array, Array]:
    """The share that is found, and the share that guessing would find; NaN where all true futures are one."""
    distances, identical, tie = evidence.matching()
    distances, identical = batch_first(distances), batch_first(identical)
    # Branches that end alike share one vote, as questions and as answers. Guessing any of them is then chance.
    weight = 1.0 / identical.sum(axis=-1)
    nearest = (distances <= distances.min(axis=-1, keepdims=True) + tie) * weight[..., None, :]
    found = (weight * (nearest * identical).sum(axis=-1) / nearest.sum(axis=-1)).sum(axis=-1) / weight.sum(axis=-1)
    defined = ~identical.all(axis=(-1, -2))
    return np.where(defined, found, np.nan), np.where(defined, 1.0 / weight.sum(axis=-1), np.nan)


@metric(MATTERS, "Branch retrieval", "1", "states", "latents", "frames", bounds=SHARE)
def branch_retrieval(evidence: StateEvidence | AppearanceEvidence) -> Array:
    """The share of branches whose predicted endpoint is nearest to their own true one."""
    return mean_terms(_retrieval(evidence)[0])


@metric(MATTERS, "Branch retrieval by chance", "–", "states", "latents", "frames", bounds=SHARE)
def branch_retrieval_chance(evidence: StateEvidence | AppearanceEvidence) -> Array:
    return mean_terms(_retrieval(evidence)[1])


@metric(MATTERS, "Branch retrieval above chance", "1", "states", "latents", "frames", bounds=SIGNED_SHARE)
def branch_retrieval_skill(evidence: StateEvidence | AppearanceEvidence) -> Array:
    found, chance = _retrieval(evidence)
    return mean_terms(ratio(found - chance, 1.0 - chance))


@metric(MATTERS, "Encoder separation", "1", "latents", bounds=SHARE)
def encoder_separation(latents: AppearanceEvidence) -> Array:
    """Of the pairs of true futures that look different, the share whose encodings differ too."""
    different = ~latents.identical
    return mean_terms(ratio((~latents.true.identical & different).sum(axis=(-1, -2)), different.sum(axis=(-1, -2))))

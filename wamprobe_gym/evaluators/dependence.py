"""Does the action matter?"""

import math
from functools import cache
from itertools import permutations

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, batch_first, length
from wamprobe_gym.evaluators.catalog import Terms, mean_terms, pooled_terms, ratio
from wamprobe_gym.evaluators.paths import Paths

MAX_PERMUTATIONS = 128
_CORRELATION_TIE = 1e-9


def dependence(predicted: Array, true: Array, resolution: Array | float) -> Array:
    """From pairwise distances `[N, pairs, ...]`."""
    return np.asarray(np.minimum(ratio(predicted.mean(axis=1), true.mean(axis=1), resolution), 1.0))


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


def permutation_test(predicted: Array, true: Array, branches: int, resolution: float) -> Terms:
    """From pairwise distances `[N, pairs, steps]`."""
    shape = (len(true), true.shape[2])
    (ours, _), (theirs, defined) = (
        _standardised(np.ascontiguousarray(side.swapaxes(0, 1)).reshape(side.shape[1], -1), resolution)
        for side in (predicted, true)
    )
    observed = np.einsum("pm,pm->m", ours, theirs)
    null = np.stack([np.einsum("pm,pm->m", ours, theirs[pairs]) for pairs in _relabelled_pairs(branches)])
    effect = np.nan_to_num(ratio(observed - null.mean(axis=0), null.std(axis=0), _CORRELATION_TIE))
    p_value = (1 + (null >= observed - _CORRELATION_TIE).sum(axis=0)) / (1 + len(null))
    return {
        f"action_dependence_permutation_{name}": mean_terms(np.where(defined, values, np.nan).reshape(shape))
        for name, values in (("effect", effect), ("p_value", p_value))
    }


def alignment(predicted: Array, true: Array, responds: Array, matters: Array) -> Array:
    """From endpoints `[..., K, D]`: their centred inner product, and its moments when branches are relabelled."""
    branches = true.shape[-2]
    products = batch_first((predicted - predicted[..., :1, :]) @ (true - true[..., :1, :]).swapaxes(-1, -2))
    # Centring the products along both axes is the same as centring the endpoints.
    products -= products.mean(axis=-1, keepdims=True)
    products -= products.mean(axis=-2, keepdims=True)
    products *= (responds & matters)[..., None, None]
    squares = products * products
    third = (squares * products).sum(axis=(-1, -2)) * branches / max((branches - 1) * (branches - 2), 1)
    return pooled_terms(np.einsum("...kk->...", products), squares.sum(axis=(-1, -2)) / (branches - 1), third, matters)


def retrieval(distances: Array, identical: Array, tie: Array | float) -> Terms:
    """`distances[..., k, l]` from prediction k to true future l; `identical[..., k, l]` between true futures."""
    distances, identical = batch_first(distances), batch_first(identical)
    # Branches that end alike share one vote, as questions and as answers. Guessing any of them is then chance.
    weight = 1.0 / identical.sum(axis=-1)
    nearest = (distances <= distances.min(axis=-1, keepdims=True) + tie) * weight[..., None, :]
    found = (weight * (nearest * identical).sum(axis=-1) / nearest.sum(axis=-1)).sum(axis=-1) / weight.sum(axis=-1)
    defined = ~identical.all(axis=(-1, -2))
    chance = np.where(defined, 1.0 / weight.sum(axis=-1), np.nan)
    return {
        "branch_retrieval": mean_terms(np.where(defined, found, np.nan)),
        "branch_retrieval_chance": mean_terms(chance),
        "branch_retrieval_skill": mean_terms(ratio(found - chance, 1.0 - chance)),
    }


def state_dependence(predicted: Paths, true: Paths) -> Terms:
    parts, layout = true.parts, true.layout
    resolution = float(parts.resolution[0])
    terms = parts.named(
        "action_dependence",
        mean_terms(dependence(predicted.pair_distances, true.pair_distances, parts.resolution)),
    )
    ours, theirs = predicted.pair_distances[..., 0], true.pair_distances[..., 0]
    terms |= permutation_test(ours, theirs, layout.lengths.shape[1], resolution)

    # Relabelling is fair only if no branch's prediction is read at a step that its true future chose.
    common = np.arange(len(ours))[:, None], np.minimum(layout.steps, layout.lengths.min(axis=1, keepdims=True) - 1)
    responds, matters = (np.asarray(side.any(axis=1)) for side in (ours, theirs))
    terms["action_alignment_p_value"] = alignment(predicted.whole[common], true.whole[common], responds, matters)
    return terms | retrieval(predicted.distances_to(true), true.identical, resolution)

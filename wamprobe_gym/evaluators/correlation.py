"""Rank correlation across a handful of models, with a permutation test."""

import math
from itertools import permutations

import numpy as np

from wamprobe_gym.core.arrays import Array

_MOST_PERMUTATIONS = 5040


def _centred_ranks(values: Array) -> Array:
    return np.asarray(np.sign(values[:, None] - values[None]).sum(axis=1))


def spearman_test(first: Array, second: Array) -> tuple[float, float]:
    """Spearman's correlation and its two-sided p-value: exact for up to seven values, and sampled beyond."""
    ours, theirs = _centred_ranks(first), _centred_ranks(second)
    scale = math.sqrt((ours**2).sum() * (theirs**2).sum())
    if len(first) < 3 or scale == 0:
        return math.nan, math.nan
    theirs, ours = theirs[np.lexsort((theirs, ours))], np.sort(ours)
    if math.factorial(len(first)) <= _MOST_PERMUTATIONS:
        shuffled = np.array(list(permutations(theirs)))
    else:
        shuffled = np.random.default_rng(0).permuted(np.tile(theirs, (_MOST_PERMUTATIONS, 1)), axis=1)
        shuffled[0] = theirs
    observed = float(ours @ theirs)
    return observed / scale, float((np.abs(shuffled @ ours) >= abs(observed)).mean())

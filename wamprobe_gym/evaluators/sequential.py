"""Stopping a comparison before all its episodes are played, without raising its error rate.

It is Haybittle and Peto's rule. An early look stops only on evidence so strong that all of them together add next to
nothing to the error rate, and the last look has the usual 95% interval.
"""

import math

import numpy as np

from wamprobe_gym.core.arrays import Array

_EARLY_ERROR = 0.0025  # of one look, on one side
_FEWEST, _AGREEING = 4, 0.99


def early_side(part: Array, whole: Array, share: float, *, are_counts: bool) -> int:
    """1 if the paired `part` is surely above that share of the `whole`, -1 if surely below, and else 0."""
    from scipy.special import ndtri, stdtrit

    if len(gaps := part - share * whole) < _FEWEST:
        return 0
    is_sure = abs(gaps.mean()) > stdtrit(len(gaps) - 1, 1 - _EARLY_ERROR) * gaps.std(ddof=1) / math.sqrt(len(gaps))
    if are_counts:
        # Successes that all come out alike have no spread, which makes nothing certain.
        is_sure &= abs(gaps.sum()) > ndtri(1 - _EARLY_ERROR) * math.sqrt(max(whole.sum(), 1) * share * (1 - share))
    return int(np.sign(gaps.mean())) * bool(is_sure)


def early_verdict(ours: Array, theirs: Array, share: float, *, are_counts: bool) -> int:
    """As `early_side`, for a model's leads on all its episodes and the oracle's on the first few.

    Those few may have missed a failure that comes now and then, so the model's other episodes have to agree.
    """
    from scipy.special import stdtrit

    if not (side := early_side(ours[: len(theirs)], theirs, share, are_counts=are_counts)):
        return 0
    error = math.sqrt(ours.var(ddof=1) / len(ours) + share**2 * theirs.var(ddof=1) / len(theirs))
    return side * bool(side * (ours.mean() - share * theirs.mean()) > stdtrit(len(ours) - 1, _AGREEING) * error)

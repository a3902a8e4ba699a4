"""What one way of training gains over another, with the luck of the episodes and the luck of training."""

import math

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.statistics import Estimate


def training_gain(ours: Array, theirs: Array, *, are_counts: bool) -> Estimate:
    """Of outcomes `[models, episodes]`, on the same episodes. A side has one model only if training is repeatable.

    The episodes are paired. The spread between models that were trained alike is pooled over both sides, as in
    Student's test, and the two variances are joined by Satterthwaite's rule.
    """
    from scipy.special import stdtrit

    gaps, freedom = ours.mean(axis=0) - theirs.mean(axis=0), len(ours) + len(theirs) - 2
    gain, count = float(gaps.mean()), len(gaps)
    if count < 2:
        return Estimate(gain, math.nan, math.nan, count)
    # Successes that all come out alike have no spread, which makes nothing certain: one episode more may differ.
    parts = [((((gaps - gain) ** 2).sum() + are_counts) / (count * (count - 1)), count - 1)]
    if freedom:
        squares = sum(len(side) * side.mean(axis=1).var() for side in (ours, theirs))
        parts.append((squares / freedom * (1 / len(ours) + 1 / len(theirs)), freedom))
    if not (variance := sum(each for each, _ in parts)):
        return Estimate(gain, gain, gain, count)
    half = float(stdtrit(1 / sum((each / variance) ** 2 / own for each, own in parts), 0.975)) * math.sqrt(variance)
    most = 1.0 if are_counts else math.inf
    return Estimate(gain, max(gain - half, -most), min(gain + half, most), count)

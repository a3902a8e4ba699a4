"""When values tie, and which candidate a model then chooses. Shared by the metrics and the controllers."""

import numpy as np

from wamprobe_gym.core.arrays import Array

_ROUNDING = 1e-13
UNUSABLE = -1e30
"""The value of a candidate that is vetoed, or whose prediction is not finite."""


def blown_up(value: Array, true_return: Array) -> Array:
    """Whether a predicted return is out of all proportion."""
    return np.asarray(np.abs(value) > 1e4 * np.maximum(np.abs(true_return), 1.0))


def tie_ranges(values: Array, resolution: float) -> tuple[Array, Array]:
    """A range about each value; two tie where theirs overlap. No third candidate has a say, however far off it is."""
    margin = np.maximum(_ROUNDING * np.abs(values), resolution) / 2
    return values - margin, values + margin


def favourites(values: Array, resolution: float, is_noop: Array) -> Array:
    """The candidates that tie for the best value; only the no-op, if it is among them."""
    top = values.max(axis=-1, keepdims=True)
    best = values >= top - np.maximum(_ROUNDING * np.abs(top), resolution)
    idle = best & is_noop
    return np.asarray(np.where(idle.any(axis=-1, keepdims=True), idle, best))

"""When values tie, and which candidate a model then chooses. Shared by the metrics and the controllers."""

import numpy as np

from wamprobe_gym.core.arrays import Array

RELATIVE_TIE = 1e-6


def tie_tolerance(values: Array, resolution: float) -> Array:
    """`[..., 1]` for `values[..., K]`: the task's resolution, a millionth of their spread, or rounding error."""
    low, high = values.min(axis=-1, keepdims=True), values.max(axis=-1, keepdims=True)
    rounding = 1e-13 * np.maximum(np.abs(low), np.abs(high))
    return np.asarray(np.maximum(np.maximum(RELATIVE_TIE * (high - low), rounding), resolution))


def favourites(values: Array, tolerance: Array, is_noop: Array) -> Array:
    """The candidates that tie for the best value; only the no-op, if it is among them."""
    best = values >= values.max(axis=-1, keepdims=True) - tolerance
    idle = best & is_noop
    return np.asarray(np.where(idle.any(axis=-1, keepdims=True), idle, best))

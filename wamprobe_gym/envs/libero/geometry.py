"""The little geometry that scores and experts share. Quaternions are (x, y, z, w)."""

import numpy as np

from wamprobe_gym.core.arrays import Array, length


def unit(quaternion: Array) -> Array:
    """Normalised, since a model's quaternions aren't. One of length 0 stays 0, and rotates nothing."""
    return np.asarray(quaternion / np.maximum(length(quaternion), 1e-12)[..., None])


def rotate(quaternion: Array, vector: Array) -> Array:
    quaternion = unit(quaternion)
    axis, scalar = quaternion[..., :3], quaternion[..., 3:]
    return np.asarray(vector + 2.0 * np.cross(axis, np.cross(axis, vector) + scalar * vector))


def compose(second: Array, first: Array) -> Array:
    """One quaternion for the rotation `first`, then `second`."""
    axis = second[3] * first[:3] + first[3] * second[:3] + np.cross(second[:3], first[:3])
    return np.append(axis, second[3] * first[3] - (second[:3] * first[:3]).sum())


def from_rotation_vector(vector: Array) -> Array:
    angle = float(length(vector))
    return np.append(0.5 * np.sinc(angle / (2.0 * np.pi)) * vector, np.cos(angle / 2.0))


def rotation_between(present: Array, wanted: Array) -> Array:
    """The shortest rotation vector, in world axes, from one orientation to another."""
    error = compose(wanted, present * [-1.0, -1.0, -1.0, 1.0])
    sine = float(length(error[:3]))
    angle = 2.0 * np.arctan2(sine, abs(error[3]))
    return np.asarray(error[:3] * np.copysign(angle, error[3]) / max(sine, 1e-12))


def ramp(value: Array, zero_at: float, one_at: float) -> Array:
    return np.asarray(np.clip((value - zero_at) / (one_at - zero_at), 0.0, 1.0))


def nearness(distance: Array) -> Array:
    """1 at no distance, and falling toward 0 with a slope that a table's width doesn't flatten."""
    return np.asarray(1.0 / (1.0 + distance / 0.4))

"""Angles and quaternions, which spell one rotation in several ways."""

from dataclasses import replace

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.task import TaskSpec


def _unit(quaternions: Array) -> Array:
    """A multiple of a quaternion is the same rotation. One that is of length 1 but for rounding keeps its bits."""
    size = length(quaternions)[..., None]
    return np.asarray(quaternions / np.where((np.abs(size - 1) > 1e-6) & (size > 0), size, 1.0))


def continuous(task: TaskSpec, paths: Array, start: Array) -> Array:
    """`paths[N, ..., H, D]` from `start[N, D]`, with each rotation spelled as near as can be to the step before.

    A prediction is held to its own past and not to the truth, whose branches would lend it a response.
    """
    if not (task.angles or task.quaternions):
        return paths
    if (units := task.units) is not None:
        return units.wrapped_states(continuous(replace(task, units=None), *map(units.own_states, (paths, start))))
    first = np.broadcast_to(start.reshape(len(start), *[1] * (paths.ndim - 2), -1), paths[..., :1, :].shape)
    whole = np.concatenate([first, paths], axis=-2)
    whole[..., list(task.angles)] = np.unwrap(whole[..., list(task.angles)], axis=-2)
    for fields in map(list, task.quaternions):
        whole[..., fields] = _unit(whole[..., fields])
        flips = np.vecdot(whole[..., 1:, fields], whole[..., :-1, fields]) < 0
        whole[..., 1:, fields] *= np.where(np.logical_xor.accumulate(flips, axis=-1), -1.0, 1.0)[..., None]
    return whole[..., 1:, :]


def difference(task: TaskSpec, first: Array, second: Array) -> Array:
    """`first - second` for states `[..., D]`, with each rotation taken the short way round."""
    if (units := task.units) is not None and units.state_scale and (task.angles or task.quaternions):
        own = difference(replace(task, units=None), units.own_states(first), units.own_states(second))
        return np.asarray(own * units.state_scale)
    gap: Array = first - second
    if angles := list(task.angles):
        gap[..., angles] -= 2 * np.pi * np.round(gap[..., angles] / (2 * np.pi))
    for fields in map(list, task.quaternions):
        ours, theirs = _unit(first[..., fields]), _unit(second[..., fields])
        gap[..., fields] = np.where(np.vecdot(ours, theirs)[..., None] < 0, -ours, ours) - theirs
    return gap

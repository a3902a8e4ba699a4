"""Checking and sampling flat actions, for Box, Discrete and MultiDiscrete spaces alike."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.core.tensors import as_numpy, is_tensor

Countable: TypeAlias = spaces.Discrete | spaces.MultiDiscrete
ActionSpace: TypeAlias = spaces.Box | Countable
"""A Discrete action has no trailing axis: where Box actions are `[K, H, A]`, Discrete ones are `[K, H]`."""


class MixedBox(spaces.Box):
    """Flat actions of which some numbers are `whole`, and some runs `[start, end)` are `one_hot` choices."""

    def __init__(self, low: Array, high: Array, whole: Sequence[int], one_hot: Sequence[tuple[int, int]]) -> None:
        super().__init__(low, high, dtype=np.float64)
        self.whole, self.one_hot = list(whole), list(one_hot)

    def snapped(self, actions: Array) -> Array:
        """The nearest that the env takes, in place."""
        actions[..., self.whole] = np.round(actions[..., self.whole]) + 0.0
        for start, end in self.one_hot:
            actions[..., start:end] = actions[..., start:end].argmax(axis=-1)[..., None] == np.arange(end - start)
        return actions


def choices(space: Countable) -> tuple[Array, Array]:
    """The first choice and the number of choices, each in the shape of one action."""
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.array(space.start, dtype=np.int64), np.array(counts, dtype=np.int64)


def extremes(space: ActionSpace) -> tuple[Array, Array]:
    """The lowest and the highest action."""
    if isinstance(space, spaces.Box):
        return bounds(space)
    first, counts = choices(space)
    return first, first + counts - 1


def action_shape(space: ActionSpace) -> tuple[int, ...]:
    return tuple(space.shape or ())


def checked_actions(actions: Any, space: ActionSpace, axes: str) -> Array:
    """`actions` as float64 or int64, with one leading axis for each letter of `axes`."""
    tail = action_shape(space)
    expected = f"[{', '.join([*axes, *map(str, tail)])}]"
    try:
        array = np.asarray(as_numpy(actions) if is_tensor(actions) else actions, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise WamprobeError(f"actions must be numbers of shape {expected}: {error}") from error
    if not tail and array.ndim == len(axes) + 1 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.ndim != len(axes) + len(tail) or array.shape[len(axes) :] != tail or not array.size:
        raise WamprobeError(f"actions must have shape {expected}, not {list(array.shape)}")
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise WamprobeError(f"actions must be finite, but hold {array[tuple(where)]} at index {where}")
    if isinstance(space, MixedBox) and not np.array_equal(space.snapped(array.copy()), array):
        wanted = [f"one-hot from {start} to {end - 1}" for start, end in space.one_hot]
        wanted += [f"whole numbers at {space.whole}"] * bool(space.whole)
        raise WamprobeError(f"actions must be {' and '.join(wanted)}")
    if isinstance(space, spaces.Box):
        return array
    low, high = extremes(space)
    if ((array != np.round(array)) | (array < low) | (array > high)).any():
        raise WamprobeError(f"actions must be whole numbers from {low} to {high}")
    return array.astype(np.int64)


def bounds(space: spaces.Box) -> tuple[Array, Array]:
    """The range to sample from: the space's own, or a width of 2 where it is unbounded."""
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2.0, -1.0))
    return low, np.where(np.isfinite(high), high, low + 2.0)


def clipped(actions: Array, space: ActionSpace) -> Array:
    """Bring `actions` into the space, in place."""
    if not isinstance(space, spaces.Box):
        return actions
    # Plain numbers are much faster than short arrays that must be broadcast.
    low, high = (float(side[0]) if (side == side[0]).all() else side for side in (space.low, space.high))
    actions.clip(low, high, out=actions)
    return space.snapped(actions) if isinstance(space, MixedBox) else actions


def is_within(actions: Array, space: ActionSpace) -> bool:
    """A quick test that float actions are finite and need no clipping. It may say no to some that are fine."""
    if (
        not isinstance(space, spaces.Box)
        or isinstance(space, MixedBox)
        or actions.dtype != np.float64
        or not actions.size
    ):
        return False
    return bool(space.low.max() <= actions.min() and actions.max() <= space.high.min() and space.is_bounded())


def constant_actions(space: ActionSpace, noop: Array | None) -> Array:
    """Every Discrete action; or the neutral one, and it pushed to each bound along each axis in turn."""
    if isinstance(space, spaces.Discrete):
        return np.asarray(space.start + np.arange(space.n))
    neutral = neutral_action(space, noop)
    pushed = [np.where(axis, side, neutral) for axis in np.eye(len(neutral), dtype=bool) for side in extremes(space)]
    actions = np.stack([neutral, *pushed])
    if isinstance(space, MixedBox):
        # An option that is pushed wins over the neutral one.
        actions = clipped(space.snapped(actions + 0.25 * (actions - neutral)), space)
    elif isinstance(space, spaces.Box):
        return actions
    # The first choices are both the neutral action and a bound.
    return np.asarray(actions[np.sort(np.unique(actions, True, axis=0)[1])])


def default_candidates(task: TaskSpec, space: ActionSpace, horizon: int, noop: Array | None = None) -> Array:
    """`noop` stands in for the task's, where that depends on the state."""
    if task.candidates is not None:
        return checked_actions(task.candidates(horizon), space, "KH")
    return np.repeat(constant_actions(space, task.noop if noop is None else noop)[:, None], horizon, axis=1)


def neutral_action(space: ActionSpace, noop: Array | None) -> Array:
    """The no-op, or else the middle of a Box or the first of the choices."""
    if noop is not None:
        return noop
    return clipped(sum(bounds(space)) / np.array(2.0), space) if isinstance(space, spaces.Box) else choices(space)[0]


def has_noop(task: TaskSpec) -> bool:
    return task.noop is not None or bool(task.holding)


def holding_actions(task: TaskSpec, state: Array) -> Array:
    if (units := task.units) is None:
        return state[:, list(task.holding)]
    return units.wrapped_actions(units.own_states(state)[:, list(task.holding)])


def resting_actions(task: TaskSpec, space: ActionSpace, state: Array) -> Array:
    """`[B, A]`: what holds each of `state[B, D]` still, or else the neutral action. It pads histories and plans."""
    if task.holding:
        return clipped(holding_actions(task, state), space)
    neutral = neutral_action(space, task.noop)
    return np.broadcast_to(neutral, (len(state), *neutral.shape))


def random_actions(space: ActionSpace, keys: Array, *shape: int) -> Array:
    """Uniform actions `[len(keys), *shape, A]`."""
    if not isinstance(space, spaces.Box):
        first, counts = choices(space)
        return np.asarray(first + seeding.uniform(keys, *shape, *counts.shape) * counts // 1, dtype=np.int64)
    low, high = bounds(space)
    if isinstance(space, MixedBox):
        # So that rounding gives the ends their share.
        low[space.whole] -= 0.5
        high[space.whole] += 0.5
    actions: Array = low + (high - low) * seeding.uniform(keys, *shape, len(low))
    return clipped(actions, space) if isinstance(space, MixedBox) else actions


def is_noop(actions: Array, task: TaskSpec, space: ActionSpace, state: Array) -> Array:
    """Which of the branches `[N, K, H, A]` from `state[N, D]` do nothing throughout."""
    if not has_noop(task):
        return np.zeros(actions.shape[:2], dtype=bool)
    flat, noops = actions.reshape(*actions.shape[:2], -1), resting_actions(task, space, state)
    found = flat[..., 0] == noops.reshape(len(noops), -1)[:, :1]
    # Several times quicker than a mask on two axes.
    places = np.divmod(np.flatnonzero(found), found.shape[1])
    found[places] = (actions[places] == noops[places[0], None]).reshape(-1, flat.shape[-1]).all(axis=-1)
    return np.asarray(found)


def branch_keys(actions: Array) -> Array:
    """A hash `[N, K]` of each branch's actions. Sorting by it orders branches by content alone."""
    # Adding zero turns -0.0 into 0.0.
    bits = np.ascontiguousarray(actions + 0.0, dtype=np.float64).reshape(*actions.shape[:2], -1).view(np.uint64)
    position = seeding.derive(np.arange(bits.shape[-1]), "position")
    return np.asarray(seeding.mix(bits + position).sum(axis=-1, dtype=np.uint64))


def wandering(space: ActionSpace, keys: Array, count: int, horizon: int) -> Array:
    """`[N, count, H, A]`: each keeps to one random action for a random share of its steps."""
    steady, varying = (random_actions(space, seeding.derive(keys, name), count, horizon) for name in ("steady", "vary"))
    draws = seeding.uniform(seeding.derive(keys, "mix"), count, horizon + 1)
    keeps = (draws[..., 1:] < draws[..., :1]).reshape(*steady.shape[:3], *[1] * (steady.ndim - 3))
    return np.where(keeps, steady[:, :, :1], varying)

"""Between an env's own actions and the flat arrays that planners, models and logs work with."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import ActionSpace, MixedBox, checked_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.tensors import as_numpy, is_tensor

_SAMPLES = 32


def _parts(space: spaces.Space[Any]) -> list[Any]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [space]
    return [leaf for part in (space.values() if isinstance(space, spaces.Dict) else space) for leaf in _parts(part)]


def _is_one_hot(space: spaces.Box) -> bool:
    """As Dreamer's wrappers mark theirs: by `discrete`, or by sampling nothing else."""
    if space.low.size < 2 or (space.low != 0).any() or (space.high != 1).any():
        return False
    if getattr(space, "discrete", False) is True:
        return True
    if getattr(space.sample, "__func__", None) is spaces.Box.sample:
        return False
    own = deepcopy(space)
    own.seed(0)
    samples = np.sort([np.ravel(own.sample()) for _ in range(_SAMPLES)])
    return bool((samples[:, -1] == 1).all() and not samples[:, :-1].any())


def _one_hot_sizes(part: Any) -> list[int]:
    if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
        return list(map(int, np.ravel(part.n if isinstance(part, spaces.Discrete) else part.nvec)))
    if not isinstance(part, spaces.Box | spaces.MultiBinary):
        raise WamprobeError(
            f"actions in {part} have no fixed set of numbers to plan with: wrap the env so that it takes a Box, "
            "Discrete, MultiDiscrete or MultiBinary, or a Dict or a Tuple of those"
        )
    return [part.low.size] if isinstance(part, spaces.Box) and _is_one_hot(part) else []


def flat_space(space: spaces.Space[Any]) -> ActionSpace:
    """Discrete and MultiDiscrete actions stay whole numbers. All others are laid out as Gymnasium's `flatten` does."""
    if isinstance(space, spaces.Discrete | MixedBox):
        return space
    if isinstance(space, spaces.MultiDiscrete):
        return space if len(space.shape) == 1 else spaces.MultiDiscrete(space.nvec.ravel(), start=space.start.ravel())
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiDiscrete([2] * spaces.flatdim(space))
    whole: list[int] = []
    one_hot: list[tuple[int, int]] = []
    end = 0
    for part in _parts(space):
        if sizes := _one_hot_sizes(part):
            one_hot += [(end, end := end + size) for size in sizes]
        else:
            places = range(end, end := end + spaces.flatdim(part))
            whole += places if part.dtype.kind != "f" else ()
    if isinstance(space, spaces.Box) and len(space.shape) == 1 and not (whole or one_hot):
        return space
    flat: list[Any] = list(map(spaces.flatten_space, _parts(space)))
    low, high = (np.concatenate([getattr(each, side) for each in flat], dtype=np.float64) for side in ("low", "high"))
    return MixedBox(low, high, whole, one_hot) if whole or one_hot else spaces.Box(low, high, dtype=np.float64)


def native_action(space: spaces.Space[Any], action: Array) -> Any:
    """One flat action as the env's `step` takes it."""
    if isinstance(space, spaces.Discrete):
        return int(action)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return spaces.unflatten(space, np.array(action))
    return np.array(action, dtype=space.dtype).reshape(space.shape or ())


def _flattened(actions: Any, space: spaces.Space[Any], axes: int) -> Any:
    """Of sequences of actions, or of a dict or a tuple of arrays that each have the leading axes."""
    if isinstance(space, spaces.Dict) and isinstance(actions, Mapping):
        return np.concatenate([_flattened(actions[key], part, axes) for key, part in space.items()], axis=-1)
    if (
        isinstance(space, spaces.Tuple)
        and isinstance(actions, tuple)
        and (not axes or isinstance(actions[0], np.ndarray))
    ):
        return np.concatenate([_flattened(*pair, axes) for pair in zip(actions, space, strict=True)], axis=-1)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_nested = axes and (isinstance(actions, Sequence) or getattr(actions, "dtype", None) == np.dtype(object))
        return [_flattened(each, space, axes - 1) for each in actions] if is_nested else actions
    array = as_numpy(actions) if is_tensor(actions) else np.asarray(actions)
    rows = array.reshape(-1, *space.shape or ())
    return np.reshape([spaces.flatten(space, row) for row in rows], (*array.shape[:axes], -1))


def flat_actions(actions: Any, space: spaces.Space[Any], flat: ActionSpace, axes: str) -> Array:
    """`checked_actions`, which may also come in the env's own form. `flat` is the `flat_space` of `space`."""
    if space is not flat:
        try:
            if isinstance(space, spaces.Dict | spaces.Tuple):
                actions = _flattened(actions, space, len(axes))
            elif (array := as_numpy(actions)).shape[len(axes) :] == space.shape:
                actions = array.reshape(*array.shape[: len(axes)], -1)
        except (LookupError, TypeError, ValueError) as error:
            raise WamprobeError(f"actions must be those of {space}, or flat ones of {flat.shape}: {error!r}") from error
    return checked_actions(actions, flat, axes)

"""An env's mask of legal moves. Here it is flat: a flag for each option of each choice in an action, in order."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import ActionSpace, MixedBox, choices
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.native_actions import flat_space
from wamprobe_gym.core.tensors import as_numpy

MASK = "action_mask"
_MASK_METHOD = "action_masks"  # as sb3-contrib's MaskablePPO asks for it


def option_counts(space: ActionSpace) -> list[int]:
    if isinstance(space, spaces.Box):
        return [end - start for start, end in space.one_hot] if isinstance(space, MixedBox) else []
    return list(map(int, np.atleast_1d(choices(space)[1])))


def _joined(mask: Any, space: Any) -> Array:
    """From the forms that Gymnasium's `sample(mask=...)` takes, or from a flat one."""
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        return np.concatenate([_joined(mask.get(key), part) for key, part in space.items()])
    if isinstance(mask, tuple):
        parts = space if isinstance(space, spaces.Tuple) else [None] * len(mask)
        return np.concatenate([_joined(*pair) for pair in zip(mask, parts, strict=True)])
    if mask is None:
        return np.ones(spaces.flatdim(space) if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else 0, bool)
    flags = as_numpy(mask).ravel() != 0
    if isinstance(space, spaces.MultiBinary) and len(flags) == spaces.flatdim(space):
        return np.column_stack([np.ones_like(flags), flags]).ravel()  # it says which may be switched on
    return np.asarray(flags)


class MaskReader:
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env, self._options = env, sum(option_counts(flat_space(env.action_space)))
        self._has_method = env.has_wrapper_attr(_MASK_METHOD)

    def read(self, observation: Any, info: Mapping[str, Any]) -> Array | None:
        """From the info, the observation, or an `action_masks()` method. None if there is none for these actions."""
        if not self._options:
            return None
        env, mask = self._env, info.get(MASK, observation.get(MASK) if isinstance(observation, dict) else None)
        if mask is None and self._has_method and callable(method := env.get_wrapper_attr(_MASK_METHOD)):
            mask = method()
        if mask is None or len(flags := _joined(mask, env.action_space)) == self._options:
            return None if mask is None else flags
        if env.action_space != env.unwrapped.action_space:
            return None  # it is for the actions beneath a wrapper
        raise WamprobeError(
            f"the env's {MASK} has {len(flags)} flags, but {env.action_space} has {self._options} options"
        )


def stacked_masks(masks: Sequence[Array | None]) -> Array | None:
    """Where an env gives none at some step, every move is legal there."""
    given = next((each for each in masks if each is not None), None)
    return None if given is None else np.stack([np.ones_like(given) if each is None else each for each in masks])


def made_legal(actions: Array, space: ActionSpace, masks: Array, step: Array | int) -> Array:
    """`actions[B, ..., A]`, with each illegal choice replaced by a legal one that it and the step's number decide.

    The replacements are spread evenly, so uniform actions become uniform legal ones.
    """
    legal, end = np.array(actions), 0
    lead = (len(masks), *[1] * (legal.ndim - 1 - len(space.shape or ())))
    columns = legal if space.shape else legal[..., None]
    for place, count in enumerate(option_counts(space)):
        allowed = masks[:, end : (end := end + count)].reshape(*lead, count)
        if isinstance(space, MixedBox):
            picked = (block := columns[..., slice(*space.one_hot[place])]).argmax(axis=-1)
        else:
            picked = (columns[..., place] - (first := np.ravel(getattr(space, "start", 0))[place])).astype(int)
        keys = seeding.derive(picked + count * np.broadcast_to(step, len(masks)).reshape(lead), "legal", place)
        drawn = (allowed * (1 + seeding.uniform(keys, count))).argmax(axis=-1)
        # With no legal move left, the episode is over or the env must say what follows.
        is_fine = np.take_along_axis(allowed, picked[..., None], axis=-1)[..., 0] | ~allowed.any(axis=-1)
        picked = np.where(is_fine, picked, drawn)
        if isinstance(space, MixedBox):
            block[...] = picked[..., None] == np.arange(count)
        else:
            columns[..., place] = first + picked
    return legal


def is_legal(action: Array, space: ActionSpace, mask: Array | None) -> bool:
    return mask is None or np.array_equal(made_legal(action[None], space, mask[None], 0)[0], action)

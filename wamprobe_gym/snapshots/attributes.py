"""Saving a layer by copying its attributes."""

from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from wamprobe_gym.envs.families import family_of
from wamprobe_gym.snapshots.generators import copy_state
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.packing import NotPlainData, pack

_FIXTURES = frozenset(
    {
        *("env", "spec", "metadata", "render_mode", "_metadata", "_cached_spec", "_saved_kwargs"),
        *("_np_random", "_np_random_seed", "_snapshot_description", "_ezpickle_args", "_ezpickle_kwargs"),
        *("action_space", "observation_space", "_action_space", "_observation_space"),
        *("task_spec", "_snapshot_settings", "_snapshot_hashes"),
        # Drawing surfaces, by the names that Gymnasium's envs and its tutorial give them.
        *("screen", "surf", "clock", "window", "window_surface"),
        # Scratch space that FrameStackObservation fills from its queue.
        "stacked_obs",
    }
)
_SCALARS = frozenset({type(None), bool, int, float, str})
_UNCHANGING = (gym.Space, FunctionType, BuiltinFunctionType, MethodType, partial, type)


def save_attributes(layer: Env) -> tuple[dict[str, Any], list[str]]:
    """The layer's plain-data attributes, and the names of those that aren't plain data."""
    skips = family_of(layer).skips
    saved: dict[str, Any] = {}
    opaque = []
    for name, value in vars(layer).items():
        if name in _FIXTURES or skips(name, value):
            continue
        if type(value) in _SCALARS or (type(value) is np.ndarray and value.dtype.kind in "biuf"):
            saved[name] = value
            continue
        if isinstance(value, _UNCHANGING):
            continue
        content = vars(value) if isinstance(value, RunningMeanStd) else value
        try:
            pack(content)
            saved[name] = content
        except NotPlainData:
            opaque.append(name)
    return saved, opaque


def load_attributes(layer: Env, saved: dict[str, Any]) -> None:
    attributes = vars(layer)
    for name, content in saved.items():
        present = attributes.get(name)
        if type(present) in _SCALARS or type(present) is np.ndarray:
            attributes[name] = content
        elif isinstance(present, RunningMeanStd):
            vars(present).update(content)
        elif not (type(present).__module__.startswith("pygame") or copy_state(content, present)):
            attributes[name] = content

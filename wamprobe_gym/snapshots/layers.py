"""Walking a wrapper stack, and telling one stack from another."""

import hashlib
import weakref
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import lru_cache
from operator import itemgetter
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.envs.families.family import is_subclass

Env: TypeAlias = gym.Env[Any, Any]

FILMING = (wrappers.RecordVideo, wrappers.HumanRendering)
_COLLECTOR = "minari.data_collector.data_collector:DataCollector"
FROM_MAKE = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.TimeLimit)
# Wrappers that change neither actions, observations nor rewards.
_TRANSPARENT = (*FROM_MAKE, wrappers.RecordEpisodeStatistics, wrappers.RenderCollection)


def is_collector(layer: Env) -> bool:
    """A wrapper that keeps the steps that it sees, and changes none. Simulated steps go round it."""
    return is_subclass(type(layer), _COLLECTOR)


def is_transparent(layer: Env) -> bool:
    return type(layer) in _TRANSPARENT or vars(type(layer)).get("_is_transparent", False) or is_collector(layer)


@lru_cache(256)
def _is_bystander(kind: type) -> bool:
    checks_or_films = issubclass(kind, (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, *FILMING))
    return checks_or_films or is_subclass(kind, _COLLECTOR) or "_is_bystander" in vars(kind)


def is_bystander(layer: Any) -> bool:
    """What such a wrapper remembers concerns checking or output, and not the episode: a restore leaves it alone."""
    return _is_bystander(layer.__class__)


def layers_of(env: Env) -> list[Env]:
    """The base env, then each wrapper from the inside out."""
    if not isinstance(env, gym.Env):
        raise WamprobeError(f"expected a single Gymnasium env, not a {type(env).__name__}")
    layers = [env]
    while isinstance(env, gym.Wrapper):
        layers.append(env := env.env)
    return layers[::-1]


def stateful_layers(env: Env) -> list[Any]:
    """The layers that a snapshot names."""
    return [layer for layer in layers_of(env) if not _is_bystander(layer.__class__)]  # type: ignore[arg-type]


def is_setting(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_setting, value))
    return value is None or isinstance(value, bool | int | float | str)


def _settings(layer: Env) -> Mapping[str, Any]:
    if (declared := getattr(layer, "_snapshot_settings", None)) is not None:
        return dict(declared)
    if isinstance(layer, gym.Wrapper):
        return getattr(layer, "_saved_kwargs", {})
    return {} if layer.spec is None else layer.spec.kwargs


def comparable(value: Any) -> Any:
    """An argument as plain data in a fixed order. Of a function or another object, only its presence shows."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {entry.name: getattr(value, entry.name) for entry in fields(value)}
    if isinstance(value, Mapping):
        return sorted(([repr(key), comparable(part)] for key, part in value.items()), key=itemgetter(0))
    if isinstance(value, set | frozenset):
        return sorted(map(comparable, value), key=repr)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple | list | range):
        return list(map(comparable, value))
    if isinstance(value, Enum | PurePath | bytes | gym.Space):
        return str(value)
    return value if is_setting(value) else "an object"


class Identity(NamedTuple):
    description: str  # its class, and those of its arguments that decide what it does
    hashes: dict[str, str]  # of each argument that can't be spelled out, such as a dict or an array


_IDENTITIES: dict[int, Identity] = {}


def identity_of(layer: Env) -> Identity:
    if (known := _IDENTITIES.get(id(layer))) is None:
        kind, settings = type(layer), sorted(_settings(layer).items())
        spelled = sorted(f"{name}={value!r}" for name, value in settings if name != "render_mode" and is_setting(value))
        # Gymnasium's wrappers and ours go by their public names, which outlive a move between modules.
        path = kind.__name__ if isinstance(layer, gym.Wrapper) else f"{_family(kind)}.{kind.__name__}"
        hashes = {
            name: hashlib.sha256(repr(comparable(value)).encode()).hexdigest()[:16]
            for name, value in settings
            if not is_setting(value)
        }
        if (variant := family_of(layer).variant(layer)) is not None:
            hashes["task"] = variant
        known = _IDENTITIES[id(layer)] = Identity(f"{path}({', '.join(spelled)})", hashes)
        weakref.finalize(layer, _IDENTITIES.pop, id(layer), None)
    return known


def describe(layer: Env) -> str:
    return identity_of(layer).description


def _family(kind: type) -> str:
    # A spawned worker imports the main script under another name.
    return ".".join(kind.__module__.replace("__mp_main__", "__main__").split(".")[:3])

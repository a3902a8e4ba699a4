"""Walking a wrapper stack, and telling one stack from another."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium import wrappers

from wamprobe_gym.core.errors import WamprobeError

Env: TypeAlias = gym.Env[Any, Any]

FILMING = (wrappers.RecordVideo, wrappers.HumanRendering)
# What these remember concerns checking or output, not the episode: a restore leaves them alone.
_BYSTANDERS = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, *FILMING)


def layers_of(env: Env) -> list[Env]:
    """The base env, then each wrapper from the inside out."""
    if not isinstance(env, gym.Env):
        raise WamprobeError(f"expected a single Gymnasium env, not a {type(env).__name__}")
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    return layers[::-1]


def stateful_layers(env: Env) -> list[Env]:
    return [layer for layer in layers_of(env) if not isinstance(layer, _BYSTANDERS)]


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


def describe(layer: Env) -> str:
    """A layer's class and those of its arguments that decide what it does."""
    if (known := vars(layer).get("_snapshot_description")) is None:
        settings = sorted(
            f"{name}={value!r}"
            for name, value in _settings(layer).items()
            if name != "render_mode" and is_setting(value)
        )
        kind = type(layer)
        # Gymnasium's wrappers and ours go by their public names, which outlive a move between modules.
        path = kind.__name__ if isinstance(layer, gym.Wrapper) else f"{_family(kind)}.{kind.__name__}"
        known = vars(layer)["_snapshot_description"] = f"{path}({', '.join(settings)})"
    return str(known)


def _family(kind: type) -> str:
    # A spawned worker imports the main script under another name.
    return ".".join(kind.__module__.replace("__mp_main__", "__main__").split(".")[:3])

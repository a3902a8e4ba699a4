"""Rebuilding the present observation through the wrappers, without stepping. Where that is in doubt, there is none."""

from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import concatenate, create_empty_array

from wamprobe_gym.envs.families import UNKNOWN, family_of
from wamprobe_gym.envs.families.family import Family
from wamprobe_gym.snapshots.layers import FROM_MAKE, Env, is_bystander, is_transparent, layers_of
from wamprobe_gym.snapshots.packages import is_known, package_name
from wamprobe_gym.snapshots.passing_on import passes_on


def _without_memory(base: Any, getter: Callable[[], Any]) -> Any:
    """What `getter` returns; None if that depends on an array that it replaces, as when it keeps the last frame."""
    attributes = vars(base)
    before, observation = dict(attributes), deepcopy(getter())
    replaced = [name for name, old in before.items() if isinstance(old, np.ndarray) and attributes.get(name) is not old]
    if not replaced:
        return observation
    attributes.update({name: before[name] + 1 for name in replaced})
    again = deepcopy(getter())
    attributes.update({name: before[name] for name in replaced})
    return observation if data_equivalence(observation, again, exact=True) else None


@lru_cache(256)
def _shows_what_it_returns(kind: Any, getter: str, is_declared: bool) -> bool:
    """A family that declares the observation speaks for its library's code."""
    trusted = (each for each in kind.__mro__ if (is_known(each) if is_declared else package_name(each) == "gymnasium"))
    return "observe" in vars(kind) or passes_on(kind, getter, tuple(trusted))


def _of_the_base(base: Any) -> Any:
    kind = base.__class__
    if hasattr(kind, "observe"):
        return base.observe() if _shows_what_it_returns(kind, "observe", True) else None
    getter = "_get_ob" if hasattr(kind, "_get_ob") else "_get_obs"
    if not _shows_what_it_returns(kind, getter, family_of(base).observe is not UNKNOWN.observe):
        return None
    if (declared := family_of(base).observe(base)) is not None or not hasattr(kind, getter):
        return declared
    try:
        return _without_memory(base, getattr(base, getter))
    except TypeError:  # it takes arguments
        return None


def _through(layer: Any, inner: Any) -> Any:
    kind = layer.__class__
    if is_transparent(layer) or is_bystander(layer):
        return inner
    if isinstance(layer, wrappers.FrameStackObservation) and passes_on(
        kind, "", wrappers.FrameStackObservation.__mro__
    ):
        space = layer.env.observation_space
        scratch: Any = create_empty_array(space, layer.stack_size)
        return concatenate(space, layer.obs_queue, scratch)
    if kind is wrappers.MaxAndSkipObservation:
        # Its buffer outlives a reset, so only the step count tells whether the buffer was ever shown.
        clocks = [each for each in layers_of(layer) if isinstance(each, wrappers.TimeLimit)]
        if not clocks:
            return None
        return np.max(layer._obs_buffer, axis=0) if clocks[0]._elapsed_steps else inner
    if inner is None or (isinstance(layer, wrappers.DelayObservation) and layer.delay):
        return None
    if not isinstance(layer, gym.ObservationWrapper):
        return inner if passes_on(kind, "", gym.Wrapper.__mro__) else None
    if not passes_on(kind, "", gym.ObservationWrapper.__mro__):
        return None
    if isinstance(layer, wrappers.NormalizeObservation):
        updating, layer.update_running_mean = layer.update_running_mean, False
        observation = layer.observation(inner)
        layer.update_running_mean = updating
        return observation
    return layer.observation(inner)


@lru_cache(256)
def _to_ask(classes: tuple[Any, ...], family: Family) -> tuple[list[int], bool]:
    first = max((place for place, kind in enumerate(classes) if hasattr(kind, "observe")), default=0)
    is_declared = family.observe is not UNKNOWN.observe and not family.is_gymnasiums
    is_pure = hasattr(classes[first], "observe") or is_declared or package_name(classes[0]) == "gymnasium"
    above = [place for place in range(first + 1, len(classes)) if classes[place] not in FROM_MAKE]
    return [first, *above], is_pure and not any(issubclass(classes[place], gym.ObservationWrapper) for place in above)


def layers_to_ask(env: Env) -> tuple[list[Any], bool]:
    """From the outermost that keeps its observation, or else the base; and whether asking surely changes nothing."""
    layers = layers_of(env)
    places, is_harmless = _to_ask(tuple(map(type, layers)), family_of(layers[0]))
    return [layers[place] for place in places], is_harmless


def present_observation(asked: list[Any]) -> Any:
    """What `reset` or `step` last returned, or None."""
    first, *stack = asked
    observation = first.observe() if isinstance(first, gym.Wrapper) else _of_the_base(first)  # type: ignore[attr-defined]
    for layer in stack:
        observation = _through(layer, observation)
    if type(observation) is dict and all(type(part) is np.ndarray for part in observation.values()):
        # A tenth of what `deepcopy` takes, which is as long as a step of the lightest envs.
        return {name: part.copy() for name, part in observation.items()}
    return observation.copy() if type(observation) is np.ndarray else deepcopy(observation)

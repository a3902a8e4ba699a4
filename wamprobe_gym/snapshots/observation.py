"""Rebuilding the present observation through the wrappers, without stepping."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.vector.utils import concatenate, create_empty_array

from wamprobe_gym.snapshots.base import base_observation, journal_of
from wamprobe_gym.snapshots.layers import FROM_MAKE, Env, layers_of


def _through(layer: Any, inner: Any) -> Any:
    if type(layer) in FROM_MAKE:
        return inner
    if callable(getattr(layer, "observe", None)):
        return layer.observe()
    if isinstance(layer, wrappers.FrameStackObservation):
        space = layer.env.observation_space
        scratch: Any = create_empty_array(space, layer.stack_size)
        return concatenate(space, layer.obs_queue, scratch)
    if isinstance(layer, wrappers.MaxAndSkipObservation):
        # Its buffer outlives a reset, so only the step count tells whether the buffer was ever shown.
        clocks = [each for each in layers_of(layer) if isinstance(each, wrappers.TimeLimit)]
        if not clocks:
            return None
        return np.max(layer._obs_buffer, axis=0) if clocks[0]._elapsed_steps else inner
    if inner is None or (isinstance(layer, wrappers.DelayObservation) and layer.delay):
        return None
    if isinstance(layer, wrappers.NormalizeObservation):
        updating, layer.update_running_mean = layer.update_running_mean, False
        observation = layer.observation(inner)
        layer.update_running_mean = updating
        return observation
    if isinstance(layer, gym.ObservationWrapper):
        return layer.observation(inner)
    return inner if layer._observation_space is None else None


def present_observation(env: Env) -> Any:
    """What `reset` or `step` last returned; None where a layer has thrown it away.

    An unknown observation wrapper may change its own state when asked. The caller checks for that.
    """
    base, *stack = layers_of(env)
    observation = base_observation(base, journal_of(env))
    for layer in stack:
        observation = _through(layer, observation)
    if type(observation) is dict and all(type(part) is np.ndarray for part in observation.values()):
        # A tenth of what `deepcopy` takes, which is as long as a step of the lightest envs.
        return {name: part.copy() for name, part in observation.items()}
    return deepcopy(observation)

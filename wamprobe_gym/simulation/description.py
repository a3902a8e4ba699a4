"""Reading a task, a state and a goal off any environment."""

from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import action_shape, require_supported
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.snapshots.layers import Env, layers_of

MAX_STATE_SIZE = 4096


def _is_numeric(base: Env, space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2:
        return not family_of(base).is_picture(base, space)
    try:
        return not isinstance(space, spaces.Text) and space.is_np_flattenable
    except NotImplementedError:
        return False


def _numeric_parts(
    base: Env, space: spaces.Space[Any], path: tuple[Any, ...] = ()
) -> list[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return [part for key, child in children for part in _numeric_parts(base, child, (*path, key))]
    return [(path, space)] if _is_numeric(base, space) else []


class StateReader:
    """The state that metrics compare: the env's own where it has a `task_spec`, else its flattened observation.

    Discrete observations become one-hot, and images and text are left out.
    """

    def __init__(self, env: Env, task: TaskSpec | None = None) -> None:
        self._base: Any = env.unwrapped
        own = getattr(self._base, "task_spec", None)
        self._describes_itself = own is not None
        self._parts = _numeric_parts(self._base, env.observation_space)
        size = len(own.fields) if own else sum(spaces.flatdim(space) for _, space in self._parts)
        if not 0 < size <= MAX_STATE_SIZE:
            raise WamprobeError(
                f"the observations of {type(self._base).__name__} give a state of {size} numbers, and 1 to "
                f"{MAX_STATE_SIZE} are needed: give the env `state` and `task_spec` attributes"
            )
        self.task: TaskSpec = task or _as_wrapped(own, env) or self._default_task(env)
        if not isinstance(self.task, TaskSpec):
            raise WamprobeError(f"task must be a TaskSpec, not {self.task!r}")
        if len(self.task.fields) != size:
            raise WamprobeError(f"the TaskSpec names {len(self.task.fields)} fields, but the state has {size}")
        if self.task.noop is not None and self.task.noop.shape != action_shape(require_supported(env.action_space)):
            raise WamprobeError(f"the TaskSpec's noop {self.task.noop.tolist()} is not in {env.action_space}")

    def _default_task(self, env: Env) -> TaskSpec:
        fields: list[str] = []
        groups = {}
        for path, space in self._parts:
            name, size = "_".join(map(str, path)) or "obs", spaces.flatdim(space)
            groups[name] = range(len(fields), len(fields) + size)
            fields += [f"{name}_{index}" for index in range(size)]
        actions = env.action_space
        has_zero = isinstance(actions, spaces.Box) and (actions.low <= 0).all() and (actions.high >= 0).all()
        return TaskSpec(
            fields,
            groups={f"obs_{name}": indices for name, indices in groups.items()} if len(groups) > 1 else {},
            noop=np.zeros(actions.shape or ()) if has_zero else None,
        )

    def _flattened(self, observation: Any) -> Array:
        pieces: list[Any] = [spaces.flatten(space, reduce(getitem, path, observation)) for path, space in self._parts]
        return np.concatenate(pieces or [[]], dtype=np.float64)

    def state(self, observation: Any) -> Array:
        own = getattr(self._base, "state", None) if self._describes_itself else None
        state = self._flattened(observation) if own is None else np.array(own, dtype=np.float64)
        if state.shape != (len(self.task.fields),):
            raise WamprobeError(
                f"the TaskSpec names {len(self.task.fields)} fields, but the state has shape {state.shape}"
            )
        return state

    def goal(self) -> Array:
        goal = getattr(self._base, "goal", None) if self._describes_itself else None
        return np.zeros(0) if goal is None else np.array(goal, dtype=np.float64).ravel()


def _as_wrapped(task: TaskSpec | None, env: Env) -> TaskSpec | None:
    """Drop what is written in the base env's actions if a wrapper gives actions another meaning."""
    if task is None or env.action_space == env.unwrapped.action_space:
        return task
    changers = [layer for layer in layers_of(env)[1:] if getattr(layer, "_action_space", None) is not None]
    if all(isinstance(layer, gym.wrappers.ClipAction) for layer in changers):
        return task
    return replace(task, noop=None, candidates=None, suites={}, policy=None)


def time_limit_of(env: Env) -> int | None:
    """The episode's length in steps of the outermost wrapper."""
    limit = None
    for layer in layers_of(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            limit = min(layer._max_episode_steps, limit or layer._max_episode_steps)
        elif limit is not None and (repeats := _repeats(layer)) > 1:
            limit = -(-limit // repeats)
    return limit


def _repeats(layer: Any) -> int:
    names = {"MaxAndSkipObservation": "_skip", "RepeatAction": "num_repeats"}
    return int(getattr(layer, names.get(type(layer).__name__, ""), 1))

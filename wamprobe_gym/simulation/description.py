"""Reading a task, a state and a goal off any environment."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import action_shape, has_noop, require_supported
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.envs.families.parts import numbered
from wamprobe_gym.simulation.images import image_places, part_at, parts_of
from wamprobe_gym.snapshots.layers import Env, layers_of

MAX_STATE_SIZE = 4096
IMAGE_BANDS, _BAND_COUNT = "image_bands", 64
_KEEP_THE_NUMBERS = (gym.wrappers.FlattenObservation, gym.wrappers.DtypeObservation)


def _looks_like_an_image(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2


def _is_numeric(base: Env, space: spaces.Space[Any]) -> bool:
    if _looks_like_an_image(space):
        return not family_of(base).is_picture(base, space)
    try:
        return not isinstance(space, spaces.Text) and space.is_np_flattenable
    except NotImplementedError:
        return False


def _rewrites_numbers(env: Env) -> bool:
    """Whether wrappers make other numbers of the env's own. A state model has then learned those."""
    if image_places(env) or any(_looks_like_an_image(space) for _, space in parts_of(env.observation_space)):
        return False
    return any(
        isinstance(layer, gym.ObservationWrapper) or getattr(layer, "_observation_space", None) is not None
        for layer in layers_of(env)[1:]
        if not isinstance(layer, _KEEP_THE_NUMBERS)
    )


class StateReader:
    """The state that metrics compare: the env's own where it has a `task_spec` or a family, else its observation.

    That is flattened. Discrete parts become one-hot, and images and text are left out. Where nothing else is left, the
    mean levels of bands across the image stand in, so that branches can still be told apart.
    """

    def __init__(self, env: Env, task: TaskSpec | None = None) -> None:
        if not isinstance(task, TaskSpec | None):
            raise WamprobeError(f"task must be a TaskSpec, not {task!r}")
        self._base: Any = env.unwrapped
        self._family, self._images = family_of(self._base), image_places(env)
        self._describes_itself = isinstance(spec := getattr(self._base, "task_spec", None), TaskSpec)
        self._parts = [part for part in parts_of(env.observation_space) if _is_numeric(self._base, part[1])]
        if self._images and self._size() > MAX_STATE_SIZE:
            self._parts = [
                part for part in self._parts if not any(part[0] == at[: len(part[0])] for at in self._images)
            ]
        self._has_goal_key = any(place == ("desired_goal",) for place, _ in self._parts)
        own = declared = spec if self._describes_itself else self._family.task(self._base)
        if not isinstance(own, TaskSpec | None):
            raise WamprobeError(f"the family of {type(self._base).__name__} must give a TaskSpec, not {own!r}")
        if own and not self._describes_itself and self._keeps_to_observations(env, task, own):
            own = None
        self._reads_family = own is not None and not self._describes_itself
        size = len(own.fields) if own else self._size() or bool(self._images) * _BAND_COUNT
        if not 0 < size <= MAX_STATE_SIZE:
            raise WamprobeError(
                f"the observations of {type(self._base).__name__} give a state of {size} numbers, and 1 to "
                f"{MAX_STATE_SIZE} are needed: give the env `state` and `task_spec` attributes, or use register_family"
            )
        self.task: TaskSpec = task or _as_wrapped(own, env) or self._default_task(env, declared)
        if len(self.task.fields) != size:
            raise WamprobeError(f"the TaskSpec names {len(self.task.fields)} fields, but the state has {size}")
        shape = action_shape(require_supported(env.action_space)) if has_noop(self.task) else ()
        if self.task.noop is not None and self.task.noop.shape != shape:
            raise WamprobeError(f"the TaskSpec's noop {self.task.noop.tolist()} is not in {env.action_space}")
        if self.task.holding and (len(self.task.holding),) != shape:
            raise WamprobeError(f"the TaskSpec's holding must name one field for each number of {env.action_space}")

    def _size(self) -> int:
        return sum(spaces.flatdim(space) for _, space in self._parts)

    def _keeps_to_observations(self, env: Env, given: TaskSpec | None, familys: TaskSpec) -> bool:
        """Whether the family's state gives way to numbers that wrappers made, or that the user's task names."""
        if given is None:
            return _rewrites_numbers(env)
        return len(given.fields) == self._size() and (_rewrites_numbers(env) or len(familys.fields) != self._size())

    def _default_task(self, env: Env, declared: TaskSpec | None) -> TaskSpec:
        fields: list[str] = []
        groups = {}
        for path, space in self._parts:
            name, size = "_".join(map(str, path)) or "obs", spaces.flatdim(space)
            groups[f"obs_{name}"] = range(len(fields), len(fields) + size)
            fields += numbered(name, size)
        actions = env.action_space
        has_zero = isinstance(actions, spaces.Box) and (actions.low <= 0).all() and (actions.high >= 0).all()
        noop = np.zeros(actions.shape or ()) if has_zero and not (declared and declared.holding) else None
        if not fields:
            fields = numbered(IMAGE_BANDS, _BAND_COUNT)
            return TaskSpec(fields, groups={IMAGE_BANDS: range(len(fields))}, noop=noop)
        return TaskSpec(fields, groups=groups if len(groups) > 1 else {}, noop=noop)

    def _flattened(self, observation: Any) -> Array:
        pieces: list[Any] = [spaces.flatten(space, part_at(observation, path)) for path, space in self._parts]
        if not pieces and self._images:
            image = np.asarray(part_at(observation, self._images[0]), dtype=np.float64)
            pieces = [[part.mean() for part in np.array_split(image.ravel(), _BAND_COUNT)]]
        return np.concatenate(pieces or [[]], dtype=np.float64)

    def state(self, observation: Any) -> Array:
        own = getattr(self._base, "state", None) if self._describes_itself else None
        own = self._family.state(self._base) if self._reads_family else own
        state = self._flattened(observation) if own is None else np.array(own, dtype=np.float64)
        if state.shape != (len(self.task.fields),):
            raise WamprobeError(
                f"the TaskSpec names {len(self.task.fields)} fields, but the state has shape {state.shape}"
            )
        return state

    def goal(self, observation: Any) -> Array:
        goal = getattr(self._base, "goal", None) if self._describes_itself else self._family.goal(self._base)
        goal = observation["desired_goal"] if goal is None and self._has_goal_key else goal
        return np.zeros(0) if goal is None else np.array(goal, dtype=np.float64).ravel()


def _as_wrapped(task: TaskSpec | None, env: Env) -> TaskSpec | None:
    """Drop what is written in the base env's actions if a wrapper gives actions another meaning."""
    if task is None or env.action_space == env.unwrapped.action_space:
        return task
    changers = [layer for layer in layers_of(env)[1:] if getattr(layer, "_action_space", None) is not None]
    if all(isinstance(layer, gym.wrappers.ClipAction) for layer in changers):
        return task
    return replace(task, noop=None, holding=(), candidates=None, suites={}, policy=None)


def time_limit_of(env: Env) -> int | None:
    """The episode's length in steps of the outermost wrapper."""
    limit = family_of(env.unwrapped).time_limit(env.unwrapped)
    for layer in layers_of(env):
        if isinstance(layer, gym.wrappers.TimeLimit):
            limit = min(layer._max_episode_steps, limit or layer._max_episode_steps)
        elif limit is not None and (repeats := _repeats(layer)) > 1:
            limit = -(-limit // repeats)
    return limit


def _repeats(layer: Any) -> int:
    names = {"MaxAndSkipObservation": "_skip", "RepeatAction": "num_repeats", "AtariPreprocessing": "frame_skip"}
    return int(getattr(layer, names.get(type(layer).__name__, ""), 1))

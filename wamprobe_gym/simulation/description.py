"""Reading a task, a state and a goal off any environment."""

import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import MixedBox, action_shape, has_noop
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.native_actions import flat_space
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.envs.families.parts import numbered
from wamprobe_gym.simulation.images import Place, image_places, part_at, parts_of
from wamprobe_gym.simulation.rescaling import rewriters, with_wrapped_actions, with_wrapped_states
from wamprobe_gym.snapshots.layers import Env, layers_of

MAX_STATE_SIZE = 4096
IMAGE_BANDS, _BAND_COUNT = "image_bands", 64
INSTRUCTION_KEYS = ("mission", "instruction")
_SMALLEST_PICTURE = 16
Parts = list[tuple[Place, Any]]


def _is_byte_grid(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2


def _is_picture(base: Env, space: Any) -> bool:
    """A board of cell codes is small, or its codes stop short of 255."""
    has_levels = _is_byte_grid(space) and space.high.max() == 255 and sorted(space.shape)[-2] >= _SMALLEST_PICTURE
    return bool(has_levels and family_of(base).is_picture(base, space))


def _is_flattenable(space: spaces.Space[Any]) -> bool:
    try:
        return not isinstance(space, spaces.Text) and space.is_np_flattenable
    except NotImplementedError:
        return False


def _numbers(space: spaces.Space[Any], part: Any) -> Any:
    """An env may give fractions though its space declares whole numbers."""
    return np.ravel(part) if isinstance(space, spaces.Box) and space.dtype.kind in "iu" else spaces.flatten(space, part)


def _size(parts: Parts) -> int:
    return sum(spaces.flatdim(space) for _, space in parts)


def _stacks(layer: Env) -> bool:
    return isinstance(layer, gym.wrappers.FrameStackObservation)


def _name(place: Place) -> str:
    return "_".join(map(str, place)) or "obs"


def _zero_action(base: Env) -> Array | None:
    """Zero does nothing wherever actions are forces or moves."""
    try:
        space = flat_space(base.action_space)
    except WamprobeError:
        return None
    is_amounts = isinstance(space, spaces.Box) and not (isinstance(space, MixedBox) and space.one_hot)
    has_zero = is_amounts and (space.low <= 0).all() and (space.high >= 0).all()  # type: ignore[union-attr]
    return np.zeros(space.shape or ()) if has_zero and family_of(base).zero_holds_still(base) else None


class StateReader:
    """The state that metrics compare: the env's own where it has a `task_spec` or a family, else its observation.

    That is flattened. Discrete parts become one-hot, and pictures and text are left out, with a warning. Where nothing
    else is left, the levels of bands across the picture stand in, so that branches can still be told apart.
    """

    def __init__(self, env: Env, task: TaskSpec | None = None, *, statistics_move: bool = False) -> None:
        if not isinstance(task, TaskSpec | None):
            raise WamprobeError(f"task must be a TaskSpec, not {task!r}")
        self._base: Any = env.unwrapped
        self._family, self._images = family_of(self._base), image_places(env)
        self._describes_itself = isinstance(spec := getattr(self._base, "task_spec", None), TaskSpec)
        self._parts, space = self._numeric_parts(env, task), flat_space(env.action_space)
        self._has_goal_key = any(place == ("desired_goal",) for place, _ in self._parts)
        own = declared = spec if self._describes_itself else self._family.task(self._base)
        if not isinstance(own, TaskSpec | None):
            raise WamprobeError(f"the family of {type(self._base).__name__} must give a TaskSpec, not {own!r}")
        self._reads_family = own is not None and not self._describes_itself
        if own and self._reads_family and self._keeps_to_observations(env, task, own):
            self._reads_family = False
            own = (
                None
                if task or len(own.fields) != _size(self._parts)
                else with_wrapped_states(own, env, statistics_move=statistics_move)
            )
        size = len(own.fields) if own else _size(self._parts) or bool(self._images) * _BAND_COUNT
        if not 0 < size <= MAX_STATE_SIZE:
            raise WamprobeError(
                f"the observations of {type(self._base).__name__} give a state of {size} numbers, and 1 to "
                f"{MAX_STATE_SIZE} are needed: give the env `state` and `task_spec` attributes, or use register_family"
            )
        self.reads_observations = not (self._reads_family or self._describes_itself)
        self.guesses_noop = not (task or declared) and not self._family.classes
        self.task: TaskSpec = task or with_wrapped_actions(own or self._default_task(env, declared), env)
        if len(self.task.fields) != size:
            raise WamprobeError(f"the TaskSpec names {len(self.task.fields)} fields, but the state has {size}")
        shape = action_shape(space) if has_noop(self.task) else ()
        if self.task.noop is not None and self.task.noop.shape != shape:
            raise WamprobeError(f"the TaskSpec's noop {self.task.noop.tolist()} is not in {env.action_space}")
        if self.task.holding and (len(self.task.holding),) != shape:
            raise WamprobeError(f"the TaskSpec's holding must name one field for each number of {env.action_space}")

    def _numeric_parts(self, env: Env, task: TaskSpec | None) -> Parts:
        """As many as fit; or as many as the user's task names."""
        for place, space in parts_of(env.observation_space):
            if isinstance(space, spaces.Sequence | spaces.Graph):
                raise WamprobeError(
                    f"the observation's {_name(place)!r} is a {type(space).__name__}, whose size varies: pad it to one "
                    "size in a wrapper, or leave it out with FilterObservation"
                )
        numeric = [part for part in parts_of(env.observation_space) if _is_flattenable(part[1]) and _size([part])]
        unpictured = [part for part in numeric if not _is_picture(self._base, part[1])]
        ungridded = [
            part for part in unpictured if not (_is_byte_grid(part[1]) and self._family.is_picture(self._base, part[1]))
        ]
        unseen = [part for part in ungridded if not any(part[0] == at[: len(part[0])] for at in self._images)]
        fitting = [parts for parts in (unpictured, ungridded, unseen) if _size(parts) <= MAX_STATE_SIZE] or [unseen]
        named = (parts for parts in fitting if task and (_size(parts) or _BAND_COUNT) == len(task.fields))
        return next(named, fitting[0])

    def _keeps_to_observations(self, env: Env, given: TaskSpec | None, familys: TaskSpec) -> bool:
        """Whether the family's state gives way to numbers that wrappers made, which a state model has then learned, or
        to those that the user's task names."""
        shows_grids = self._images or any(_is_byte_grid(space) for _, space in parts_of(env.observation_space))
        is_rewritten, size = bool(rewriters(env)) and not shows_grids, _size(self._parts)
        return (
            is_rewritten
            if given is None
            else len(given.fields) == size and (is_rewritten or len(familys.fields) != size)
        )

    def _default_task(self, env: Env, declared: TaskSpec | None) -> TaskSpec:
        fields: list[str] = []
        groups, parts = {}, list[tuple[int, ...]]()
        for path, space in self._parts:
            name, size = _name(path), spaces.flatdim(space)
            groups[f"obs_{name}"] = range(len(fields), len(fields) + size)
            # The numbers of a one-hot part, or of a board, make sense only together.
            is_listed = isinstance(space, spaces.Box) and len(space.shape) < 2 + any(map(_stacks, layers_of(env)))
            own = groups[f"obs_{name}"]
            parts += [(index,) for index in own] if is_listed else [tuple(own)]
            fields += numbered(name, size)
        noop = declared.noop if declared else _zero_action(self._base)
        if not fields:
            return TaskSpec(numbered("band", _BAND_COUNT), groups={IMAGE_BANDS: range(_BAND_COUNT)}, noop=noop)
        kept = [place for place, _ in self._parts]
        for place, space in parts_of(env.observation_space):
            if place not in kept and place[-1] not in INSTRUCTION_KEYS and 0 not in (space.shape or ()):
                warnings.warn(
                    f"the observation's {_name(place)!r} is a picture, text or too large, so the state leaves it out: "
                    "a model gets it, and only a model of frames is judged on it",
                    stacklevel=2,
                )
        is_the_envs = len(fields) == _size(
            [((), self._base.observation_space)] * _is_flattenable(self._base.observation_space)
        )
        fixed = set(self._family.fixed(self._base) if is_the_envs else ())
        parts = [part for part in parts if not fixed.issuperset(part)]
        return TaskSpec(fields, groups=groups if len(groups) > 1 else {}, noop=noop, moving_parts=parts)

    def _bands(self, observation: Any) -> list[float]:
        bands = np.array_split(np.asarray(part_at(observation, self._images[0]), dtype=np.float64).ravel(), _BAND_COUNT)
        # Weights make a move along a band show. Logs of version 2 have none, and other names for these fields.
        slope = 0.0 if self.task.fields[0].startswith(IMAGE_BANDS) else 0.5
        return [(band * np.linspace(1 - slope, 1 + slope, len(band))).mean() for band in bands]

    def _flattened(self, observation: Any) -> Array:
        pieces: list[Any] = [_numbers(space, part_at(observation, path)) for path, space in self._parts]
        state = np.concatenate(pieces or [self._bands(observation) if self._images else []], dtype=np.float64)
        if (units := self.task.units) is None or not units.state_scale:
            return state
        # The score needs the true number where a wrapper has clipped it.
        true = units.wrapped_states(np.asarray(self._family.state(self._base), dtype=np.float64))
        return np.where(np.isclose(state, true, rtol=1e-3, atol=1e-3), state, true)

    def state(self, observation: Any) -> Array:
        own = getattr(self._base, "state", None) if self._describes_itself else None
        own = self._family.state(self._base) if self._reads_family else own
        state = self._flattened(observation) if own is None else np.array(own, dtype=np.float64)
        if state.shape != (len(self.task.fields),):
            raise WamprobeError(
                f"the TaskSpec names {len(self.task.fields)} fields, but the state has shape {state.shape}"
            )
        return state

    @cached_property
    def bare_state(self) -> tuple[Callable[[Any], Any] | None, Any]:
        """The quickest way from the base env's observation to the state, if one is needed; and a type to hold it."""
        space = self._base.observation_space
        is_whole = self.reads_observations and len(self._parts) == 1 and self._parts[0][0] == () and not self.task.units
        if is_whole and type(space) is spaces.Box and len(space.shape) == 1 and space.dtype.kind == "f":
            return None, space.dtype
        if self._reads_family and self._family.state_in is not None:
            return partial(self._family.state_in, self._base), np.float64
        return self.state, np.float64

    def goal(self, observation: Any) -> Array:
        goal = getattr(self._base, "goal", None) if self._describes_itself else self._family.goal(self._base)
        goal = observation["desired_goal"] if goal is None and self._has_goal_key else goal
        return np.zeros(0) if goal is None else np.array(goal, dtype=np.float64).ravel()

    def instruction(self, observation: Any, info: dict[str, Any]) -> str | None:
        """This episode's own, where the task has no fixed one."""
        holders = (observation if isinstance(observation, dict) else {}, info)
        said = (holder[key] for holder in holders for key in INSTRUCTION_KEYS if isinstance(holder.get(key), str))
        return None if self.task.instruction else next(said, None) or self._family.instruction(self._base)


def time_limit_of(env: Env) -> int | None:
    """The most steps that an episode can have, in those of the outermost wrapper."""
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

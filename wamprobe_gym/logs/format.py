"""The branch log on disk: its manifest."""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pydantic import Field

from wamprobe_gym.core.actions import ActionSpace, MixedBox, extremes
from wamprobe_gym.core.arrays import Nest
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.limits import MAX_CONTEXTS
from wamprobe_gym.core.reach import Approach, Reach, Target
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, in_units
from wamprobe_gym.core.units import InOwnUnits, Units
from wamprobe_gym.logs.origin import Origin, completed_task
from wamprobe_gym.storage.documents import Document, DocumentPart

MANIFEST = "manifest.json"
FRAME_ARRAYS = ("frames", "goal_image", "future_frames")
FUNCTIONS = ("visible", "score", "success", "solved", "guidance", "fewest_steps", "candidates", "policy", "suites")
"""The parts of a `TaskSpec` that are code, which a file can't hold."""


Targets = list[tuple[tuple[int, ...], tuple[int, ...], float]]


def _targets_of(function: Any, method: Any) -> Targets | None:
    return list(function.__self__.targets) if getattr(function, "__func__", None) is method else None


class TaskDescription(DocumentPart):
    """The data of a `TaskSpec`."""

    fields: list[str]
    groups: dict[str, list[int]]
    secondary: list[str]
    resolution: dict[str, float]
    noop: list[float] | int | None
    horizon: int
    history: int
    instruction: str
    # Null in version 1.
    angles: list[int] | None = None
    quaternions: list[list[int]] | None = None
    costly: bool | None = None
    holding: list[int] | None = None
    tolerance: dict[str, float] | None = None
    # Functions that are data: what must come near the goal, and what the effector is guided to.
    score: Targets | None = None
    success: Targets | None = None
    guidance: tuple[list[int], list[int]] | None = None
    # Under wrappers that rescale: the scale and offset of the states, and of the actions.
    units: tuple[list[float], list[float], list[float], list[float]] | None = None
    goal_is_a_state: bool = False
    moving_parts: list[list[int]] | None = None

    @classmethod
    def of(cls, task: TaskSpec) -> "TaskDescription":
        values = {name: getattr(task, name, None) for name in cls.model_fields}
        values["goal_is_a_state"] = getattr(task.score, "goal_is_a_state", False)
        values |= {name: each.function for name, each in values.items() if isinstance(each, InOwnUnits)}
        values |= {name: _targets_of(values[name], getattr(Reach, name)) for name in ("score", "success")}
        values["guidance"] = astuple(values["guidance"]) if isinstance(values["guidance"], Approach) else None
        return cls.model_validate(values | {"noop": None if task.noop is None else task.noop.tolist()})

    def task(self) -> TaskSpec:
        task = TaskSpec(**self.model_dump(exclude_none=True, exclude={*FUNCTIONS, "units", "goal_is_a_state"}))
        functions: dict[str, Any] = {
            name: getattr(Reach.of(task, [Target(*each) for each in targets]), name)
            for name, targets in (("score", self.score), ("success", self.success))
            if targets
        }
        guidance, units = (
            self.guidance and Approach(*map(tuple, self.guidance)),
            self.units and Units(*map(tuple, self.units)),
        )
        return in_units(
            replace(task, **functions, guidance=guidance, units=units), goal_is_a_state=self.goal_is_a_state
        )


def _is_same_code(first: Any, second: Any) -> bool:
    """Whether two functions are one, bound to equal objects. Pickling is only the means to compare those."""
    if type(first) is not type(second) or getattr(first, "__func__", None) is not getattr(second, "__func__", None):
        return False
    try:
        return pickle.dumps(first) == pickle.dumps(second)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


class SpaceDescription(DocumentPart):
    """A Box's bounds, null where there is none, or the first and last choices of a Discrete or MultiDiscrete space."""

    discrete: bool
    several: bool = False  # MultiDiscrete
    low: list[float | None] = Field(min_length=1)
    high: list[float | None] = Field(min_length=1)
    whole: list[int] = Field(default_factory=list)  # of a Box, the places of whole numbers
    one_hot: list[tuple[int, int]] = Field(default_factory=list)  # and the start and end of each one-hot choice

    @classmethod
    def of(cls, space: ActionSpace) -> "SpaceDescription":
        if not isinstance(space, spaces.Box):
            first, last = (np.atleast_1d(side).tolist() for side in extremes(space))
            return cls(discrete=True, several=isinstance(space, spaces.MultiDiscrete), low=first, high=last)
        low, high = ([v if np.isfinite(v) else None for v in side.tolist()] for side in (space.low, space.high))
        mixed = {"whole": space.whole, "one_hot": space.one_hot} if isinstance(space, MixedBox) else {}
        return cls.model_validate({"discrete": False, "low": low, "high": high, **mixed})

    def space(self) -> ActionSpace:
        low = np.array([-np.inf if value is None else value for value in self.low])
        high = np.array([np.inf if value is None else value for value in self.high])
        if self.several:
            return spaces.MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
        if self.discrete:
            return spaces.Discrete(int(high[0] - low[0]) + 1, start=int(low[0]))
        if self.whole or self.one_hot:
            return MixedBox(low, high, self.whole, self.one_hot)
        return spaces.Box(low, high, dtype=np.float64)


class LogHeader(DocumentPart):
    """What all shards of a log share."""

    origin: Origin
    task: TaskDescription
    own_task: bool = False  # version 1 only: every function is the env's
    own_functions: list[str] = Field(default_factory=list)  # these are the env's, and are looked up by its id
    other_functions: list[str] = Field(default_factory=list)  # these were the user's, and can't be stored
    scored: bool
    hides_fields: bool
    action_space: SpaceDescription
    observation_layout: Any  # array names, nested as the observation is; a list stands for a tuple

    @classmethod
    def of(cls, task: TaskSpec, origin: Origin, space: ActionSpace, starts: StateBatch, *, scored: bool) -> "LogHeader":
        description = TaskDescription.of(task)
        present, own = (
            [name for name in FUNCTIONS if getattr(task, name) and not getattr(description, name, None)],
            [],
        )
        with suppress(WamprobeError):
            envs = completed_task(description.task(), origin)
            own = [name for name in present if _is_same_code(getattr(task, name), getattr(envs, name))]
        return cls(
            origin=origin,
            task=description,
            own_functions=own,
            other_functions=[name for name in present if name not in own],
            scored=scored,
            hides_fields=task.visible is not None,
            action_space=SpaceDescription.of(space),
            observation_layout=_layout(starts.observations, "observations"),
        )

    def task_spec(self) -> TaskSpec:
        """What the log was judged by stays as it was recorded; only the functions come from today's code."""
        stored, wanted = self.task.task(), self.own_functions
        if self.own_task:
            absent = {"visible": not self.hides_fields, "score": not self.scored}
            wanted = [name for name in (*FUNCTIONS, "angles", "quaternions", "costly") if not absent.get(name)]
        if not wanted:
            return stored
        envs = completed_task(stored, self.origin)
        return replace(stored, **{name: getattr(envs, name) for name in vars(stored) if name in wanted})


class StoredFile(DocumentPart):
    path: str
    bytes: int
    sha256: str


class Shard(DocumentPart):
    contexts: int = Field(ge=1, le=MAX_CONTEXTS)
    inputs: StoredFile
    truth: StoredFile


class StoredView(DocumentPart):
    image_size: tuple[int, int]
    cameras: list[str]

    def view(self) -> View:
        return View(self.image_size, tuple(self.cameras))


class LogManifest(Document):
    """`manifest.json` of a branch log."""

    FORMAT: ClassVar[str] = "wamprobe-gym/branch-log"
    VERSION: ClassVar[int] = 3

    header: LogHeader
    fingerprint: str
    frames: StoredView | None
    shards: list[Shard] = Field(min_length=1)


def _layout(nest: Nest, name: str) -> Any:
    if isinstance(nest, Mapping):
        return {str(key): _layout(part, f"{name}.{key}") for key, part in nest.items()}
    return [_layout(part, f"{name}.{index}") for index, part in enumerate(nest)] if isinstance(nest, tuple) else name

"""What a planar task defines: pure functions of columns.

A state is a named tuple with one column per field. A column is a Python float for a single env, where NumPy's overhead
would dominate, and an array of any shape otherwise. Both go through the same function and the same IEEE
operations, so they agree bit for bit.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.planar.appearance import Appearance

if TYPE_CHECKING:
    from wamprobe_gym.envs.planar.canvas import Canvas

Columns = Any  # a sequence of floats, or of arrays that broadcast together


@dataclass(frozen=True, slots=True)
class Maths:
    """The few operations that floats and arrays spell differently."""

    length: Callable[[Any, Any], Any]
    maximum: Callable[[Any, Any], Any]
    clip: Callable[[Any, float], Any]  # to ± the bound
    where: Callable[[Any, Any, Any], Any]


FLOATS = Maths(
    lambda x, y: math.sqrt(x * x + y * y),
    lambda first, second: second if second > first else first,
    lambda value, bound: bound if value > bound else -bound if value < -bound else value,
    lambda condition, yes, no: yes if condition else no,
)
ARRAYS = Maths(
    lambda x, y: np.sqrt(x * x + y * y),
    np.maximum,
    lambda value, bound: np.asarray(value).clip(-bound, bound),
    np.where,
)


@dataclass(frozen=True)
class Physics:
    """The parameters that every task has. A task adds its own, and gives the defaults."""

    arena: float  # positions are clipped to ± this
    speed: float  # the effector's move under a unit action


class Point(NamedTuple):
    x: Any
    y: Any


class Manipulation(NamedTuple):
    effector_x: Any
    effector_y: Any
    object_x: Any
    object_y: Any
    closed: Any = 0.0
    attached: Any = 0.0
    in_contact: Any = 0.0


MANIPULATION_GROUPS = {"effector": (0, 1), "object": (2, 3), "flags": (4, 5, 6)}
COMPASS = ((0.0, 0.0), (1.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (0.0, -1.0))


def columns(array: Array) -> Columns:
    return [array[..., index] for index in range(array.shape[-1])]


def assemble(parts: Columns, shape: tuple[int, ...]) -> Array:
    """Columns as one array `[*shape, len(parts)]`."""
    array = np.empty((*shape, len(parts)))
    for index, part in enumerate(parts):
        array[..., index] = part
    return array


def between(uniform: Array, low: float, high: float) -> Array:
    return low + (high - low) * uniform


def toward(dx: Array, dy: Array, speed: float) -> tuple[Array, Array]:
    """The action that covers as much of (dx, dy) as one step can, in a straight line."""
    scale = np.maximum(np.maximum(np.abs(dx), np.abs(dy)), speed)
    return dx / scale, dy / scale


def to_object(state: Any) -> tuple[Any, Any]:
    return state.object_x - state.effector_x, state.object_y - state.effector_y


class Rules(ABC):
    """One task's rules under its physics. States come as its `State`, and goals as a `Point`."""

    State: ClassVar[Any]  # a named tuple
    default_physics: ClassVar[Physics]
    groups: ClassVar[Mapping[str, Sequence[int]]]
    secondary: ClassVar[Sequence[str]] = ()
    instruction: ClassVar[str]
    phases: ClassVar[Sequence[str]]
    constant_candidates: ClassVar[Sequence[Sequence[float]]] = COMPASS  # the no-op first
    isotropic: ClassVar[bool] = False  # whether a turned layout is as likely as the original
    mirror: ClassVar[Sequence[float]] = (-1.0, -1.0)  # times an action, what suits the mirrored layout
    goal_size: ClassVar[int] = 2
    layout_draws: ClassVar[int]
    horizon: ClassVar[int]
    history: ClassVar[int] = 1

    def __init__(self, arena: float | None = None) -> None:
        if arena is not None and not (isinstance(arena, Real) and 0 < arena < math.inf):
            raise WamprobeError(f"arena must be a positive number, not {arena!r}")
        self.physics: Any = self.default_physics if arena is None else replace(self.default_physics, arena=float(arena))
        self.appearance = Appearance()
        self.fields: Sequence[str] = self.State._fields
        self.action_size = len(self.constant_candidates[0])

    def changed(self, values: Mapping[str, Any]) -> Self:
        """A copy with those of `values` that are its physics or appearance. Each may be a column."""
        other = copy(self)
        other.physics, other.appearance = (
            replace(part, **{name: value for name, value in values.items() if name in vars(part)})
            for part in (self.physics, self.appearance)
        )
        return other

    def state_of(self, states: Array) -> Any:
        return self.State(*columns(states)[: len(self.fields)])

    def named(self, states: Array, goals: Array) -> tuple[Any, Any]:
        """Arrays `[..., D]` and `[..., G]` as the state and the goal that the other methods take."""
        return self.state_of(states), Point(*columns(goals)) if self.goal_size else ()

    def named_floats(self, state: Sequence[float], goal: Sequence[float]) -> tuple[Any, Any]:
        return self.State(*state), Point(*goal) if self.goal_size else ()

    @abstractmethod
    def move(self, maths: Maths, state: Columns, action: Columns) -> Columns:
        """The dynamics: the next state, for an action within [-1, 1]."""

    @abstractmethod
    def score(self, maths: Maths, state: Columns, goal: Columns) -> Any: ...

    @abstractmethod
    def success(self, maths: Maths, state: Columns, goal: Columns) -> Any: ...

    @abstractmethod
    def guidance(self, state: Columns, goal: Columns) -> Any: ...

    @abstractmethod
    def solved(self, state: Columns, goal: Columns) -> Columns:
        """The state with the task done."""

    @abstractmethod
    def layout(self, uniform: Columns) -> tuple[Columns, Columns]:
        """A solvable, unsolved state and goal, from `layout_draws` numbers in [0, 1)."""

    @abstractmethod
    def expert(self, state: Columns, goal: Columns) -> Columns:
        """A scripted action that solves the task."""

    @abstractmethod
    def phase(self, state: Columns, goal: Columns) -> Any:
        """An index into `phases`, or -1 where the state makes no fair context."""

    @abstractmethod
    def paint(self, canvas: Canvas, state: Columns, goal: Columns) -> None: ...

    def visible(self, state: Columns) -> Columns | None:
        """Whether each field can be seen; None where all always can."""
        return None

    def bounds(self) -> Array:
        """The lowest and highest value of each field, `[2, D]`."""
        limits = np.array([[-self.physics.arena], [self.physics.arena]]).repeat(len(self.fields), axis=1)
        limits[:, list(self.groups.get("flags", ()))] = [[0.0], [1.0]]
        return limits

    def moved(self, maths: Maths, x: Any, y: Any, action: Columns) -> tuple[Any, Any]:
        """Where an action takes the effector."""
        arena, speed = self.physics.arena, self.physics.speed
        return maths.clip(x + speed * action[0], arena), maths.clip(y + speed * action[1], arena)

    def step(self, maths: Maths, state: Columns, action: Columns) -> Columns:
        return self.move(maths, state, [maths.clip(part, 1.0) for part in action])

    def observe(self, maths: Maths, state: Columns, goal: Columns) -> Columns:
        """The flat observation: the state as it can be seen, then the goal."""
        if (visible := self.visible(state)) is not None:
            state = tuple(maths.where(seen, value, 0.0) for seen, value in zip(visible, state, strict=True))
        return state + goal  # joins the two tuples, which is faster than unpacking them

    def random_starts(self, uniform: Array) -> tuple[Array, Array]:
        """States `[N, D]` and goals `[N, G]` from `uniform[N, layout_draws]`."""
        state, goal = (assemble(part, uniform.shape[:1]) for part in self.layout(columns(uniform)))
        return state.clip(*self.bounds()), goal.clip(-self.physics.arena, self.physics.arena)


class CalibratedRules(Rules):
    """A task that has a `reference` suite."""

    @abstractmethod
    def reference_layout(self, uniform: Columns, best: Columns, horizon: int) -> tuple[Columns, Columns]:
        """A state and goal for which the constant action `best` is the best candidate."""

    @abstractmethod
    def reference_reach(self, horizon: int) -> Any:
        """The farthest from the centre that anything gets in the reference suite."""

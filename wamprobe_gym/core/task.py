"""Everything that the evaluators know of a task."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, read_only, sealed_copy
from wamprobe_gym.core.errors import WamprobeError, one_line, require_choice, require_count
from wamprobe_gym.core.limits import MAX_HISTORY, MAX_HORIZON
from wamprobe_gym.core.model import ActionPredictorAdapter
from wamprobe_gym.core.suite import Suite
from wamprobe_gym.core.units import InOwnUnits, Units

StateFunction = Callable[[Array, Array], Array]
DEFAULT_HISTORY = 4
DEFAULT_RESOLUTION = 1e-5
FLAGS = "flags"


@dataclass(frozen=True, eq=False)
class TaskSpec:
    """A task's state layout and how to judge it. Only `fields` is required.

    The functions are pure and take `states[..., D]` with a `goal[..., G]` that broadcasts against them, so
    that they judge predicted and true states alike.

    Attributes:
        fields: A name for each of the state's D numbers.
        groups: Named parts of the state, as indices. Errors are reported per group. `"object"` also gets the
            phantom and missed motion metrics; `"flags"` holds no positions and raises no findings.
        secondary: Groups that stay out of whole-state metrics and findings, such as velocities.
        moving_parts: Lists of indices. A verdict is "no fault found" only if actions moved each, and the default
            contexts seek to. By default they are the groups of positions, and each field that is in no group.
        angles: Indices of fields in radians, which are compared modulo 2π.
        quaternions: Four indices for each quaternion, so that q and −q count as one rotation.
        resolution: For each group, for the whole `"state"` and for `"returns"`, the difference below which
            two values count as equal. The default is 1e-5.
        visible: `states -> bool[..., D]`, the fields that a model may see. The others reach it as 0.
        tolerance: How near a group, a field or the whole `"state"` must come to a goal's, in the `goals` suite. A
            key such as `"effector+object"` takes several as one distance.
        noop: The action that does nothing.
        holding: In place of `noop`, where actions are positions: the indices of the fields whose present values,
            as an action, hold still.
        horizon: The default number of steps in a branch.
        history: How many steps of history a model gets unless it asks for another number.
        candidates: `horizon -> actions[K, H, A]`, the branches of a fork that names none.
        score: Higher is better. A branch's return is the score of its last state; with no `score`, it is the
            summed reward.
        success: Whether a state solves the task.
        guidance: A shaping term that sampling planners add to the score. It never enters a metric.
        solved: `(states, goal) -> states` with the task done, which is drawn as the goal image.
        fewest_steps: How few actions reach success from a state. With it, closed loop reports SPL.
        instruction: The task in words.
        policy: Proposes action chunks, among which closed loop then chooses by default.
        costly: Whether simulating is slow. Closed loop then plays few episodes, and has no default planner but the
            choice among a policy's chunks.
        suites: The built-in ways to choose contexts and candidates, by name.
        units: Filled in for you under wrappers that rescale a family's states or actions.
    """

    fields: Sequence[str]
    _: KW_ONLY
    groups: Mapping[str, Sequence[int]] = field(default_factory=dict)
    secondary: Sequence[str] = ()
    moving_parts: Sequence[Sequence[int]] | None = None
    angles: Sequence[int] = ()
    quaternions: Sequence[Sequence[int]] = ()
    resolution: Mapping[str, float] = field(default_factory=dict)
    visible: Callable[[Array], Array] | None = None
    tolerance: Mapping[str, float] = field(default_factory=dict)
    noop: Any = None
    holding: Sequence[int] = ()
    horizon: int = 5
    history: int = 1
    candidates: Callable[[int], Array] | None = None
    score: StateFunction | None = None
    success: StateFunction | None = None
    guidance: StateFunction | None = None
    solved: StateFunction | None = None
    fewest_steps: StateFunction | None = None
    instruction: str = ""
    policy: ActionPredictorAdapter | None = None
    costly: bool = False
    suites: Mapping[str, Suite] = field(default_factory=dict, repr=False)
    units: Units | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        fields = tuple(self.fields)
        if isinstance(self.fields, str) or not fields or len(set(fields)) != len(fields):
            raise WamprobeError("a TaskSpec's fields must be a list of distinct names, one for each number")
        groups = {name: _indices(f"group {name!r}", indices, fields) for name, indices in self.groups.items()}
        angles = _indices("angles", self.angles, fields)
        quaternions = tuple(_indices("each of quaternions", indices, fields) for indices in self.quaternions)
        parts = [_indices("each of moving_parts", indices, fields) for indices in self.moving_parts or ()]
        rotating = [*angles, *(index for indices in quaternions for index in indices)]
        if any(len(indices) != 4 for indices in quaternions) or len(set(rotating)) != len(rotating):
            raise WamprobeError("each quaternion has four fields, and no field is in two angles or quaternions")
        for name, indices in groups.items():
            if not indices or name in ("", "state", "returns", "frames", "latents"):
                raise WamprobeError(f"group {name!r} is empty or has a reserved name")
        for name in self.secondary:
            require_choice("secondary group", name, groups)
        for name, value in self.resolution.items():
            require_choice("resolution key", name, [*groups, "state", "returns"])
            if not 0 <= value < np.inf:
                raise WamprobeError(f"the resolution of {name!r} must be finite and not negative")
        for name, value in self.tolerance.items():
            if not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise WamprobeError(f"the tolerance of {name!r} must be finite and above 0")
        if (holding := _indices("holding", self.holding, fields)) and self.noop is not None:
            raise WamprobeError("a TaskSpec has a noop or holding, not both")
        require_count("horizon", self.horizon, MAX_HORIZON)
        require_count("history", self.history, MAX_HISTORY)

        primary = [self.resolution.get(name, DEFAULT_RESOLUTION) for name in groups if name not in self.secondary]
        defaults = dict.fromkeys([*groups, "returns"], DEFAULT_RESOLUTION)
        defaults["state"] = min(primary, default=DEFAULT_RESOLUTION)
        normalised = {
            "fields": fields,
            "groups": groups,
            "secondary": tuple(self.secondary),
            "moving_parts": None if self.moving_parts is None else tuple(filter(None, parts)),
            "angles": angles,
            "holding": holding,
            "tolerance": {name: float(value) for name, value in self.tolerance.items()},
            "quaternions": quaternions,
            "resolution": defaults | {name: float(value) for name, value in self.resolution.items()},
            "noop": None if self.noop is None else sealed_copy(np.asarray(self.noop)),
        }
        for name, normal_form in normalised.items():
            object.__setattr__(self, name, normal_form)
        for name in self.tolerance:
            named_fields(self, name)
        if not whole_state(self):
            raise WamprobeError("every field is in a secondary group, which leaves no state to judge")


def _indices(label: str, given: Any, fields: Sequence[str]) -> tuple[int, ...]:
    if not isinstance(given, Iterable):
        raise WamprobeError(f"{label} must be a list of indices, not {given!r}")
    return tuple(require_count(f"an index of {label}", index, len(fields) - 1, 0) for index in given)


def in_units(task: TaskSpec, *, goal_is_a_state: bool = False) -> TaskSpec:
    """With its functions, which are of the env's own numbers, made to take those of `task.units`."""
    if task.units is None or not task.units.state_scale:
        return task
    own = {name: getattr(task, name) for name in ("score", "success", "guidance")}
    bare = {name: each for name, each in own.items() if each is not None and not isinstance(each, InOwnUnits)}
    wrapped: dict[str, Any] = {name: InOwnUnits(each, task.units, goal_is_a_state) for name, each in bare.items()}
    return replace(task, **wrapped)


def named_fields(task: TaskSpec, name: str) -> tuple[int, ...]:
    """The indices of the whole "state", of a group, of a field, or of several joined by +."""
    known = {"state": whole_state(task), **task.groups}
    known = {each: (index,) for index, each in enumerate(task.fields)} | known
    parts = [name] if name in known else name.split("+")
    for part in parts:
        require_choice("group or field", part, known)
    return tuple(index for part in parts for index in known[part])


def whole_state(task: TaskSpec, *, flags: bool = True) -> tuple[int, ...]:
    """The indices that whole-state metrics compare; without `flags`, the positions among them."""
    left_out = [*task.secondary, *([] if flags else [FLAGS])]
    excluded = {index for name in left_out for index in task.groups.get(name, ())}
    return tuple(index for index in range(len(task.fields)) if index not in excluded)


def position_groups(task: TaskSpec) -> list[str]:
    return [name for name in task.groups if name != FLAGS and name not in task.secondary]


def conceal(task: TaskSpec, states: Array) -> Array:
    """`states` as a model may see them."""
    return states if task.visible is None else np.where(task.visible(read_only(states)), states, 0.0)


def judge(function: StateFunction, states: Array, goal: Array, name: str = "") -> Array:
    """Apply one of a task's functions to `states[N, ..., D]`, each row with its own `goal[N, G]`."""
    goal = goal.reshape(len(goal), *[1] * (states.ndim - 2), goal.shape[-1])
    name = name or f"the task's {getattr(function, '__name__', 'function')}"
    try:
        values = np.asarray(function(read_only(states), read_only(goal)))
    except Exception as error:
        raise WamprobeError(f"{name} failed on states of shape {list(states.shape)}: {one_line(error)}") from error
    if values.shape != states.shape[:-1]:
        raise WamprobeError(
            f"{name} must give one value for each state, shape {list(states.shape[:-1])}, not "
            f"{list(values.shape)}; index fields as states[..., i]"
        )
    if not np.isfinite(values).all():
        raise WamprobeError(f"{name} gave a value that is not finite")
    return values

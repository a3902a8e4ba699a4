"""Tasks that are solved by bringing parts of the state near a goal. They are data, so a file can hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.task import TaskSpec, in_units, named_fields


class Target(NamedTuple):
    fields: tuple[int, ...]
    goal: tuple[int, ...]  # where the goal vector has their wanted values; none if those are 0
    within: float


@dataclass(frozen=True)
class Reach:
    layout: TaskSpec  # says which fields are rotations
    targets: tuple[Target, ...]

    @classmethod
    def of(cls, task: TaskSpec, targets: Sequence[Target]) -> "Reach":
        return cls(TaskSpec(task.fields, angles=task.angles, quaternions=task.quaternions), tuple(targets))

    def distances(self, states: Array, goal: Array) -> Array:
        """`[..., targets]`."""
        wanted = np.array(states, dtype=np.float64)
        for each in self.targets:
            wanted[..., list(each.fields)] = goal[..., list(each.goal)] if each.goal else 0.0
        gap = difference(self.layout, states, wanted)
        return np.stack([length(gap[..., list(each.fields)]) for each in self.targets], axis=-1)

    def score(self, states: Array, goal: Array) -> Array:
        """Minus the distance. Further targets are weighed by their tolerances, in the units of the first."""
        return -length(self.distances(states, goal) * [self.targets[0].within / each.within for each in self.targets])

    def success(self, states: Array, goal: Array) -> Array:
        return np.asarray((self.distances(states, goal) < [each.within for each in self.targets]).all(axis=-1))


def reaching(task: TaskSpec, targets: Sequence[Target]) -> TaskSpec:
    reach = Reach.of(task, targets)
    return replace(task, score=reach.score, success=reach.success)


def reaching_a_state(task: TaskSpec) -> TaskSpec:
    """The task whose goal is a whole state, to be reached within the task's tolerances."""
    parts = ((named_fields(task, name), within) for name, within in task.tolerance.items())
    return in_units(reaching(task, [Target(fields, fields, within) for fields, within in parts]), goal_is_a_state=True)


def reaching_a_place(task: TaskSpec, part: str, within: float) -> TaskSpec:
    """The task whose goal is where one part of the state should be."""
    fields = named_fields(task, part)
    placed = reaching(task, [Target(fields, tuple(range(len(fields))), within)])
    return replace(placed, tolerance=task.tolerance or {part: within})


@dataclass(frozen=True)
class Approach:
    """Guidance for a planner: until the effector is at the object, no plan changes the score."""

    effector: Sequence[int]
    thing: Sequence[int]

    def __call__(self, states: Array, goal: Array) -> Array:
        return -0.2 * length(states[..., list(self.effector)] - states[..., list(self.thing)])


def with_approach(task: TaskSpec) -> TaskSpec:
    effector = task.groups["effector"]
    return replace(task, guidance=Approach(effector, task.groups["object"][: len(effector)]))

"""The parts of a state that contexts must move, each by itself, before a verdict can cover it."""

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.task import TaskSpec, position_groups, whole_state


def moving_parts(task: TaskSpec) -> dict[str, tuple[int, ...]]:
    """By the name of a group, or of their fields."""
    groups = {tuple(task.groups[name]): name for name in position_groups(task)}
    parts = task.moving_parts
    if parts is None:
        grouped = {index for fields in groups for index in fields}
        parts = [*groups, *((index,) for index in whole_state(task, flags=False) if index not in grouped)]

    def name_of(fields: tuple[int, ...]) -> str:
        return groups.get(fields) or " to ".join(dict.fromkeys(task.fields[at] for at in (fields[0], fields[-1])))

    return {name_of(tuple(fields)): tuple(fields) for fields in parts}


def state_scale(task: TaskSpec) -> Array:
    """Divided by this, differences between states are in the env's own units."""
    return np.asarray(np.abs((task.units and task.units.state_scale) or [1.0] * len(task.fields)))


def part_resolution(task: TaskSpec, fields: tuple[int, ...]) -> float:
    """In the env's own units."""
    scale = state_scale(task)
    holders = (name for name, members in task.groups.items() if fields[0] in members)
    name = next(holders, "state")
    return float(task.resolution[name] / scale[list(task.groups.get(name) or whole_state(task))].min())


def shows_the_goal(states: Array, goal: Array) -> Array:
    """`[D]`: the fields of `states[N, D]` that only repeat a number of `goal[N, G]`."""
    alike = np.isclose(states[:, :, None], goal[:, None], rtol=1e-5, atol=1e-7).all(axis=0)
    return np.asarray(np.any(alike & goal.any(axis=0), axis=-1))

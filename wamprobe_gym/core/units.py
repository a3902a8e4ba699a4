"""A task beneath wrappers that rescale each number of its states or its actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array


class Units(NamedTuple):
    """A wrapped number is the env's own times the scale, plus the offset. Both are empty where nothing is rescaled."""

    state_scale: tuple[float, ...] = ()
    state_offset: tuple[float, ...] = ()
    action_scale: tuple[float, ...] = ()
    action_offset: tuple[float, ...] = ()

    def own_states(self, states: Array) -> Array:
        return (states - np.array(self.state_offset)) / self.state_scale if self.state_scale else states

    def wrapped_states(self, states: Array) -> Array:
        return states * np.array(self.state_scale) + self.state_offset if self.state_scale else states

    def wrapped_actions(self, actions: Array) -> Array:
        return actions * np.array(self.action_scale) + self.action_offset if self.action_scale else actions


@dataclass(frozen=True)
class InOwnUnits:
    """One of a task's functions, for wrapped states."""

    function: Callable[[Array, Array], Array]
    units: Units
    goal_is_a_state: bool = False

    def __call__(self, states: Array, goal: Array) -> Array:
        own = self.units.own_states
        return self.function(own(states), own(goal) if self.goal_is_a_state else goal)

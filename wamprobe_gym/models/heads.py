"""Calling an agent's policy head and value head, and checking what they give."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import ActionSpace, action_shape, checked_actions, clipped, extremes
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.tensors import Native
from wamprobe_gym.models.checks import CheckedCall

_EXTRAS = ("goal", "noise")


@dataclass(frozen=True)
class Head:
    """A user's function of latents. It also gets the `goal` and the `noise`, if it has parameters of those names."""

    function: Callable[..., Any]
    extras: tuple[str, ...]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Head":
        try:
            names: Collection[str] = inspect.signature(getattr(function, "forward", function)).parameters
        except (TypeError, ValueError):  # a built-in
            names = ()
        return cls(function, tuple(name for name in _EXTRAS if name in list(names)[1:]))

    def __call__(self, latents: Native, extras: Mapping[str, Any], put: Callable[[Array], Any] = np.array) -> Any:
        return self.function(latents, **{name: put(extras[name]) for name in self.extras if name in extras})


def one_for_each(answer: CheckedCall, name: str, given: Any, count: int) -> Array:
    """`[M]`, also from a column."""
    is_column = tuple(getattr(given, "shape", ())) == (count, 1)
    return answer.shaped(name, given, (count, 1) if is_column else (count,)).reshape(count).astype(np.float64)


def checked_policy(answer: CheckedCall, given: Any, count: int, space: ActionSpace) -> Array:
    """Probabilities `[M, n]` of Discrete actions, or else actions within the space."""
    if not isinstance(space, spaces.Discrete):
        actions = answer.array("actions from its policy", given, (count, *action_shape(space))).astype(np.float64)
        return (
            clipped(actions, space)
            if isinstance(space, spaces.Box)
            else answer.call(checked_actions, actions, space, "M")
        )
    odds = answer.array("probabilities from its policy", given, (count, int(space.n))).astype(np.float64)
    if odds.min() < 0 or np.abs(odds.sum(axis=1) - 1).max() > 0.02:
        raise answer.error(
            "has a policy whose rows aren't probabilities that add up to 1: if those are logits, apply a softmax"
        )
    return odds


def blind_policy(space: ActionSpace, noise: Array) -> Array:
    """What stands in for a policy head: even odds, or the middle of the space with `noise[M, A]` about it."""
    if isinstance(space, spaces.Discrete):
        return np.full((len(noise), int(space.n)), 1 / space.n)
    low, high = extremes(space)
    actions = ((low + high) / 2 + noise * (high - low) / 2).clip(low, high)
    return clipped(actions, space) if isinstance(space, spaces.Box) else np.rint(actions).astype(np.int64)

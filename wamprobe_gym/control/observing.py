"""What an env would observe in a state or a frame that a model made up."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from wamprobe_gym.core.arrays import Array, Nest, leaves, map_nest, stack_nests
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.simulator import Simulator, View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import conceal

Observe: TypeAlias = Callable[[StateBatch, Array, Array | None], Nest]
"""`(starts, states[B, D], frames[B, ...]) -> observations[B, ...]`, in the scene of each start."""


def _from_states(simulator: Simulator, path: tuple[str, ...], seen: Array) -> Iterator[Observe]:
    task = simulator.task
    yield lambda starts, states, frames: conceal(task, states)
    yield lambda starts, states, frames: np.concatenate([conceal(task, states), starts.goal], axis=1)
    for cameras in dict.fromkeys([(), path[-1:]]) if seen.ndim == 4 and seen.dtype == np.uint8 else ():
        view = View(seen.shape[1:3], cameras)
        yield lambda starts, states, frames, view=view: simulator.draw(starts, states, view)  # type: ignore[misc]


def observing(
    simulator: Simulator, space: spaces.Space[Nest], starts: StateBatch, frames: Array | None, *, has_states: bool
) -> Observe | None:
    """The first way that gives the very observations of some real starts; None if there is none."""
    seen = map_nest(lambda past: past[:, -1], starts.observations)

    def fits(way: Observe, real: Nest) -> bool:
        with suppress(WamprobeError, ValueError, TypeError, AttributeError, NotImplementedError, IndexError):
            made = map_nest(lambda true, own: np.asarray(own, true.dtype), real, way(starts, starts.state, frames))
            return bool(data_equivalence(made, real, exact=True))
        return False

    def unflattened(starts: StateBatch, states: Array, frames: Array | None) -> Nest:
        return stack_nests([spaces.unflatten(space, state) for state in states])

    ways = []
    for path, part in leaves(seen):
        shown: list[Observe] = [lambda starts, states, frames: frames] * (frames is not None)
        options = [*shown, *(_from_states(simulator, path, part) if has_states else ())]
        if (way := next((each for each in options if fits(each, part)), None)) is None:
            # What was predicted for a one-hot part would stand for no choice.
            are_numbers = all(each.dtype.kind == "f" for _, each in leaves(seen))
            return unflattened if has_states and are_numbers and fits(unflattened, seen) else None
        ways.append(way)

    def observe(starts: StateBatch, states: Array, frames: Array | None) -> Nest:
        remaining = iter(ways)
        return map_nest(lambda _: next(remaining)(starts, states, frames), seen)

    return observe

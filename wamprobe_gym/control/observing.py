"""What an env would observe in a state or a frame that a model made up."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from wamprobe_gym.core.arrays import Array, Nest, leaves, map_nest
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


def _unflattened(space: spaces.Space[Any], states: Array) -> Nest:
    """As Gymnasium's `unflatten`, for a batch. Of a one-hot part, the largest number counts."""
    if isinstance(space, spaces.Discrete):
        return space.start + states.argmax(axis=1)
    if isinstance(space, spaces.Box):
        return states.reshape(len(states), *space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start + np.stack(_unflattened(spaces.Tuple(map(spaces.Discrete, space.nvec)), states), axis=1)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise NotImplementedError
    parts = list(space.values() if isinstance(space, spaces.Dict) else space)
    pieces = map(
        _unflattened, parts, np.split(states, np.cumsum([spaces.flatdim(each) for each in parts])[:-1], axis=1)
    )
    return dict(zip(space.keys(), pieces, strict=True)) if isinstance(space, spaces.Dict) else tuple(pieces)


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
        return _unflattened(space, states)

    ways = []
    for path, part in leaves(seen):
        shown: list[Observe] = [lambda starts, states, frames: frames] * (frames is not None)
        options = [*shown, *(_from_states(simulator, path, part) if has_states else ())]
        if (way := next((each for each in options if fits(each, part)), None)) is None:
            return unflattened if has_states and fits(unflattened, seen) else None
        ways.append(way)

    def observe(starts: StateBatch, states: Array, frames: Array | None) -> Nest:
        remaining = iter(ways)
        return map_nest(lambda _: next(remaining)(starts, states, frames), seen)

    return observe

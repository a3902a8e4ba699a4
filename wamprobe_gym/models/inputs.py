"""What a model reads of a situation: its present, its goal, true futures, and states that we make up."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from wamprobe_gym.core.arrays import Array, Nest, map_nest
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.simulator import Futures, View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.task import conceal
from wamprobe_gym.models.staged import ModelInputs

Ways: TypeAlias = dict[str, Callable[[], Nest]]


def inputs_of_states(situations: Situations, reads: tuple[str, ...], view: View, states: Array) -> ModelInputs | None:
    """Of `states[B, ..., D]` that need not have come about; None where the env can't show those."""
    ways: Ways = {
        "states": lambda: conceal(situations.task, states),
        "observations": lambda: situations.observations_of(states),
        "frames": lambda: situations.draw(states, view) if situations.can_draw else None,
    }
    shown = {name: ways[name]() for name in reads}
    return None if any(part is None for part in shown.values()) else shown


def inputs_of_present(situations: Situations, reads: tuple[str, ...], view: View) -> ModelInputs:
    starts = situations.starts
    ways: Ways = {
        "states": lambda: conceal(situations.task, starts.state),
        "observations": lambda: map_nest(lambda past: past[:, -1], starts.observations),
        "frames": lambda: situations.history_frames(view, starts.window(1, 1))[:, 0],
    }
    return {name: ways[name]() for name in reads}


def inputs_of_goal(situations: Situations, reads: tuple[str, ...], view: View) -> ModelInputs:
    """Without the frames, which a runner has as its goal image."""
    starts, solved, others = (
        situations.starts,
        situations.task.solved,
        tuple(name for name in reads if name != "frames"),
    )
    if starts.target is not None or not others:
        known = starts.target and {
            "states": conceal(situations.task, starts.goal),
            "observations": starts.target["observation"],
        }
        return {name: known[name] for name in others}
    shown = solved and inputs_of_states(situations, others, view, np.asarray(solved(starts.state, starts.goal)))
    if not shown:
        raise WamprobeError(
            f"this env has no {' or '.join(others)} of its goal for a model to encode. The suite 'goals' has them for "
            "any env"
        )
    return shown


def inputs_of_futures(
    situations: Situations,
    reads: tuple[str, ...],
    view: View,
    actions: Array,
    futures: Futures,
    steps: Array,
    seeds: Array | None = None,
) -> ModelInputs:
    """`[B, K, steps]` of the futures to which `actions` led under the noise of `seeds`."""
    ways: Ways = {
        "states": lambda: conceal(situations.task, futures.states[:, :, steps]),
        "observations": lambda: map_nest(lambda path: path[:, :, steps], futures.observations),
        "frames": lambda: situations.frames_of(view, actions, futures.states, steps, seeds),
    }
    return {name: ways[name]() for name in reads}

"""What only playing an env can tell of it."""

from dataclasses import replace
from itertools import takewhile

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import bounds, random_actions
from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.simulation.stepping import SteppingSimulator
from wamprobe_gym.snapshots.layers import layers_of
from wamprobe_gym.snapshots.packages import is_known

_STEPS_TO_SETTLE = 25
_LONGEST_WAIT, _SHORTEST_BOUND = 5000, 1000


def require_same_starts(simulator: SteppingSimulator, twin: SteppingSimulator, env_id: str) -> None:
    """Each run, and each worker, makes the env anew."""
    actions = random_actions(simulator.action_space, np.arange(1), 8)[0]
    ours, theirs = ([outcome.state for outcome in each.play(0, actions)] for each in (simulator, twin))
    if not np.array_equal(ours, theirs):
        raise SnapshotError(
            f"two envs made from {env_id!r} differ under one seed, so it draws something when it is made: give it the "
            "seed for that in env_kwargs, or pass one env that is already made"
        )


def with_tried_noop(simulator: SteppingSimulator) -> TaskSpec:
    """Where the state comes to rest at whatever action is held, actions are positions, and zero is a move."""
    task, space = simulator.task, simulator.action_space
    if task.noop is None or type(space) is not spaces.Box or not space.is_bounded():
        return task
    low, high = bounds(space)
    *_, pushed, after = simulator.play(0, np.stack([low + 0.8 * (high - low), task.noop]))
    if np.array_equal(pushed.state, after.state):
        return task
    follows = np.ones((len(low), len(task.fields)), dtype=bool)
    for shares in (np.linspace(0.6, 0.9, len(low)), np.linspace(0.35, 0.1, len(low))):
        held = low + shares * (high - low)
        states = np.array([each.state for each in simulator.play(0, np.tile(held, (_STEPS_TO_SETTLE, 1)))])
        moves = np.linalg.norm(np.diff(states, axis=0), axis=1)
        follows &= np.abs(states[-1] - held[:, None]) < 0.05 * (high - low)[:, None]
        if moves[-1] > 0.1 * moves.max() or not follows.any(axis=1).all():
            return task
    return replace(task, noop=None, holding=follows.argmax(axis=1).tolist())


def keeps_its_limit(simulator: SteppingSimulator) -> bool:
    """A wrapper of the user's may lift the limit of the layers beneath it."""
    outside = takewhile(lambda layer: not isinstance(layer, TimeLimit), layers_of(simulator.env)[:0:-1])
    limit = simulator.time_limit
    if not limit or limit > _LONGEST_WAIT or all(is_known(type(each).step) for each in outside):
        return True
    last = simulator.play(0, random_actions(simulator.action_space, np.arange(1), limit)[0])[-1]
    return last.terminated or last.truncated


def longest_episode(simulator: SteppingSimulator) -> int | None:
    """For an env that declares no time limit, a bound on when it ends its episodes; None if it doesn't end them."""
    ends = []
    for seed in range(3):
        actions = random_actions(simulator.action_space, seeding.derive(np.array([seed]), "length"), _LONGEST_WAIT)[0]
        *before, last = simulator.play(seed, actions)
        if not (last.terminated or last.truncated):
            return None
        ends.append((len(before), bool(last.truncated)))
    return ends[0][0] if set(ends) == {(ends[0][0], True)} else max(4 * max(ends)[0], _SHORTEST_BOUND)

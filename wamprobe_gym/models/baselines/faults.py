"""The true futures, and ways to get them wrong. `FaultyModel` makes a model of any of these."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import MixedBox, branch_keys, clipped, extremes
from wamprobe_gym.core.arrays import Array, batch_first, length, picked, running_sum
from wamprobe_gym.core.simulator import Futures
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.task import conceal, judge, position_groups, whole_state

Fault = Callable[[Situations, Array, Array], Futures | Array]
"""`(situations, actions[B, K, H, A], seeds[B])` to the futures that a model would predict, or to their states."""


def true_futures(situations: Situations, actions: Array, seeds: Array) -> Futures:
    return situations.simulate(actions, seeds)


def reversed_futures(situations: Situations, actions: Array, seeds: Array) -> Futures:
    """The future of the action's mirror image, about the middle of the space or the present position."""
    space, ends = situations.action_space, sum(extremes(situations.action_space))
    if situations.task.holding:
        return situations.simulate(clipped(2 * situations.resting_actions[:, None, None] - actions, space), seeds)
    mirrored = ends - actions
    for start, end in space.one_hot if isinstance(space, MixedBox) else ():
        mirrored[..., start:end] = actions[..., start:end][..., ::-1]
    return situations.simulate(mirrored, seeds)


def best_future_for_all(situations: Situations, actions: Array, seeds: Array) -> Futures:
    futures = situations.simulate(actions, seeds)
    # Equal returns are settled by content, so that the order of the candidates doesn't matter.
    best = np.lexsort((branch_keys(actions), futures.returns(situations.task, situations.starts.goal)))[:, -1:]
    chosen = np.arange(len(actions))[:, None], best.repeat(actions.shape[1], axis=1)
    return Futures(futures.states[chosen], futures.rewards[chosen], futures.terminated[chosen], actions=actions[chosen])


@dataclass(frozen=True)
class NoisyMoves:
    deviation: float

    def __call__(self, situations: Situations, actions: Array, seeds: Array) -> Futures:
        futures, task = situations.simulate(actions, seeds), situations.task
        states = futures.states.copy()
        parts = {name: task.groups[name] for name in position_groups(task)} or {"state": whole_state(task)}
        for name, group in parts.items():
            paths = batch_first(picked(futures.states, group))
            start = np.broadcast_to(situations.starts.state[:, None, None, list(group)], paths[:, :, :1].shape)
            moving = length(np.diff(paths, axis=2, prepend=start)) > task.resolution[name]
            noise = self.deviation * seeding.normal(seeding.derive(seeds, name), 1, states.shape[2], len(group))
            states[..., list(group)] = paths + running_sum(batch_first(noise) * moving[..., None], axis=2)
        return futures._replace(states=states)


@dataclass(frozen=True)
class Misremembering:
    """Simulates from the visible fields, and the hidden ones times `factor`."""

    factor: float

    def __call__(self, situations: Situations, actions: Array, seeds: Array) -> Futures:
        states = situations.starts.states
        visible = conceal(situations.task, states)
        believed = replace(situations.starts, states=visible + self.factor * (states - visible))
        return replace(situations, starts=believed).simulate(actions, seeds)


def standing_still(situations: Situations, actions: Array, seeds: Array) -> Futures:
    shape = actions.shape[:3]
    states = np.broadcast_to(_present(situations), (*shape, len(situations.task.fields)))
    return Futures(states, np.zeros(shape), np.zeros(shape, dtype=bool))


def _true_states(situations: Situations, actions: Array, seeds: Array) -> Array:
    return situations.simulate(actions, seeds).states.copy()


def _present(situations: Situations) -> Array:
    return situations.starts.state[:, None, None]


def _group(situations: Situations, name: str) -> list[int]:
    return list(situations.task.groups[name])


def no_contact_physics(situations: Situations, actions: Array, seeds: Array) -> Array:
    """The object follows the effector whenever that heads toward the goal, touching or not."""
    states, effector, thing = (
        _true_states(situations, actions, seeds),
        _group(situations, "effector"),
        _group(situations, "object"),
    )
    travelled = states[..., effector] - _present(situations)[..., effector]
    moves = np.diff(travelled, axis=2, prepend=0.0)
    wanted = situations.starts.goal[:, None, None] - _present(situations)[..., thing]
    states[..., thing] = _present(situations)[..., thing] + np.cumsum(
        moves * ((moves * wanted).sum(-1, keepdims=True) > 0), axis=2
    )
    return states


def frozen_object(situations: Situations, actions: Array, seeds: Array) -> Array:
    states, thing = _true_states(situations, actions, seeds), _group(situations, "object")
    states[..., thing] = _present(situations)[..., thing]
    return states


def scaled_effect(factor: float, situations: Situations, actions: Array, seeds: Array) -> Array:
    idle = _true_states(situations, np.broadcast_to(situations.task.noop, actions[:, :1].shape), seeds)
    return np.asarray(idle + factor * (_true_states(situations, actions, seeds) - idle))


def one_step_lag(situations: Situations, actions: Array, seeds: Array) -> Array:
    idle = np.broadcast_to(situations.task.noop, actions[:, :, :1].shape)
    return _true_states(situations, np.concatenate([idle, actions[:, :, :-1]], axis=2), seeds)


def first_action_only(situations: Situations, actions: Array, seeds: Array) -> Array:
    return _true_states(situations, actions[:, :, :1].repeat(actions.shape[2], axis=2), seeds)


def swapped_axes(situations: Situations, actions: Array, seeds: Array) -> Array:
    return _true_states(situations, actions[..., [1, 0, *range(2, actions.shape[-1])]], seeds)


def pure_noise(situations: Situations, actions: Array, seeds: Array) -> Array:
    steps = seeding.normal(seeding.derive(seeds, "pure noise"), *actions.shape[1:3], len(situations.task.fields))
    return np.asarray(_present(situations) + 0.1 * steps.cumsum(axis=2))


def drifting(situations: Situations, actions: Array, seeds: Array) -> Array:
    """Everything slides along the first axis at half the effector's top speed."""
    states, effector = _true_states(situations, actions, seeds), _group(situations, "effector")
    full_speed = _true_states(situations, np.ones_like(actions[:, :1, :1]), seeds)
    slide = 0.5 * length((full_speed - _present(situations))[..., effector]) * np.arange(1, actions.shape[2] + 1)
    states[..., list(whole_state(situations.task, flags=False))[::2]] += slide[..., None]
    return states


def wishful(situations: Situations, actions: Array, seeds: Array) -> Array:
    """The better half of the branches end in success, whether or not they would."""
    states, task, goal = _true_states(situations, actions, seeds), situations.task, situations.starts.goal
    assert task.score is not None
    assert task.solved is not None
    scores = judge(task.score, states[:, :, -1], goal)
    near = scores > np.median(scores, axis=1, keepdims=True)
    states[:, :, -1] = np.where(near[..., None], task.solved(states[:, :, -1], goal[:, None]), states[:, :, -1])
    return states

"""A policy's chunks, and those that a policy of single steps makes inside a model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import ActionSpace, clipped, random_actions
from wamprobe_gym.core.arrays import Array, Nest
from wamprobe_gym.core.defaults import rounded_up
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.tensors import regrouped
from wamprobe_gym.models.runner import ModelRunner, uses_frames
from wamprobe_gym.storage.errors import WamprobeError

_SHAKE = 0.4


def fitted_chunks(policy: Model, chunks: Array, steps: int, holds: int | None) -> Array:
    """A chunk that is too short is refused, or with `holds` has its last action held to a multiple of that."""
    if chunks.shape[2] < steps and holds is None:
        raise WamprobeError(
            f"policy {policy.capabilities.model_id!r} gives chunks of {chunks.shape[2]} steps, but {steps} are needed: "
            "lower the horizon or the executed prefix, or under libero-suite take a protocol that replans sooner"
        )
    return chunks[:, :, np.arange(min(rounded_up(chunks.shape[2], holds or 1), steps)).clip(max=chunks.shape[2] - 1)]


def policy_chunks(runner: ModelRunner, keys: Array, count: int, steps: int, holds: int | None) -> Array:
    chunks = np.stack([runner.act(seeds) for seeds in seeding.seeds(seeding.derive(keys, "proposal"), count).T], axis=1)
    return clipped(fitted_chunks(runner.model, chunks, steps, holds), runner.situations.action_space)


def _shaken(actions: Array, space: ActionSpace, keys: Array) -> Array:
    """`actions[B, K, A]`, of which all but the first are drawn some way toward random ones."""
    others = random_actions(space, keys, actions.shape[1])
    if type(space) is spaces.Box:
        shaken = actions + _SHAKE * (others - actions)
    else:
        slips = seeding.uniform(seeding.derive(keys, "slips"), actions.shape[1], *[1] * (actions.ndim - 2)) < _SHAKE
        shaken = np.where(slips, others, actions)
    return np.concatenate([actions[:, :1], shaken[:, 1:]], axis=1)


def _observations_of(situations: Situations, states: Array) -> Nest:
    """None if the env's observation isn't known to follow from the state."""
    starts = situations.starts
    if (shown := situations.observations_of(states)) is not None or not isinstance(starts.observations, np.ndarray):
        return shown
    is_side_by_side = np.array_equal(starts.observations[:, -1], np.c_[starts.state, starts.goal])
    return np.c_[states, starts.goal] if is_side_by_side else None


def single_step_proposals(
    policy: ModelRunner, first: Array, keys: Array, horizon: int, foresee: Callable[[Array], Array] | None
) -> Array:
    """From `first[B, K, A]` on. `foresee` gives the last states of plans, if the model has any.

    The plans stay one step long where the policy can't be shown a predicted state.
    """
    situations, space, count = policy.situations, policy.situations.action_space, first.shape[1]
    is_rigid, rows = (first == first[:, :1]).reshape(len(first), -1).all(axis=1), np.arange(len(first)).repeat(count)

    def varied(actions: Array, step: int) -> Array:
        shaken = _shaken(actions, space, seeding.derive(keys, "shake", step))
        return np.where(is_rigid.reshape(-1, *[1] * (actions.ndim - 1)), shaken, actions)

    plans, ahead = varied(first, 0)[:, :, None], situations[rows]
    if (
        foresee is None
        or uses_frames(policy.capabilities)
        or _observations_of(situations, situations.starts.state) is None
    ):
        return plans
    for step in range(1, horizon):
        states = regrouped(foresee(plans), 2, -1)
        seen = _observations_of(situations[rows], states)
        starts = ahead.starts.after(regrouped(plans[:, :, -1], 2, -1), states, seen, ahead.starts.snapshots)
        ahead = replace(ahead, starts=replace(starts, mask=None))
        seeds = seeding.seeds(seeding.derive(keys, "proposal", step), count).ravel()
        actions = clipped(ModelRunner(policy.model, ahead).act(seeds)[:, 0], space)
        plans = np.concatenate([plans, varied(actions.reshape(first.shape), step)[:, :, None]], axis=2)
    return plans

"""`snapshot` and `restore`."""

from itertools import zip_longest
from typing import Any

import gymnasium as gym
from gymnasium import wrappers

from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.envs.families import UNKNOWN, family_of, libraries_of
from wamprobe_gym.snapshots.attributes import load_attributes, save_attributes
from wamprobe_gym.snapshots.base import has_hooks, journal_of, load_base, save_base
from wamprobe_gym.snapshots.generators import global_state, globals_moved, set_global_state
from wamprobe_gym.snapshots.layers import Env, describe, layers_of, other_settings, stateful_layers
from wamprobe_gym.snapshots.observation import present_observation
from wamprobe_gym.snapshots.snapshot import Snapshot, snapshot_bytes
from wamprobe_gym.storage.packing import NotPlainData, pack, unpack


def _never_reset(env: Env) -> bool:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, wrappers.OrderEnforcing) and not env.has_reset:
            return True
        env = env.env
    return False


def snapshot(env: Env) -> Snapshot:
    """Capture all that decides the future of `env` and its wrappers.

    An env or wrapper that keeps state outside its plain-data attributes provides `snapshot_state()`, which
    returns plain data, and `restore_state(state)`.
    """
    if _never_reset(env):
        raise SnapshotError("reset the env before taking a snapshot")
    base, *stack = layers = stateful_layers(env)
    states = [save_base(base, journal_of(env))]
    states += [layer.snapshot_state() if has_hooks(layer) else save_attributes(layer)[0] for layer in stack]
    states[0]["settings"] = list(map(other_settings, layers))
    try:
        return Snapshot(tuple(map(describe, layers)), pack(states), libraries_of(base))
    except NotPlainData as error:
        raise SnapshotError(f"a snapshot holds only plain data, but the env's state has {error}") from error


def load_snapshot(env: Env, saved: Snapshot) -> None:
    """`restore`, without the cost of rebuilding the observation."""
    if not isinstance(saved, Snapshot):
        raise SnapshotError(f"expected a Snapshot, not a {type(saved).__name__}")
    base, *stack = layers = stateful_layers(env)
    for theirs, ours in zip_longest(saved.layers, map(describe, layers), fillvalue="no further wrapper"):
        if theirs != ours:
            raise SnapshotError(f"the snapshot is of another env: it has {theirs} where this env has {ours}")
    base_state, *states = unpack(snapshot_bytes(saved))
    # 0.1.0 stored no such hashes.
    for layer, hashes in zip(layers, base_state.get("settings", ()), strict=False):
        if hashes != (own := other_settings(layer)):
            unequal = sorted(name for name, _ in hashes.items() ^ own.items())
            raise SnapshotError(f"the snapshot is of another env: its {type(layer).__name__} had another {unequal[0]}=")
    if _never_reset(env):
        env.reset(seed=0)
    load_base(base, journal_of(env), base_state)
    for layer, state in zip(stack, states, strict=True):
        if has_hooks(layer):
            layer.restore_state(state)
        else:
            load_attributes(layer, state)


def restore(env: Env, snapshot: Snapshot) -> Any:
    """Put `env`, or an equal env, back to where the snapshot was taken, and return the observation there.

    The observation is None where no layer kept it, as under a bare `DelayObservation`; the restore is exact
    all the same. Under `CounterfactualWrapper` it is always there.
    """
    load_snapshot(env, snapshot)
    base, *stack = layers_of(env)
    family = family_of(base)
    is_declared = family.observe is not UNKNOWN.observe and not family.is_gymnasiums
    is_pure = is_declared or hasattr(base, "observe") or journal_of(env) is not None
    if is_pure and not any(isinstance(layer, gym.ObservationWrapper) for layer in stack):
        return present_observation(env)
    before, users = _data_of(env), global_state()
    observation = present_observation(env)
    if _data_of(env) != before or globals_moved(users):
        # Asking drew noise, or shifted a history, so this isn't the observation that was seen.
        set_global_state(users)
        load_snapshot(env, snapshot)
        return env.observe() if hasattr(env, "observe") else None
    return observation


def _data_of(env: Env) -> bytes:
    return snapshot_bytes(snapshot(env))

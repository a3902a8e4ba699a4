"""Saving the base env: by its own hooks, its physics, its attributes, or replay."""

from collections.abc import Callable
from copy import deepcopy
from random import Random
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.snapshots.attributes import load_attributes, save_attributes
from wamprobe_gym.snapshots.generators import GENERATORS, put_generator, seed_generator, state_of
from wamprobe_gym.snapshots.layers import Env, layers_of
from wamprobe_gym.snapshots.replay import ReplayJournal


def has_hooks(layer: Env) -> bool:
    return hasattr(layer, "snapshot_state") and hasattr(layer, "restore_state")


def journal_of(env: Env) -> ReplayJournal | None:
    while isinstance(env, gym.Wrapper) and not isinstance(env, ReplayJournal):
        env = env.env
    return env if isinstance(env, ReplayJournal) else None


def needs_replay(base: Env) -> bool:
    return not (has_hooks(base) or family_of(base).save) and bool(save_attributes(base)[1])


def reset_restorably(
    wrapper: gym.Wrapper[Any, Any, Any, Any], seed: int | None, options: dict[str, Any] | None
) -> tuple[Any, dict[str, Any]]:
    """Reset what `wrapper` wraps, slipping a journal under the wrappers if the env turns out to need one.

    Some envs build their simulator in `reset`, so that only a reset shows it.
    """
    family_of(wrapper.unwrapped).prepare(wrapper.unwrapped)
    if journal_of(wrapper) is None:
        if not needs_replay(wrapper.unwrapped):
            opening = wrapper.env.reset(seed=seed, options=options)
            if not needs_replay(wrapper.unwrapped):
                return opening
        base, innermost, *_ = layers_of(wrapper)
        assert isinstance(innermost, gym.Wrapper)
        innermost.env = ReplayJournal(base)
    return wrapper.env.reset(seed=seed, options=options)


def save_base(base: Any, journal: ReplayJournal | None) -> dict[str, Any]:
    saved: dict[str, Any] = {"generator": state_of(base.np_random), "seed": base.np_random_seed}
    if has_hooks(base):
        return saved | {"hook": base.snapshot_state()}
    if journal is not None:
        return saved | {"replay": journal.snapshot_state()}
    attributes, opaque = save_attributes(base)
    if save := family_of(base).save:
        return saved | {"attributes": attributes, "physics": save(base)}
    if opaque:
        raise SnapshotError(
            f"can't copy the state of {type(base).__name__} (its attribute {opaque[0]!r} isn't plain data): wrap "
            "it in CounterfactualWrapper before reset, so that it is restored by replay, or give it "
            "snapshot_state() and restore_state(state)"
        )
    return saved | {"attributes": attributes}


def load_base(base: Any, journal: ReplayJournal | None, saved: dict[str, Any]) -> None:
    if "hook" in saved:
        base.restore_state(saved["hook"])
    if "replay" in saved:
        # 0.1.0 replayed some envs that now have snapshots of their own.
        if journal is None and not family_of(base).save:
            raise SnapshotError("this snapshot is restored by replay: wrap the env in CounterfactualWrapper")
        family_of(base).prepare(base)
        (journal or ReplayJournal(base)).replay(saved["replay"])
    if "attributes" in saved:
        load_attributes(base, saved["attributes"])
    if "physics" in saved:
        family_of(base).load(base, saved["physics"])
    put_generator(base, saved["generator"])
    base._np_random_seed = saved["seed"]


def generators_of(env: Env) -> list[Any]:
    """The env's `np_random`, and then any other that it or a wrapper holds; under replay, in their objects too."""
    values = [value for layer in layers_of(env) for value in vars(layer).values()]
    if journal_of(env) is not None:
        parts = (
            value for value in vars(env.unwrapped).values() if not isinstance(value, gym.Space | ModuleType | type)
        )
        values += [value for part in parts for value in getattr(part, "__dict__", {}).values()]
    held = (value for value in values if isinstance(value, (*GENERATORS, Random)))
    return list({id(each): each for each in (env.unwrapped.np_random, *held)}.values())


def reseed(env: Env, seed: int) -> None:
    """Give the env other noise from here on, and change nothing else."""
    for place, generator in enumerate(generators_of(env)):
        seed_generator(generator, [seed, place] if place else seed)
    family_of(env.unwrapped).redraw(env.unwrapped, seed)
    if (journal := journal_of(env)) is not None:
        journal.note_reseed()


def _without_memory(base: Any, getter: Callable[[], Any]) -> Any:
    """What `getter` returns; None if that depends on an array that it replaces, as when it keeps the last frame."""
    attributes = vars(base)
    before, observation = dict(attributes), deepcopy(getter())
    replaced = [name for name, old in before.items() if isinstance(old, np.ndarray) and attributes.get(name) is not old]
    if not replaced:
        return observation
    attributes.update({name: before[name] + 1 for name in replaced})
    again = deepcopy(getter())
    attributes.update({name: before[name] for name in replaced})
    return observation if data_equivalence(observation, again, exact=True) else None


def base_observation(base: Any, journal: ReplayJournal | None) -> Any:
    """The base env's present observation; None where it has no way to tell."""
    if journal is not None:
        return journal.observation
    if not hasattr(base, "observe") and (declared := family_of(base).observe(base)) is not None:
        return declared
    for name in ("observe", "_get_obs", "_get_ob"):
        if callable(getter := getattr(base, name, None)):
            try:
                return getter() if name == "observe" else _without_memory(base, getter)
            except TypeError:
                return None
    return None

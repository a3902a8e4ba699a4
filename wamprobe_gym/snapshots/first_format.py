"""Snapshots of format 1, which hold each layer's plain attributes, and replay the base env alone."""

from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.core.tensors import checksum
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.snapshots.accounts import has_hooks
from wamprobe_gym.snapshots.generators import globals_at, is_generator, put_generator, set_state, state_of
from wamprobe_gym.snapshots.layers import Env, stateful_layers
from wamprobe_gym.storage.packing import unpack


def _load_attributes(layer: Env, saved: dict[str, Any]) -> None:
    attributes = vars(layer)
    for name, content in saved.items():
        present = attributes.get(name)
        if isinstance(present, RunningMeanStd):
            vars(present).update(content)
        elif is_generator(present) and type(present) is type(content):
            set_state(present, state_of(content))
        elif not type(present).__module__.startswith("pygame"):
            attributes[name] = content


def _replay(base: Env, journal: dict[str, Any]) -> None:
    """Those of 0.1.0 have no global generators and no checksum, and their actions aren't packed."""
    family, opening, lent = family_of(base), journal["opening"], journal.get("globals", {})

    def seen_after(observation: Any, so_far: list[int]) -> list[int]:
        # It was of the states for some families, and of the observations for the rest.
        return [checksum(observation, so_far[0]), checksum(np.asarray(family.state(base)), so_far[1])]

    family.prepare(base)
    if opening["generator"] is not None:
        put_generator(base, state_of(opening["generator"]))
    with (
        globals_at(lent.get(-1)),
        family.seeded(base, opening["lent_seed"]) if "lent_seed" in opening else nullcontext(),
    ):
        seen = seen_after(base.reset(seed=opening["seed"], options=deepcopy(opening["options"]))[0], [0, 0])
    for index, action in enumerate(journal["actions"]):
        if index in journal["reseeds"]:
            put_generator(base, state_of(journal["reseeds"][index]))
        with globals_at(lent.get(index)):
            seen = seen_after(base.step(unpack(action) if isinstance(action, bytes) else action)[0], seen)
    if journal.get("seen", seen[0]) not in seen:
        raise SnapshotError(
            f"{type(base).__name__} can't be restored: replaying its {len(journal['actions'])} steps gave other "
            "observations than at first. Reset it before you go on"
        )


def load_first_format(env: Env, states: list[Any]) -> None:
    (base, *stack), (saved, *others) = stateful_layers(env), states
    if "hook" in saved:
        base.restore_state(saved["hook"])
    if "replay" in saved:
        _replay(base, saved["replay"])
    _load_attributes(base, saved.get("attributes", {}))
    if "physics" in saved:
        family_of(base).load(base, saved["physics"])
    generator = saved["generator"]
    put_generator(base, generator if isinstance(generator, dict) else state_of(generator))
    base._np_random_seed = saved["seed"]
    for layer, state in zip(stack, others, strict=True):
        if has_hooks(layer):
            layer.restore_state(state)
        else:
            _load_attributes(layer, state)

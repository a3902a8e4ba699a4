"""Telling whether an env is the one that some cached work was done on."""

import os
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

from wamprobe_gym.core.actions import random_actions
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.snapshots.layers import Env, is_setting, layers_of
from wamprobe_gym.storage.cache import cache_key

_STEPS_TO_TELL_BY = 100


@cache
def _our_own_code() -> str:
    """A checkout changes while its version stays."""
    return cache_key([path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))])


def _live_parts(namespace: Mapping[str, Any]) -> Iterator[Any]:
    for name, thing in sorted(namespace.items()):
        if isinstance(code := getattr(thing, "__code__", None), CodeType):
            yield [name, code.co_code, repr(code.co_names), repr(list(filter(is_setting, code.co_consts)))]
        elif is_setting(thing) and name[:2] != "__":
            yield [name, repr(thing)]


def code_of(env: Env) -> str:
    """Of each layer: its files, and the functions and constants that it has now, which a script may have patched."""
    kinds = [each for layer in layers_of(env) for each in type(layer).__mro__[:-1]]
    modules = [sys.modules[name] for name in dict.fromkeys(each.__module__ for each in kinds) if name in sys.modules]
    # The main script changes with every edit, and only its classes matter.
    modules = [each for each in modules if each.__name__ != "__main__" and each.__name__ not in sys.stdlib_module_names]
    files = [path.read_bytes() for each in modules if (path := Path(getattr(each, "__file__", None) or "")).is_file()]
    live = [list(_live_parts(vars(each))) for each in (*kinds, *modules)]
    return cache_key(files, live, os.environ.get("MUJOCO_GL"), _our_own_code())


def behaviour_of(simulator: Simulator) -> str:
    """Two episodes of random actions, which show what no code does: its assets, and what it imports."""
    actions = random_actions(simulator.action_space, np.arange(2), 1, _STEPS_TO_TELL_BY)
    states, rewards, ends, *_ = simulator.rollout(simulator.reset(np.arange(2), 1), actions)
    # Some envs sum their reward in no fixed order.
    return cache_key(states, np.round(rewards, 9).astype(np.float32) + 0.0, ends)

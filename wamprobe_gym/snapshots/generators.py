"""The random generators that an env may draw from: its own, of either kind, and the global ones."""

import ctypes
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from wamprobe_gym.storage.packing import legacy_generator, new_generator, pack

GENERATORS = (np.random.Generator, np.random.RandomState)
_TWISTER_BYTES = 625 * 4  # its words, and its position among them
_last_legacy: tuple[Any, bytes | None, Any] = None, None, {}


def _legacy_state(generator: np.random.RandomState) -> dict[str, Any]:
    """`get_state` takes as long as a step of dm_control, whose steps seldom draw. So the last answer is kept."""
    global _last_legacy
    bits: Any = generator._bit_generator
    memory = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES) if type(bits) is np.random.MT19937 else None
    known, seen, state = _last_legacy
    # A normal draw that was held in reserve can be spent with no change to that memory.
    if known is not generator or memory is None or memory != seen or state["has_gauss"]:
        state = generator.get_state(legacy=False)
        _last_legacy = generator, memory, state
    return dict(state)


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else _legacy_state(generator)


def _is_same_twister(first: dict[str, Any], second: dict[str, Any]) -> bool:
    if first["bit_generator"] != "MT19937" or first["has_gauss"] or second["has_gauss"]:
        return False
    ours, theirs = first["state"], second["state"]
    return bool(ours["pos"] == theirs["pos"] and ours["key"].tobytes() == theirs["key"].tobytes())


def _set_state(target: Any, state: dict[str, Any]) -> bool:
    """In place, since an env may hold several references to one generator. False if the state is of another kind."""
    global _last_legacy
    is_legacy = "gauss" in state
    kind: Any = np.random.RandomState if is_legacy else np.random.Generator
    if not isinstance(target, kind):
        return False
    bits = target._bit_generator if is_legacy else target.bit_generator
    if type(bits).__name__ != state["bit_generator"]:
        return False
    if not is_legacy:
        bits.state = state
    elif not _is_same_twister(_legacy_state(target), state):
        target.set_state(state)
        _last_legacy = None, None, {}
    return True


def copy_state(source: Any, target: Any) -> bool:
    """False unless the two are generators of one kind."""
    return type(source) is type(target) and isinstance(source, GENERATORS) and _set_state(target, state_of(source))


def put_generator(env: Any, saved: Any) -> None:
    """`saved` is a generator, or its state, which is quicker to store. Assigning `np_random` would lose the seed."""
    state = saved if isinstance(saved, dict) else state_of(saved)
    if not _set_state(env.np_random, state):
        env._np_random = (legacy_generator if "gauss" in state else new_generator)(state)


def seed_generator(generator: Any, seed: int | list[int]) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(str(seed) if isinstance(generator, random.Random) else seed)


def global_state() -> list[Any]:
    """NumPy's and Python's, as plain data."""
    return [np.random.get_state(legacy=False), random.getstate()]  # noqa: NPY002


def set_global_state(state: list[Any]) -> None:
    np.random.set_state(state[0])  # noqa: NPY002
    random.setstate(state[1])


def globals_moved(since: list[Any]) -> bool:
    now = global_state()
    return bool(now[1] != since[1] or pack(now[0]) != pack(since[0]))


def seed_globals(seed: int) -> None:
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)


@contextmanager
def globals_at(state: list[Any] | None) -> Iterator[None]:
    """Lend the global generators to an env, and hand them back to the user as they were. None lends nothing."""
    if state is None:
        yield
        return
    users = global_state()
    set_global_state(state)
    try:
        yield
    finally:
        set_global_state(users)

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


def _twister_memory(key: Any, pos: int) -> bytes:
    return bytes(key.tobytes() + np.int32(pos).tobytes())


def _set_legacy_state(generator: np.random.RandomState, state: dict[str, Any]) -> None:
    global _last_legacy
    now = _legacy_state(generator) if _last_legacy[0] is generator and state["bit_generator"] == "MT19937" else None
    if now is None or now["has_gauss"] or state["has_gauss"] or _last_legacy[1] != _twister_memory(**state["state"]):
        generator.set_state(state)
        _last_legacy = None, None, {}


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else _legacy_state(generator)


def copy_state(source: Any, target: Any) -> bool:
    """In place, since an env may hold several references to one generator. False if the two are of other kinds."""
    if type(source) is not type(target) or not isinstance(source, GENERATORS):
        return False
    if (state := state_of(source))["bit_generator"] != state_of(target)["bit_generator"]:
        return False
    if isinstance(target, np.random.Generator):
        target.bit_generator.state = state
    else:
        _set_legacy_state(target, state)
    return True


def put_generator(env: Any, saved: Any) -> None:
    """Assigning `np_random` would lose the env's seed."""
    if not copy_state(saved, env.np_random):
        env._np_random = saved


def put_generator_state(env: Any, state: dict[str, Any]) -> None:
    """Much quicker than `put_generator`, which needs a generator to be built first."""
    present = env.np_random
    if isinstance(present, np.random.RandomState) and "gauss" in state:
        _set_legacy_state(present, state)
    elif (
        isinstance(present, np.random.Generator)
        and type(present.bit_generator).__name__ == state["bit_generator"]
        and "gauss" not in state
    ):
        present.bit_generator.state = state
    else:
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

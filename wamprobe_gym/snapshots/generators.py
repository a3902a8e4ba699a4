"""The random generators that an env may draw from: its own, of either kind, and the global ones."""

import ctypes
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from wamprobe_gym.storage.packing import legacy_generator, new_generator, pack

_TWISTER_BYTES = 625 * 4  # its words, and its position among them
_last_read: dict[bool, tuple[Any, bytes | None, Any]] = {}  # of the global one, and of any other


def _legacy_state(generator: np.random.RandomState) -> dict[str, Any]:
    """`get_state` takes as long as a step of dm_control, whose steps seldom draw. So the last answer is kept."""
    bits: Any = generator._bit_generator
    memory = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES) if type(bits) is np.random.MT19937 else None
    known, seen, state = _last_read.get(slot := generator is np.random.mtrand._rand, (None, None, {}))
    # A normal draw that was held in reserve can be spent with no change to that memory.
    if known is not generator or memory is None or memory != seen or state["has_gauss"]:
        state = generator.get_state(legacy=False)
        _last_read[slot] = generator, memory, state
    return dict(state)


def is_generator(thing: Any) -> bool:
    torch = sys.modules.get("torch")
    ours = np.random.Generator | np.random.RandomState | np.random.BitGenerator | random.Random
    return isinstance(thing, ours | getattr(torch, "Generator", ours))


def is_global(generator: Any) -> bool:
    return any(generator is each for each in _globals())


def state_of(generator: Any) -> Any:
    """As plain data."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return _legacy_state(generator)
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state().numpy().tobytes()


def _is_same_twister(first: dict[str, Any], second: dict[str, Any]) -> bool:
    if first["bit_generator"] != "MT19937" or first["has_gauss"] or second["has_gauss"]:
        return False
    ours, theirs = first["state"], second["state"]
    return bool(ours["pos"] == theirs["pos"] and ours["key"].tobytes() == theirs["key"].tobytes())


def set_state(generator: Any, state: Any) -> None:
    """In place, since an env may hold several references to one generator."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        if not _is_same_twister(_legacy_state(generator), state):
            generator.set_state(state)
            _last_read.clear()
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(sys.modules["torch"].from_numpy(np.frombuffer(state, np.uint8).copy()))


def put_generator(env: Any, state: dict[str, Any]) -> None:
    """Assigning `np_random` would lose the env's seed."""
    present, is_legacy = state_of(env.np_random), "gauss" in state
    if (present["bit_generator"], "gauss" in present) == (state["bit_generator"], is_legacy):
        set_state(env.np_random, state)
    else:
        env._np_random = (legacy_generator if is_legacy else new_generator)(state)


@lru_cache(64)  # the branches of a fork share their noise
def _seeded_state(algorithm: Any, seed: int, place: int) -> Any:
    return algorithm([seed, place] if place else seed).state


def seed_generators(generators: list[Any], seed: int) -> None:
    """Each gets a stream of its own."""
    for place, generator in enumerate(generators):
        entropy = [seed, place] if place else seed
        if isinstance(bits := getattr(generator, "bit_generator", generator), np.random.BitGenerator):
            bits.state = _seeded_state(bits.__class__, seed, place)
        elif isinstance(generator, np.random.RandomState):
            generator.seed(entropy if seed < 2**32 else [*divmod(seed, 2**32), place])
        elif isinstance(generator, random.Random):
            generator.seed(str(entropy))
        else:
            generator.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def _globals() -> list[Any]:
    """NumPy's, Python's and, once it is loaded, torch's."""
    torchs = getattr(sys.modules.get("torch"), "default_generator", None)
    return [np.random.mtrand._rand, vars(random)["_inst"], *([] if torchs is None else [torchs])]


def global_state() -> list[Any]:
    return list(map(state_of, _globals()))


def set_global_state(state: list[Any]) -> None:
    for generator, own in zip(_globals(), state, strict=False):
        set_state(generator, own)


def globals_moved(since: list[Any]) -> bool:
    now = global_state()
    is_kept = now[0]["state"] is since[0]["state"] and now[0]["has_gauss"] == since[0]["has_gauss"]
    return bool(now[1 : len(since)] != since[1:] or not (is_kept or pack(now[0]) == pack(since[0])))


def seed_globals(seed: int) -> None:
    numpys, pythons, *torchs = _globals()
    numpys.seed(seed % 2**32)
    pythons.seed(seed)
    for generator in torchs:
        generator.manual_seed(seed)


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


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    with globals_at(global_state()):
        seed_globals(seed)
        yield

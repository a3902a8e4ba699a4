"""The random generators that an env may draw from: its own, of either kind, and the global ones."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from wamprobe_gym.storage.packing import legacy_generator, new_generator, pack

GENERATORS = (np.random.Generator, np.random.RandomState)


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else generator.get_state(False)


def copy_state(source: Any, target: Any) -> bool:
    """In place, since an env may hold several references to one generator. False if the two are of other kinds."""
    if type(source) is not type(target) or not isinstance(source, GENERATORS):
        return False
    if (state := state_of(source))["bit_generator"] != state_of(target)["bit_generator"]:
        return False
    if isinstance(target, np.random.Generator):
        target.bit_generator.state = state
    else:
        target.set_state(state)
    return True


def put_generator(env: Any, saved: Any) -> None:
    """Assigning `np_random` would lose the env's seed."""
    if not copy_state(saved, env.np_random):
        env._np_random = saved


def put_generator_state(env: Any, state: dict[str, Any]) -> None:
    """Much quicker than `put_generator`, which needs a generator to be built first."""
    present = env.np_random
    if isinstance(present, np.random.RandomState) and "gauss" in state:
        present.set_state(state)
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

"""A digest of all that can be seen of a model: its arrays, its constants and its code."""

import hashlib
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.tensors import as_numpy
from wamprobe_gym.snapshots.bytecode import functions_behind, is_memoised, names_in
from wamprobe_gym.snapshots.instructions import codes_in
from wamprobe_gym.snapshots.packages import is_users, package_name

_MOST_OBJECTS = 1_000_000
# Whole numbers and text mostly count calls or name things, and an env that a model calls keeps scratch state.
_PASSED_OVER = (type(None), int, str, bytes, set, gym.Env, gym.Space, np.integer, np.bool_)
Parts = Iterator[tuple[str, Any]]


def _is_own(thing: Any) -> bool:
    return is_users(thing, frozenset())


def _of_function(function: FunctionType) -> Parts:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield name, cell.cell_contents
    if _is_own(function):
        yield from (("code", code) for code in codes_in(function.__code__))
        yield from (("defaults", function.__defaults__), ("defaults", function.__kwdefaults__), *vars(function).items())
        for name in sorted((names := names_in([function])) & function.__globals__.keys()):
            if not isinstance(value := function.__globals__[name], ModuleType):
                yield name, value
            elif _is_own(value):
                yield from ((each, vars(value)[each]) for each in sorted(names & vars(value).keys()))


def _parts(thing: Any) -> Parts:
    if isinstance(thing, dict):
        yield from ((key if isinstance(key, str) else str(at), each) for at, (key, each) in enumerate(thing.items()))
    elif isinstance(thing, list | tuple | deque):
        yield from ((str(at), each) for at, each in enumerate(thing))
    elif isinstance(thing, FunctionType):
        yield from _of_function(thing)
    elif isinstance(thing, MethodType):
        yield from (("method", thing.__func__), ("self", thing.__self__))
    elif isinstance(thing, partial):
        yield from (("function", thing.func), ("arguments", thing.args), *thing.keywords.items())
    elif isinstance(thing, property | staticmethod | classmethod) or is_memoised(thing):
        yield from (("function", each) for each in functions_behind(thing))
    elif isinstance(thing, type):
        for kind in filter(_is_own, thing.__mro__):
            yield from ((name, each) for name, each in vars(kind).items() if name[:2] != "__" or callable(each))
    if not isinstance(thing, type | ModuleType | FunctionType):
        is_standard = package_name(type(thing)) in sys.stdlib_module_names and not _is_own(type(thing))
        if not is_standard or isinstance(thing, SimpleNamespace):
            slots = getattr(type(thing), "__slots__", ())
            yield from ((name, getattr(thing, name, None)) for name in slots if name[:2] != "__")
            yield from getattr(thing, "__dict__", {}).items()
            yield "class", type(thing)


def _content(thing: Any) -> bytes | None:
    if isinstance(thing, CodeType):
        constants = [each for each in thing.co_consts if not isinstance(each, CodeType | frozenset)]
        return thing.co_code + repr((thing.co_names, constants)).encode()
    if hasattr(type(thing), "__array__") and not isinstance(thing, Mapping):
        with suppress(Exception):  # as for a tensor that has no data yet
            if (array := as_numpy(thing)).dtype.kind in "biufc":
                return array.tobytes()
        return b""
    return None


def weights_digest(model: Any, own_numbers: tuple[type, ...] = (float,)) -> str:
    """It is the same in another process, and changes with training. A library's own numbers, such as a socket's
    latency, are left out unless they are arrays."""
    leaves: set[bytes] = set()
    seen: dict[int, Any] = {}
    waiting = deque([("", model, True)])
    while waiting and len(seen) < _MOST_OBJECTS:
        name, thing, is_own = waiting.popleft()
        if isinstance(thing, own_numbers):
            leaves |= {f"{name}={thing!r}".encode()} if is_own else set()
        elif not isinstance(thing, _PASSED_OVER) and id(thing) not in seen:
            seen[id(thing)] = thing
            if (content := _content(thing)) is not None:
                leaves.add(name.encode() + hashlib.sha256(content).digest())
                continue
            is_holder = isinstance(thing, dict | list | tuple | deque | partial | SimpleNamespace)
            is_own = is_own if is_holder else _is_own(thing if isinstance(thing, type | FunctionType) else type(thing))
            waiting.extend((f"{name}.{step}" if is_holder else step, each, is_own) for step, each in _parts(thing))
    return hashlib.sha256(b"".join(sorted(leaves))).hexdigest()


def code_digest(thing: Any) -> str:
    """Of a function, a task or a planner, whose whole numbers and text are settings too."""
    return weights_digest(thing, own_numbers=(float, int, str))

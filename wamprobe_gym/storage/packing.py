"""Plain data to bytes and back, exactly and without pickle.

Plain data is None, booleans, numbers, text, bytes, NumPy arrays, scalars and generators, and lists, tuples,
sets, deques and dicts of those. Types survive the round trip; unpacking never runs code.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np

from wamprobe_gym.storage.errors import StorageError

_NUMERIC_KINDS = "biufU"
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


class NotPlainData(TypeError):
    """The value holds an object that can't be written without pickle."""


def _array_parts(array: Any) -> list[Any]:
    if array.dtype.kind not in _NUMERIC_KINDS:
        raise NotPlainData(f"an array of dtype {array.dtype}")
    return [array.dtype.str, list(array.shape), array.tobytes()]


def _array(parts: list[Any]) -> Any:
    dtype, shape, data = parts
    if (dtype := np.dtype(dtype)).kind not in _NUMERIC_KINDS:
        raise ValueError(f"arrays of dtype {dtype} are not allowed")
    return np.frombuffer(data, dtype).reshape(shape).copy()


def new_generator(state: dict[str, Any]) -> np.random.Generator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"unknown bit generator {state['bit_generator']!r}")
    bits = getattr(np.random, state["bit_generator"])(0)
    bits.state = state
    return np.random.Generator(bits)


def legacy_generator(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator


# A type's position is its tag in stored files: append, never reorder.
_EXTENSIONS: tuple[tuple[type, Callable[[Any], Any], Callable[[Any], Any]], ...] = (
    (np.ndarray, _array_parts, _array),
    (np.generic, lambda scalar: _array_parts(np.asarray(scalar)), lambda parts: _array(parts)[()]),
    (tuple, list, tuple),
    (int, hex, lambda digits: int(digits, 16)),
    (deque, lambda queue: [list(queue), queue.maxlen], lambda parts: deque(*parts)),
    (np.random.Generator, lambda generator: generator.bit_generator.state, new_generator),
    (np.random.RandomState, lambda generator: generator.get_state(legacy=False), legacy_generator),
    (set, lambda items: sorted(items, key=pack), set),
    (OrderedDict, dict, OrderedDict),
)


_TAGS = {kind: tag for tag, (kind, _, _) in enumerate(_EXTENSIONS)}


def _extension(tag: int, value: Any) -> Any:
    # ExtType's constructor checks its arguments, which takes as long as packing them.
    return tuple.__new__(msgpack.ExtType, (tag, pack(_EXTENSIONS[tag][1](value))))


def _value(tag: int, data: bytes) -> Any:
    return _EXTENSIONS[tag][2](_unpack(data))


# The long integers of a generator's state seldom change from one snapshot to the next.
_int_extension, _int_value = lru_cache(16)(_extension), lru_cache(16)(_value)


def _to_extension(value: Any) -> Any:
    # By exact type, since a subclass (a named tuple, an enum) would come back as another.
    tag = _TAGS.get(np.generic if isinstance(value, np.generic) else type(value))
    if tag is None:
        raise NotPlainData(f"a {type(value).__module__}.{type(value).__qualname__}")
    return (_int_extension if tag == _TAGS[int] else _extension)(tag, value)


def _from_extension(tag: int, data: bytes) -> Any:
    return (_int_value if tag == _TAGS[int] else _value)(tag, data)


def _unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_from_extension, strict_map_key=False)


def pack(value: Any) -> bytes:
    """Raises `NotPlainData`, naming the offending type, for anything but plain data."""
    packed: bytes = msgpack.Packer(default=_to_extension, strict_types=True, buf_size=1024).pack(value)
    return packed


def is_plain(value: Any) -> bool:
    try:
        pack(value)
    except (NotPlainData, ValueError):  # the second for data that holds itself
        return False
    return True


def unpack(data: bytes) -> Any:
    try:
        return _unpack(data)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, SyntaxError) as error:
        raise StorageError(f"the stored data is damaged ({error!r})") from error

"""How each kind of object is read, filled again in place, and made anew."""

import array
import ctypes
import datetime
import decimal
import gc
import io
import pickle
import random
import sys
import warnings
import weakref
import zlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache, partial
from itertools import chain, count, cycle
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, Literal

import numpy as np

from wamprobe_gym.snapshots.generators import set_state, state_of
from wamprobe_gym.snapshots.packages import module_name, package_name
from wamprobe_gym.storage.packing import legacy_generator, new_generator

Items = list[Any]
LARGE_BYTES = 4 * 2**20
_OVER_SEQUENCES: set[type] = {type(iter([0])), type(iter((0,))), type(iter(range(1)))}


def _no_items(thing: Any) -> Items:
    return []


@dataclass(frozen=True)
class Kind:
    """An object is its items, which its compiled base class holds, and its attributes.

    One that is "watched" can be read but not put back: a restore finds it unchanged, or else replays. One that is
    "replayed" always needs that, and any items only serve to check the replay. An "output" is a file that is written.
    """

    read: Callable[[Any], Items] = _no_items
    fill: Callable[[Any, Items], object] | None = None  # None where the items can't change
    make: Callable[[Any, Items], Any] | None = None  # from the class; an object that is filled later gets no objects
    care: Literal["copied", "watched", "replayed", "output"] = "copied"
    is_raw: bool = False  # its items are plain data, and no further objects
    is_remade: bool = False  # it can't be rewound, so a new one takes its place
    has_attributes: bool = False
    slots: tuple[MemberDescriptorType, ...] = ()


def _empty(native: Any) -> Callable[[Any, Items], Any]:
    return lambda kind, items: native.__new__(kind)


def _mapping(native: Any) -> Kind:
    def read(mapping: Any) -> Items:
        return list(chain.from_iterable(native.items(mapping)))

    def fill(mapping: Any, items: Items) -> None:
        # Envs in other threads may be reading a table that they share.
        if list(native.keys(mapping)) != items[::2]:
            native.clear(mapping)
        for key, value in zip(items[::2], items[1::2], strict=True):
            native.__setitem__(mapping, key, value)

    return Kind(read, fill, _empty(native))


def _fill_defaultdict(mapping: Any, items: Items) -> None:
    mapping.default_factory = items[-1]
    _DICT.fill(mapping, items[:-1])  # type: ignore[misc]


def set_layout(members: set[Any]) -> bytes:
    """What decides a set's order from here on, beside its members: its used slots, its size, and where `pop` is."""
    fill, _, mask, _, _, finger = (ctypes.c_ssize_t * 6).from_address(id(members) + object.__basicsize__)
    return b"%d %d %d" % (fill, mask, finger)


def _fill_set(members: set[Any], items: Items) -> None:
    """Left alone where possible, since its order depends on its past."""
    if members != set(items[1:]):
        members.clear()
        members.update(items[1:])


def _fill_cell(cell: CellType, items: Items) -> None:
    with suppress(ValueError):
        del cell.cell_contents
    if items:
        cell.cell_contents = items[0]


def _read_cell(cell: CellType) -> Items:
    with suppress(ValueError):
        return [cell.cell_contents]
    return []


def _read_array(values: Any) -> Items:
    order = "F" if values.flags.fnc else "C"
    dtype = values.dtype.descr if values.dtype.names else values.dtype.str
    return [dtype, list(values.shape), order, np.ndarray.tobytes(values, order)]  # type: ignore[arg-type]


def _read_scalar(number: Any) -> Items:
    return [number.dtype.str, [], "C", number.tobytes()]


def plain_dtype(description: Any) -> Any:
    if (dtype := np.dtype(description)).hasobject:
        raise ValueError("arrays of objects are not stored as bytes")
    return dtype


def _stored_array(items: Items) -> Any:
    return np.ndarray(items[1], plain_dtype(items[0]), items[3], order=items[2])


def _fill_array(values: Any, items: Items) -> None:
    if values.flags.writeable and np.ndarray.tobytes(values, items[2]) != items[3]:
        np.copyto(np.asarray(values), _stored_array(items))


def _fill_objects(values: Any, items: Items) -> None:
    for place, item in zip(np.ndindex(values.shape), items[1:], strict=True):
        values[place] = item


def _tensor_bytes(tensor: Any) -> bytes:
    return bytes(tensor.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy().tobytes())


def _new_tensor(kind: Any, items: Items) -> Any:
    torch = sys.modules["torch"]
    raw = torch.from_numpy(np.frombuffer(items[3], np.uint8).copy())
    return raw.view(getattr(torch, items[0].removeprefix("torch."))).reshape(items[1]).to(items[2])


def _fill_tensor(tensor: Any, items: Items) -> None:
    if _tensor_bytes(tensor) != items[3]:
        tensor.data.copy_(_new_tensor(None, items))


def _reduced(thing: Any) -> Items:
    """What a compiled object says of itself to `copy`. It is only compared, never run."""
    with warnings.catch_warnings(action="ignore"):
        parts = thing.__reduce_ex__(4)
    return (
        [parts]
        if isinstance(parts, str)
        else [list(part) if hasattr(type(part), "__next__") else part for part in parts]
    )


def _read_running(generator: Any) -> Items:
    held = (each for each in gc.get_referents(generator) if not isinstance(each, FrameType | CodeType))
    return [generator.gi_frame and generator.gi_frame.f_lasti, *held]


def _read_cycle(turning: Any) -> Items:
    """One whole turn, from its next item on."""
    _, (source,), (seen, is_whole) = _reduced(turning)
    if type(source) not in _OVER_SEQUENCES:
        raise TypeError("its items can't be had without using them up")
    rest = list(copy(source))
    return [*rest, *(seen[: len(seen) - len(rest)] if is_whole else seen)]


def _resumed(kind: Any, items: Items) -> Any:
    iterator: Any = iter(items[0])
    iterator.__setstate__(items[1] or 0)
    return iterator


def _iterator(read: Callable[[Any], Items], make: Callable[[Any, Items], Any]) -> Kind:
    # Watched, since a holder that can't be changed would keep the old one.
    return Kind(read, make=make, care="watched", is_remade=True)


def _value(native: Any) -> Kind:
    return Kind(lambda value: list(native.__getnewargs__(value)), make=lambda kind, items: native.__new__(kind, *items))


def _generator(make: Callable[[Any, Items], Any]) -> Kind:
    return Kind(lambda each: [state_of(each)], lambda each, items: set_state(each, items[0]), make, is_raw=True)


CONSTANT, OUTPUT, HIDDEN = Kind(), Kind(care="output"), Kind(care="replayed")
ARRAY = Kind(_read_array, _fill_array, lambda kind, items: _stored_array(items).copy("K").view(kind), is_raw=True)
OBJECT_ARRAY = Kind(lambda a: [a.shape, *a.flat], _fill_objects, lambda kind, items: np.empty(items[0], object))
CHECKSUM = Kind(lambda a: [zlib.crc32(np.ascontiguousarray(a).view(np.uint8).data)], care="watched", is_raw=True)
SET = Kind(lambda members: [set_layout(members), *members], _fill_set, _empty(set), "watched")
UNORDERED_SET = replace(SET, read=lambda members: [None, *sorted(members, key=repr)], care="copied")
FUNCTION = Kind(lambda f: [f.__defaults__, f.__kwdefaults__, *(f.__closure__ or ())], has_attributes=True)
BOUND = Kind(lambda method: [method.__self__, method.__name__], make=lambda kind, items: getattr(*items))
_DICT, _PLAIN = _mapping(dict), Kind(fill=lambda thing, items: None, make=_empty(object))
_REBUILT = Kind(lambda value: list(value.__reduce__()[1]), make=lambda kind, items: kind(*items))
_TENSOR = Kind(lambda t: [str(t.dtype), list(t.shape), str(t.device), _tensor_bytes(t)], _fill_tensor, _new_tensor)
NATIVE: dict[Any, Kind] = {
    object: _PLAIN,
    SimpleNamespace: replace(_PLAIN, make=_empty(SimpleNamespace)),
    list: Kind(list.copy, lambda held, items: list.__setitem__(held, slice(None), items), _empty(list)),
    deque: Kind(
        lambda queue: [queue.maxlen, *queue],
        lambda queue, items: deque.__init__(queue, items[1:], items[0]),
        _empty(deque),
    ),
    dict: _DICT,
    OrderedDict: _mapping(OrderedDict),
    defaultdict: Kind(lambda m: [*_DICT.read(m), m.default_factory], _fill_defaultdict, _empty(defaultdict)),
    set: SET,
    frozenset: Kind(lambda members: sorted(members, key=repr), make=frozenset.__new__),
    tuple: Kind(lambda held: list(tuple.__iter__(held)), make=tuple.__new__),
    bytearray: Kind(lambda held: [bytes(held)], lambda held, items: held.__init__(items[0]), _empty(bytearray)),
    array.array: Kind(
        lambda held: [held.typecode, held.tobytes()],
        lambda held, items: held.__setitem__(slice(None), array.array(*items)),
        lambda kind, items: kind(items[0]),
    ),
    **{native: _value(native) for native in (int, float, complex, str, bytes)},
    **dict.fromkeys((range, slice, decimal.Decimal, datetime.timedelta, datetime.timezone), _REBUILT),
    **dict.fromkeys((datetime.date, datetime.time, datetime.datetime), _REBUILT),
    np.ndarray: ARRAY,
    CellType: Kind(_read_cell, _fill_cell, lambda kind, items: CellType()),
    FunctionType: FUNCTION,
    MethodType: Kind(lambda method: [method.__func__, method.__self__], make=lambda kind, items: MethodType(*items)),
    BuiltinFunctionType: BOUND,
    MethodWrapperType: BOUND,
    partial: Kind(lambda p: [p.func, p.args, p.keywords], make=lambda kind, i: kind(i[0], *i[1], **i[2])),
    weakref.ref: Kind(lambda reference: [reference()], make=lambda kind, items: weakref.ref(items[0])),
    count: _iterator(lambda counter: list(_reduced(counter)[1]), lambda kind, items: count(*items)),
    cycle: _iterator(_read_cycle, lambda kind, items: cycle(items)),
    **dict.fromkeys(
        _OVER_SEQUENCES, _iterator(lambda own: [(told := _reduced(own))[1][0], (told[2:] or [0])[0]], _resumed)
    ),
    GeneratorType: Kind(_read_running, care="replayed"),
    np.random.Generator: _generator(lambda kind, items: new_generator(items[0])),
    np.random.RandomState: _generator(lambda kind, items: legacy_generator(items[0])),
    random.Random: _generator(_empty(random.Random)),
}
_BY_BASE: tuple[tuple[Any, Kind], ...] = (
    (Enum, Kind(lambda member: [member.value], make=lambda kind, items: kind(items[0]))),
    (PurePath, _REBUILT),
    (np.generic, Kind(_read_scalar, make=lambda kind, items: _stored_array(items)[()], is_raw=True)),
    (np.random.BitGenerator, _generator(lambda kind, items: kind(0))),
    (type | ModuleType | CodeType | np.dtype | np.ufunc | weakref.finalize, CONSTANT),
)
# Locks and logs decide nothing in an env that runs in one thread.
_CONSTANT_PACKAGES = {"logging", "loguru", "tqdm", "rich", "re", "typing", "operator", "numba", "tempfile"}
_CONSTANT_TYPES = {"lock", "RLock", "Condition", "_lru_cache_wrapper", "_ArrayFunctionDispatcher", "PjitFunction"}
_OUTPUT_PACKAGES = {"_csv", "tensorboard", "tensorboardX", "wandb", "mlflow"}
# These stand for something outside the process or inside compiled code, whatever their attributes look like.
_HIDING_PACKAGES = {
    *("socket", "ssl", "subprocess", "multiprocessing", "threading", "concurrent", "asyncio", "sqlite3", "ctypes"),
    *("cffi", "_cffi_backend", "mujoco", "pymunk", "Box2D", "zmq", "grpc", "requests", "urllib3", "httpx"),
}


def _is_compiled(kind: type) -> bool:
    """Whether it adds memory of its own to its instances, which no attribute shows."""
    has_slots = any(type(each) is WrapperDescriptorType and each.__objclass__ is kind for each in vars(kind).values())
    allocates = getattr(vars(kind).get("__new__"), "__self__", None) is kind
    return (has_slots or allocates) and kind.__basicsize__ > object.__basicsize__


def _of_a_library(kind: type) -> Kind | None:
    package, torch = package_name(kind), sys.modules.get("torch")
    if package in _CONSTANT_PACKAGES or kind.__name__ in _CONSTANT_TYPES:
        return CONSTANT
    if package in _OUTPUT_PACKAGES or "tensorboard" in module_name(kind):
        return OUTPUT
    if issubclass(kind, ctypes._SimpleCData | ctypes.Array | ctypes.Structure):
        return Kind(_reduced, care="replayed")  # which fails where it holds a pointer
    if package == "pandas":
        # Its objects fill caches as they are read, and leave those out of this.
        return Kind(lambda table: [zlib.crc32(pickle.dumps(table))], care="watched", is_raw=True)
    if torch is not None and package == "torch":
        if issubclass(kind, torch.nn.Parameter):
            return Kind(lambda weights: [zlib.crc32(_tensor_bytes(weights))], care="watched", is_raw=True)
        if issubclass(kind, torch.Tensor):
            return replace(_TENSOR, is_raw=True)
        if issubclass(kind, torch.Generator):
            return _generator(lambda kind, items: kind())
    return HIDDEN if package in _HIDING_PACKAGES or kind is random.SystemRandom else None


@lru_cache(1024)
def kind_of_class(kind: type) -> Kind:
    if found := next((own for base, own in _BY_BASE if issubclass(kind, base)), None) or _of_a_library(kind):
        return found
    native = next(each for each in kind.__mro__ if each in NATIVE or _is_compiled(each))
    if native not in NATIVE:
        return Kind(_reduced, care="replayed" if hasattr(kind, "__next__") else "watched")
    added = kind.__mro__[: kind.__mro__.index(native)]
    slots = tuple(each for own in added for each in vars(own).values() if isinstance(each, MemberDescriptorType))
    return replace(NATIVE[native], has_attributes=bool(kind.__dictoffset__), slots=slots)


def kind_of_file(file: io.IOBase) -> Kind:
    if file.closed or file in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        return CONSTANT
    if isinstance(file, io.StringIO | io.BytesIO):
        return Kind(lambda own: [own.getvalue(), own.tell()], _fill_buffer, lambda kind, items: kind())
    if not file.seekable():
        return HIDDEN
    return OUTPUT if file.writable() else Kind(lambda own: [own.tell()], lambda own, items: own.seek(items[0]))


def _fill_buffer(buffer: Any, items: Items) -> None:
    buffer.seek(0)
    buffer.truncate()
    buffer.write(items[0])
    buffer.seek(items[1])

"""What NumPy arrays and torch tensors can both do. torch is used only where a model has brought it."""

import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from wamprobe_gym.core.arrays import Array, Rows, leaves

Native: TypeAlias = Any
"""What a model keeps on its own device: an array or a tensor, or a dict, tuple or list of those."""


differentiating: ContextVar[bool] = ContextVar("differentiating", default=False)
"""Whether a gradient is being taken through a model, whose tensors must then stay attached."""


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")


def as_numpy(value: Any) -> Array:
    if is_tensor(value):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    return np.asarray(value)


def checksum(nest: Native, so_far: int) -> int:
    for _, leaf in leaves(nest):
        if (array := np.ascontiguousarray(as_numpy(leaf))).dtype != object:
            so_far = zlib.crc32(array.tobytes(), so_far)
    return so_far


def map_parts(function: Callable[..., Any], native: Native, *others: Native) -> Native:
    """As `map_nest`, but through lists too, and a named tuple stays one."""
    # The usual leaf comes first, since the test for a Mapping is slow.
    if isinstance(native, np.ndarray):
        return function(native, *others)
    if native is None:
        return None
    if isinstance(native, Mapping):
        return {key: map_parts(function, part, *(other[key] for other in others)) for key, part in native.items()}
    if isinstance(native, tuple | list):
        mapped = (map_parts(function, *parts) for parts in zip(native, *others, strict=True))
        return getattr(native, "_make", type(native))(mapped)
    return function(native, *others)


def parts_of(native: Native) -> list[Any]:
    found: list[Any] = []
    map_parts(found.append, native)
    return found


def _library(part: Any) -> Any:
    return sys.modules["torch"] if is_tensor(part) else np


def rows_of(native: Native, rows: Rows) -> Native:
    return map_parts(lambda part: part[rows], native)


def copied(native: Native) -> Native:
    def copy(part: Any) -> Any:
        return (part if differentiating.get() else part.detach()).clone() if is_tensor(part) else np.array(part)

    return map_parts(copy, native)


def stacked(natives: Sequence[Native], axis: int) -> Native:
    return map_parts(lambda *parts: _library(parts[0]).stack(parts, axis), *natives)


def joined(natives: Sequence[Native], axis: int = 0) -> Native:
    if len(natives) == 1:
        return natives[0]
    return map_parts(lambda *parts: _library(parts[0]).concatenate(parts, axis), *natives)


def regrouped(native: Native, axes: int, *sizes: int) -> Native:
    """With its first `axes` axes laid out as `sizes`."""
    return map_parts(lambda part: part.reshape(*sizes, *part.shape[axes:]), native)


def as_vectors(native: Native, axes: int) -> Any:
    """All its numbers along one last axis, after the first `axes`."""
    return joined([part.reshape(*part.shape[:axes], -1) for part in parts_of(native)], -1)

"""Array types, and helpers for nests of arrays such as Dict observations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Nest: TypeAlias = Any
"""An array, None, or a dict or tuple of nests."""
Rows: TypeAlias = slice | Array

# Once a block this large has been freed, glibc keeps freed arrays for reuse instead of unmapping them. Planning and
# scoring make many short-lived ones, and fresh pages cost more than the arithmetic on them.
np.empty(30 * 2**20, dtype=np.uint8)


def map_nest(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Apply `function` to the corresponding leaves of nests of one shape. None stays None."""
    # The usual leaf comes first, since the test for a Mapping is slow.
    if isinstance(nest, np.ndarray):
        return function(nest, *others)
    if nest is None:
        return None
    if isinstance(nest, Mapping):
        return {key: map_nest(function, nest[key], *(other[key] for other in others)) for key in nest}
    if isinstance(nest, tuple):
        return tuple(map_nest(function, *parts) for parts in zip(nest, *others, strict=True))
    return function(nest, *others)


def leaves(nest: Nest, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(nest, Mapping | tuple):
        for key, part in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
            yield from leaves(part, (*path, str(key)))
    elif nest is not None:
        yield path, nest


def stack_nests(nests: Sequence[Nest], axis: int = 0) -> Nest:
    return map_nest(lambda *parts: np.stack(parts, axis), *nests)


def concatenate_nests(nests: Sequence[Nest]) -> Nest:
    return map_nest(lambda *parts: np.concatenate(parts), *nests)


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def seal(array: Array) -> Array:
    """Make an array that nobody else holds read-only."""
    array.flags.writeable = False
    return array


def lent(array: Array) -> Array:
    """A copy for code that isn't ours. Read-only alone is no protection, since torch ignores the flag."""
    return seal(np.array(array, order="C"))


def sealed_copy(array: Array) -> Array:
    """Read-only and with its own data, so that it can't be followed back to an array it was cut from."""
    flags = getattr(array, "flags", None)
    if flags is not None and flags.owndata and flags.c_contiguous and not flags.writeable:
        return array
    return lent(array)


def length(vectors: Array) -> Array:
    """Euclidean length along the last axis."""
    result: Array = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))
    return result


def batch_first(array: Array) -> Array:
    """The same array with its first axis contiguous. NumPy then reduces a short last axis many times faster."""
    return np.asfortranarray(array)


def side_by_side(arrays: Sequence[Array], axis: int = -1) -> Array:
    """`np.stack` that keeps `batch_first` arrays so."""
    return np.stack([each.T for each in arrays], axis=-1 - axis).T


def picked(array: Array, indices: Any, axis: int = -1) -> Array:
    """`np.take` that keeps a `batch_first` array so. Neighbours on the last axis come as a view."""
    if axis == -1 and len(indices) and list(indices) == list(range(indices[0], indices[-1] + 1)):
        return array[..., indices[0] : indices[-1] + 1]
    return np.asarray(array.T.take(indices, axis=-1 - axis).T)


def running_sum(array: Array, axis: int = 1) -> Array:
    """`cumsum`, several times faster along a short axis."""
    sums = array.astype(float)
    for before, now in pairwise(np.moveaxis(sums, axis, 0)):
        now += before
    return sums


def batches(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]

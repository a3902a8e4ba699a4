"""Exceptions, and the checks that several layers share."""

import difflib
import operator
from collections.abc import Iterable
from typing import Any

from wamprobe_gym.storage.errors import StorageError, WamprobeError

__all__ = [
    "MissingDependencyError",
    "ModelError",
    "SnapshotError",
    "StorageError",
    "WamprobeError",
    "as_list",
    "one_line",
    "require_choice",
    "require_count",
]


class SnapshotError(WamprobeError):
    """An environment can't be saved or restored exactly."""


class MissingDependencyError(WamprobeError):
    """An optional package, asset or system library is absent. The message gives the remedy."""


class ModelError(WamprobeError):
    """A model raised, or returned something that can't be scored.

    Attributes:
        finished: A table of the episodes or contexts that were completed, if the study had any to keep.
        result: The `Result` of the other models, which were run to the end; None if only baselines were left.
    """

    finished: Any = None
    result: Any = None


def one_line(error: BaseException) -> str:
    """An outside exception as `Type: message`, fit to quote in ours."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:500]}" if text else type(error).__name__


def require_count(name: str, value: Any, highest: int, lowest: int = 1) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        count = None
    if count is None or isinstance(value, bool) or not lowest <= count <= highest:
        raise WamprobeError(f"{name} must be a whole number from {lowest} to {highest:,}, not {value!r}")
    return count


def as_list(name: str, values: Any) -> list[Any]:
    """Any sequence, array or iterator as a list; a lone string counts as one entry, and None as none."""
    if values is None or isinstance(values, str):
        return [] if values is None else [values]
    try:
        return list(values)
    except TypeError:
        raise WamprobeError(f"{name} must be a list, not {values!r}") from None


def require_choice(kind: str, value: Any, choices: Iterable[str]) -> None:
    known = list(choices)
    if value not in known:
        close = difflib.get_close_matches(str(value), known, n=1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise WamprobeError(f"unknown {kind} {value!r}{hint}; choose from {', '.join(known) or 'none'}")

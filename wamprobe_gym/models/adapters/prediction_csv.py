"""Predicted states from a tidy CSV, however it was saved."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.columns import field_columns, normalised
from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.storage.documents import open_text
from wamprobe_gym.storage.tables import read_table

MAX_CSV_BYTES = 2**30
_KEYS = ("context_id", "sample", "branch", "step")


def _header_strength(cells: list[str]) -> int:
    return "context_id" in map(normalised, cells) and len(cells) > 1


def _place(header: list[str], name: str, path: Path) -> int | None:
    places = [index for index, cell in enumerate(header) if normalised(cell) == normalised(name)]
    # Case and spacing count only where they tell two fields apart.
    if len(places) > 1 and len(places := [index for index in places if header[index].strip() == name]) != 1:
        raise StorageError(f"{path} has two columns named {name!r}")
    return places[0] if places else None


def _columns(header: list[str], fields: Sequence[str], path: Path) -> list[int | None]:
    """Where each key is, and then each field."""
    wanted = [*_KEYS, *field_columns(fields)]
    places = [_place(header, name, path) for name in wanted]
    for index, field in enumerate(fields, start=len(_KEYS)):
        # A field may also go by the name that the template didn't give it, if nothing else has that one.
        other = f"state_{field}" if wanted[index] == field else field
        if normalised(other) in map(normalised, wanted) or (place := _place(header, other, path)) is None:
            continue
        if places[index] is None:
            places[index] = place
        elif other != field:
            raise StorageError(f"{path} has the columns {field!r} and {other!r}: keep only the predicted one")
    for name, place in zip(wanted, places, strict=True):
        if (place is None and name != "sample") or (place is not None and places.count(place) > 1):
            needed = ", ".join(name for name in wanted if name != "sample")
            raise StorageError(f"{path} has no column {name!r} of its own; it needs {needed}")
    return places


def _number(text: str) -> float:
    text = text.strip().replace("−", "-")
    return float(text if "." in text or text.count(",") != 1 else text.replace(",", "."))


def read_states(path: Path, fields: Sequence[str]) -> tuple[list[str], Array]:
    """The context ids, and states `[N, S, K, H, D]`. Branches count from 0 and steps from 1."""
    with open_text(path) as file:
        if (size := path.stat().st_size) > MAX_CSV_BYTES:
            raise StorageError(f"{path} has {size:,} bytes; the limit for CSV is {MAX_CSV_BYTES:,}, so use .npz")
        _, header, rows = read_table(file, str(path), _header_strength, "with a context_id column near its top")
        return _states(header, rows, fields, path)


def _states(
    header: list[str], rows: Iterable[tuple[int, list[str]]], fields: Sequence[str], path: Path
) -> tuple[list[str], Array]:
    places, heading = _columns(header, fields, path), list(map(normalised, header[:2]))
    ids: dict[str, int] = {}
    lines, table, marks = [], [], set()
    for number, row in rows:
        if list(map(normalised, row[:2])) == heading or row[0].startswith("#"):
            continue
        if "".join(row[len(header) :]).strip():
            raise StorageError(f"{path}, line {number}, has {len(row)} cells, but the header has {len(header)}")
        values = []
        context_id, *cells = ("0" if place is None else row[place] if place < len(row) else "" for place in places)
        if not context_id:
            raise StorageError(f"{path}, line {number}, has no context_id: fill it in, or remove a row of totals")
        for name, text in zip((*_KEYS[1:], *fields), cells, strict=True):
            try:
                values.append(_number(text))
            except ValueError:
                raise StorageError(f"{path}, line {number}: {name} is {text[:40]!r}, which is not a number") from None
            marks |= {mark for mark in ",." if mark in text and len(values) >= len(_KEYS)}
        table.append([ids.setdefault(context_id.strip().casefold(), len(ids)), *values])
        lines.append(number)
    if not table:
        raise StorageError(f"{path} has no rows")
    if len(marks) > 1:
        raise StorageError(f"{path} has both commas and points in its numbers, so a comma may mark thousands: use one")
    return list(ids), _as_grid(np.array(table), list(ids), lines, path)


def _as_grid(table: Array, ids: list[str], lines: list[int], path: Path) -> Array:
    keys = table[:, :4] - [0, 0, 0, 1]
    wrong = ~np.isfinite(table).all(axis=1) | ~((keys >= 0) & (keys == np.round(keys)) & (keys <= len(table))).all(
        axis=1
    )
    if wrong.any():
        raise StorageError(
            f"{path}, line {lines[wrong.argmax()]}: states must be finite, and sample and branch must count from 0 "
            "and step from 1"
        )
    index = keys.astype(np.int64)
    shape = tuple((index.max(axis=0) + 1).tolist())
    if np.prod(shape, dtype=float) > 2 * len(table) + 1000:
        raise StorageError(
            f"{path} has {len(table)} rows, far too few for its contexts, samples, branches and steps {shape}"
        )
    counts = np.bincount(np.ravel_multi_index(tuple(index.T), shape), minlength=int(np.prod(shape))).reshape(shape)
    if (counts != 1).any():
        context, _, branch, step = at = tuple(np.argwhere(counts != 1)[0])
        raise StorageError(f"{path} has {counts[at]} rows for context {ids[context]}, branch {branch}, step {step + 1}")
    states = np.empty((*shape, table.shape[1] - 4))
    states[tuple(index.T)] = table[:, 4:]
    return states

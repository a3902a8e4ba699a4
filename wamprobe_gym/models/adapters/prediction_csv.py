"""Predicted states from a tidy CSV, however it was saved."""

from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.columns import field_columns, normalised
from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.storage.documents import open_text
from wamprobe_gym.storage.tables import Row, read_table

MAX_CSV_BYTES = 2**30
_KEYS = ("context_id", "sample", "branch", "step")
# A float, since NumPy writes a whole number as 1.0e+00.
_Index: TypeAlias = Annotated[float, Field(ge=0, le=10**6, multiple_of=1)]
_Step: TypeAlias = Annotated[_Index, Field(gt=0)]
_Grid: TypeAlias = dict[tuple[int, ...], list[float]]
"""The state at each context, sample, branch and step, all counted from 0."""


def _header_strength(cells: list[str]) -> int:
    return "context_id" in map(normalised, cells) and len(cells) > 1


def _place(header: list[str], name: str, path: Path) -> int | None:
    places = [index for index, cell in enumerate(header) if normalised(cell) == normalised(name)]
    # Case and spacing count only where they tell two fields apart.
    if len(places) > 1 and len(places := [index for index in places if header[index] == name]) != 1:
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


def read_states(path: Path, fields: Sequence[str]) -> tuple[list[str], Array]:
    """The context ids, and states `[N, S, K, H, D]`. Branches count from 0 and steps from 1."""
    with open_text(path) as file:
        if (size := path.stat().st_size) > MAX_CSV_BYTES:
            raise StorageError(f"{path} has {size:,} bytes; the limit for CSV is {MAX_CSV_BYTES:,}, so use .npz")
        _, header, rows = read_table(file, str(path), _header_strength, "with a context_id column near its top")
        ids, grid = _read_grid(rows, _columns(header, fields, path), fields, path)
    if not grid:
        raise StorageError(f"{path} has no rows")
    shape = [max(at[axis] for at in grid) + 1 for axis in range(len(_KEYS))]
    try:
        states = [grid[at] for at in product(*map(range, shape))]
    except KeyError as error:
        raise StorageError(
            f"{path} has 0 rows for {_named(error.args[0], ids)}, though other rows go up to sample {shape[1] - 1}, "
            f"branch {shape[2] - 1} and step {shape[3]}"
        ) from None
    return ids, np.array(states).reshape(*shape, len(fields))


def _named(at: tuple[int, ...], ids: list[str]) -> str:
    context, sample, branch, step = at
    return f"context {ids[context]!r}, sample {sample}, branch {branch}, step {step + 1}"


def _read_grid(
    rows: Iterable[Row], places: list[int | None], fields: Sequence[str], path: Path
) -> tuple[list[str], _Grid]:
    numbers = TypeAdapter(tuple[_Index, _Index, _Step, list[FiniteFloat]])
    ids: dict[str, int] = {}
    grid: _Grid = {}
    marks: set[str] = set()
    for line, row in rows:
        context_id, *cells = ("0" if place is None else row[place] for place in places)
        if not context_id:
            raise StorageError(f"{path}, line {line}, has no context_id: fill it in, or remove a row of totals")
        plain = [cell.replace(",", ".").replace("−", "-") for cell in cells]
        try:
            sample, branch, step, state = numbers.validate_python((*plain[:3], plain[3:]))
        except ValidationError as error:
            column = sum(map(int, error.errors()[0]["loc"]))  # a field's place counts on from the state's
            raise StorageError(
                f"{path}, line {line}: {[*_KEYS[1:], *fields][column]} is {cells[column][:40]!r}, but states must be "
                "finite numbers, and sample and branch must count from 0 and step from 1"
            ) from None
        at = ids.setdefault(context_id.casefold(), len(ids)), round(sample), round(branch), round(step) - 1
        if grid.setdefault(at, state) is not state:
            raise StorageError(f"{path}, line {line}, makes 2 rows for {_named(at, list(ids))}")
        marks.update(*cells[3:])
    if {",", "."} <= marks:
        raise StorageError(f"{path} has both commas and points in its numbers, so a comma may mark thousands: use one")
    return list(ids), grid

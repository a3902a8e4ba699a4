"""Predicted states from a tidy CSV, however it was saved."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.storage.documents import open_text

MAX_CSV_BYTES = 2**30
_KEYS = ("context_id", "sample", "branch", "step")
_HEADER_WITHIN = 30
_DELIMITERS = ",;\t|"


def _normalised(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.replace("\ufeff", "").strip().strip('"').casefold())


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The header and each later row that isn't blank, with its line number. Title rows are passed over."""
    with open_text(path) as file:
        if (size := path.stat().st_size) > MAX_CSV_BYTES:
            raise StorageError(f"{path} has {size:,} bytes; the limit for CSV is {MAX_CSV_BYTES:,}, so use .npz")
        try:
            for number, line in enumerate(islice(file, _HEADER_WITHIN), start=1):
                for delimiter in _DELIMITERS:
                    header = [_normalised(name) for name in next(csv.reader([line], delimiter=delimiter), [])]
                    if "context_id" in header and len(header) > 1:
                        yield number, header
                        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=delimiter != "\t")
                        for row in reader:
                            if "".join(row).strip() and not row[0].startswith("#"):
                                yield number + reader.line_num, row
                        return
        except csv.Error as error:
            raise StorageError(f"{path} is not valid CSV: {error}") from error
    raise StorageError(f"{path} has no header with a context_id column in its first {_HEADER_WITHIN} lines")


def _columns(header: list[str], fields: Sequence[str], path: Path) -> dict[str, int]:
    columns = {}
    for name in (*_KEYS, *fields):
        # `BranchLog.to_frame` gives a field this prefix if its name is taken.
        wanted = next((each for each in map(_normalised, (f"state_{name}", name)) if each in header), None)
        if wanted is None and name != "sample":
            raise StorageError(
                f"{path} has no column {name!r}; it needs context_id, branch, step and {', '.join(fields)}"
            )
        if wanted is not None and header.count(wanted) > 1:
            raise StorageError(f"{path} has two columns named {name!r}")
        if wanted is not None:
            columns[name] = header.index(wanted)
    return columns


def _number(text: str) -> float:
    text = text.strip().replace("−", "-")
    return float(text if "." in text or text.count(",") != 1 else text.replace(",", "."))


def read_states(path: Path, fields: Sequence[str]) -> tuple[list[str], Array]:
    """The context ids, and states `[N, S, K, H, D]`. Branches count from 0 and steps from 1."""
    rows = _rows(path)
    header = next(rows)[1]
    columns = _columns(header, fields, path)
    ids: dict[str, int] = {}
    lines, table, marks = [], [], set()
    for number, row in rows:
        if [_normalised(cell) for cell in row[:2]] == header[:2]:
            continue
        if "".join(row[len(header) :]).strip():
            raise StorageError(f"{path}, line {number}, has {len(row)} cells, but the header has {len(header)}")
        values = []
        for name in (*_KEYS[1:], *fields):
            text = "0" if name not in columns else row[columns[name]] if columns[name] < len(row) else ""
            try:
                values.append(_number(text))
            except ValueError:
                raise StorageError(f"{path}, line {number}: {name} is {text[:40]!r}, which is not a number") from None
            marks |= {mark for mark in ",." if mark in text and name in fields}
        context_id = row[columns["context_id"]].strip().casefold() if columns["context_id"] < len(row) else ""
        table.append([ids.setdefault(context_id, len(ids)), *values])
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

"""A table of text, whatever its delimiter and however many title rows stand above its header."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TextIO, TypeAlias

from wamprobe_gym.storage.errors import StorageError

_HEADER_WITHIN = 50
_DECORATION = re.compile(r"# .*|```\w*|[:=-]{3,}")  # a comment, or Markdown's fence or rule
Row: TypeAlias = tuple[int, list[str]]
"""A line's number, and its cells without the spaces around them."""


def _rows(file: TextIO, delimiter: str, source: str) -> Iterator[Row]:
    file.seek(0)
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise StorageError(f"{source}, line {reader.line_num}, is not valid CSV: {error}") from error


def _body(rows: Iterable[Row], header: list[str], source: str) -> Iterator[Row]:
    width = max(index for index, cell in enumerate(header) if cell) + 1
    for number, cells in rows:
        if cells == header or _DECORATION.fullmatch("".join(cells)):
            continue
        # With commas between cells, an unquoted 0,75 spills into the next column.
        if any(cells[width:]):
            raise StorageError(
                f"{source}, line {number}, has more cells than the header has names: name each column, and put a "
                "number with a decimal comma in quotes"
            )
        yield number, (cells + [""] * len(header))[: len(header)]


def read_table(
    file: TextIO, source: str, strength: Callable[[list[str]], int], wanted: str
) -> tuple[list[Row], list[str], Iterator[Row]]:
    """The rows above the header, the header, and the rows of data below, each as long as the header.

    The delimiter and the header are those of the greatest `strength`, which is 0 for a row that lacks what is `wanted`.
    `csv.Sniffer` won't do, since title rows and decimal commas mislead it.
    """
    candidates = [
        (delimiter, index, cells)
        for delimiter in ",;\t|"
        for index, (_, cells) in enumerate(islice(_rows(file, delimiter, source), _HEADER_WITHIN))
        if strength(cells)
    ]
    if not candidates:
        raise StorageError(f"{source} has no header {wanted}")
    # Of equal rows, one with more cells is a header and the other a title.
    delimiter, index, header = max(candidates, key=lambda each: (strength(each[2]), sum(map(bool, each[2]))))
    rows = _rows(file, delimiter, source)
    return list(islice(rows, index)), header, _body(rows, header, source)

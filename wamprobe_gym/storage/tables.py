"""A table of text, whatever its delimiter and however many title rows stand above its header."""

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TextIO, TypeAlias

from wamprobe_gym.storage.errors import StorageError

_HEADER_WITHIN = 50
Row: TypeAlias = tuple[int, list[str]]
"""A line's number, and its cells without the spaces around them."""


def _rows(lines: Iterable[str], delimiter: str, source: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise StorageError(f"{source}, line {reader.line_num}, is not valid CSV: {error}") from error


def read_table(
    file: TextIO, source: str, strength: Callable[[list[str]], int], wanted: str
) -> tuple[list[Row], list[str], Iterator[Row]]:
    """The rows above the header, the header, and the rows below. Blank ones are left out.

    The delimiter and the header are those of the greatest `strength`, which is 0 for a row that lacks what is `wanted`.
    """
    best, found = (0, 0), None
    for delimiter in ",;\t|":
        file.seek(0)
        for index, (_, cells) in enumerate(islice(_rows(file, delimiter, source), _HEADER_WITHIN)):
            # Of equal rows, one with more cells is a header and the other a title.
            if (merit := (strength(cells), sum(map(bool, cells)))) > best and merit[0]:
                best, found = merit, (delimiter, index)
    if found is None:
        raise StorageError(f"{source} has no header {wanted}")
    file.seek(0)
    rows = _rows(file, found[0], source)
    return list(islice(rows, found[1])), next(rows)[1], rows

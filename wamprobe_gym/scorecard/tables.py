"""Rows to sheets: CSV, and lists of JSON objects. Both come long or wide."""

import io
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard import names, numbers
from wamprobe_gym.scorecard.records import Entry, Options, Sheet, choose_model, shown
from wamprobe_gym.storage.tables import read_table

MAX_ROWS = 100_000
NAME_COLUMNS = ("metricid", "metric")
_VALUE_COLUMNS = ("score", "value")
_UNIT_COLUMNS = ("unit", "units", "scale")
_READ = {*NAME_COLUMNS, *_VALUE_COLUMNS, *_UNIT_COLUMNS, "task", *names.MODEL_COLUMNS, *names.SCORES}
_ALL_TASKS = names.keys("all", "overall", "average", "avg", "mean", "total")


class Row:
    """A row's cells by the key of their column, with its task and model set apart."""

    def __init__(self, where: str, cells: Iterable[tuple[str, Any]]) -> None:
        self.where = where
        self.cells: dict[str, Entry] = {}
        for column, value in cells:
            if (key := names.key(column)) in self.cells and key in _READ:
                raise WamprobeError(f"{where} has the column {shown(self.cells[key].name)} twice")
            if column:
                self.cells[key] = Entry(column, value, where, names.says_percent(column))
        task = self.take(["task"]).value
        self.task = "" if task is None or not names.key(task) else str(task)
        self.model = str(self.take(sorted(names.MODEL_COLUMNS)).value or "").strip()

    def take(self, columns: Iterable[str]) -> Entry:
        """Remove the first of `columns` that the row has. If it has none, the cell is empty."""
        return next((self.cells.pop(key) for key in columns if key in self.cells), Entry("", None, self.where))


def _is_long(keys: Collection[str]) -> bool:
    return any(key in keys for key in NAME_COLUMNS) and any(key in keys for key in _VALUE_COLUMNS)


def _header_strength(cells: list[str]) -> int:
    keys = list(map(names.key, cells))
    return len(keys) + 1000 if _is_long(keys) else sum(key in names.KNOWN for key in keys)


def csv_sheets(text: str, source: str, options: Options, notes: list[str]) -> list[Sheet]:
    wanted = "that names World-in-World metrics: expected the columns metric and score, or one column for each metric"
    above, header, below = read_table(io.StringIO(text), source, _header_strength, wanted)
    is_wide = not _is_long(set(map(names.key, header)))
    if is_wide and any(re.fullmatch(r"[\d.,]+ ?%?", cell) for cell in header):
        raise WamprobeError(f"{source} has no header: put a line with the columns metric and score on top")
    for number, cells in above:
        if len(filled := [cell for cell in cells if cell]) > 1 and _header_strength(filled):
            raise WamprobeError(f"{source}, line {number}, names a metric above the header: keep one table")
    rows: list[Row] = []
    for number, cells in below:
        if is_wide and any(header[1:]) and not any(cells[1:]) and re.match(r"[^\d.,%+-]", cells[0]):
            notes.append(f"{source}, line {number}, holds only the text {shown(cells[0])} and was passed over.")
        elif len(rows) <= MAX_ROWS:  # one more is enough to have the file refused
            rows.append(Row(f"{source}, line {number}", zip(header, cells, strict=True)))
    title = " ".join(cell for _, cells in above for cell in cells)
    return [replace(sheet, title=title) for sheet in row_sheets(rows, source, options, notes)]


def row_sheets(given: Iterable[Row], source: str, options: Options, notes: list[str]) -> list[Sheet]:
    """One sheet for each task that the rows name."""
    if len(rows := list(islice(given, MAX_ROWS + 1))) > MAX_ROWS:
        raise WamprobeError(f"{source} has over {MAX_ROWS:,} rows, which is the limit")
    rows, model = _of_one_model(rows, source, options)
    has_tasks = any(names.task_named(row.task) for row in rows)
    sheets: dict[str | None, Sheet] = {}
    unused: dict[str, str] = {}
    for row in rows:
        task = None if names.key(row.task) in _ALL_TASKS else names.task_named(row.task) or row.task or None
        sheet = sheets.setdefault(task, Sheet(source, task, model, is_table=True))
        if _is_long(row.cells):
            entries = [_long_entry(row)]
            unused |= entries[0].beside
        elif sheet.entries:
            raise WamprobeError(
                f"{row.where} is a second row of scores: a wide table takes one row, unless a task column or a "
                "model column (with --model) tells them apart. Episodes go in a JSON file, under details"
            )
        else:
            entries = list(row.cells.values())
        sheet.entries += _placeable(entries, row.task, has_tasks, notes)
    if unused:
        notes.append(f"{source}: these columns were not used: {', '.join(map(shown, list(unused)[:20]))}.")
    return list(sheets.values())


def _long_entry(row: Row) -> Entry:
    name, score, unit = map(row.take, (NAME_COLUMNS, _VALUE_COLUMNS, _UNIT_COLUMNS))
    percent = any(map(names.says_percent, (name.value, score.name, unit.value)))
    beside = {cell.name: str(cell.value) for cell in row.cells.values()}
    return Entry(str(name.value), score.value, row.where, percent, beside)


def _of_one_model(rows: list[Row], source: str, options: Options) -> tuple[list[Row], str | None]:
    if not any(row.model for row in rows):
        return rows, None
    if blank := [row for row in rows if not row.model]:
        raise WamprobeError(f"{blank[0].where} names no model, though other rows do: fill it in")
    spellings = {names.folded(options.model): options.model} if options.model else {}
    labels = [spellings.setdefault(names.folded(row.model), row.model) for row in rows]
    chosen = choose_model(list(dict.fromkeys(labels)), source, options.model)
    return [row for row, label in zip(rows, labels, strict=True) if label == chosen], chosen


def _placeable(entries: list[Entry], task: str, others_have_one: bool, notes: list[str]) -> list[Entry]:
    """A name such as `sr` takes its meaning from the row's task. Without one, it would pass for navigation."""
    shared = [entry for entry in entries if names.key(entry.name) in names.SHARED and numbers.parse(entry.value, entry)]
    if names.key(task) in _ALL_TASKS:
        notes += [f"{entry} is over several tasks, and was left out." for entry in shared]
        return [entry for entry in entries if names.key(entry.name) not in names.SHARED]
    if shared and not task and others_have_one:
        raise WamprobeError(f"{shared[0]} names no task, though other rows do: fill it in, or write Average")
    return entries

"""Rows to sheets: CSV in its dialects, and lists of JSON objects. Both come long or wide."""

import io
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, TypeAlias

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard import names, numbers
from wamprobe_gym.scorecard.records import Entry, Options, Sheet, shown
from wamprobe_gym.storage.tables import read_table

Row: TypeAlias = tuple[str, list[tuple[str, Any]]]
"""Where a row is, and its (column, value) pairs."""

MAX_ROWS = 100_000
_NAME_COLUMNS = ("metricid", "metric")
_VALUE_COLUMNS = ("score", "value")
_DECORATION = re.compile(r"# .*|```\w*|[:=-]{3,}")  # a comment, or Markdown's fence or rule
_ALL_TASKS = names.keys("all", "overall", "average", "avg", "mean", "total")


def _is_long(columns: Iterable[str]) -> bool:
    present = set(map(names.key, columns))
    return bool(present.intersection(_NAME_COLUMNS) and present.intersection(_VALUE_COLUMNS))


def _header_strength(cells: list[str]) -> int:
    return len(cells) + 1000 if _is_long(cells) else sum(names.key(cell) in names.KNOWN for cell in cells)


def csv_sheets(text: str, source: str, options: Options, notes: list[str]) -> list[Sheet]:
    wanted = "that names World-in-World metrics: expected the columns metric and score, or one column for each metric"
    above, header, below = read_table(io.StringIO(text), source, _header_strength, wanted)
    if not _is_long(header) and any(re.fullmatch(r"[\d.,]+ ?%?", cell) for cell in header):
        raise WamprobeError(f"{source} has no header: put a line with the columns metric and score on top")
    for number, cells in above:
        if len(filled := [cell for cell in cells if cell]) > 1 and _header_strength(filled):
            raise WamprobeError(f"{source}, line {number}, names a metric above the header: keep one table")
    # With commas between cells, an unquoted 0,75 spills into the next column.
    width = max(index for index, cell in enumerate(header) if cell) + 1
    rows: list[Row] = []
    for number, cells in islice(below, MAX_ROWS + 1):
        if cells == header or _DECORATION.fullmatch("".join(cells)):
            continue
        if any(cells[width:]):
            raise WamprobeError(
                f"{source}, line {number}, has more cells than the header: if it holds a decimal comma, put "
                "the number in quotes or separate the cells with semicolons"
            )
        if width > 1 and not _is_long(header) and not any(cells[1:]) and re.match(r"[^\d.,%+-]", cells[0]):
            notes.append(f"{source}, line {number}, holds only the text {shown(cells[0])} and was passed over.")
            continue
        padded = cells + [""] * (width - len(cells))
        rows.append((f"{source}, line {number}", list(zip(header[:width], padded, strict=False))))
    title = " ".join(cell for _, cells in above for cell in cells)
    return row_sheets(rows, source, options, notes, title)


def _cell(row: Row, columns: Iterable[str]) -> tuple[str, Any]:
    """The first of `columns` that the row has."""
    for wanted in columns:
        found = [(column, value) for column, value in row[1] if names.key(column) == wanted]
        if len(found) > 1:
            raise WamprobeError(f"{row[0]} has the column {shown(found[0][0])} twice")
        if found:
            return found[0]
    return "", None


def choose_model(models: Sequence[str], source: str, wanted: str | None) -> str:
    if wanted in models or (wanted is None and len(models) == 1):
        return models[0] if wanted is None else wanted
    listed = ", ".join(map(shown, models[:20]))
    problem = "holds several models" if wanted is None else f"has no model {shown(wanted)}"
    raise WamprobeError(f"{source} {problem}: choose one of {listed} with --model")


def _of_one_model(rows: list[Row], source: str, options: Options) -> tuple[list[Row], str | None]:
    labels = [str(_cell(row, sorted(names.MODEL_COLUMNS))[1] or "").strip() for row in rows]
    if not any(labels):
        return rows, None
    spellings: dict[str, str] = {names.model_key(options.model): options.model} if options.model else {}
    labels = [spellings.setdefault(names.model_key(label), label) for label in labels]
    models = list(dict.fromkeys(labels))
    if len(models) > 1 and "" in models:
        raise WamprobeError(f"{rows[labels.index('')][0]} names no model, though other rows do: fill it in")
    chosen = choose_model(models, source, options.model)
    return [row for row, label in zip(rows, labels, strict=True) if label == chosen], chosen


def _task_cell(row: Row) -> str:
    task = _cell(row, ["task"])[1]
    return "" if task is None or not names.key(task) else str(task)


def _placeable(entries: list[Entry], task: str, others_have_one: bool, notes: list[str]) -> list[Entry]:
    """A name such as `sr` takes its meaning from the row's task. Without one, it would pass for navigation."""
    shared = [entry for entry in entries if names.key(entry.name) in names.SHARED and numbers.parse(entry.value, entry)]
    if names.key(task) in _ALL_TASKS:
        notes += [f"{entry} is over several tasks, and was left out." for entry in shared]
        return [entry for entry in entries if names.key(entry.name) not in names.SHARED]
    if shared and not task and others_have_one:
        raise WamprobeError(f"{shared[0]} names no task, though other rows do: fill it in, or write Average")
    return entries


def row_sheets(rows: list[Row], source: str, options: Options, notes: list[str], title: str = "") -> list[Sheet]:
    """One sheet for each task that the rows name."""
    if len(rows) > MAX_ROWS:
        raise WamprobeError(f"{source} has over {MAX_ROWS:,} rows, which is the limit")
    sheets: dict[str, Sheet] = {}
    unused: dict[str, None] = {}
    rows, model = _of_one_model(rows, source, options)
    has_tasks = any(names.task_named(_task_cell(row)) for row in rows)
    for row in rows:
        where, pairs = row
        written = _task_cell(row)
        task = None if names.key(written) in _ALL_TASKS else names.task_named(written) or written or None
        sheet = sheets.setdefault(task or "", Sheet(source, task, model, is_table=True, title=title))
        pairs = [pair for pair in pairs if names.key(pair[0]) not in {"task", *names.MODEL_COLUMNS}]
        if _is_long(column for column, _ in pairs):
            (name_column, name), (column, value) = _cell(row, _NAME_COLUMNS), _cell(row, _VALUE_COLUMNS)
            unit_column, unit = _cell(row, ["unit", "units", "scale"])
            percent = any(map(names.says_percent, (name, column, unit)))
            beside = tuple(
                (other, str(cell)) for other, cell in pairs if other not in (name_column, column, unit_column, "")
            )
            entries = [Entry(str(name), value, where, percent, beside)]
            unused |= dict.fromkeys(dict(beside))
        elif sheet.entries:
            raise WamprobeError(
                f"{where} is a second row of scores: a wide table takes one row, unless a task column or a "
                "model column (with --model) tells them apart. Episodes go in a JSON file, under details"
            )
        else:
            entries = [Entry(column, value, where, names.says_percent(column)) for column, value in pairs if column]
        sheet.entries += _placeable(entries, written, has_tasks, notes)
    if unused:
        notes.append(f"{source}: these columns were not used: {', '.join(map(shown, list(unused)[:20]))}.")
    return list(sheets.values())

"""JSON to sheets. It is read value by value, since `metrics.jsonl` is not JSON Lines."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard import names
from wamprobe_gym.scorecard.records import Entry, Options, Sheet, choose_model, shown
from wamprobe_gym.scorecard.tables import NAME_COLUMNS, Row, row_sheets
from wamprobe_gym.storage.documents import read_text

MAX_FILE_BYTES = 64 * 2**20
_NOT_BLANK = re.compile(r"[^\s\ufeff]")
_SPREADSHEET_STARTS = ("PK\x03\x04", "ÐÏ\x11à")


def read_result_text(path: Path) -> str:
    text = read_text(path, MAX_FILE_BYTES)
    if text.startswith(_SPREADSHEET_STARTS):
        raise WamprobeError(f"{path} is a spreadsheet or an archive: save the table as CSV")
    if not text.strip():
        raise WamprobeError(f"{path} is empty")
    return text


def json_values(text: str, path: Path) -> list[Any] | None:
    """Every JSON value in the text, or None if it is not meant as JSON.

    The standard library reads here because the evaluators write NaN, and a repeated key must not win unseen.
    """
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv") or not (suffix in (".json", ".jsonl") or text.lstrip().startswith(("{", "["))):
        return None
    decoder, values, end = json.JSONDecoder(object_pairs_hook=_without_repeats), [], 0
    try:
        while found := _NOT_BLANK.search(text, end):
            value, end = decoder.raw_decode(text, found.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise WamprobeError(f"{path} is not valid JSON: {error}") from error
    return values


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    body = dict(pairs)
    for name, value in pairs:
        if body[name] is not value and body[name] != value:
            raise ValueError(f"it gives {shown(name)} twice in one object, with different values")
    return body


def json_sheets(values: list[Any], source: str, options: Options, notes: list[str]) -> list[Sheet]:
    items = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    for number, item in enumerate(items, start=1):
        if not isinstance(item, dict):
            raise WamprobeError(f"{source}, item {number}, is {shown(item)}, not an object")
    if len(items) == 1 and not any(names.key(name) in NAME_COLUMNS for name in items[0]):
        sheets = _object_sheets(items[0], Sheet(source), options)
        return [replace(sheet, model=sheet.model or sheets[0].model) for sheet in sheets]
    rows = (Row(f"{source}, item {number}", item.items()) for number, item in enumerate(items, start=1))
    return row_sheets(rows, source, options, notes)


def _object_sheets(body: dict[str, Any], sheet: Sheet, options: Options, depth: int = 0) -> list[Sheet]:
    """Fill `sheet` from an object. One keyed by task gives a further sheet for each."""
    sheets = [sheet]
    for name, value in body.items():
        kind, task = names.key(name), names.task_named(name)
        nested = isinstance(value, dict) and depth < 3
        if kind == "task":
            sheet.task = value or sheet.task
        elif kind in names.MODEL_COLUMNS and isinstance(value, str):
            sheet.model = choose_model([value], sheet.source, options.model)
        elif kind == "details":
            sheet.episodes = _episodes(value, sheet.source)
        elif kind in ("summary", "videometrics") and (nested or value is None):
            sheet.has_summary |= kind == "summary"
            sheets += _object_sheets(value or {}, sheet, options, depth + 1)[1:]
        elif task and nested:
            sheets += _object_sheets(value, Sheet(sheet.source, task), options, depth + 1)
        else:
            sheet.entries.append(Entry(name, value, sheet.source, names.says_percent(name)))
    return sheets


def _episodes(details: Any, source: str) -> dict[str, Any]:
    if isinstance(details, list):
        details = {f"#{number}": episode for number, episode in enumerate(details, start=1)}
    if not isinstance(details, dict | None):
        raise WamprobeError(f"{source}: details must map each episode to its results")
    return details or {}

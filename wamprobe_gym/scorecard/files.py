"""A result file to sheets. JSON is read value by value, since `metrics.jsonl` is not JSON Lines."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard import names
from wamprobe_gym.scorecard.records import Entry, Options, Sheet, shown
from wamprobe_gym.scorecard.tables import MAX_ROWS, choose_model, csv_sheets, row_sheets
from wamprobe_gym.storage.documents import read_text

MAX_FILE_BYTES = 64 * 2**20
_BLANKS = re.compile(r"[\s\ufeff]*")
_SPREADSHEET_STARTS = ("PK\x03\x04", "ÐÏ\x11à")


def read_result_text(path: Path) -> str:
    text = read_text(path, MAX_FILE_BYTES)
    if text.startswith(_SPREADSHEET_STARTS):
        raise WamprobeError(f"{path} is a spreadsheet or an archive: save the table as CSV")
    if not text.strip():
        raise WamprobeError(f"{path} is empty")
    return text


def json_values(text: str, source: str) -> list[Any] | None:
    """Every JSON value in the text, or None if it is not meant as JSON.

    The standard library reads here because the evaluators write NaN, and a repeated key must not win unseen.
    """

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for name, value in pairs:
            if seen.setdefault(name, value) is not value and seen[name] != value:
                raise WamprobeError(f"{source} gives {shown(name)} twice in one object, with different values")
        return seen

    def after_blanks(position: int) -> int:
        return match.end() if (match := _BLANKS.match(text, position)) else position

    position, values = after_blanks(0), list[Any]()
    if not text.startswith(("{", "["), position) and not source.lower().endswith((".json", ".jsonl")):
        return None
    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    while position < len(text) and len(values) <= MAX_ROWS:
        try:
            value, position = decoder.raw_decode(text, position)
        except WamprobeError:
            raise
        except (ValueError, RecursionError) as error:
            if source.lower().endswith((".csv", ".tsv")):
                return None
            raise WamprobeError(f"{source} is not valid JSON: {error}") from error
        values.append(value)
        position = after_blanks(position)
    return values


def sheets_of(text: str, values: list[Any] | None, source: str, options: Options, notes: list[str]) -> list[Sheet]:
    if values is None:
        return csv_sheets(text, source, options, notes)
    body = values[0] if len(values) == 1 else values
    if isinstance(body, list) and len(body) == 1 and isinstance(body[0], dict):
        body = body[0]
    if isinstance(body, dict) and not {"metric", "metricid"} & set(map(names.key, body)):
        sheets = _object_sheets(body, Sheet(source), options)
        return [replace(sheet, model=sheet.model or sheets[0].model) for sheet in sheets]
    rows = []
    for number, item in enumerate(body if isinstance(body, list) else [body], start=1):
        if not isinstance(item, dict):
            raise WamprobeError(f"{source}, item {number}, is {shown(item)}, not an object")
        rows.append((f"{source}, item {number}", list(item.items())))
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
    if details and len(details) > MAX_ROWS:
        raise WamprobeError(f"{source} has over {MAX_ROWS:,} episodes, which is the limit")
    return details or {}

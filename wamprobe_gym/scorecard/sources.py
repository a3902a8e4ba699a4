"""One result, be it a file, a folder or a run, to its scores."""

import os
from pathlib import Path
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.results.result import Result
from wamprobe_gym.scorecard import partial
from wamprobe_gym.scorecard.card import FLAT_FILE, TABLE_FILE
from wamprobe_gym.scorecard.files import json_sheets, json_values, read_result_text
from wamprobe_gym.scorecard.interpret import interpret
from wamprobe_gym.scorecard.own_runs import keep_marks, read_run
from wamprobe_gym.scorecard.records import Options, Reading
from wamprobe_gym.scorecard.tables import csv_sheets
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.errors import explained

# A run folder's summary comes before the flat file that an earlier scorecard may have left beside it.
_IN_A_FOLDER = ("metrics.json", "metrics.jsonl", partial.OVERALL_FILE, "summary.json", FLAT_FILE)


def read_result(source: StrPath | Result, options: Options) -> Reading:
    reading = (
        read_run(source, "a closed-loop result", options)
        if isinstance(source, Result)
        else _read_path(Path(source), options)
    )
    if not reading.scores:
        label = "the closed-loop result" if isinstance(source, Result) else os.fspath(source)
        why = " ".join([*reading.reasons.values(), *reading.notes][:3])
        raise WamprobeError(f"{label} holds no World-in-World score. {why}".strip())
    return reading


def _read_path(path: Path, options: Options) -> Reading:
    notes = []
    with explained("read", path):
        if path.is_dir():
            present = [path / name for name in _IN_A_FOLDER if (path / name).is_file()]
            if not present and any(_is_a_task(folder) for folder in path.iterdir()):
                raise WamprobeError(f"{path} holds only each manipulation task's own summary: {partial.AGGREGATE}")
            if not present:
                raise WamprobeError(f"{path} holds none of {', '.join(_IN_A_FOLDER)}: name the result file")
            path = present[0]
            notes = [f"{other} was not read, since {path.name} comes first." for other in present[1:]]
    text = read_result_text(path)
    partial.refuse_progress_text(text, str(path))
    values = json_values(text, path)
    partial.refuse_progress_rows(values or [], str(path))
    if values and _is_our_run(values[0]):
        return read_run(Result.load(path), str(path.parent), options)
    reading = Reading(notes=notes)
    if values is None:
        sheets = csv_sheets(text, str(path), options, reading.notes)
    else:
        sheets = json_sheets(values, str(path), options, reading.notes)
    for sheet in sheets:
        interpret(sheet, options, reading)
    if path.name == FLAT_FILE and (table := path.with_name(TABLE_FILE)).is_file():
        values = json_values(read_result_text(table), table)
    keep_marks(reading, values or [])
    return reading


def _is_a_task(folder: Path) -> bool:
    """A manipulation task keeps its episodes in `results`, which tells it from one of our run folders."""
    return os.path.isfile(folder / "summary.json") and os.path.isdir(folder / "results")


def _is_our_run(body: Any) -> bool:
    return isinstance(body, dict) and str(body.get("format")).startswith("wamprobe")

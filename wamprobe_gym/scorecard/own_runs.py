"""Our closed-loop runs as scorecard input."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.results.result import Result, run_of
from wamprobe_gym.scorecard import names
from wamprobe_gym.scorecard.records import Options, Reading, Score, choose_model

_COLUMNS = {
    "Manip": {names.MANIP: "closed_loop_success", names.TRACE: "trace_consistency"},
    "IGNav": {names.NAV: "closed_loop_success", names.NAV_SPL: "spl", names.TRACE: "trace_consistency"},
}
_NOT_COMPARABLE = (
    "come from a wamprobe-gym closed-loop run on other tasks, and any trace consistency is by our own definition. "
    "They are not comparable with the World-in-World leaderboard."
)


def read_run(result: Result, source: str, options: Options) -> Reading:
    if result.kind not in ("closed_loop", "diagnosis"):
        raise WamprobeError(f"{source} is not a closed-loop run: make one with evaluate --closed-loop")
    reading, table = Reading(), result.table
    task = "IGNav" if "spl" in table else "Manip"
    if options.task not in (None, task) and "task" not in options.shared:
        raise WamprobeError(f"{source} exports as task {task}, but --task says {options.task}")
    # The public tables don't tell a control from a model.
    controls = {entry.model_id for entry in run_of(result).record.models if entry.baseline}
    models = [name for name in table.index if options.model or name not in controls]
    model = choose_model(models or list(table.index), source, options.model)
    for metric, column in _COLUMNS[task].items():
        value = float(table[column][model]) if column in table else math.nan
        if math.isnan(value):
            reading.reasons[metric] = f"{source} has no {column} for {model!r}"
        else:
            components = {"from": "wamprobe-gym", "name": column, "model_id": model}
            reading.scores.append((metric, Score(value, value, source, components, comparable=False)))
    reading.notes.append(f"The scores of {model!r} {_NOT_COMPARABLE}")
    return reading


def keep_marks(reading: Reading, rows: Sequence[Any]) -> None:
    """Carry over what the `rows` of an earlier scorecard say of comparability, which its flat file can't."""
    marked = [
        (row.get("metric_id"), row.get("score"))
        for row in rows
        if isinstance(row, dict)
        and isinstance(components := row.get("components"), dict)
        and components.get("leaderboard_comparable") is False
    ]
    for index, (metric, score) in enumerate(reading.scores):
        if (metric, score.value) in marked:
            reading.scores[index] = metric, replace(score, comparable=False)
            reading.notes.append(f"The marked scores in {score.source} {_NOT_COMPARABLE}")

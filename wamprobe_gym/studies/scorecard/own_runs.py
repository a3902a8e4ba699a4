"""Our closed-loop runs as scorecard input."""

import math

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.studies.result import Result
from wamprobe_gym.studies.scorecard import names
from wamprobe_gym.studies.scorecard.records import Options, Reading, Score
from wamprobe_gym.studies.scorecard.tables import choose_model

_COLUMNS = {names.MANIP: "closed_loop_success", names.TRACE: "trace_consistency"}


def read_run(result: Result, source: str, options: Options) -> Reading:
    if result.kind != "closed_loop":
        raise WamprobeError(f"{source} is not a closed-loop run: make one with evaluate --closed-loop")
    if options.task not in (None, "Manip") and "task" not in options.shared:
        raise WamprobeError(f"{source} exports as task Manip, but --task says {options.task}")
    entries = result._run.models
    if options.model is None:
        entries = [entry for entry in entries if not entry.baseline] or entries
    model = choose_model([entry.model_id for entry in entries], source, options.model)

    reading, table = Reading(), result.table
    for metric, column in _COLUMNS.items():
        value = float(table[column][model]) if column in table else math.nan
        if math.isnan(value):
            reading.reasons[metric] = f"{source} has no {column} for {model!r}"
        else:
            components = {"from": "wamprobe-gym", "name": column, "model_id": model}
            reading.scores.append((metric, Score(value, value, source, components, comparable=False)))
    reading.notes.append(
        f"The scores of {model!r} come from a wamprobe-gym closed-loop run on other tasks, with our own "
        "definition of trace consistency. They are not comparable with the World-in-World leaderboard."
    )
    return reading

"""World-in-World's files that look like a result, but cover only part of a run."""

import re
from collections.abc import Sequence
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard import names, numbers
from wamprobe_gym.scorecard.records import Entry, Sheet

OVERALL_FILE = "summary_overall.json"
AGGREGATE = (
    f"pass the experiment's {OVERALL_FILE}, which World-in-World's `python wiw_manip/aggregate_results.py FOLDER` "
    "writes into the folder above the tasks"
)
_MANIPULATION_TASKS = 4
# Not held to a line's start: a solver that is run again appends to the evaluator's closing brace.
_BANNER = re.compile(r"={10} (?:start|end): \d{4}-")
_PER_TASK = names.keys("save_path", "dataset_len")


def _progress_log(source: str) -> WamprobeError:
    return WamprobeError(
        f"{source} holds a solver's progress log, whose figures are running means of one worker: run "
        "World-in-World's `PYTHONPATH=. python downstream/evaluator.py EXP_ID --task TASK`, and pass the "
        "metrics.jsonl that it writes"
    )


def refuse_progress_text(text: str, source: str) -> None:
    if _BANNER.search(text):
        raise _progress_log(source)


def refuse_progress_rows(values: Sequence[Any], source: str) -> None:
    """The same log with its banners cut off, as by `tail`."""
    if any(isinstance(value, dict) and {"total", "eta", "time_elapsed"} <= value.keys() for value in values):
        raise _progress_log(source)


def manipulation_tasks(sheet: Sheet, by_key: dict[str, list[Entry]], notes: list[str]) -> float:
    """How many tasks a manipulation summary pools, or 0 if it doesn't say. One task's own summary is refused."""
    if "totalnumtasks" not in by_key:
        return 0
    tasks, missing = (
        numbers.plain(by_key[name][0].value, by_key[name][0]) if name in by_key else None
        for name in ("numruns", "missingepcount")
    )
    if not tasks:
        if by_key.keys() & _PER_TASK:
            raise WamprobeError(f"{sheet.source} covers one manipulation task, not the benchmark: {AGGREGATE}")
        notes.append(f"{sheet.source} has no num_runs, so it may cover one manipulation task. If so, {AGGREGATE}.")
    elif tasks != _MANIPULATION_TASKS:
        notes.append(
            f"{sheet.source} has num_runs {tasks:g}, where the benchmark's manipulation score pools "
            f"{_MANIPULATION_TASKS} tasks (3 with its diffusion policy)."
        )
    if missing:
        notes.append(f"{sheet.source} lacks {missing:g} of its episodes, which count as neither success nor failure.")
    return tasks or 0

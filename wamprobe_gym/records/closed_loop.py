"""The records of `evaluate_closed_loop` and `evaluate_libero_suite`."""

from typing import Literal

from pydantic import Field

from wamprobe_gym.records.parts import Interval, Number, StudyRecord
from wamprobe_gym.storage.documents import DocumentPart


class BudgetInterval(Interval):
    candidates: int


class Correlation(DocumentPart):
    metric: str
    spearman: Number
    p_value: Number
    models: int


class ClosedLoopRecord(StudyRecord):
    TABLES = ("budget_sweep", "offline_correlation")

    kind: Literal["closed_loop"] = "closed_loop"
    budget_sweep: list[BudgetInterval] = Field(
        default_factory=list, description="In closed loop with `budgets`: `intervals` for each number of `candidates`."
    )
    offline_correlation: list[Correlation] = Field(
        default_factory=list,
        description="In closed loop with `offline`: each open-loop metric's rank correlation with return.",
    )


class LiberoSuiteRecord(StudyRecord):
    PHASES_ARE_TASKS = True

    kind: Literal["libero_suite"] = "libero_suite"

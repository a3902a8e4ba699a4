"""The record of `evaluate_robustness`."""

import math
from typing import Any, Literal

from pydantic import Field

from wamprobe_gym.records.parts import Number, StudyRecord
from wamprobe_gym.storage.documents import DocumentPart

UNCHANGED = "unchanged"


class VariationChange(DocumentPart):
    """A metric under a variation, less the same on the unchanged env, with its paired interval."""

    variation: str
    metric: str
    unchanged: Number
    varied: Number
    estimate: Number
    lower: Number
    upper: Number


class RobustnessRecord(StudyRecord):
    """Its run has one model, and a row for each variation."""

    ROWS_ARE_MODELS, TABLES = False, ("changes",)

    kind: Literal["robustness"] = "robustness"
    model_id: str
    variations: list[str]  # the most harmful first
    changes: list[VariationChange] = Field(
        description="Of a robustness study: `variation, metric, unchanged, varied`, and their paired "
        "`estimate, lower, upper`."
    )

    def columns(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for each in self.changes:
            found.setdefault(f"{each.metric}_change", {})[each.variation] = (
                math.nan if each.estimate is None else each.estimate
            )
        return found

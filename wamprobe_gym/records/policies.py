"""The record of `rank_policies`."""

from typing import Literal

from pydantic import Field

from wamprobe_gym.records.parts import Number, OutcomeName, StudyRecord
from wamprobe_gym.storage.documents import DocumentPart


class Agreement(DocumentPart):
    """How well a model's view of some policies agrees with the truth."""

    outcome: OutcomeName
    measure: str
    estimate: Number
    lower: Number
    upper: Number


class PoliciesRecord(StudyRecord):
    """Its run has one world model, and a row for each policy."""

    TABLES = ("agreement",)

    kind: Literal["policies"] = "policies"
    model_id: str
    agreement: list[Agreement] = Field(
        description="Of `rank_policies`: `outcome, measure, estimate, lower, upper`, for success and for return."
    )

"""The record of `diagnose`."""

from typing import Literal

from pydantic import Field

from wamprobe_gym.records.parts import Fact, Number, OutcomeName, StudyRecord
from wamprobe_gym.storage.documents import DocumentPart

CauseName = Literal["wiring", "value", "search", "horizon", "dynamics"]
"""The most specific first."""
Ending = Literal[
    "confirmed", "hinted", "value suspected", "unexplained", "model failed", "no clear gap", "not far short"
]


class TriedChange(DocumentPart):
    """One change to the loop, and the share of a model's gap to the oracle that it recovers."""

    cause: CauseName
    change: Fact
    recovered: Number
    lower: Number
    upper: Number
    episodes: int
    is_further: bool  # whether it was made on top of another change
    helps: bool  # whether it clearly recovers most of the gap


class CauseSearch(DocumentPart):
    """How the search for one model's cause went."""

    model_id: str
    ending: Ending
    outcome: OutcomeName = "success"
    tried: list[TriedChange] = Field(default_factory=list)  # a confirmed cause first, then by what they recover
    decisive: TriedChange | None = None  # the one that the ending rests on
    obstacles: list[str] = Field(default_factory=list)  # the reasons in `skipped` that may hide a single cause
    encoder_fails: bool = False  # by the profile's findings
    stronger_planner: Fact | None = None  # the change that the oracle needed too
    oracle_fails: bool = False  # without that change


class Cause(DocumentPart):
    """A `TriedChange` in words."""

    model_id: str
    cause: CauseName
    detail: str
    recovered: Number
    lower: Number
    upper: Number
    message: str
    episodes: int


class Remedy(DocumentPart):
    """A model's likeliest cause; or, if none was confirmed, what the episodes point to."""

    cause: CauseName
    confirmed: bool = True
    evidence: str
    advice: str


class DiagnosisRecord(StudyRecord):
    """The study gives the searches, and `reports` words the rest from them. Version 2 has only the words."""

    TABLES = ("causes",)

    kind: Literal["diagnosis"] = "diagnosis"
    searches: list[CauseSearch] = Field(default_factory=list)
    causes: list[Cause] = Field(
        default_factory=list,
        description="Of a diagnosis: `model_id, cause, detail, recovered, lower, upper, message, episodes`.\n\n"
        "There is a row for each change that was tried, with each model's likeliest cause first.",
    )
    conclusions: dict[str, str] = Field(default_factory=dict)  # by model
    remedies: dict[str, Remedy] = Field(default_factory=dict)

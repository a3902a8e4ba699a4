"""The record of `diagnose`."""

from typing import Literal

from pydantic import Field

from wamprobe_gym.records.parts import Fact, Number, OutcomeName, StudyRecord
from wamprobe_gym.storage.documents import DocumentPart

CauseName = Literal["wiring", "value", "search", "horizon", "dynamics", "policy", "data", "capacity"]
"""The most specific first. Those of an agent are sought in an order of their own, and the last two by `mend`."""
Ending = Literal[
    "confirmed",
    "hinted",
    "value suspected",
    "wiring suspected",
    "by elimination",
    "unexplained",
    "planner is the limit",
    "model failed",
    "stopped",
    "no clear gap",
    "not far short",
]


class TriedChange(DocumentPart):
    """One change to the loop, and the share of a model's gap that it recovers."""

    cause: CauseName
    change: Fact
    recovered: Number
    lower: Number
    upper: Number
    episodes: int
    is_further: bool  # whether it was made on top of another change
    helps: bool  # whether it clearly recovers most of the gap
    part: str = ""  # of an agent, that it points to


class CauseSearch(DocumentPart):
    """How the search for one model's cause went."""

    model_id: str
    ending: Ending
    outcome: OutcomeName = "success"
    tried: list[TriedChange] = Field(default_factory=list)  # a confirmed cause first, then by what they recover
    decisive: TriedChange | None = None  # the one that the ending rests on
    obstacles: list[str] = Field(default_factory=list)  # the reasons in `skipped` that may hide a single cause
    encoder_fails: bool = False  # by the profile's findings
    ignores_actions: bool = False  # likewise
    stronger_planner: Fact | None = None  # the change that the oracle needed too
    oracle_fails: bool = False  # without that change
    yardstick: str = "oracle"  # what the gap is to
    lighter_search: int | None = None  # the candidates with which the changes were tried, if not the agent's own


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
    part: str = ""


class ImaginedReturn(DocumentPart):
    """An actor's mean summed reward up to a step of its episodes: inside its model, and in the env."""

    model_id: str
    step: int
    imagined: Number
    real: Number
    lower: Number  # of imagined less real
    upper: Number
    is_apart: bool


class Remedy(DocumentPart):
    """A model's likeliest cause; or, if none was confirmed, what the episodes point to."""

    cause: CauseName
    confirmed: bool = True
    evidence: str
    advice: str


class DiagnosisRecord(StudyRecord):
    """The study gives the searches, and `reports` words the rest from them. Version 2 has only the words."""

    TABLES = ("causes", "imagined_returns")

    kind: Literal["diagnosis"] = "diagnosis"
    searches: list[CauseSearch] = Field(default_factory=list)
    causes: list[Cause] = Field(
        default_factory=list,
        description="Of `diagnose` or `mend`: `model_id, cause, detail, recovered, lower, upper, message, episodes, "
        "part`.\n\nThere is a row for each change that was tried, with each model's likeliest cause first. For "
        "an agent, `part` names the piece of it that a change points to.",
    )
    imagined_returns: list[ImaginedReturn] = Field(
        default_factory=list,
        description="Of a diagnosis of an agent that acts by its policy head: `model_id, step, imagined, real, lower, "
        "upper, is_apart`.\n\nThese are its summed rewards up to each step, inside its model and in the env, with the "
        "interval of their difference.",
    )
    conclusions: dict[str, str] = Field(default_factory=dict)  # by model
    remedies: dict[str, Remedy] = Field(default_factory=dict)

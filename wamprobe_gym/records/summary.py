"""`summary.json`: a run's record, with what was worked out from its rows and the words that it was published in."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from wamprobe_gym.records.earlier_runs import upgraded_summary
from wamprobe_gym.records.parts import Interval, Number, Slice
from wamprobe_gym.records.profile import ProfileRecord
from wamprobe_gym.records.run import RunRecord
from wamprobe_gym.storage.documents import Document, DocumentPart

Verdict = Literal["fails", "inconclusive", "no fault found", "partly tested", "not tested"]


class ColumnEntry(DocumentPart):
    """What a metric's variant is restricted to. Its id alone can't say, since a group may have any name."""

    metric: str
    group: str = ""
    output: str = ""
    prefix: int = 0


class TrustHorizon(DocumentPart):
    """For how many steps a model's effects on one group stay within the threshold of `wrong_effect`."""

    model_id: str
    group: str
    steps: Number
    lower: Number
    upper: Number
    horizon: int  # the most steps that were tested
    probed: bool


class FindingEntry(DocumentPart):
    model_id: str
    finding: str
    metric: str
    message: str
    statement: str  # the message, without the question that it answers


class RunSummary(Document):
    """`summary.json` of a run."""

    FORMAT: ClassVar[str] = "wamprobe-gym/run"
    VERSION: ClassVar[int] = 3

    contexts: int
    fingerprint: str | None  # null where the run came from WAMProbe 0.1
    results_sha256: str
    findings: list[FindingEntry]
    verdicts: dict[str, dict[str, Verdict]]
    reasons: dict[str, dict[str, str]] = Field(default_factory=dict)  # for the verdicts that no finding explains
    undecidable: list[str] = Field(default_factory=list)  # models on which the task or the planner allows no verdict
    notes: list[str]
    note_metrics: list[str]  # for each note, the metric that it is about, if any
    intervals: list[Interval]
    by_phase: list[Slice]
    trust_horizons: list[TrustHorizon] = Field(default_factory=list)
    columns: dict[str, ColumnEntry] = Field(default_factory=dict)  # absent in version 1
    run: RunRecord
    profile: "RunSummary | None" = None  # of a diagnosis; its rows are in `profile.jsonl`
    trajectories_sha256: str | None = None

    @classmethod
    def upgraded(cls, body: dict[str, Any]) -> dict[str, Any]:
        return upgraded_summary(body) if body["version"] < 3 else body

    @property
    def open_loop(self) -> ProfileRecord:
        """Of the run itself, or of its profile. It is empty if there is neither."""
        study = (self.profile or self).run.study
        return study if isinstance(study, ProfileRecord) else ProfileRecord()

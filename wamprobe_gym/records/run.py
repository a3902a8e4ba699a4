"""What a run holds: a record that all studies share, with the part that its own study adds."""

from typing import Any, ClassVar, TypeAlias

from pydantic import Field

from wamprobe_gym.records.closed_loop import ClosedLoopRecord, LiberoSuiteRecord
from wamprobe_gym.records.diagnosis import DiagnosisRecord
from wamprobe_gym.records.mending import MendingRecord
from wamprobe_gym.records.parts import Fact, Number
from wamprobe_gym.records.policies import PoliciesRecord
from wamprobe_gym.records.profile import ActionChunksRecord, ProfileRecord
from wamprobe_gym.records.ranking import RankingRecord
from wamprobe_gym.records.robustness import RobustnessRecord
from wamprobe_gym.storage.documents import Document, DocumentPart

AnyStudyRecord: TypeAlias = (
    ProfileRecord
    | ActionChunksRecord
    | ClosedLoopRecord
    | LiberoSuiteRecord
    | DiagnosisRecord
    | RankingRecord
    | RobustnessRecord
    | PoliciesRecord
    | MendingRecord
)
FIRST_SUCCESS, BETWEEN_DECISIONS = "when first reached", "between decisions"
NO_PROTOCOL = "none that is published"


class Yardstick(DocumentPart):
    """The best that is known, which a model's lead is measured against."""

    name: str = "oracle"  # or "expert", "threshold", "perfect", "policy head" or "search"
    figure: Number = None  # its mean, in the outcome that the verdict goes by
    planner_is_untested: bool = False  # no oracle showed what the model's planner allows


class ControllerEntry(DocumentPart):
    """An agent's return under its policy alone, or with search."""

    model_id: str
    controller: str
    estimate: Number
    lower: Number
    upper: Number
    success: Number
    gain: Number  # in return, over the policy alone
    gain_lower: Number
    gain_upper: Number
    is_own: bool  # whether the verdict is about this one


class ModelEntry(DocumentPart):
    model_id: str
    baseline: bool = False
    plans: bool = True  # false for a policy
    judged_on: str = "states"  # the output behind its unsuffixed metrics
    ranked_by_goal_image: bool = False
    revision: str | None = None
    stochastic: bool = False
    held_to_controls: bool = False  # whether it played beside the oracle and a blind control
    yardstick: Yardstick | None = None
    unrepeatable: bool = False  # declared deterministic, but it answered one query in two ways
    has_own_code: bool = False  # its imagined latents are no predictions of its encodings
    unused: list[str] = Field(default_factory=list)  # declared outputs that this run has no use for


class Skip(DocumentPart):
    model_id: str
    metric: str
    reason: str


class Stop(DocumentPart):
    """Why a run isn't complete."""

    stage: str
    is_out_of_time: bool  # otherwise the user interrupted it


class RunRecord(DocumentPart):
    """What a run holds that can't be worked out again from its rows."""

    study: AnyStudyRecord = Field(discriminator="kind")
    options: dict[str, Any] = Field(default_factory=dict)  # as plain data; absent before version 3
    settings: dict[str, Any]  # what the options came to on this env
    setup: dict[str, str] = Field(default_factory=dict)  # of episodes: the env's arguments, and checksums of own code
    libraries: dict[str, str]
    models: list[ModelEntry]
    repeats: dict[str, list[int]] = Field(default_factory=dict)  # by model: for each row, the first of the same episode
    skipped: list[Skip] = Field(default_factory=list)
    notes: list[Fact] = Field(default_factory=list)
    controllers: list[ControllerEntry] = Field(default_factory=list)
    stop: Stop | None = None
    resamples: int
    bootstrap_seed: int


class Latency(DocumentPart):
    model_id: str
    calls: int
    mean_batch_size: Number
    mean_seconds: Number
    median_seconds: Number
    p95_seconds: Number
    peak_memory_bytes: int | None = None


class LatencyDocument(Document):
    """`latency.json`: seconds per call, for its whole batch. It varies between runs, so it stands apart."""

    FORMAT: ClassVar[str] = "wamprobe-gym/latency"

    results_sha256: str
    models: list[Latency]


class ResultRow(DocumentPart):
    """One line of `results.jsonl`."""

    model_id: str
    context_id: str
    episode: str
    phase: str
    content: str  # a hash of the context's content
    metrics: dict[str, Number]
    pooled: dict[str, list[float]]  # the terms that each pooled metric sums over contexts

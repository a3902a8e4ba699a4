"""What a run says. `results` stores these records, and `reports` shows them."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from wamprobe_gym.storage.documents import Document, DocumentPart

RunKind = Literal[
    "open_loop", "closed_loop", "action_chunks", "diagnosis", "ranking", "robustness", "policies", "libero_suite"
]
Verdict = Literal["fails", "inconclusive", "no fault found", "partly tested", "not tested"]
CauseName = Literal["wiring", "value", "search", "horizon", "dynamics"]
Number = float | None
FIRST_SUCCESS = "when first reached"
NO_PROTOCOL = "none that is published"
_BASE64 = r"^[A-Za-z0-9+/=]*$"


class ModelEntry(DocumentPart):
    model_id: str
    baseline: bool = False
    judged_on: str = "states"  # the output behind its unsuffixed metrics
    ranked_by_goal_image: bool = False
    revision: str | None = None
    stochastic: bool = False
    unrepeatable: bool = False  # declared deterministic, but it answered one query in two ways
    has_own_code: bool = False  # its imagined latents are no predictions of its encodings
    unused: list[str] = Field(default_factory=list)  # declared outputs that this run has no use for


class ColumnEntry(DocumentPart):
    """What a metric's variant is restricted to. Its id alone can't say, since a group may have any name."""

    metric: str
    group: str = ""
    output: str = ""
    prefix: int = 0


class Skip(DocumentPart):
    model_id: str
    metric: str
    reason: str


class Interval(DocumentPart):
    model_id: str
    metric: str
    estimate: Number
    lower: Number
    upper: Number
    contexts: int


class BudgetInterval(Interval):
    candidates: int


class Correlation(DocumentPart):
    metric: str
    spearman: Number
    p_value: Number
    models: int


class Slice(DocumentPart):
    """A model's metrics within one phase, or at one step of the horizon."""

    model_id: str
    at: int | str
    contexts: int
    metrics: dict[str, Number]
    intervals: dict[str, tuple[Number, Number]] = Field(default_factory=dict)  # by step; absent in version 1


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


class Cause(DocumentPart):
    """One change to the loop, and the share of a model's gap to the oracle that it recovers."""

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


class Change(DocumentPart):
    """A metric under a variation, less the same on the unchanged env, with its paired interval."""

    variation: str
    metric: str
    unchanged: Number
    varied: Number
    estimate: Number
    lower: Number
    upper: Number


class Agreement(DocumentPart):
    """How well a model's view of some policies agrees with the truth."""

    outcome: Literal["success", "return"]
    measure: str
    estimate: Number
    lower: Number
    upper: Number


class Standing(DocumentPart):
    model_id: str
    rank: int
    episodes: int
    leader: bool  # whether the race can't tell it from the winner


class Panel(DocumentPart):
    """Branches in two dimensions: each path is a list of [x, y], from the start."""

    title: str
    axes: tuple[str, str]
    true: list[list[tuple[float, float]]]
    predicted: list[list[tuple[float, float]]]


class Example(DocumentPart):
    """A model in one context: its worst prediction, its worst choice, or one of those that all models share."""

    model_id: str
    kind: Literal["worst", "choice", "shared", "typical"]  # the last is from version 1
    context_id: str
    metric: str
    value: float
    panels: list[Panel] = Field(default_factory=list)
    filmstrip_png: str | None = Field(default=None, pattern=_BASE64)
    scene_jpeg: str | None = Field(default=None, pattern=_BASE64)
    phase: str = ""
    caption: str = ""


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


class RunRecord(DocumentPart):
    """What a run holds that can't be worked out again from its rows."""

    kind: RunKind
    settings: dict[str, Any]
    setup: dict[str, str] = Field(default_factory=dict)  # of episodes: the env's arguments, and checksums of own code
    libraries: dict[str, str]
    models: list[ModelEntry]
    position_groups: list[str] = Field(default_factory=list)
    untested: dict[str, int] = Field(default_factory=dict)  # parts of the state, with the few contexts that moved each
    has_only_constant_actions: bool = False
    repeats: dict[str, list[int]] = Field(default_factory=dict)  # by model: for each row, the first of the same episode
    skipped: list[Skip] = Field(default_factory=list)
    by_step: list[Slice] = Field(default_factory=list)
    examples: list[Example] = Field(default_factory=list)
    budget_sweep: list[BudgetInterval] = Field(default_factory=list)
    offline_correlation: list[Correlation] = Field(default_factory=list)
    causes: list[Cause] = Field(default_factory=list)
    conclusions: dict[str, str] = Field(default_factory=dict)  # of a diagnosis, by model
    remedies: dict[str, Remedy] = Field(default_factory=dict)  # likewise
    unpictured: str = ""  # why the examples have no scene
    standings: list[Standing] = Field(default_factory=list)
    changes: list[Change] = Field(default_factory=list)
    agreement: list[Agreement] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    resamples: int
    bootstrap_seed: int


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
    notes: list[str]
    intervals: list[Interval]
    by_phase: list[Slice]
    trust_horizons: list[TrustHorizon] = Field(default_factory=list)
    columns: dict[str, ColumnEntry] = Field(default_factory=dict)  # absent in version 1
    run: RunRecord
    profile: "RunSummary | None" = None  # of a diagnosis; its rows are in `profile.jsonl`
    trajectories_sha256: str | None = None


class ResultRow(DocumentPart):
    """One line of `results.jsonl`."""

    model_id: str
    context_id: str
    episode: str
    phase: str
    content: str  # a hash of the context's content
    metrics: dict[str, Number]
    pooled: dict[str, list[float]]  # the terms that each pooled metric sums over contexts

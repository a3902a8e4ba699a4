"""The record of `mend`."""

from typing import Literal

from pydantic import Field

from wamprobe_gym.records.diagnosis import Cause
from wamprobe_gym.records.parts import Number, OutcomeName, StudyRecord
from wamprobe_gym.storage.documents import DocumentPart

RemedyName = Literal["own control", "random play", "no new data"]
Stopping = Literal["controls", "stalled", "budget", "failed"]
MendingFinding = Literal[
    "data", "capacity", "training alone", "nothing to mend", "unread", "no controls", "unproven", "can't tell", "failed"
]


class RemedyGain(DocumentPart):
    """Models that were trained with one kind of new data, on starts that no round saw."""

    remedy: RemedyName
    estimate: Number  # their mean outcome
    gain: Number  # over training again with no new data; for that itself, over the first model
    lower: Number
    upper: Number
    transitions: int
    simulator_steps: int
    trainings: int  # that the figures are the mean of
    outcome: OutcomeName


class Round(DocumentPart):
    """A model on the starts by which the best round is chosen. Round 0 has no new data."""

    round: int
    transitions: int
    simulator_steps: int
    estimate: Number
    lower: Number
    upper: Number
    is_best: bool = False


class Fit(DocumentPart):
    """One-step errors on new data, as shares of the true motion, before and after training on it."""

    part: str
    before: Number
    after: Number
    phase: str = ""  # in which most of the first model's error lay
    share_in_phase: Number = None  # of that error

    @property
    def fall(self) -> float:
        return 0.0 if self.before is None or self.after is None else self.before - self.after


class MendingRecord(StudyRecord):
    """The study gives the facts, and `reports` words `causes`, `conclusion` and `advice` from them."""

    TABLES = ("remedies", "rounds", "causes")

    kind: Literal["mending"] = "mending"
    model_id: str
    stopping: Stopping
    finding: MendingFinding
    outcome: OutcomeName
    before: Number  # the first model's mean outcome
    gap: Number = None  # from there to the oracle, or to the best that is known
    beats_random_play: bool | None = None  # None if the episodes can't tell
    fits: list[Fit] = Field(default_factory=list)  # the part that the finding is about comes first
    remedies: list[RemedyGain] = Field(
        default_factory=list,
        description="Of `mend`: `remedy, estimate, gain, lower, upper, transitions, simulator_steps, trainings, "
        "outcome`.\n\nThere is a row for the data from under the model's own control, for as much random play, and for "
        "no new data. The first two gain over the third, and the third over the first model.",
    )
    rounds: list[Round] = Field(
        default_factory=list,
        description="Of `mend`: `round, transitions, simulator_steps, estimate, lower, upper, is_best`.\n\nThe best "
        "round is chosen by these figures, so its own is a little too good. `table` has it on other starts.",
    )
    causes: list[Cause] = Field(default_factory=list)
    conclusion: str = ""
    advice: str = ""

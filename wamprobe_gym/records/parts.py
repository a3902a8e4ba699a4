"""The pieces that the records of all studies are made of."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from wamprobe_gym.storage.documents import DocumentPart

Number = float | None
OutcomeName = Literal["success", "return"]


class Fact(DocumentPart):
    """Something that a study found, by its name and its numbers. `reports` has a sentence for each name."""

    name: str
    values: dict[str, Any] = Field(default_factory=dict)


def fact(name: str, /, **values: Any) -> Fact:
    return Fact(name=name, values=values)


class StudyRecord(DocumentPart):
    """The part of a run's record that one study owns. Each subclass has a `kind` of its own."""

    STEERS: ClassVar[bool] = True  # whether its rows are episodes, and not contexts
    ROWS_ARE_MODELS: ClassVar[bool] = True
    PHASES_ARE_TASKS: ClassVar[bool] = False
    TABLES: ClassVar[tuple[str, ...]] = ()  # fields that a `Result` gives as tables, with their descriptions as docs

    def columns(self) -> dict[str, dict[str, Any]]:
        """What it adds to `Result.table`: for each column, the value of each row."""
        return {}


class Interval(DocumentPart):
    model_id: str
    metric: str
    estimate: Number
    lower: Number
    upper: Number
    contexts: int


class Slice(DocumentPart):
    """A model's metrics within one phase, or at one step of the horizon."""

    model_id: str
    at: int | str
    contexts: int
    metrics: dict[str, Number]
    intervals: dict[str, tuple[Number, Number]] = Field(default_factory=dict)  # by step; absent in version 1

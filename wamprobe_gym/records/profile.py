"""The records of the two studies that ask models about contexts."""

from typing import Literal

from pydantic import Field

from wamprobe_gym.records.parts import Slice, StudyRecord
from wamprobe_gym.storage.documents import DocumentPart

_BASE64 = r"^[A-Za-z0-9+/=]*$"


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


class ProfileRecord(StudyRecord):
    STEERS = False

    kind: Literal["open_loop"] = "open_loop"
    position_groups: list[str] = Field(default_factory=list)
    untested: dict[str, int] = Field(default_factory=dict)  # parts of the state, with the few contexts that moved each
    has_only_constant_actions: bool = False
    by_step: list[Slice] = Field(default_factory=list)
    examples: list[Example] = Field(default_factory=list)
    unpictured: str = ""  # the error that left the examples without a scene


class ActionChunksRecord(StudyRecord):
    STEERS = False

    kind: Literal["action_chunks"] = "action_chunks"

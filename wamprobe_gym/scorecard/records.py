"""What passes between the steps: files become sheets, and sheets become scores."""

from dataclasses import dataclass, field
from typing import Any


def shown(value: Any) -> str:
    """A user's text, short and on one line."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


@dataclass(frozen=True)
class Entry:
    """One name and its value, as written."""

    name: str
    value: Any
    where: str
    percent: bool = False
    beside: tuple[tuple[str, str], ...] = ()  # the row's other columns, with their cells

    def __str__(self) -> str:
        return f"{self.where}: {shown(self.name)}"


@dataclass
class Sheet:
    """What one file says of one task."""

    source: str
    task: Any = None
    model: str | None = None
    entries: list[Entry] = field(default_factory=list)
    episodes: dict[str, Any] = field(default_factory=dict)
    is_table: bool = False
    has_summary: bool = False
    title: str = ""


@dataclass(frozen=True)
class Score:
    """A metric on 0 to 1. `raw` is on the file's own scale."""

    value: float
    raw: float
    source: str
    components: dict[str, Any]
    comparable: bool = True


@dataclass(frozen=True)
class Options:
    """The user's flags for one result. `shared` lists those that were given once for several results."""

    task: str | None = None
    scale: str | None = None
    model: str | None = None
    trust: str | None = None
    shared: frozenset[str] = frozenset()


@dataclass
class Reading:
    """All that was learnt from one result."""

    scores: list[tuple[str, Score]] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    episode_ids: list[str] = field(default_factory=list)

"""What the steps share: files become sheets, and sheets become scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from wamprobe_gym.core.errors import WamprobeError


def shown(value: Any) -> str:
    """A user's text, short and on one line."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def choose_model(models: Sequence[str], source: str, wanted: str | None) -> str:
    if wanted in models or (wanted is None and len(models) == 1):
        return models[0] if wanted is None else wanted
    listed = ", ".join(map(shown, models[:20]))
    problem = "holds several models" if wanted is None else f"has no model {shown(wanted)}"
    raise WamprobeError(f"{source} {problem}: choose one of {listed} with --model")


@dataclass(frozen=True)
class Entry:
    """One name and its value, as written."""

    name: str
    value: Any
    where: str
    percent: bool = False
    beside: dict[str, str] = field(default_factory=dict)  # the row's other columns, with their cells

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

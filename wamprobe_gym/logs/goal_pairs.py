"""The file of start and goal pairs. It holds seeds and actions, so it suits any kind of observation of the env."""

from typing import Any, ClassVar

from pydantic import Field, FiniteFloat

from wamprobe_gym.core.limits import MAX_CONTEXTS, MAX_HORIZON
from wamprobe_gym.storage.documents import Document, DocumentPart, content_sha256

NO_OP = "solved by the no-op"


class GoalEpisode(DocumentPart):
    """How to play an episode again, as far as its last goal."""

    seed: int = Field(ge=0)
    options: dict[str, Any] | None
    actions: list[list[FiniteFloat]] | list[int]


class GoalPair(DocumentPart):
    episode: int = Field(ge=0)
    step: int = Field(ge=0)
    # A replay must arrive at these.
    start: list[FiniteFloat]
    goal: list[FiniteFloat]


class GoalPairs(Document):
    """Saved `Goals`."""

    FORMAT: ClassVar[str] = "wamprobe-gym/goals"
    VERSION: ClassVar[int] = 2

    env: str
    source: str
    ahead: int = Field(ge=1, le=MAX_HORIZON)
    tolerance: dict[str, FiniteFloat] = Field(min_length=1)
    dropped: dict[str, int]
    episodes: list[GoalEpisode]
    pairs: list[GoalPair] = Field(min_length=1, max_length=MAX_CONTEXTS)
    own_dtype: bool = False  # otherwise, as in version 1, a Box's actions are played as float64
    own_units: bool = False  # the tolerance is in the env's own units, and not in those of wrappers that rescale

    def digest(self) -> str:
        return content_sha256(self.model_dump(exclude={"format", "version", "sha256"}))

    def summary(self) -> str:
        within = ", ".join(f"{name} within {distance:.3g}" for name, distance in self.tolerance.items())
        dropped = ", ".join(f"{count} {reason}" for reason, count in self.dropped.items() if count) or "none"
        dropped += "; the task has no no-op to try" * (NO_OP not in self.dropped)
        return f"{len(self.pairs)} pairs from {self.source}, {self.ahead} steps apart; {within}; dropped: {dropped}"

"""The record of `rank_models`."""

from typing import Any, Literal

from wamprobe_gym.records.parts import StudyRecord
from wamprobe_gym.storage.documents import DocumentPart


class Standing(DocumentPart):
    model_id: str
    rank: int
    episodes: int
    leader: bool  # whether the race can't tell it from the winner


class RankingRecord(StudyRecord):
    kind: Literal["ranking"] = "ranking"
    standings: list[Standing]

    def columns(self) -> dict[str, dict[str, Any]]:
        names = ("rank", "episodes", "leader")
        return {name: {each.model_id: getattr(each, name) for each in self.standings} for name in names}

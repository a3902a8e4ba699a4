"""How the report of each study differs from the others."""

from typing import NamedTuple

from wamprobe_gym.records.closed_loop import ClosedLoopRecord, LiberoSuiteRecord
from wamprobe_gym.records.diagnosis import DiagnosisRecord
from wamprobe_gym.records.mending import MendingRecord
from wamprobe_gym.records.parts import StudyRecord
from wamprobe_gym.records.policies import PoliciesRecord
from wamprobe_gym.records.profile import ActionChunksRecord, ProfileRecord
from wamprobe_gym.records.ranking import RankingRecord
from wamprobe_gym.records.robustness import RobustnessRecord


class Layout(NamedTuple):
    title: str
    row_name: str = "model"
    is_in_order: bool = False  # the study has put its rows in an order that means something
    is_by_metric: bool = False  # its headline has a row for each metric, and a column for each model
    shows_latency: bool = False  # timings vary, so only a report that is about them has them


LAYOUTS: dict[type[StudyRecord], Layout] = {
    ProfileRecord: Layout("World model profile"),
    ActionChunksRecord: Layout("Action chunks", is_by_metric=True, shows_latency=True),
    ClosedLoopRecord: Layout("Closed-loop control"),
    LiberoSuiteRecord: Layout("Closed-loop control"),
    DiagnosisRecord: Layout("Diagnosis"),
    RankingRecord: Layout("Ranking", is_in_order=True),
    RobustnessRecord: Layout("Robustness", "variation", is_in_order=True),
    MendingRecord: Layout("Mending"),
    PoliciesRecord: Layout("Policy ranking", "policy"),
}

"""WAMProbe 0.1's data sets and run summaries."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.storage.documents import DocumentPart

_Point = tuple[float, float]


class _PointContext(DocumentPart):
    context_id: str
    goal: _Point
    position: _Point


class _ManipulationState(DocumentPart):
    effector_position: _Point
    object_position: _Point
    gripper_closed: bool
    object_attached: bool
    in_contact: bool


class _ManipulationContext(DocumentPart):
    context_id: str
    goal: _Point
    initial_state: _ManipulationState


class _PointAction(DocumentPart):
    name: str
    delta: _Point


class _ManipulationAction(DocumentPart):
    name: str
    effector_delta: _Point
    close_gripper: bool


class _WamprobeRecord(DocumentPart):
    schema_version: Literal["0.1"]
    benchmark_id: str
    state_kind: Literal["pointmass-2d", "manipulation-2d"]
    context: _PointContext | _ManipulationContext
    actions: list[_PointAction] | list[_ManipulationAction] = Field(min_length=2)


def check_wamprobe_record(body: dict[str, Any]) -> tuple[str, str]:
    """The context id and the benchmark of one line of a data set."""
    record = _WamprobeRecord.model_validate(body)
    is_point = record.state_kind == "pointmass-2d"
    if is_point != isinstance(record.context, _PointContext) or is_point != isinstance(record.actions[0], _PointAction):
        raise ValueError(f"its context and actions are not of the kind {record.state_kind}")
    if len({action.name for action in record.actions}) != len(record.actions):
        raise ValueError("two of its actions have the same name")
    return record.context.context_id, record.benchmark_id


def wamprobe_run(summary: dict[str, Any], rows: Mapping[str, int], folder: Path) -> dict[str, Any]:
    """The settings of a run, once its summary agrees with the number of `rows` that each model has."""
    try:
        stated = {model["model_id"]: model["contexts"] for model in summary["results"]}
        settings = {"env": str(summary["benchmark"]), "suite": "reference"}
    except (LookupError, TypeError) as error:
        raise StorageError(f"the summary in {folder} is neither our run nor WAMProbe 0.1's: {error!r}") from error
    if stated != rows:
        raise StorageError(f"the run in {folder} lacks rows that its summary counts: it was cut or replaced")
    return settings

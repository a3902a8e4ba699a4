"""Data sets as JSON Lines: one self-checksummed record for each context. Also validates WAMProbe 0.1's."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, ValidationError

from wamprobe_gym.compat.files import check_wamprobe_record
from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.logs.branch_log import BranchLog, situations_of
from wamprobe_gym.storage.atomic import write_file
from wamprobe_gym.storage.documents import DocumentPart, canonical_json, content_sha256, first_problem, read_json_lines
from wamprobe_gym.storage.replacing import require_replaceable_file

FORMAT, VERSION = "wamprobe-gym/dataset", 1


class DatasetRecord(DocumentPart):
    """One line of a data set: a context, its candidates and their true futures."""

    format: Literal["wamprobe-gym/dataset"]
    version: int
    records: int = Field(ge=1, description="How many lines the whole file has.")
    env: str
    suite: str
    seed: int | None
    libraries: dict[str, str]
    fields: list[str]
    context_id: str
    episode: str
    phase: str
    history: list[list[float]] = Field(min_length=1, description="[T, D] visible states; the last is the present.")
    past_actions: list[list[float]] | list[int]
    goal: list[float]
    actions: list[list[list[float]]] | list[list[int]] = Field(min_length=1)
    states: list[list[list[float]]]
    returns: list[float]
    record_sha256: str


def _lines(logs: Iterable[BranchLog], total: int) -> Iterator[bytes]:
    for log in logs:
        origin, context = log.origin, situations_of(log).context(log.starts.states.shape[1])
        shared = {"format": FORMAT, "version": VERSION, "records": total, "env": origin.label, "suite": origin.suite}
        shared |= {"seed": origin.seed, "libraries": origin.libraries, "fields": list(log.task.fields)}
        columns = {"context_id": log.ids, "episode": log.episodes, "phase": log.phases, "history": context.states}
        columns |= {"past_actions": context.actions, "goal": context.goal, "actions": log.actions}
        columns |= {"states": log.states, "returns": log.returns}
        for row in range(len(log)):
            record = shared | {name: values[row].tolist() for name, values in columns.items()}
            yield canonical_json(record | {"record_sha256": content_sha256(record)}) + b"\n"


def export_dataset(logs: Iterable[BranchLog], total: int, path: Path) -> None:
    require_replaceable_file(path, "a data set", '"record_sha256"')
    write_file(path, _lines(logs, total))


class _Checked(NamedTuple):
    context_id: str
    env: str
    records: int | None  # WAMProbe 0.1's files don't say


def _check_ours(body: dict[str, Any]) -> _Checked:
    record = DatasetRecord.model_validate(body)
    shapes = [np.shape(values) for values in (record.history, record.actions, record.states, record.returns)]
    branches, size = shapes[1][:2], len(record.fields)
    if (shapes[0][1:], shapes[2], shapes[3]) != ((size,), (*branches, size), branches[:1]):
        raise ValueError(f"its history, actions, states and returns have the shapes {shapes}, which disagree")
    return _Checked(record.context_id, record.env, record.records)


def _check(body: dict[str, Any]) -> _Checked:
    if body.get("format") == FORMAT and isinstance(version := body.get("version"), int) and version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads up to {VERSION}: upgrade wamprobe-gym"
        )
    if "record_sha256" not in body:
        raise ValueError("it has no record_sha256, so this is not a data set, or it was altered")
    if body["record_sha256"] != content_sha256({key: body[key] for key in body if key != "record_sha256"}):
        raise ValueError("it doesn't match its record_sha256, so it was altered or damaged")
    return _Checked(*check_wamprobe_record(body), None) if "schema_version" in body else _check_ours(body)


def validate_dataset(path: Path) -> str:
    """A sentence on what the file holds. Raises at the first fault, naming its line."""
    seen: dict[str, _Checked] = {}
    for number, body in read_json_lines(path):
        try:
            record = _check(body)
        except ValueError as error:
            problem = first_problem(error) if isinstance(error, ValidationError) else error
            raise StorageError(f"{path}, line {number}: {problem}") from error
        if seen.setdefault(record.context_id, record) is not record:
            raise StorageError(f"{path}, line {number}, repeats the context {record.context_id!r}")
    stated, envs = ({getattr(record, name) for record in seen.values()} for name in ("records", "env"))
    if not seen:
        raise StorageError(f"{path} holds no records")
    if stated == {None} and len(envs) == 1:
        return f"{len(seen):,} valid contexts of {envs.pop()}, in WAMProbe 0.1's format, which can't show lost lines"
    if stated != {len(seen)}:
        raise StorageError(
            f"{path} holds {len(seen):,} records, not as many as they state: it was cut, or files were joined"
        )
    return f"{len(seen):,} valid contexts of {', '.join(sorted(envs))}"

"""A run's rows: its contexts, each model's terms on them, and their form as lines of `results.jsonl`."""

import hashlib
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from wamprobe_gym.core.arrays import Array, batch_first, batches
from wamprobe_gym.core.errors import StorageError, WamprobeError
from wamprobe_gym.core.model import Model, ModelCapabilities
from wamprobe_gym.evaluators.catalog import SPACES, in_catalog_order, stored_column
from wamprobe_gym.evaluators.metric import Terms, mean_terms
from wamprobe_gym.evaluators.statistics import shown
from wamprobe_gym.models.checks import is_baseline, predicts_futures
from wamprobe_gym.records.run import ModelEntry
from wamprobe_gym.records.summary import ColumnEntry, RunSummary
from wamprobe_gym.storage.documents import parse_json_line, read_lines

_LINES_AT_ONCE = 1024


class ContextTable(NamedTuple):
    ids: Array
    episodes: Array
    phases: Array
    digests: Array  # hashes of content; empty strings where a run has none

    @classmethod
    def concatenate(cls, parts: Sequence["ContextTable"]) -> "ContextTable":
        table = cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))
        if len(np.unique(table.ids)) != len(table.ids):
            raise WamprobeError("a context appears twice, which would make the intervals too narrow")
        return table


def judged_on(capabilities: ModelCapabilities) -> str:
    """The output behind a model's unsuffixed metrics; its other outputs get their name as a suffix."""
    return next((space for space in SPACES if space in capabilities.outputs), "values")


def model_entry(model: Model, unrepeatable: bool = False, useless: Collection[str] = ()) -> ModelEntry:
    """`useless` names the outputs that this run has no use for."""
    capabilities = model.capabilities
    baseline = is_baseline(model)
    return ModelEntry(
        model_id=capabilities.model_id,
        baseline=baseline,
        plans=predicts_futures(capabilities),
        judged_on=judged_on(capabilities),
        ranked_by_goal_image=capabilities.goal_distance and "scores" not in capabilities.outputs,
        revision=capabilities.revision,
        stochastic=capabilities.stochastic,
        unrepeatable=unrepeatable,
        unused=[name for name in capabilities.outputs if name in useless],
    )


def concatenate_terms(parts: Sequence[Terms]) -> Terms:
    """Join batches of rows. A metric that some batch lacks is undefined on that batch."""
    parts = [part for part in parts if part]
    terms = {}
    for name in in_catalog_order(name for part in parts for name in part):
        width = next(part[name].shape[1] for part in parts if name in part)
        blocks = [part[name] if name in part else np.zeros((len(next(iter(part.values()))), width)) for part in parts]
        joined = batch_first(np.concatenate(blocks, dtype=np.float64))
        # A mean is taken of the very values that `results.jsonl` shows.
        terms[name] = joined if name.metric.pooled else shown(joined)
    return terms


def row_values(terms: Terms, rows: slice = slice(None)) -> dict[str, Array]:
    return {str(name): shown(name.metric.reduce(values[rows])) for name, values in terms.items()}


def _dicts(columns: Mapping[str, Array], count: int) -> Iterator[dict[str, Any]]:
    rows = zip(*(each.tolist() for each in columns.values()), strict=True) if columns else [()] * count
    return (dict(zip(columns, row, strict=True)) for row in rows)


def _block_of_lines(contexts: ContextTable, model_id: str, terms: Terms, rows: slice) -> bytes:
    labels = [each[rows].tolist() for each in contexts]
    pooled = {str(name): values[rows] for name, values in terms.items() if name.metric.pooled}
    parts = (_dicts(columns, len(labels[0])) for columns in (row_values(terms, rows), pooled))
    # Line by line, since each comes in a buffer of several times its size.
    block = io.BytesIO()
    for context_id, episode, phase, digest, metrics, sums in zip(*labels, *parts, strict=True):
        line = {"model_id": model_id, "context_id": context_id, "episode": episode, "phase": phase, "content": digest}
        line["metrics"], line["pooled"] = metrics, sums
        block.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
    return block.getvalue()


def result_lines(contexts: ContextTable, tables: Mapping[str, Terms]) -> Iterator[bytes]:
    """Blocks of lines."""
    for model_id, terms in tables.items():
        for rows in batches(len(contexts.ids), _LINES_AT_ONCE):
            yield _block_of_lines(contexts, model_id, terms, rows)


def read_rows(path: Path, summary: RunSummary | None) -> tuple[ContextTable, dict[str, Terms]]:
    """Read `results.jsonl`, ours or WAMProbe 0.1's. The checksum ignores encoding, line endings and blank lines."""
    checksum = hashlib.sha256()
    labels: dict[str, tuple[str, str, str]] = {}
    ids: dict[str, list[str]] = {}
    pending: dict[str, list[dict[str, Any]]] = {}
    parts: dict[str, list[Terms]] = {}
    number, described = 0, summary.columns if summary else {}
    try:
        for number, text in read_lines(path):
            checksum.update(f"{text}\n".encode())
            row = parse_json_line(text, path, number)
            model_id, context_id = row["model_id"] + "", row["context_id"] + ""
            label = row.get("episode", context_id), row.get("phase", "start"), row.get("content", "")
            labels.setdefault(context_id, label)
            ids.setdefault(model_id, []).append(context_id)
            pending.setdefault(model_id, []).append(row)
            if len(pending[model_id]) == _LINES_AT_ONCE:
                parts.setdefault(model_id, []).append(_terms_of(pending.pop(model_id), described))
        if summary and summary.results_sha256 != checksum.hexdigest():
            raise StorageError(f"{path} doesn't match the checksum in its summary: it was cut, altered or replaced")
        for model_id, rest in pending.items():
            parts.setdefault(model_id, []).append(_terms_of(rest, described))
    except StorageError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise StorageError(f"{path} is not a table of results, at or before line {number}: {error!r}") from error
    if not labels:
        raise StorageError(f"{path} holds no results")
    position = {context_id: index for index, context_id in enumerate(labels)}
    tables = {}
    for model_id, own in ids.items():
        if len(own) != len(position) or len(set(own)) != len(own):
            raise StorageError(
                f"{path} has {len(own)} rows for model {model_id!r}, not one for each of {len(position)} contexts"
            )
        order = np.argsort([position[context_id] for context_id in own])
        tables[model_id] = {name: values[order] for name, values in concatenate_terms(parts[model_id]).items()}
    return ContextTable(np.array(list(labels)), *map(np.array, zip(*labels.values(), strict=True))), tables


def _terms_of(rows: list[dict[str, Any]], described: Mapping[str, ColumnEntry]) -> Terms:
    terms = {}
    for name in (stored_column(each, described) for each in rows[0]["metrics"]):
        if name.metric.pooled:
            terms[name] = np.array([row["pooled"][name] for row in rows], dtype=np.float64)
        else:
            terms[name] = mean_terms(np.array([row["metrics"][name] for row in rows], dtype=np.float64))
    return terms

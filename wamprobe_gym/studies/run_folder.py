"""Saving and opening run folders."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.core.run_format import (
    HTML,
    LATENCY,
    MARKDOWN,
    RESULTS,
    SUMMARY,
    LatencyDocument,
    ModelEntry,
    RunRecord,
    RunSummary,
    require_room_for_run,
)
from wamprobe_gym.core.seeding import require_seed
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES, require_resamples
from wamprobe_gym.reports.documents import html_report, markdown_report
from wamprobe_gym.storage.atomic import Content, write_files
from wamprobe_gym.storage.documents import read_json
from wamprobe_gym.studies.result import Result
from wamprobe_gym.studies.rows import read_rows, result_lines


def save_run(result: Result, folder: Path) -> list[Path]:
    require_room_for_run(folder)
    checksum, summary = hashlib.sha256(), result._summary

    def lines() -> Iterator[bytes]:
        for block in result_lines(result._contexts, result._terms):
            checksum.update(block)
            yield block

    # These two are generators so that they run after the rows have been written and hashed.
    def latency() -> Iterator[bytes]:
        yield LatencyDocument(results_sha256=checksum.hexdigest(), models=result._latency).to_bytes()

    def sealed_summary() -> Iterator[bytes]:
        yield summary.model_copy(update={"results_sha256": checksum.hexdigest()}).to_bytes()

    # Timings vary, so only the report that is about them shows them.
    timings = result._latency if result.kind == "action_chunks" else []
    files: dict[str, Content] = {
        RESULTS: lines(),
        MARKDOWN: markdown_report(summary, timings).encode(),
        HTML: html_report(summary, timings).encode(),
    }
    if result._latency:
        files[LATENCY] = latency()
    paths = write_files(folder, files | {SUMMARY: sealed_summary()})
    if not result._latency:
        # Timings of the run that this one replaces.
        with suppress(StorageError):
            LatencyDocument.read(folder / LATENCY)
            (folder / LATENCY).unlink()
    return paths


def _load_wamprobe_run(body: dict[str, Any], folder: Path) -> Result:
    contexts, tables = read_rows(folder / RESULTS, None)
    try:
        stated = {model["model_id"]: model["contexts"] for model in body["results"]}
        settings = {"env": str(body["benchmark"]), "suite": "reference"}
    except (LookupError, TypeError) as error:
        raise StorageError(f"{folder / SUMMARY} is neither our run nor WAMProbe 0.1's: {error!r}") from error
    if stated != dict.fromkeys(tables, len(contexts.ids)):
        raise StorageError(f"{folder / RESULTS} lacks rows that its summary counts: it was cut or replaced")
    models = [ModelEntry(model_id=model_id) for model_id in tables]
    run = RunRecord(
        kind="open_loop",
        settings=settings,
        libraries={},
        models=models,
        resamples=DEFAULT_RESAMPLES,
        bootstrap_seed=0,
    )
    return Result(run, contexts, tables)


def load_run(path: Path) -> Result:
    file = path / SUMMARY if path.is_dir() else path
    if not file.is_file():
        raise StorageError(f"{path} is not a run: there is no {SUMMARY}")
    body = read_json(file)
    if isinstance(body, dict) and "format" not in body:
        return _load_wamprobe_run(body, file.parent)
    summary = RunSummary.parse(body, str(file))
    contexts, tables = read_rows(file.parent / RESULTS, summary.results_sha256)
    latency = []
    with suppress(StorageError):
        timings = LatencyDocument.read(file.parent / LATENCY)
        latency = timings.models if timings.results_sha256 == summary.results_sha256 else []
    return Result(summary.run, contexts, tables, latency, summary)


def resampled(result: Result, resamples: int | None, seed: int | None) -> Result:
    """The same rows, summed up again by today's rules, with other settings for the bootstrap if given."""
    changes = {
        "resamples": result._run.resamples if resamples is None else require_resamples(resamples),
        "bootstrap_seed": result._run.bootstrap_seed if seed is None else require_seed(seed),
    }
    return Result(result._run.model_copy(update=changes), result._contexts, result._terms, result._latency)

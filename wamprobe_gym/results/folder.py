"""Saving and opening run folders."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from wamprobe_gym.compat.files import wamprobe_run
from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES
from wamprobe_gym.records.profile import ProfileRecord
from wamprobe_gym.records.run import Latency, LatencyDocument, ModelEntry, RunRecord
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.reports.documents import html_report, markdown_report
from wamprobe_gym.results.rows import read_rows, result_lines
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.trajectories import Trajectories
from wamprobe_gym.storage.atomic import Content, write_files
from wamprobe_gym.storage.documents import read_json
from wamprobe_gym.storage.replacing import require_replaceable

SUMMARY, RESULTS, LATENCY = "summary.json", "results.jsonl", "latency.json"
MARKDOWN, HTML = "report.md", "report.html"
PROFILE, TRAJECTORIES = "profile.jsonl", "trajectories.npz"


def require_room_for_run(folder: Path) -> None:
    # WAMProbe 0.1's rows have that mark too, so its command lines can be repeated with ours.
    marks = {RESULTS: '"context_id"', SUMMARY: f'"{RunSummary.FORMAT}"'}
    require_replaceable(folder, "a run", marks, (MARKDOWN, HTML, LATENCY, PROFILE, TRAJECTORIES))


def _earlier_extras(folder: Path) -> set[str]:
    """The files that a run already in the folder has, and not every run does."""
    extras = set()
    with suppress(StorageError):
        LatencyDocument.read(folder / LATENCY)
        extras.add(LATENCY)
    if (folder / PROFILE).exists() or (folder / TRAJECTORIES).exists():
        with suppress(StorageError):
            earlier = RunSummary.read(folder / SUMMARY)
            extras |= {
                name for name, has in ((PROFILE, earlier.profile), (TRAJECTORIES, earlier.trajectories_sha256)) if has
            }
    return extras


def save_run(run: Run, summarised: Callable[[], RunSummary], folder: Path) -> list[Path]:
    """The summary is asked for only once the rows are written, so that it can be worked out meanwhile."""
    require_room_for_run(folder)
    checksums = {name: hashlib.sha256() for name in (RESULTS, PROFILE, TRAJECTORIES)}

    def hashed(name: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            checksums[name].update(block)
            yield block

    # These are generators so that they run after the rows have been written and hashed.
    def latency() -> Iterator[bytes]:
        yield LatencyDocument(results_sha256=checksums[RESULTS].hexdigest(), models=list(run.latency)).to_bytes()

    def sealed_summary() -> Iterator[bytes]:
        summary = summarised()
        sums = {name: each.hexdigest() for name, each in checksums.items()}
        profile = summary.profile and summary.profile.model_copy(update={"results_sha256": sums[PROFILE]})
        seals = {"results_sha256": sums[RESULTS], "trajectories_sha256": run.trajectories and sums[TRAJECTORIES]}
        yield summary.model_copy(update=seals | {"profile": profile}).to_bytes()

    def report(render: Callable[[RunSummary, Sequence[Latency]], str]) -> Iterator[bytes]:
        yield render(summarised(), run.latency).encode()

    files: dict[str, Content] = {
        RESULTS: hashed(RESULTS, result_lines(run.contexts, run.terms)),
        MARKDOWN: report(markdown_report),
        HTML: report(html_report),
    }
    if run.profile is not None:
        files[PROFILE] = hashed(PROFILE, result_lines(run.profile.contexts, run.profile.terms))
    if run.trajectories is not None:
        files[TRAJECTORIES] = hashed(TRAJECTORIES, [run.trajectories.to_bytes()])
    if run.latency:
        files[LATENCY] = latency()
    outdated = _earlier_extras(folder) - set(files)
    paths = write_files(folder, files | {SUMMARY: sealed_summary()})
    for name in outdated:
        (folder / name).unlink(missing_ok=True)
    return paths


def _load_wamprobe_run(body: dict[str, Any], folder: Path) -> Run:
    contexts, tables = read_rows(folder / RESULTS, None)
    settings = wamprobe_run(body, dict.fromkeys(tables, len(contexts.ids)), folder)
    models = [ModelEntry(model_id=model_id) for model_id in tables]
    return Run(
        RunRecord(
            study=ProfileRecord(),
            settings=settings,
            libraries={},
            models=models,
            resamples=DEFAULT_RESAMPLES,
            bootstrap_seed=0,
        ),
        contexts,
        tables,
    )


def load_run(path: Path) -> Run:
    file = path / SUMMARY if path.is_dir() else path
    if not file.is_file():
        raise StorageError(f"{path} is not a run: there is no {SUMMARY}")
    body = read_json(file)
    if isinstance(body, dict) and "format" not in body:
        return _load_wamprobe_run(body, file.parent)
    summary = RunSummary.parse(body, str(file))
    contexts, tables = read_rows(file.parent / RESULTS, summary)
    latency = []
    with suppress(StorageError):
        timings = LatencyDocument.read(file.parent / LATENCY)
        latency = timings.models if timings.results_sha256 == summary.results_sha256 else []
    nested, checksum = summary.profile, summary.trajectories_sha256
    profile = Run(nested.run, *read_rows(file.parent / PROFILE, nested), stored=nested) if nested else None
    trajectories = None if checksum is None else Trajectories.read(file.parent / TRAJECTORIES, checksum)
    return Run(summary.run, contexts, tables, latency, summary, profile, trajectories)

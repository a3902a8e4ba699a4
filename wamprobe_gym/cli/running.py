"""Around a study on the command line: workers, progress and printing."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import typer

from wamprobe_gym.core.cores import usable_cores
from wamprobe_gym.core.errors import MissingDependencyError, ModelError, WamprobeError, one_line, require_count
from wamprobe_gym.harness.workers import follow_parent, progress
from wamprobe_gym.reports.content import MOST_SHOWN
from wamprobe_gym.reports.tables import latency_table
from wamprobe_gym.reports.terminal import table_text
from wamprobe_gym.results.folder import SUMMARY, require_room_for_run
from wamprobe_gym.results.result import Result, run_of
from wamprobe_gym.storage.atomic import require_writable_folder, write_file
from wamprobe_gym.storage.locking import locked
from wamprobe_gym.storage.user_cache import resumable
from wamprobe_gym.studies.benchmarks import OPEN_LOOP, Stage

FINISHED = "finished-episodes.jsonl"
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@contextmanager
def _processes(workers: int) -> Iterator[Executor]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    # Workers share the cores, so each gets its part of them unless the user has said otherwise.
    added = [name for name in _THREAD_SETTINGS if name not in os.environ]
    share = max(usable_cores() // workers, 1)
    os.environ.update(dict.fromkeys(added, str(share)))
    # Spawned, since a forked copy of a GL context or a GPU model is broken.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), follow_parent, (os.getpid(),))
    try:
        yield pool
    except BaseException:
        for process in list(pool._processes.values()):
            process.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        for name in added:
            del os.environ[name]


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingDependencyError("--scheduler needs Dask: in the checkout, run pip install '.[dask]'") from error
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WamprobeError(f"can't reach the Dask scheduler at {address}: {one_line(error)}") from error
    with client:
        yield client.get_executor(pure=False)


@contextmanager
def _progress_bar() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), "pieces of this stage", TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Working", total=None)

        def show(done: int, total: int) -> None:
            # A bar that is full stops its clock for good, so each stage starts it again.
            (bar.update if done else bar.reset)(task, completed=done, total=total)

        token = progress.set(show)
        try:
            yield
        finally:
            progress.reset(token)


@contextmanager
def working(
    output: Path, workers: int = 1, scheduler: str | None = None, *, resumes: bool = False, shows_pieces: bool = True
) -> Iterator[dict[str, Any]]:
    """The options `executor` and `cache_dir`, where it has them. Progress is shown on a terminal.

    The folder is locked throughout, so a second command that names it is refused before it does any work.
    """
    require_writable_folder(output)
    require_count("--workers", workers, 1024)
    if workers > 1 and scheduler is not None:
        raise WamprobeError("give --workers or --scheduler, not both")
    with ExitStack() as stack:
        stack.enter_context(locked(output, wait=False))
        means: dict[str, Any] = {"cache_dir": stack.enter_context(resumable(output))} if resumes else {}
        if sys.stderr.isatty() and shows_pieces:
            stack.enter_context(_progress_bar())
        if scheduler is not None or workers > 1:
            means["executor"] = stack.enter_context(_processes(workers) if scheduler is None else _cluster(scheduler))
        yield means


def _publish(result: Result, folder: Path) -> None:
    paths = result.save(folder)
    blocks = [repr(result), "\n".join(f"Wrote {path}" for path in sorted(paths))]
    if latency := run_of(result).latency:
        rest = "\n… and more in latency.json" * (len(latency) > MOST_SHOWN)
        blocks.insert(1, f"Latency per batch of decisions\n{table_text(latency_table(latency[:MOST_SHOWN]))}{rest}")
    typer.echo("\n\n".join(blocks) + "\n")


def _run_and_publish(study: Callable[[], Result], folder: Path) -> None:
    """If a model fails, what was finished is written all the same."""
    try:
        result = study()
    except ModelError as error:
        kept = []
        if error.result is not None:
            _publish(error.result, folder)
            kept.append(f"the other models' run is in {folder}")
        if error.finished is not None and "closed_loop_return" in error.finished:
            lines = error.finished.to_json(orient="records", lines=True, double_precision=15)
            path = write_file(folder / FINISHED, lines.encode())
            kept.append(f"the {len(error.finished)} finished episodes of all controllers are in {path}")
        raise ModelError("; ".join([str(error), *kept])) from error
    _publish(result, folder)
    (folder / FINISHED).unlink(missing_ok=True)
    if (stop := run_of(result).record.stop) is not None and not stop.is_out_of_time:
        raise KeyboardInterrupt


def publish(output: Path, stages: Sequence[Stage] | Callable[[], Result]) -> None:
    """Run a study, write it and print it. A warning tells if the folder is left with halves of two."""

    def written() -> list[int | None]:
        return [(half / SUMMARY).stat().st_mtime_ns if (half / SUMMARY).is_file() else None for half in halves]

    listed, halves = [Stage("", stages)] if callable(stages) else stages, (output, output / OPEN_LOOP)
    for stage in listed:
        require_room_for_run(output / stage.folder)
    before = written()
    try:
        for stage in listed:
            _run_and_publish(stage.run, output / stage.folder)
    finally:
        after = written()
        for half, then, now in zip(halves, before, after, strict=True):
            if after != before and then is not None and then == now:
                warnings.warn(f"the run in {half} is an earlier one, and not part of this", stacklevel=1)

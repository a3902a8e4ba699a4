"""Running the pieces of a study, here or on an executor, with results in order."""

import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from wamprobe_gym.core.copies import cores_allowed
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.watch import set_to
from wamprobe_gym.storage.atomic import write_file

Piece = TypeVar("Piece")
Outcome = TypeVar("Outcome")

progress: ContextVar[Callable[[int, int], None] | None] = ContextVar("progress", default=None)
"""Told how many pieces are done, of how many. Unless a command sets it, long work prints a line now and then."""
_QUIET_SECONDS = 15.0

# Enough to keep a large cluster busy, without holding every piece in memory at once.
_IN_FLIGHT = 256
_worker = threading.local()


def reporter() -> Callable[[int, int], None]:
    began = last = time.monotonic()

    def line(done: int, total: int) -> None:
        nonlocal last
        if 0 < done < total and (now := time.monotonic()) - last >= _QUIET_SECONDS:
            last, left = now, timedelta(seconds=round((now - began) * (total - done) / done))
            print(f"wamprobe-gym: {done:,} of {total:,} pieces done, about {left} left", file=sys.stderr, flush=True)

    return progress.get() or line


def checked_executor(name: str, executor: Any) -> Any:
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise WamprobeError(f"{name} must be a concurrent.futures.Executor, not {executor!r}")
    return executor


def _work(token: str, job: bytes | Path, piece: bytes) -> bytes:
    """Runs on a worker. Each thread unpacks a job once, so it builds its own simulator and models once."""
    if getattr(_worker, "token", None) != token:
        _worker.job, _worker.token = pickle.loads(job.read_bytes() if isinstance(job, Path) else job), token
    with set_to(cores_allowed, 1):
        return bytes(cloudpickle.dumps(_worker.job(pickle.loads(piece))))


@contextmanager
def _posted(job: bytes, executor: Executor) -> Iterator[Any]:
    """What stands for the job in each piece, so that its models travel to a worker once."""
    client: Any = getattr(executor, "_client", executor)
    if isinstance(executor, ProcessPoolExecutor):
        with tempfile.TemporaryDirectory(prefix="wamprobe-gym-") as folder:
            yield write_file(Path(folder, "job"), job)
    elif hasattr(client, "scatter"):
        # As a task's result and not scattered, so that Dask can make it again if its worker dies.
        yield client.submit(bytes, job, pure=False)
    else:
        yield job


def _deaths() -> tuple[type[BaseException], ...]:
    dask = sys.modules.get("distributed")
    return (BrokenExecutor, dask.KilledWorker) if dask else (BrokenExecutor,)


def follow_parent(parent: int) -> None:
    """In a worker: leave Ctrl-C to the parent, and end when it does, even if it was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def submitter(job: Callable[[Piece], Any], executor: Executor) -> Iterator[Callable[[Piece], Future[bytes]]]:
    """A function that sends one piece off, whose outcome comes back pickled."""
    try:
        packed = cloudpickle.dumps(job)
    except Exception as error:
        raise WamprobeError(
            f"the models and env can't be sent to workers ({one_line(error)}): pass the env by id, which may be "
            "'module:id' for one that you register with its wrappers, and have models load what can't be pickled on "
            "first use"
        ) from error
    token = uuid.uuid4().hex
    with _posted(packed, executor) as posted:
        yield lambda piece: executor.submit(_work, token, posted, cloudpickle.dumps(piece))


def _remotely(job: Callable[[Piece], Outcome], pieces: Iterable[Piece], executor: Executor) -> Iterator[Outcome]:
    running: deque[Future[Any]] = deque()
    with submitter(job, executor) as submit:
        try:
            for piece in pieces:
                running.append(submit(piece))
                if len(running) >= _IN_FLIGHT:
                    yield pickle.loads(running.popleft().result())
            while running:
                yield pickle.loads(running.popleft().result())
        except _deaths() as error:
            raise WamprobeError(
                "a worker process died, often for lack of memory; with or without --cache-dir, the same command "
                "resumes, and so does a call with a cache_dir"
            ) from error
        finally:
            for future in running:
                future.cancel()


def reported(outcomes: Iterable[Outcome], total: int) -> Iterator[Outcome]:
    report = reporter()
    report(0, total)
    for done, outcome in enumerate(outcomes, start=1):
        report(done, total)
        yield outcome


def run_pieces(job: Callable[[Piece], Outcome], pieces: list[Piece], executor: Executor | None) -> Iterator[Outcome]:
    return reported(map(job, pieces) if executor is None else _remotely(job, pieces, executor), len(pieces))

"""Running the pieces of a study, here or on an executor, with results in order."""

import pickle
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextvars import ContextVar
from typing import Any, TypeVar

import cloudpickle

from wamprobe_gym.core.errors import WamprobeError, one_line

Piece = TypeVar("Piece")
Outcome = TypeVar("Outcome")

progress: ContextVar[Callable[[int, int], None]] = ContextVar("progress", default=lambda done, total: None)
"""Told how many pieces are done, of how many."""

# Enough to keep a large cluster busy, without holding every piece in memory at once.
_IN_FLIGHT = 256
_worker = threading.local()


def _work(token: str, job: bytes, piece: bytes) -> bytes:
    """Runs on a worker. Each thread unpacks a job once, so it builds its own simulator and models once."""
    if getattr(_worker, "token", None) != token:
        _worker.job, _worker.token = pickle.loads(job), token
    return bytes(cloudpickle.dumps(_worker.job(pickle.loads(piece))))


def _remotely(job: Callable[[Piece], Outcome], pieces: Iterable[Piece], executor: Executor) -> Iterator[Outcome]:
    try:
        packed = cloudpickle.dumps(job)
    except Exception as error:
        raise WamprobeError(
            f"the models and env can't be sent to workers ({one_line(error)}): pass the env by id, and have models "
            "load what can't be pickled on first use"
        ) from error
    token = uuid.uuid4().hex
    running: deque[Future[Any]] = deque()
    try:
        for piece in pieces:
            running.append(executor.submit(_work, token, packed, cloudpickle.dumps(piece)))
            if len(running) >= _IN_FLIGHT:
                yield pickle.loads(running.popleft().result())
        while running:
            yield pickle.loads(running.popleft().result())
    except BrokenExecutor as error:
        raise WamprobeError("a worker process died; with a cache or a log folder, the same command resumes") from error
    finally:
        for future in running:
            future.cancel()


def run_pieces(job: Callable[[Piece], Outcome], pieces: list[Piece], executor: Executor | None) -> Iterator[Outcome]:
    report = progress.get()
    report(0, len(pieces))
    outcomes = map(job, pieces) if executor is None else _remotely(job, pieces, executor)
    for done, outcome in enumerate(outcomes, start=1):
        report(done, len(pieces))
        yield outcome

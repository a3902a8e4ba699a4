"""Simulating and drawing a costly env in other processes, while the models predict in this one.

Helpers put what they make into a cache, where the study then finds it. So they change no result, and if one fails,
the study does that work itself. They are processes because LIBERO's resets borrow NumPy's global generator, which
a model may be using.
"""

import multiprocessing
import os
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from wamprobe_gym.core.cores import usable_cores
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model, ModelCapabilities
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.workers import follow_parent, submitter
from wamprobe_gym.logs.branch_log import situations_of
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.profiling.truth import TrueBranches
from wamprobe_gym.recording.sources import LogSource, PlannedSource
from wamprobe_gym.storage.cache import Cache

# Each has a simulator of its own, which takes this long to build and about a gigabyte.
_MOST_HELPERS, _START_SECONDS = 4, 10.0


class LocatedPiece(NamedTuple):
    source: int
    position: int  # within its source
    piece: Any
    truth_cache: Cache | None  # for its branches and frames


@dataclass
class _Prepare:
    sources: Sequence[LogSource]
    wanted: Sequence[ModelCapabilities]
    by_step: bool

    def __call__(self, located: LocatedPiece) -> None:
        source, cache = self.sources[located.source], located.truth_cache
        for other in (each for each in self.sources if each is not source):
            other.close()
        log, frames = source.read(located.piece, cache), source.environment.frame_cache(cache)
        assert frames is not None
        for context in (log[row : row + 1] for row in range(len(log))):
            situations = situations_of(context, source.environment.simulator)
            situations = replace(situations, frame_cache=frames)
            for declared in self.wanted:
                view, skip = view_of(declared), declared.frame_skip
                truth = TrueBranches(context, situations, skip, Options(by_step=self.by_step))
                if {"frames", "latents"} & set(declared.outputs):
                    truth.looks(view)
                if "frames" in declared.outputs:
                    truth.without_object_motion(view)
                if "frames" in declared.inputs:
                    situations.history_frames(view, context.starts.window(declared.history or log.task.history, skip))
                if declared.goal_distance or "goal_image" in declared.inputs:
                    situations.goal_image(view)


def _can_be_helped(source: LogSource, draws: bool) -> bool:
    with suppress(WamprobeError):
        if isinstance(source, PlannedSource):
            return source.environment.simulator.task.costly and source.plan.key() is not None
        return draws and source.task.costly and source.environment.drawing_key() is not None
    return False


def located_pieces(sources: Sequence[LogSource], cache: Cache | None) -> list[LocatedPiece]:
    return [
        LocatedPiece(number, position, piece, cache)
        for number, source in enumerate(sources)
        for position, piece in enumerate(source.pieces())
    ]


def prepared_ahead(
    pieces: list[LocatedPiece], sources: Sequence[LogSource], models: Sequence[Model], options: Options
) -> Generator[LocatedPiece, None, None]:
    """The pieces in order. If the first shows that it would pay, helpers prepare those from the third on."""
    wanted = [model.capabilities for model in models if uses_frames(model.capabilities)]
    helpers = min(usable_cores(), _MOST_HELPERS)
    is_free = helpers > 1 and not multiprocessing.current_process().daemon
    can_help, began = is_free and _can_be_helped(sources[0], bool(wanted)), time.monotonic()
    yield pieces[0]
    if not can_help or (time.monotonic() - began) * (len(pieces) - 2) <= 3 * _START_SECONDS:
        yield from pieces[1:]
    else:
        yield from _helped(_Prepare(sources, wanted, options.by_step), pieces[1:], helpers)


def _helped(job: _Prepare, pieces: list[LocatedPiece], helpers: int) -> Iterator[LocatedPiece]:
    # Unlike the standard library's, its processes don't run the user's script again.
    import loky

    pool = loky.ProcessPoolExecutor(
        helpers, env={"OMP_NUM_THREADS": "1"}, initializer=follow_parent, initargs=(os.getpid(),)
    )
    running: deque[tuple[LocatedPiece, Future[Any] | None]] = deque([(pieces[0], None)])
    with tempfile.TemporaryDirectory(prefix="wamprobe-gym-") as scratch, submitter(job, pool) as submit:

        def next_ready() -> Iterator[LocatedPiece]:
            located, future = running.popleft()
            if future is not None:
                future.exception()
            yield located
            shutil.rmtree(Path(scratch, f"{located.source}-{located.position}"), ignore_errors=True)

        try:
            for located in pieces[1:]:
                cache = located.truth_cache or Cache(Path(scratch, f"{located.source}-{located.position}"))
                located, future = located._replace(truth_cache=cache), None
                with suppress(BrokenExecutor):
                    future = submit(located)
                running.append((located, future))
                if len(running) > 2 * helpers:
                    yield from next_ready()
            while running:
                yield from next_ready()
        finally:
            pool.shutdown(kill_workers=True)

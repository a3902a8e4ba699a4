"""Work in copies of this process, which begin with all that it holds and need nothing sent to them.

A copy has no use of this process's files, sockets or GPU. Whatever it fails at, or hangs on, is done here instead, so
it can save time but never change a result.
"""

import gc
import math
import os
import pickle
import select
import signal
import struct
import sys
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.watch import heartbeat, listener, set_to

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
CAN_COPY = sys.platform == "linux"
_HUNG_SECONDS = 3.0
_WORTH_A_COPY = 6  # times its cost
_NUMBER = struct.Struct("=Q")
_MOST_CLAIMS = 512  # that fit in any pipe

cores_allowed: ContextVar[int | None] = ContextVar("cores_allowed", default=None)
"""None for all. It is 1 wherever the work has been spread already."""


def cores_to_use() -> int:
    from loky import cpu_count

    return min(cores_allowed.get() or sys.maxsize, cpu_count()) if CAN_COPY and cores_allowed.get() != 1 else 1


def _isolate(kept: Collection[int]) -> None:
    """Inherited descriptors are made useless, and not closed, so that no new file takes one of their numbers."""
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("always")
    inherited, useless = map(int, os.listdir("/proc/self/fd")), os.open("/", os.O_PATH)
    for descriptor in {*inherited} - {0, 1, 2, useless, *kept}:
        os.dup2(useless, descriptor)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)  # its threads weren't copied


def _end_with(parent: int, steps: int) -> None:
    if os.getppid() != parent:
        os._exit(1)


class _Copy:
    """Runs `work`, and keeps what that yields for the process that it was copied from."""

    def __init__(self, work: Callable[[], Iterable[Any]], *kept: int) -> None:
        self._file, self._read, self._busy = os.memfd_create("outcomes"), 0, (b"", time.monotonic())
        (self._alive, alive), parent = os.pipe(), os.getpid()
        with warnings.catch_warnings(action="ignore"):  # of threads and runtimes that a copy never uses
            self._pid = os.fork()
        if not self._pid:
            try:
                _isolate([self._file, alive, *kept])
                cores_allowed.set(1)
                listener.set(partial(_end_with, parent))
                with warnings.catch_warnings(record=True) as said:
                    for outcome in work():
                        record = pickle.dumps((outcome, [each.message for each in said]))
                        os.writev(self._file, [_NUMBER.pack(len(record)), record])
                        said.clear()
            finally:
                os._exit(0)
        os.close(alive)

    def outcomes(self) -> Iterator[Any]:
        """Those that are new."""
        while len(head := os.pread(self._file, _NUMBER.size, self._read)) == _NUMBER.size:
            (size,) = _NUMBER.unpack(head)
            if len(record := os.pread(self._file, size, self._read + _NUMBER.size)) < size:
                return
            self._read += _NUMBER.size + size
            outcome, said = pickle.loads(record)
            for message in said:
                warnings.warn(message, stacklevel=1)
            yield outcome

    def is_working(self) -> bool:
        """It waits a moment for the copy to end. One that has long used no processor time has hung."""
        heartbeat()
        waiting = select.poll()
        waiting.register(self._alive)
        if waiting.poll(50):
            return False
        used = b" ".join(Path(f"/proc/{self._pid}/stat").read_bytes().rpartition(b")")[2].split()[11:15])
        self._busy = self._busy if used == self._busy[0] else (used, time.monotonic())
        return time.monotonic() - self._busy[1] < _HUNG_SECONDS

    def close(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        os.close(self._file)
        os.close(self._alive)


class Copier:
    """For one env's work. It gives up on copies once one has failed."""

    def __init__(self, *, is_safe: bool) -> None:
        self.works = is_safe and CAN_COPY

    @cached_property
    def seconds(self) -> float:
        """What a copy costs, which grows with the memory that this process holds."""
        began = time.perf_counter()
        self.apart(tuple)
        return time.perf_counter() - began

    def apart(self, function: Callable[[], Outcome]) -> list[Outcome]:
        """Its outcome from a copy, which leaves this process as it was; or none, if that failed."""
        found = []
        with suppress(OSError), closing(_Copy(lambda: [function()])) as copy:
            while copy.is_working():
                pass
            found = list(copy.outcomes())
        self.works &= bool(found)
        return found

    def cores_for(self, seconds: float) -> int:
        """How many are worth using, for work that would take that long on one."""
        if not self.works or seconds < 0.02 or (cores := cores_to_use()) == 1:
            return 1
        return int(min(cores, max(seconds / (_WORTH_A_COPY * self.seconds), 1)))

    def spread(
        self, function: Callable[[Item], Outcome], items: Sequence[Item], seconds: float = math.inf
    ) -> Iterator[Outcome]:
        """`map`, on every core that is worth it. This process takes its share of the items."""
        if len(items) < 2 or (cores := min(self.cores_for(seconds), len(items))) == 1:
            yield from map(function, items)
            return
        for some in batches(len(items), _MOST_CLAIMS):
            yield from self._shared_out(function, items[some], cores)

    def _shared_out(self, function: Callable[[Item], Outcome], items: Sequence[Item], cores: int) -> Iterator[Outcome]:
        claims, offers = os.pipe()
        os.write(offers, b"".join(map(_NUMBER.pack, range(len(items)))))
        os.close(offers)

        def claimed() -> Iterator[tuple[int, Outcome]]:
            while claim := os.read(claims, _NUMBER.size):
                with set_to(cores_allowed, 1):
                    outcome = function(items[place := _NUMBER.unpack(claim)[0]])
                yield place, outcome

        with ExitStack() as stack:
            stack.callback(os.close, claims)
            copies, own, done = list[_Copy](), claimed(), dict[int, Outcome]()
            with suppress(OSError):  # as when memory is short
                copies.extend(stack.enter_context(closing(_Copy(claimed, claims))) for _ in range(cores - 1))
            for place in range(len(items)):
                while place not in done:
                    done.update(found := list(islice(own, 1)))
                    is_coming = bool(found) or any(each.is_working() for each in copies)
                    done.update(outcome for each in copies for outcome in each.outcomes())
                    if not (is_coming or place in done):
                        done[place] = function(items[place])
                        self.works = False
                yield done.pop(place)

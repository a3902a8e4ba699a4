"""One writer at a time for each output, across processes and machines that share the file system."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from wamprobe_gym.storage.errors import StorageError, explained

_WAIT_SECONDS = 60
_RETRIES = 100
_held: set[tuple[int, int, Path]] = set()
T = TypeVar("T")


def retried(create: Callable[[], T]) -> T:
    """Create a folder or a file while other writers may remove the empty folders above it.

    `mkdir` raises FileExistsError if the folder that it met is gone when it looks again.
    """
    for _ in range(_RETRIES):
        with suppress(FileNotFoundError, FileExistsError):
            return create()
    return create()


def _opened(lock_file: Path) -> BinaryIO:
    # If a file stands in the way, `open` has the clearer error.
    with suppress(FileExistsError):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
    return lock_file.open("ab")


def _acquire(lock_file: Path, stack: ExitStack, seconds: float) -> bool:
    """False if the last holder removed the file meanwhile, since a lock on a removed file keeps nobody out."""
    from filelock import FileLock

    pinned = retried(lambda: _opened(lock_file))
    with ExitStack() as attempt, suppress(FileNotFoundError, FileExistsError):
        attempt.enter_context(pinned)
        attempt.enter_context(FileLock(lock_file, timeout=seconds))
        if os.path.samestat(os.fstat(pinned.fileno()), lock_file.stat()):
            stack.enter_context(attempt.pop_all())
            return True
    return False


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


@contextmanager
def locked(output: Path, *, wait: bool = True) -> Iterator[None]:
    """Keep other writers from `output`, a file or a folder. A killed holder blocks nobody, and no trace stays.

    Work that takes long doesn't `wait`: the second of two such runs would only replace the first.
    """
    with explained("write", output):
        # Unlike `resolve`, this leaves a loop of links to be reported as any other fault of the path.
        target = Path(os.path.realpath(output))
    if (holder := (os.getpid(), threading.get_ident(), target)) in _held:
        yield
        return
    with ExitStack() as stack:
        with explained("write", output):
            inside = target.is_dir() and not (target.name and os.access(target.parent, os.W_OK))
            lock_file = target / ".lock" if inside else target.with_name(f".{target.name}.lock")
            stack.callback(_remove_if_empty, [folder for folder in lock_file.parents if not folder.exists()])
            try:
                while not _acquire(lock_file, stack, _WAIT_SECONDS * wait):
                    pass
            except TimeoutError:
                raise StorageError(f"another run is writing to {output}: wait for it, or write elsewhere") from None
        _held.add(holder)
        try:
            yield
        finally:
            _held.discard(holder)
            with suppress(OSError):
                lock_file.unlink()

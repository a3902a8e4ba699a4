"""Writes that either happen whole or leave what was there."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from wamprobe_gym.storage.errors import StorageError, explained
from wamprobe_gym.storage.locking import locked, retried

Content = bytes | Iterable[bytes]
StrPath = str | os.PathLike[str]


def require_writable_folder(folder: Path) -> None:
    """Fail now, not after hours of work, if `folder` could never be written."""
    with explained("write to", folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise StorageError(f"can't write to {folder}: {nearest} is a file, not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise StorageError(f"can't write to {folder}: permission denied")


def require_writable_file(path: Path) -> None:
    require_writable_folder(path.parent)
    if path.is_dir():
        raise StorageError(f"can't write {path}: it is a folder")


@contextmanager
def staged(*targets: Path, shared: bool = False) -> Iterator[list[Path]]:
    """Yield a scratch path for each target; move them all into place, in order, once the block succeeds.

    Scratch names are fixed, so that a rerun clears what a killed run left, and writers take turns. Where any
    of several processes may write the same content (`shared`), the names are unique instead.
    """
    mark = uuid.uuid4().hex if shared else "partial"
    scratch = [target.with_name(f".{mark}.{target.name}") for target in targets]
    output = targets[0] if len(targets) == 1 else targets[0].parent
    with nullcontext() if shared else locked(output), explained("write", output):
        try:
            for target in targets:
                require_writable_file(target)
                retried(partial(target.parent.mkdir, parents=True, exist_ok=True))
            yield scratch
            for source, target in zip(scratch, targets, strict=True):
                source.replace(target)
        finally:
            for path in scratch:
                with suppress(OSError):
                    path.unlink()


def write_content(path: Path, content: Content, *, sync: bool = True) -> None:
    with path.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def write_files(folder: Path, files: Mapping[str, Content]) -> list[Path]:
    """Write every file or none. Put last the one that vouches for the others."""
    targets = [folder / name for name in files]
    with staged(*targets) as scratch:
        for path, content in zip(scratch, files.values(), strict=True):
            write_content(path, content)
    return targets


def write_file(path: StrPath, content: Content) -> Path:
    return write_files(Path(path).parent, {Path(path).name: content})[0]

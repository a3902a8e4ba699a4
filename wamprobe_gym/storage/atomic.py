"""Writes that either happen whole or leave what was there."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from wamprobe_gym.storage.errors import StorageError

Content = bytes | Iterable[bytes]
StrPath = str | os.PathLike[str]


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    """Turn an operating system error into one line that names the path."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"can't {action} {path}: {error.strerror or error}") from error


def require_writable_folder(folder: Path) -> None:
    """Fail now, not after hours of work, if `folder` could never be written."""
    with explained("write to", folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise StorageError(f"can't write to {folder}: {nearest} is a file, not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise StorageError(f"can't write to {folder}: permission denied")


@contextmanager
def staged(*targets: Path, shared: bool = False) -> Iterator[list[Path]]:
    """Yield a scratch path for each target; move them all into place, in order, once the block succeeds.

    Scratch names are fixed, so that a rerun clears what a killed run left. Where several processes may write
    one target at once (`shared`), they are unique instead.
    """
    mark = uuid.uuid4().hex if shared else "partial"
    scratch = [target.with_name(f".{mark}.{target.name}") for target in targets]
    try:
        with explained("write", targets[0] if len(targets) == 1 else targets[0].parent):
            for target in targets:
                if target.is_dir():
                    raise StorageError(f"can't write {target}: it is a folder")
                target.parent.mkdir(parents=True, exist_ok=True)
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

"""The root of the package's exceptions, kept in the lowest layer so that every layer can use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class WamprobeError(ValueError):
    """Something the user can put right. The message is one line that names the cause."""


class StorageError(WamprobeError):
    """A file is missing, damaged, too large, too new, or can't be written."""


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    """Turn an operating system error into one line that names the path."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"can't {action} {path}: {error.strerror or error}") from error

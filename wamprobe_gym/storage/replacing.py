"""An output takes the place of an earlier output of its kind, and of nothing else."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from wamprobe_gym.storage.atomic import require_writable_file
from wamprobe_gym.storage.documents import open_text
from wamprobe_gym.storage.errors import StorageError, explained

_HEAD_CHARACTERS = 16 * 2**20


def _has_content(path: Path) -> bool:
    with explained("read", path):
        return path.is_file() and path.stat().st_size > 0


def _shows(path: Path, mark: str) -> bool:
    """By a mark and not by reading it whole, so that a cut or altered output can be written again."""
    if not _has_content(path):
        return False
    with open_text(path) as file:
        return mark in file.read(_HEAD_CHARACTERS)


def require_replaceable(folder: Path, kind: str, marks: Mapping[str, str], others: Iterable[str] = ()) -> None:
    """Refuse if a file to be written is there, unless one of those in `marks` holds its text."""
    for name in (*marks, *others):
        require_writable_file(folder / name)
    present = [folder / name for name in (*marks, *others) if _has_content(folder / name)]
    if present and not any(_shows(folder / name, mark) for name, mark in marks.items()):
        raise StorageError(
            f"can't write {kind} over {present[0]}, which is something else: move it, or write elsewhere"
        )


def require_replaceable_file(path: Path, kind: str, mark: str) -> None:
    require_replaceable(path.parent, kind, {path.name: mark})

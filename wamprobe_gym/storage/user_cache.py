"""The user's cache folder. It has what no model changes, up to a bounded size, and the work of unfinished studies."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from wamprobe_gym.storage.atomic import require_writable_folder
from wamprobe_gym.storage.cache import Cache, cache_key
from wamprobe_gym.storage.errors import StorageError, WamprobeError
from wamprobe_gym.storage.packing import NotPlainData

SIZE_SETTING, _DEFAULT_MEGABYTES = "WAMPROBE_CACHE_MB", "2000"
_KEPT_SECONDS = 30 * 24 * 3600


def _writable(*names: str) -> Path | None:
    folder = Path(platformdirs.user_cache_dir("wamprobe-gym", appauthor=False), *names).absolute()
    try:
        require_writable_folder(folder)
    except WamprobeError:
        return None
    return folder


@dataclass
class BoundedCache(Cache):
    """Those entries that have gone unused for longest make room. A failure to read or write stops no study."""

    most_bytes: int = 0
    _room: float = field(default=0.0, compare=False)  # that it may fill before it looks at the folder again

    def get(self, key: str) -> Any | None:
        with suppress(OSError, StorageError):
            os.utime(self._path(key))
            return super().get(key)
        return None

    def put(self, key: str, value: Any, *, is_needed: bool = False) -> None:
        with suppress(OSError, StorageError, NotPlainData):
            self._write(key, value)
            self._room -= self._path(key).stat().st_size
        if self._room < 0:
            self._make_room()

    def _make_room(self) -> None:
        entries = []
        for path in self.folder.glob("??/[!.]*"):
            with suppress(OSError):  # another process got there first
                entries.append(((found := path.stat()).st_mtime_ns, found.st_size, path))
        used = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if used <= 0.9 * self.most_bytes:
                break
            used -= size
            with suppress(OSError):
                path.unlink()
        self._room = 0.05 * self.most_bytes


def lasting_cache() -> Cache | None:
    if not (megabytes := os.environ.get(SIZE_SETTING) or _DEFAULT_MEGABYTES).isdecimal():
        raise WamprobeError(f"{SIZE_SETTING} must be a whole number of megabytes, not {megabytes!r}")
    folder = _writable("truth") if int(megabytes) else None
    return None if folder is None else BoundedCache(folder, most_bytes=int(megabytes) * 10**6)


def unfinished_work(*name: Any) -> Cache | None:
    """The cache of whichever study goes by that name; None where the user has no cache folder to write in."""
    if (folder := _writable("unfinished", cache_key(*name)[:24])) is None:
        return None
    with suppress(OSError):
        os.utime(folder)
    with suppress(OSError):
        for each in folder.parent.iterdir():
            if each.stat().st_mtime < time.time() - _KEPT_SECONDS:
                shutil.rmtree(each)
    return Cache(folder, is_temporary=True)


def discard(finished: Cache | None) -> None:
    if finished is not None:
        shutil.rmtree(finished.folder, ignore_errors=True)


@contextmanager
def resumable(output: Path) -> Iterator[Cache | None]:
    """For a command that writes to `output`, until it has ended well."""
    yield (cache := unfinished_work(os.fsencode(output.resolve())))
    discard(cache)

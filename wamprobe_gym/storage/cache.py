"""A folder of results, each stored under the hash of everything that went into it."""

import hashlib
import os
import time
import warnings
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wamprobe_gym.storage.atomic import StrPath, require_writable_folder, staged, write_content
from wamprobe_gym.storage.errors import StorageError, explained
from wamprobe_gym.storage.packing import NotPlainData, pack, unpack

_MAGIC = b"wamprobe-gym cache 1\n"
_DIGEST_BYTES = 32
_FREE_SECONDS, _SHARE_OF_THE_TIME = 5.0, 0.25


def cache_key(*parts: Any) -> str:
    """The address of a result that depends on `parts`, which are plain data."""
    return hashlib.sha256(_MAGIC + pack(parts)).hexdigest()


def _seal(key: str, body: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key.encode() + body).digest()


@dataclass
class Cache:
    """Entries are single files that appear whole, so any number of processes can share one folder."""

    folder: Path
    is_temporary: bool = False  # it only lets an interrupted command go on, and nobody asked for it
    lasting: "Cache | None" = None  # beside a temporary one, for what no model changes
    _opened: float = field(default_factory=time.time, compare=False)
    _writing_seconds: float = field(default=0.0, compare=False)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]

    def has(self, key: str) -> bool:
        return os.path.exists(self._path(key))

    def get(self, key: str) -> Any | None:
        path = self._path(key)
        with explained("read", path):
            try:
                data = path.read_bytes()
            except FileNotFoundError:
                return None
        body = data[len(_MAGIC) + _DIGEST_BYTES :]
        if not data.startswith(_seal(key, body)):
            warnings.warn(f"the cache entry {path} is damaged; it will be recomputed", stacklevel=2)
            return None
        return unpack(zlib.decompress(body))

    def _write(self, key: str, value: Any) -> None:
        body = zlib.compress(pack(value), 1)
        with staged(self._path(key), shared=True) as (scratch,):
            # No fsync: an entry lost to a power cut fails its checksum and is recomputed.
            write_content(scratch, _seal(key, body) + body, sync=False)

    def put(self, key: str, value: Any, *, is_needed: bool = False) -> None:
        """A temporary cache never stops a study, and drops results that come more quickly than it can write them."""
        if not self.is_temporary:
            return self._write(key, value)
        began = time.time()
        if is_needed or self._writing_seconds < _FREE_SECONDS + _SHARE_OF_THE_TIME * (began - self._opened):
            with suppress(StorageError, NotPlainData):
                self._write(key, value)
            self._writing_seconds += time.time() - began
        return None


def open_cache(folder: StrPath | Cache | None) -> Cache | None:
    if folder is None or isinstance(folder, Cache):
        return folder
    require_writable_folder(Path(folder))
    return Cache(Path(folder).absolute())

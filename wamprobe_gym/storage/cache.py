"""A folder of results, each stored under the hash of everything that went into it."""

import hashlib
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wamprobe_gym.storage.atomic import StrPath, require_writable_folder, staged, write_content
from wamprobe_gym.storage.errors import explained
from wamprobe_gym.storage.packing import pack, unpack

_MAGIC = b"wamprobe-gym cache 1\n"
_DIGEST_BYTES = 32


def cache_key(*parts: Any) -> str:
    """The address of a result that depends on `parts`, which are plain data."""
    return hashlib.sha256(_MAGIC + pack(parts)).hexdigest()


def _seal(key: str, body: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key.encode() + body).digest()


@dataclass(frozen=True)
class Cache:
    """Entries are single files that appear whole, so any number of processes can share one folder."""

    folder: Path

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]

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

    def put(self, key: str, value: Any) -> None:
        body = zlib.compress(pack(value), 1)
        with staged(self._path(key), shared=True) as (scratch,):
            # No fsync: an entry lost to a power cut fails its checksum and is recomputed.
            write_content(scratch, _seal(key, body) + body, sync=False)


def open_cache(folder: StrPath | None) -> Cache | None:
    if folder is None:
        return None
    require_writable_folder(Path(folder))
    return Cache(Path(folder).absolute())

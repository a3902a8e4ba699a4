"""`.npz` archives that plain NumPy opens: written byte-stably, read with limits and never with pickle."""

import hashlib
import io
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from wamprobe_gym.storage.errors import StorageError, explained
from wamprobe_gym.storage.spooling import IN_MEMORY_BYTES, Spool

MAX_UNPACKED_BYTES = 4 * 2**30
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
    TokenError,
    OSError,
    OverflowError,
)


def archive_bytes(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Like `numpy.savez_compressed`, but with no clock in the result."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            member = io.BytesIO()
            np.lib.format.write_array(member, np.array(array, order="C", copy=None), allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


@contextmanager
def opened(source: Path | bytes, label: str) -> Iterator[zipfile.ZipFile]:
    if isinstance(source, Path):
        with explained("read", source):
            source.open("rb").close()
    try:
        with zipfile.ZipFile(source if isinstance(source, Path) else io.BytesIO(source)) as archive:
            yield archive
    except StorageError:
        raise
    except _DAMAGE as error:
        raise StorageError(f"{label} is not a whole .npz archive: {error}") from error


def read_header(member: IO[bytes], size: int, label: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, Fortran order and dtype of a `.npy` stream of `size` bytes, checked before any allocation."""
    major, _ = np.lib.format.read_magic(member)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(member)
    if dtype.hasobject:
        raise StorageError(f"{label} holds pickled objects, which are never loaded; save plain arrays")
    if math.prod(shape) * dtype.itemsize != size - member.tell():
        raise StorageError(f"{label} claims the shape {shape}, which its size contradicts")
    return shape, fortran, dtype


def read_archive(source: Path | bytes, label: str, wanted: Callable[[str], bool] = bool) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    with opened(source, label) as archive:
        if (total := sum(entry.file_size for entry in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise StorageError(f"{label} unpacks to {total:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}")
        for entry in archive.infolist():
            if not wanted(name := entry.filename.removesuffix(".npy")):
                continue
            with archive.open(entry) as member:
                shape, fortran, dtype = read_header(member, entry.file_size, f"{name!r} in {label}")
                arrays[name] = np.frombuffer(member.read(), dtype).reshape(shape, order="F" if fortran else "C")
    return arrays


def write_large_archive(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """As `archive_bytes`, for arrays that may not fit in memory."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)


def read_large_archive(path: Path, only: str | None = None) -> dict[str, NDArray[Any]]:
    """Large arrays are unpacked to the temporary folder, and not into memory."""
    arrays = {}
    with opened(path, str(path)) as archive:
        total, room = sum(each.file_size for each in archive.infolist()), shutil.disk_usage(tempfile.gettempdir()).free
        if total > max(room, IN_MEMORY_BYTES):
            raise StorageError(f"{path} unpacks to {total:,} bytes, and the temporary folder has room for {room:,}")
        for entry in (each for each in archive.infolist() if only is None or each.filename == f"{only}.npy"):
            with archive.open(entry) as member:
                shape, fortran, dtype = read_header(member, entry.file_size, f"{entry.filename} in {path}")
                spool = Spool(np.empty(0, np.uint8))
                while block := member.read(2**22):
                    spool.add(np.frombuffer(block, np.uint8))
            order: Any = "F" if fortran else "C"
            arrays[entry.filename.removesuffix(".npy")] = spool.array().view(dtype).reshape(shape, order=order)
    return arrays


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_sha256(path: Path) -> str:
    with explained("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def resolve_inside(folder: Path, name: str) -> Path:
    """The file that a manifest names, which must not lead out of the manifest's folder."""
    if "\0" in name or not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise StorageError(f"the manifest in {folder} names {name!r}, which is outside that folder")
    return folder / name


def verify_file(path: Path, size: int, digest: str) -> None:
    with explained("read", path):
        actual = path.stat().st_size
    if actual != size:
        raise StorageError(f"{path} has {actual:,} bytes, not the {size:,} written: it was cut or altered")
    if file_sha256(path) != digest:
        raise StorageError(f"{path} doesn't match its checksum: it was altered or damaged")

"""Checking downloaded model files against a manifest, without loading any of them."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, ValidationError

from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.storage.archives import file_sha256
from wamprobe_gym.storage.documents import DocumentPart, first_problem, parse_json, read_text
from wamprobe_gym.storage.errors import explained

FORMAT = "wamprobe-gym/model-manifest"
_MAX_MANIFEST_BYTES = 2**22
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class Check:
    """One line of a report. Only `"fail"` makes the report fail."""

    section: str
    name: str
    status: Literal["ok", "absent", "warn", "fail"]
    detail: str


def _relative(name: str) -> str:
    # By its text, not where it leads: weights are commonly links into a download cache.
    if not name or not name.isprintable() or "\\" in name or PureWindowsPath(name).anchor or ".." in name.split("/"):
        raise ValueError(f"{name!r:.100} must be a relative path that stays inside its folder")
    return PurePosixPath(name).as_posix()


def _either(*names: str, **options: Any) -> Any:
    """A field under our name or WAMProbe 0.1's."""
    return Field(validation_alias=AliasChoices(*names), **options)


_Relative = Annotated[str, AfterValidator(_relative)]


class _File(DocumentPart, extra="forbid"):
    path: _Relative
    bytes: int | None = Field(None, gt=0, strict=True)
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")


class _Model(DocumentPart):
    name: str = Field(pattern=r"^[^\x00-\x1f]+$")
    revision: str | None = Field(None, pattern=r"^[0-9a-fA-F]{40}$")
    folder: _Relative = _either("folder", "target")
    files: list[Annotated[_File, BeforeValidator(lambda file: {"path": file} if isinstance(file, str) else file)]] = (
        _either("files", "required_files", "required_paths", min_length=1)
    )


class _Manifest(DocumentPart):
    store_root: _Relative
    models: list[_Model] = _either("models", "required_now", min_length=1)


def _read_manifest(path: Path) -> _Manifest:
    body = parse_json(read_text(path, _MAX_MANIFEST_BYTES), str(path))
    if not isinstance(body, dict) or (body.get("format") != FORMAT and body.get("schema_version") != "0.1"):
        raise StorageError(f"{path} is neither in the format {FORMAT} nor a manifest of WAMProbe 0.1")
    if body.get("version", 1) != 1:
        raise StorageError(f"{path} has format version {body['version']!r:.20}, and this release reads 1")
    try:
        return _Manifest.model_validate(body)
    except ValidationError as error:
        raise StorageError(f"{path} is malformed at {' '.join(first_problem(error).split())}") from error


def check_models(manifest: Path, store_root: Path | None, verify_hashes: bool) -> list[Check]:
    pinned = _read_manifest(manifest)
    checks = []
    for model in pinned.models:
        folder = (store_root or Path(pinned.store_root)) / model.folder
        if model.revision is not None:
            with explained("read", folder):
                checks.append(Check(model.name, "revision", *_revision(folder, model.files, model.revision.lower())))
        for file in model.files:
            try:
                checks.append(Check(model.name, file.path, *_file(folder / file.path, file, verify_hashes)))
            except (OSError, StorageError) as error:
                checks.append(Check(model.name, file.path, "fail", f"can't be read: {error}"))
    return checks


def _head(path: Path, size: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def _file(path: Path, pinned: _File, verify_hashes: bool) -> tuple[Literal["ok", "fail"], str]:
    if not path.is_file():
        return "fail", f"missing: no file at {path}"
    size = path.stat().st_size
    if _head(path, len(_LFS_POINTER)) == _LFS_POINTER:
        return "fail", "a Git LFS pointer, not the file itself: run git lfs pull"
    if not size or pinned.bytes not in (None, size):
        return "fail", f"size is {size:,} bytes" + (f", not {pinned.bytes:,}" if pinned.bytes else "")
    found = f"{size:,} bytes, " + ("as pinned" if pinned.bytes else "no size pinned")
    if pinned.sha256 is None or not verify_hashes:
        return "ok", f"{found}; " + ("hash not checked" if pinned.sha256 else "no hash pinned")
    if (digest := file_sha256(path)) != pinned.sha256.lower():
        return "fail", f"SHA-256 is {digest}, not {pinned.sha256.lower()}"
    return "ok", f"{found}; SHA-256 matches"


def _git_commit(git: Path) -> str:
    head = _head(git / "HEAD", 1024).decode(errors="replace").strip()
    if not (match := re.fullmatch(r"ref: (refs(?:/[\w-][\w.-]*)+)", head)):
        return head
    if loose := _head(git / match[1], 100):
        return loose.decode(errors="replace").strip()
    packed = _head(git / "packed-refs", 2**24).decode(errors="replace").splitlines()
    return next((line[:40] for line in packed if line[41:] == match[1]), "")


def _revision(folder: Path, files: list[_File], pinned: str) -> tuple[Literal["ok", "warn", "fail"], str]:
    """From a Git checkout, the notes of `hf download --local-dir`, or a snapshot in Hugging Face's cache."""
    notes = folder / ".cache" / "huggingface" / "download"
    real = folder.resolve() if folder.is_dir() else folder
    candidates = [
        _git_commit(folder / ".git"),
        *(_head(notes / f"{file.path}.metadata", 40).decode(errors="replace") for file in files),
        real.name if real.parent.name == "snapshots" else "",
    ]
    found = set(filter(_COMMIT.fullmatch, candidates))
    if not found:
        return "warn", f"unknown: nothing in {folder} records one; pinned is {pinned}"
    if found != {pinned}:
        return "fail", f"{', '.join(sorted(found - {pinned}))}, not the pinned {pinned}"
    return "ok", pinned

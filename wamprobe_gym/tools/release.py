"""Auditing a built wheel and sdist against each other and against the source commit."""

import base64
import csv
import hashlib
import io
import re
import subprocess
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import ClassVar

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.storage.archives import file_sha256
from wamprobe_gym.storage.documents import Document, DocumentPart

_PACKAGE = "wamprobe_gym/"
_MAX_UNPACKED_BYTES = 64 * 2**20
_SDIST_EXTRAS = {"pyproject.toml", "README.md", "LICENSE", "CITATION.cff", "PKG-INFO", ".gitignore"}
_SOURCE_ENDINGS = (".py", ".jinja", ".json", "py.typed")
Files = dict[str, bytes]


class Artifact(DocumentPart):
    name: str
    bytes: int
    sha256: str
    files: int


class ReleaseAudit(Document):
    FORMAT: ClassVar[str] = "wamprobe-gym/release-audit"

    package_version: str
    commit: str
    artifacts: list[Artifact]


def _only(folder: Path, pattern: str) -> Path:
    found = sorted(folder.glob(pattern))
    if len(found) != 1:
        raise WamprobeError(f"{folder} must hold exactly one {pattern}, not {len(found)}")
    return found[0]


def _require_small(sizes: list[int], label: str) -> None:
    if sum(sizes) > _MAX_UNPACKED_BYTES:
        raise WamprobeError(f"{label} unpacks to {sum(sizes):,} bytes; the limit is {_MAX_UNPACKED_BYTES:,}")


def _tar_files(archive: tarfile.TarFile, label: str) -> Files:
    members = [member for member in archive if not member.isdir()]
    _require_small([member.size for member in members], label)
    if odd := [member.name for member in members if not member.isfile()]:
        raise WamprobeError(f"{label} holds {odd[0]!r}, which is not a plain file")
    return {member.name: content.read() for member in members if (content := archive.extractfile(member))}


def _unpacked(wheel: Path, sdist: Path) -> tuple[Files, Files]:
    try:
        with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
            _require_small([entry.file_size for entry in zipped.infolist()], wheel.name)
            built = {name: zipped.read(name) for name in zipped.namelist()}
            source = _tar_files(tarred, sdist.name)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, OSError) as error:
        raise WamprobeError(f"an archive in {wheel.parent} is damaged: {error}") from error
    if unsafe := [name for name in (*built, *source) if name.startswith("/") or ".." in PurePosixPath(name).parts]:
        raise WamprobeError(f"an archive holds the unsafe path {unsafe[0]!r}")
    return built, {name.partition("/")[2]: content for name, content in source.items()}


def _git(source: Path, *arguments: str) -> bytes:
    try:
        return subprocess.run(["git", "-C", source, *arguments], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise WamprobeError(f"{source} is not a git checkout of this package; name one with --source") from error


def _problems(wheel: Files, sdist: Files, committed: Files, version: str) -> Iterator[str]:
    info = f"wamprobe_gym-{version}.dist-info/"
    for name in (f"{_PACKAGE}py.typed", f"{info}licenses/LICENSE", f"{info}RECORD", f"{info}entry_points.txt"):
        if name not in wheel:
            yield f"the wheel lacks {name}"
    listed = {row[0]: row[1] for row in csv.reader(io.StringIO(wheel.get(f"{info}RECORD", b"").decode())) if row[1:]}
    for name, content in wheel.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        if name != f"{info}RECORD" and listed.get(name) != f"sha256={digest}":
            yield f"the wheel's {name} doesn't match its RECORD"
    if not re.search(rf"^Version: {re.escape(version)}$", sdist.get("PKG-INFO", b"").decode(), re.MULTILINE):
        yield f"the sdist is not of the wheel's version {version}"
    for label, files, extra in (
        ("wheel", wheel, lambda name: name.startswith(info)),
        ("sdist", sdist, _SDIST_EXTRAS.__contains__),
    ):
        for name in sorted({*files, *committed}):
            if name not in committed and not extra(name):
                yield f"the {label} holds {name}, which is not in the commit's package"
            elif name in committed and (files.get(name) != committed[name] or not name.endswith(_SOURCE_ENDINGS)):
                yield f"the {label}'s {name} is missing, differs from the commit, or is no source file"


def audit_release(dist: Path, source: Path) -> ReleaseAudit:
    paths = _only(dist, "*.whl"), _only(dist, "*.tar.gz")
    wheel, sdist = _unpacked(*paths)
    with tarfile.open(fileobj=io.BytesIO(_git(source, "archive", "HEAD", _PACKAGE))) as archive:
        committed = _tar_files(archive, "the commit")
    version = [*paths[0].name.split("-"), ""][1]
    if problems := list(_problems(wheel, sdist, committed, version)):
        raise WamprobeError(problems[0] + (f" (and {len(problems) - 1} more problems)" if problems[1:] else ""))
    artifacts = [
        Artifact(name=path.name, bytes=path.stat().st_size, sha256=file_sha256(path), files=len(files))
        for path, files in zip(paths, (wheel, sdist), strict=True)
    ]
    return ReleaseAudit(
        package_version=version, commit=_git(source, "rev-parse", "HEAD").decode().strip(), artifacts=artifacts
    )

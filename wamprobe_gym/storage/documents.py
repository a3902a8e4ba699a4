"""Versioned, self-checksummed JSON documents, and text files however they were saved."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self, TextIO

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError

from wamprobe_gym.storage.archives import sha256
from wamprobe_gym.storage.errors import StorageError, explained

MAX_DOCUMENT_BYTES = 256 * 2**20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_LINE_CHARACTERS = 64 * 2**20


def open_text(path: Path) -> TextIO:
    """Open UTF-8, UTF-16 or Windows-1252, with any line ending. The first lines decide, so a long file streams."""
    import charset_normalizer

    with explained("read", path):
        with path.open("rb") as file:
            # Whole lines, and an even length for UTF-16's sake, so that no character is cut.
            head = file.read(2**20) + file.readline(2**20)
            head += file.read(len(head) % 2)
        found = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=math.inf).best()
        encoding = found.encoding if found else "utf_8"
        return path.open(encoding=encoding.replace("utf_8", "utf_8_sig"), errors="replace")


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    with open_text(path) as file:
        if (size := path.stat().st_size) > limit:
            raise StorageError(f"{path} has {size:,} bytes; the limit is {limit:,}")
        return file.read()


def parse_json(text: str, label: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise StorageError(f"{label} is not valid JSON: {error}") from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that isn't blank, stripped, with its number."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), start=1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise StorageError(f"{path}, line {number}, is over {MAX_LINE_CHARACTERS:,} characters long")
            if text := line.strip().lstrip("\ufeff"):
                yield number, text


def parse_json_line(text: str, path: Path, number: int) -> dict[str, Any]:
    if not isinstance(record := parse_json(text, f"{path}, line {number},"), dict):
        raise StorageError(f"{path}, line {number}, is not a JSON object")
    return record


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    return ((number, parse_json_line(text, path, number)) for number, text in read_lines(path))


def json_bytes(value: Any, *, indent: bool = False) -> bytes:
    """One JSON value and a newline. NaN becomes null."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps(value, option=options | (orjson.OPT_INDENT_2 if indent else 0))


def canonical_json(value: Any) -> bytes:
    """Sorted keys, no spaces, UTF-8. The standard library spells numbers the same in every release."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def content_sha256(value: Any) -> str:
    """A checksum of what a parsed JSON value says, whatever its spacing or key order."""
    return sha256(canonical_json(value))


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or 'top level'}: {problem['msg']}"


class DocumentPart(BaseModel):
    """A piece of a document."""

    # No defer_build: a late build reads its caller's locals, which can crash Python 3.13.0 inside a comprehension.
    model_config = ConfigDict(frozen=True, protected_namespaces=())


class Document(DocumentPart):
    """A JSON object that names its format and version and carries a checksum of the rest."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int] = 1

    format: str = ""
    version: int = 0
    sha256: str = ""

    def to_bytes(self, *, indent: bool = True) -> bytes:
        body = self.model_dump(exclude={"sha256"}) | {"format": self.FORMAT, "version": self.VERSION}
        as_read = orjson.loads(json_bytes(body))
        return json_bytes(body | {"sha256": content_sha256(as_read)}, indent=indent)

    @classmethod
    def parse(cls, body: Any, label: str) -> Self:
        if not isinstance(body, dict) or body.get("format") != cls.FORMAT:
            raise StorageError(f"{label} is not in the format {cls.FORMAT}")
        if isinstance(version := body.get("version"), int) and version > cls.VERSION:
            raise StorageError(
                f"{label} has format version {version}, and this release reads up to {cls.VERSION}: "
                "upgrade wamprobe-gym"
            )
        if body.get("sha256") != content_sha256({key: body[key] for key in body if key != "sha256"}):
            raise StorageError(f"{label} doesn't match its checksum: it was altered or damaged")
        try:
            return cls.model_validate(cls.upgraded(body))
        except ValidationError as error:
            raise StorageError(f"{label} is malformed at {first_problem(error)}") from error
        except (LookupError, TypeError, AttributeError) as error:
            raise StorageError(f"{label} is malformed: {error!r}") from error

    @classmethod
    def upgraded(cls, body: dict[str, Any]) -> dict[str, Any]:
        """A document of any released version, laid out as today's."""
        return body

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_json(path), str(path))

"""The snapshot record and its file format."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from wamprobe_gym.core.versions import library_versions, warn_if_simulator_differs
from wamprobe_gym.storage.atomic import StrPath, write_file
from wamprobe_gym.storage.documents import Document
from wamprobe_gym.storage.packing import pack
from wamprobe_gym.storage.replacing import require_replaceable_file


class SnapshotDocument(Document):
    """A saved snapshot."""

    FORMAT: ClassVar[str] = "wamprobe-gym/snapshot"
    VERSION: ClassVar[int] = 2

    layers: list[str]
    libraries: dict[str, str]
    data_base64: str


@dataclass(frozen=True, eq=False)
class Snapshot:
    """All that decides an environment's future. Immutable and picklable; made by `snapshot`.

    Attributes:
        layers: The env with its arguments, then each wrapper from the inside out.
    """

    layers: tuple[str, ...]
    _content: bytes | dict[str, Any] = field(repr=False)  # packed only when it is stored or compared
    _libraries: tuple[str, ...] = field(default=(), repr=False)
    # For each stack that it was taken from or put into, by the ids of its layers: the objects that it stands for.
    _ties: dict[tuple[int, ...], Any] = field(default_factory=dict, repr=False)

    @cached_property
    def _data(self) -> bytes:
        return self._content if isinstance(self._content, bytes) else pack(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and (self.layers, self._data) == (other.layers, other._data)

    def __hash__(self) -> int:
        return hash(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.layers, self._data, self._libraries)

    def save(self, path: StrPath) -> None:
        """Write one JSON file, atomically."""
        document = SnapshotDocument(
            layers=list(self.layers),
            libraries=library_versions(self._libraries),
            data_base64=base64.b64encode(self._data).decode(),
        )
        require_replaceable_file(Path(path), "a snapshot", SnapshotDocument.FORMAT)
        write_file(path, document.to_bytes())

    @classmethod
    def load(cls, path: StrPath) -> Snapshot:
        """Read what `save` wrote."""
        document = SnapshotDocument.read(Path(path))
        warn_if_simulator_differs(document.libraries, str(path))
        return cls(tuple(document.layers), base64.b64decode(document.data_base64), tuple(document.libraries))


def snapshot_bytes(snapshot: Snapshot) -> bytes:
    return snapshot._data

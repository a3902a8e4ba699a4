"""The snapshot record and its file format."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from wamprobe_gym.core.versions import library_versions, warn_if_simulator_differs
from wamprobe_gym.storage.atomic import StrPath, write_file
from wamprobe_gym.storage.documents import Document
from wamprobe_gym.storage.replacing import require_replaceable_file


class SnapshotDocument(Document):
    """A saved snapshot."""

    FORMAT: ClassVar[str] = "wamprobe-gym/snapshot"

    layers: list[str]
    libraries: dict[str, str]
    data_base64: str


@dataclass(frozen=True)
class Snapshot:
    """All that decides an environment's future. Immutable and picklable; made by `snapshot`.

    Attributes:
        layers: The env with its arguments, then each wrapper from the inside out.
    """

    layers: tuple[str, ...]
    _data: bytes = field(repr=False)  # the state of each layer, packed
    _libraries: tuple[str, ...] = field(default=(), repr=False, compare=False)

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

"""Writing a log folder: shards gather in a staging folder, which takes the target's place at the end."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import numpy as np

from wamprobe_gym.core.errors import StorageError
from wamprobe_gym.core.simulator import View
from wamprobe_gym.logs.digests import fingerprint_of
from wamprobe_gym.logs.format import MANIFEST, LogHeader, LogManifest, Shard, StoredFile, StoredView
from wamprobe_gym.logs.shards import ShardArrays
from wamprobe_gym.storage.archives import archive_bytes, resolve_inside, sha256, verify_file
from wamprobe_gym.storage.atomic import require_writable_folder, write_file
from wamprobe_gym.storage.documents import Document
from wamprobe_gym.storage.errors import explained


class PieceReceipt(Document):
    """Proof that one piece of an unfinished log is on disk."""

    FORMAT: ClassVar[str] = "wamprobe-gym/log-receipt"

    plan_key: str | None
    header: LogHeader
    shards: list[Shard]
    digests: list[str]


def require_room_for_log(target: Path) -> None:
    require_writable_folder(target.resolve().parent)
    if not target.exists():
        return
    if not target.is_dir():
        raise StorageError(f"can't write a log to {target}: it is a file")
    present = {path for path in target.rglob("*") if not path.is_dir()}
    with suppress(StorageError):
        shards = LogManifest.read(target / MANIFEST).shards
        present -= {target / file.path for shard in shards for file in (shard.inputs, shard.truth)}
        present.discard(target / MANIFEST)
    if present:
        raise StorageError(f"can't write a log to {target}: it holds other files, such as {min(present).name}")


class LogWriter:
    """Pieces may be written in any order, by any process. Those of the same `plan_key` survive an interruption."""

    def __init__(self, target: Path, view: View | None = None, plan_key: str | None = None) -> None:
        self.target, self.view, self.plan_key = target.resolve(), view, plan_key
        require_room_for_log(self.target)
        self._staging = self.target.with_name(f".{self.target.name}.partial")

    def _receipt_path(self, piece: int) -> Path:
        return self._staging / "receipts" / f"{piece:06d}.json"

    def finished_piece(self, piece: int) -> PieceReceipt | None:
        with suppress(StorageError):
            receipt = PieceReceipt.read(self._receipt_path(piece))
            if self.plan_key is not None and receipt.plan_key == self.plan_key:
                for file in (file for shard in receipt.shards for file in (shard.inputs, shard.truth)):
                    verify_file(resolve_inside(self._staging / "log", file.path), file.bytes, file.sha256)
                return receipt
        return None

    def _store(self, name: str, data: bytes) -> StoredFile:
        write_file(self._staging / "log" / name, data)
        return StoredFile(path=name, bytes=len(data), sha256=sha256(data))

    def write_piece(
        self, piece: int, header: LogHeader, shards: Iterable[ShardArrays], digests: list[str]
    ) -> PieceReceipt:
        stored = [
            Shard(
                contexts=len(inputs["ids"]),
                inputs=self._store(f"inputs/{piece:06d}-{index:03d}.npz", archive_bytes(inputs)),
                truth=self._store(f"truth/{piece:06d}-{index:03d}.npz", archive_bytes(truth)),
            )
            for index, (inputs, truth) in enumerate(shards)
        ]
        receipt = PieceReceipt(plan_key=self.plan_key, header=header, shards=stored, digests=digests)
        write_file(self._receipt_path(piece), receipt.to_bytes(indent=False))
        return receipt

    def finish(self, receipts: Sequence[PieceReceipt]) -> None:
        manifest = LogManifest(
            header=receipts[0].header,
            fingerprint=fingerprint_of(np.concatenate([receipt.digests for receipt in receipts])),
            frames=None
            if self.view is None
            else StoredView(image_size=self.view.size, cameras=list(self.view.cameras)),
            shards=[shard for receipt in receipts for shard in receipt.shards],
        )
        new, old = self._staging / "log", self._staging / "replaced"
        listed = {new / file.path for shard in manifest.shards for file in (shard.inputs, shard.truth)}
        with explained("write", self.target):
            for leftover in set(new.glob("*/*")) - listed:
                leftover.unlink()
            write_file(new / MANIFEST, manifest.to_bytes())
            require_room_for_log(self.target)
            if self.target.exists():
                shutil.rmtree(old, ignore_errors=True)
                self.target.rename(old)
            new.rename(self.target)
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)

"""Reading a log folder one shard at a time."""

import warnings
from pathlib import Path
from typing import Any

from wamprobe_gym.core.arrays import Array, stack_nests
from wamprobe_gym.core.errors import StorageError, WamprobeError
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.core.versions import warn_if_simulator_differs
from wamprobe_gym.logs.format import FRAME_ARRAYS, MANIFEST, LogManifest, StoredFile
from wamprobe_gym.logs.shards import log_fields
from wamprobe_gym.storage.archives import read_archive, resolve_inside, verify_file


class LogFolder:
    def __init__(self, path: Path, task: TaskSpec | None = None) -> None:
        self.path = (path.parent if path.name == MANIFEST else path).absolute()
        if not self.path.exists():
            raise StorageError(f"{path} is not a branch log: there is no such folder")
        if not (self.path / MANIFEST).is_file():
            raise StorageError(f"{path} is not a branch log: it has no {MANIFEST}")
        self.manifest = LogManifest.read(self.path / MANIFEST)
        header = self.manifest.header
        for shard in self.manifest.shards:
            for file in (shard.inputs, shard.truth):
                resolve_inside(self.path, file.path)
        self.task = task or header.task_spec()
        if header.hides_fields and self.task.visible is None:
            raise WamprobeError(
                f"the task of {path} hides fields from models: load it with task=, so that it still can"
            )
        judged_by = {*header.other_functions, *["score"] * header.scored} & {"score", "success", "solved"}
        if task is None and (lost := sorted(name for name in judged_by if getattr(self.task, name) is None)):
            warnings.warn(
                f"the task of {path} had your own {' and '.join(lost)}, which a file can't hold: in Python, "
                "pass task= to BranchLog.load or evaluate; without it, models are judged without that",
                stacklevel=3,
            )
        warn_if_simulator_differs(header.origin.libraries, str(path))
        self._shard_of: dict[str, tuple[int, int]] = {}
        self._held: dict[str, tuple[int, Array]] = {}

    def __len__(self) -> int:
        return sum(shard.contexts for shard in self.manifest.shards)

    def _verified(self, file: StoredFile) -> Path:
        path = resolve_inside(self.path, file.path)
        verify_file(path, file.bytes, file.sha256)
        return path

    def read(self, index: int) -> dict[str, Any]:
        """The fields of one shard's `BranchLog`."""
        shard, header, label = self.manifest.shards[index], self.manifest.header, f"shard {index} of {self.path}"
        arrays: dict[str, Array] = {}
        for file in (shard.inputs, shard.truth):
            arrays |= read_archive(self._verified(file), file.path, lambda name: name not in FRAME_ARRAYS)
        fields = log_fields(arrays, header, label)
        if len(ids := fields["ids"].tolist()) != shard.contexts:
            raise StorageError(f"{label} holds {len(ids)} contexts, not {shard.contexts}")
        if self.manifest.frames is None:
            return fields
        self._shard_of |= {name: (index, row) for row, name in enumerate(ids)}
        return fields | {"stored_frames": _FolderFrames(self, self.manifest.frames.view())}

    def frames(self, name: str, context_id: str) -> Array | None:
        index, row = self._shard_of[context_id]
        if self._held.get(name, (None,))[0] != index:
            self._held.pop(name, None)
            shard = self.manifest.shards[index]
            file = shard.truth if name == "future_frames" else shard.inputs
            if name not in (arrays := read_archive(self._verified(file), file.path, name.__eq__)):
                if name == "goal_image":
                    return None
                raise StorageError(f"the log {self.path} holds no {name}")
            self._held[name] = index, arrays[name]
        frames: Array = self._held[name][1][row]
        return frames


class _FolderFrames:
    def __init__(self, folder: LogFolder, view: View) -> None:
        self._folder, self.view = folder, view

    def read(self, name: str, ids: Array) -> Array | None:
        frames: Array | None = stack_nests([self._folder.frames(name, context_id) for context_id in ids.tolist()])
        return frames

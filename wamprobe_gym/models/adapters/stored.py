"""Predictions that were made elsewhere, as a model that looks them up by context id."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import StorageError, WamprobeError, require_count
from wamprobe_gym.core.model import ModelCapabilities, Prediction, WAMAdapter
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.logs.branch_log import BranchLog, read_shard
from wamprobe_gym.logs.reader import LogFolder
from wamprobe_gym.models.adapters.prediction_csv import read_states
from wamprobe_gym.models.privileged import PrivilegedModel
from wamprobe_gym.storage.archives import opened, read_archive, read_header
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.errors import explained

MAX_PREDICTION_BYTES = 256 * 2**30
# The axes of each output for one sample, contexts included.
_AXES = {"states": 4, "frames": 6, "rewards": 3, "terminated": 3, "scores": 2}
_DECLARED = ("frame_format", "frame_skip", "scores_are_returns", "goal_distance")
_NOTES = ("ids", "model_id", *_DECLARED)


class _Spool:
    """Archive members unpacked to one scratch file, so that any row can be read without holding the rest."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as this object
        weakref.finalize(self, self._file.close)
        self._members: dict[tuple[Path, str], tuple[int, tuple[int, ...], np.dtype[Any]]] = {}

    def _unpack(self, path: Path, name: str) -> None:
        offset = self._file.seek(0, 2)
        with opened(path, str(path)) as archive, archive.open(f"{name}.npy") as member:
            shape, fortran, dtype = read_header(member, archive.getinfo(f"{name}.npy").file_size, f"{name!r} in {path}")
            if fortran:
                self._file.write(read_archive(path, str(path), name.__eq__)[name].tobytes())
            else:
                shutil.copyfileobj(member, self._file)
        self._members[path, name] = offset, shape[1:], dtype

    def row(self, path: Path, name: str, row: int) -> Array:
        if (path, name) not in self._members:
            self._unpack(path, name)
        offset, shape, dtype = self._members[path, name]
        size = math.prod(shape) * dtype.itemsize
        self._file.seek(offset + row * size)
        return np.frombuffer(self._file.read(size), dtype).reshape(shape)


def _describe(path: Path) -> tuple[dict[str, Any], dict[str, tuple[int, ...]]]:
    """An archive's small entries, and the shapes of its outputs."""
    shapes = {}
    with opened(path, str(path)) as archive:
        if (total := sum(entry.file_size for entry in archive.infolist())) > MAX_PREDICTION_BYTES:
            raise StorageError(f"{path} unpacks to {total:,} bytes; the limit is {MAX_PREDICTION_BYTES:,}")
        for entry in archive.infolist():
            name = entry.filename.removesuffix(".npy")
            if name not in (*_AXES, *_NOTES) or name == entry.filename:
                raise StorageError(f"{path} holds {name!r}; the known arrays are {', '.join((*_NOTES, *_AXES))}")
            with archive.open(entry) as member:
                shapes[name] = read_header(member, entry.file_size, f"{name!r} in {path}")[0]
    notes = {name: array.tolist() for name, array in read_archive(path, str(path), _NOTES.__contains__).items()}
    if not isinstance(notes.get("ids"), list) or not all(isinstance(each, str | bytes) for each in notes["ids"]):
        raise StorageError(f"{path} needs `ids`, a one-dimensional array of the log's context ids")
    outputs = {name: shapes[name] for name in _AXES if name in shapes}
    for name, shape in outputs.items():
        if len(shape) not in (_AXES[name], _AXES[name] + 1) or shape[0] != len(notes["ids"]):
            raise StorageError(
                f"{name!r} in {path} has the shape {list(shape)}: it needs {_AXES[name]} axes and a row for each id"
            )
    if not outputs:
        raise StorageError(f"{path} holds none of {', '.join(_AXES)}")
    return notes, outputs


class _StoredPredictions(PrivilegedModel):
    needs_simulator = False

    def __init__(
        self, path: Path, model_id: str | None, fields: Sequence[str], horizon: int, cameras: Sequence[str]
    ) -> None:
        self._arguments = path, model_id, fields, horizon, cameras
        self._where: dict[str, tuple[Path, int]] = {}
        self._table: Array | None = None
        self._spool = _Spool()
        if path.is_dir() or path.suffix.lower() == ".npz":
            notes, shapes = self._index_archives(sorted(path.glob("*.npz")) if path.is_dir() else [path], path)
        else:
            ids, self._table = read_states(path, fields)
            notes, shapes = {}, {"states": self._table.shape}
            self._index(ids, path)
        # For each output: the number of samples, then the shape of one.
        sampled = {name: shape[1:] if len(shape) > _AXES[name] else (1, *shape[1:]) for name, shape in shapes.items()}
        self.samples = max(shape[0] for shape in sampled.values())
        steps = next((shape[2] for name, shape in sampled.items() if name != "scores"), horizon)
        skip = require_count("frame_skip", notes.get("frame_skip", 1), horizon)
        if {shape[0] for shape in sampled.values()} != {self.samples} or steps != horizon // skip:
            raise StorageError(f"{path} has arrays of shapes {shapes}, but the log's horizon is {horizon}")
        declared = {name: notes[name] for name in _DECLARED if name in notes}
        if "frames" in sampled:
            height, width = (
                sampled["frames"][4:] if str(notes.get("frame_format")).startswith("chw") else sampled["frames"][3:5]
            )
            if min(height, width) <= 4:
                raise StorageError(
                    f"the frames in {path} have shape {list(shapes['frames'])}: if channels come first, "
                    "add frame_format='chw_uint8' or 'chw_float'"
                )
            declared |= {"image_size": (height, width // max(len(cameras), 1)), "cameras": cameras}
        name = model_id or notes.get("model_id") or path.stem
        self.capabilities = ModelCapabilities(name, tuple(shapes), stochastic=self.samples > 1, **declared)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def _index(self, ids: Sequence[str | bytes], path: Path) -> None:
        for row, given in enumerate(ids):
            if (context_id := given.decode(errors="replace") if isinstance(given, bytes) else given) in self._where:
                raise StorageError(f"{path} repeats the context {context_id}")
            self._where[context_id] = path, row

    def _index_archives(self, files: list[Path], path: Path) -> tuple[dict[str, Any], dict[str, tuple[int, ...]]]:
        if not files:
            raise StorageError(f"{path} holds no .npz file")
        agreed = None
        for file in files:
            notes, shapes = _describe(file)
            self._index(notes.pop("ids"), file)
            layout = notes, {name: shape[1:] for name, shape in shapes.items()}
            if agreed not in (None, layout):
                raise StorageError(f"{file} differs from {files[0]} in its arrays or settings")
            agreed = layout
        return notes, shapes

    def _output(self, name: str, context_id: str) -> Array:
        if context_id not in self._where:
            raise WamprobeError(
                f"{self._arguments[0]} has no prediction for the context {context_id}; is it of this log?"
            )
        path, row = self._where[context_id]
        if self._table is not None:
            return np.asarray(self._table[row])
        with explained("unpack", path):
            array = self._spool.row(path, name, row)
        return array if array.ndim == _AXES[name] else array[None]

    def imagine(self, situations: Situations, actions: Array, seeds: Array) -> Iterator[Prediction]:
        outputs = {
            name: np.stack([self._output(name, each) for each in situations.ids.tolist()])
            for name in self.capabilities.outputs
        }
        return (
            Prediction(**{name: array[:, sample] for name, array in outputs.items()}) for sample in range(self.samples)
        )


def from_predictions(path: StrPath, log: BranchLog | StrPath, model_id: str | None = None) -> WAMAdapter:
    """A model that answers from a file, matching rows by context id.

    Args:
        path: An `.npz` file, a folder of them, or a tidy CSV of states.
        log: The `BranchLog` or log folder that the predictions were made for.
        model_id: By default the archive's `model_id` entry, or else the file's name.
    """
    first = (log) if isinstance(log, BranchLog) else read_shard(LogFolder(Path(log)), 0)
    cameras = () if first.stored_frames is None else first.stored_frames.view.cameras
    return _StoredPredictions(Path(path).absolute(), model_id, first.task.fields, first.actions.shape[2], cameras)

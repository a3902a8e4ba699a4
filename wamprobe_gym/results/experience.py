"""Transitions to train a model on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from wamprobe_gym.core.arrays import Array, Nest, batches, leaves, map_nest
from wamprobe_gym.core.errors import require_count
from wamprobe_gym.core.seeding import require_seed
from wamprobe_gym.core.tensors import rows_of
from wamprobe_gym.models.frames import to_model
from wamprobe_gym.records.experience import ExperienceLayout
from wamprobe_gym.reports.numbers import counted
from wamprobe_gym.results.minari_export import Source, minari_dataset
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.archives import read_large_archive, write_large_archive
from wamprobe_gym.storage.atomic import StrPath, require_writable_file, staged
from wamprobe_gym.storage.documents import parse_json
from wamprobe_gym.storage.errors import StorageError, WamprobeError
from wamprobe_gym.storage.spooling import Spool

MAX_BYTES = 4 * 2**30
SEEN = ("states", "observations", "frames")
_OF_THE_LAST_STEP = ("terminated", "truncated", "is_plan", *(f"next_{name}" for name in SEEN))
_REQUIRED = {"states", "next_states", "actions", "rewards", "terminated", "truncated", "previous", "is_plan"}
_ABOUT, _BLOCK, _LONGEST = "about", 256, 10_000
Columns: TypeAlias = dict[str, Nest]
"""A row for each step of the env. `previous` is the row of the step before it, or -1."""


def stacked_columns(parts: Iterable[Columns]) -> Columns:
    """One after another, and on disk where they are large. There must be a part, though it may have no rows."""
    spools, rows = None, 0
    for part in parts:
        spools = spools or map_nest(Spool, part)
        shifted = part | {"previous": np.where(part["previous"] < 0, -1, part["previous"] + rows)}
        for block in batches(len(part["previous"]), _BLOCK):
            map_nest(Spool.add, spools, rows_of(shifted, block))
        rows += len(part["previous"])
    return dict(map_nest(Spool.array, spools))


def _named(nest: Nest, name: str) -> Nest:
    if isinstance(nest, Mapping):
        return {key: _named(part, f"{name}/{key}") for key, part in nest.items()}
    return tuple(_named(part, f"{name}/{at}") for at, part in enumerate(nest)) if isinstance(nest, tuple) else name


def _looked_up(names: Any, arrays: Mapping[str, Array]) -> Nest:
    if isinstance(names, dict):
        return {key: _looked_up(part, arrays) for key, part in names.items()}
    return tuple(_looked_up(part, arrays) for part in names) if isinstance(names, list) else arrays[names]


class Experience:
    """What a model went through under its own control, and the true futures of the plans that it got most wrong.

    `result.experience` gives one, and `mend` hands one to your `train`. Its length is its number of transitions, so
    an empty one is false. Large arrays are kept on disk, in the temporary folder.
    """

    def __init__(
        self, _columns: Columns, _layout: ExperienceLayout, _source: Source | None = None, _name: str = ""
    ) -> None:
        self._columns, self._layout, self._source, self._was_read = _columns, _layout, _source, False
        self._name = _name

    def __len__(self) -> int:
        return len(self._paths(1))

    def __repr__(self) -> str:
        plans, layout = int(self._columns["is_plan"].sum()), self._layout
        size = counted(len(self), "transition")
        return f"Experience of {layout.model_id} on {layout.env}: {size}, with {counted(plans, 'step')} in plans"

    @property
    def name(self) -> str:
        """Why `mend` calls `train` with it: `"round-0"`, `"round-1"` and so on, or `"control"`."""
        return self._name

    @property
    def simulator_steps(self) -> int:
        """What it cost, with the plans that were simulated and left out."""
        return self._layout.simulator_steps

    def _paths(self, length: int) -> Array:
        """The rows `[N, length, frame skip]` of every stretch that is so long."""
        previous, skip = self._columns["previous"], self._layout.frame_skip
        path = [np.arange(len(previous))]
        for _ in range(require_count("length", length, _LONGEST) * skip - 1):
            path.append(np.where(path[-1] < 0, -1, previous[path[-1]]))
        rows = np.stack(path[::-1], axis=1)
        return rows[rows[:, 0] >= 0].reshape(-1, length, skip)

    def _at(self, rows: Array) -> dict[str, Any]:
        """The transitions that are made of the steps `rows[..., frame skip]`."""
        columns, self._was_read = {key: each for key, each in self._columns.items() if key != "previous"}, True
        found = {key: rows_of(each, rows[..., -(key in _OF_THE_LAST_STEP)]) for key, each in columns.items()}
        if rows.shape[-1] > 1:
            found |= {"actions": columns["actions"][rows], "rewards": columns["rewards"][rows].sum(axis=-1)}
        frames = {key: to_model(each, self._layout.frame_format) for key, each in found.items() if "frames" in key}
        return dict(map_nest(np.asarray, found | frames))

    def _whole(self, rows: Array) -> dict[str, Any]:
        if (size := len(rows) * sum(each.nbytes for _, each in leaves(self._at(rows[:1])))) > MAX_BYTES:
            raise WamprobeError(
                f"these arrays would take {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES / 2**30:g}: go through "
                "them with batches(size)"
            )
        return self._at(rows)

    def transitions(self) -> dict[str, Any]:
        """Arrays with a row for each transition, in the form that the model takes them.

        They are `states`, `observations` and, for a model that uses them, `frames`; the same three with `next_` before
        them; and `actions`, `rewards`, `terminated`, `truncated` and `goals`. `episode` and `step` say where each
        began, `seed` is what that episode was reset with, and `is_plan` marks those of a plan that wasn't executed.
        With a frame skip s, a transition of s steps begins at every step, and `actions` is `[N, s, A]`. Rewards are the
        env's own, also in the suite `goals`, where they have nothing to do with the goal state.
        """
        return self._whole(self._paths(1)[:, 0])

    def sequences(self, length: int, stride: int = 1) -> dict[str, Any]:
        """The same arrays as `[N, length, ...]`, for each stretch of an episode or a plan that is so long.

        Stretches overlap, unless `stride` is their length. A plan's begin in the episode that it branches from.
        """
        rows = self._paths(length)
        span = require_count("stride", stride, _LONGEST) * self._layout.frame_skip
        return self._whole(rows if stride == 1 else rows[self._columns["step"][rows[:, 0, 0]] % span == 0])

    def batches(self, size: int, length: int | None = None, seed: int | None = None) -> Iterator[dict[str, Any]]:
        """`transitions`, or `sequences` of a `length`, so many rows at a time. With a `seed`, they are shuffled."""
        rows = self._paths(1)[:, 0] if length is None else self._paths(length)
        rows = rows if seed is None else np.random.default_rng(require_seed(seed)).permutation(rows)
        return (self._at(rows[part]) for part in batches(len(rows), require_count("size", size, 2**31)))

    def save(self, path: StrPath) -> None:
        """Write one `.npz` file that plain NumPy opens, with a row for each step of the env."""
        require_room_for_experience(path := Path(path))
        members, self._was_read = {name: _named(each, name) for name, each in self._columns.items()}, True
        about = np.frombuffer(self._layout.model_copy(update={"members": members}).to_bytes(), np.uint8)
        arrays = {name: each for (_, name), (_, each) in zip(leaves(members), leaves(self._columns), strict=True)}
        with staged(path) as (scratch,):
            write_large_archive(scratch, {_ABOUT: about} | arrays)

    @classmethod
    def load(cls, path: StrPath) -> Experience:
        """Read what `save` wrote."""
        layout, arrays = _layout_in(path := Path(path)), read_large_archive(path)
        try:
            columns = _looked_up(layout.members, arrays)
        except (KeyError, TypeError) as error:
            raise StorageError(f"{path} lacks the array {error}") from error
        sizes = {each.shape[:1] for _, each in leaves(columns)}
        if not columns.keys() >= _REQUIRED or len(sizes) != 1 or not _is_in_order(columns["previous"]):
            raise StorageError(f"{path} is malformed: its arrays don't describe the same steps")
        return cls(columns, layout)

    def save_minari(self, dataset_id: str, env: str | Env | None = None) -> Any:
        """Make a local Minari data set with an id such as `"blockpush/mine-v0"`, and return it. It needs `minari`.

        Each plan becomes an episode of its own, which begins with the steps that led to it. An experience that was
        loaded from a file needs its `env`.
        """
        if (source := self._source if env is None else Source.of(env)) is None:
            raise WamprobeError("a file of experience doesn't hold the env's spaces: give save_minari the env")
        source.require_fitting(self._columns, self._layout.env)
        self._was_read = True
        return minari_dataset(dataset_id, self._columns, source, repr(self))


def _is_in_order(previous: Array) -> bool:
    return previous.ndim == 1 and previous.dtype.kind == "i" and bool((previous < np.arange(len(previous))).all())


def _layout_in(path: Path) -> ExperienceLayout:
    if (about := read_large_archive(path, _ABOUT).get(_ABOUT)) is None:
        raise StorageError(f"{path} is not in the format {ExperienceLayout.FORMAT}")
    return ExperienceLayout.parse(parse_json(about.tobytes().decode(errors="replace"), str(path)), str(path))


def require_room_for_experience(path: Path) -> None:
    require_writable_file(path)
    if path.exists() and path.stat().st_size:
        try:
            _layout_in(path)
        except StorageError as error:
            raise StorageError(
                f"can't write experience over {path}, which is something else: move it, or write elsewhere"
            ) from error


def columns_of(experience: Experience) -> Columns:
    return experience._columns


def was_read(experience: Experience) -> bool:
    return experience._was_read


def filled(empty: Experience, columns: Columns, simulator_steps: int, name: str = "") -> Experience:
    layout = empty._layout.model_copy(update={"simulator_steps": simulator_steps})
    return Experience(columns, layout, empty._source, name)


def joined_experience(empty: Experience, parts: Sequence[Experience], name: str) -> Experience:
    columns, steps = stacked_columns(map(columns_of, [empty, *parts])), sum(each.simulator_steps for each in parts)
    return filled(empty, columns, steps, name)

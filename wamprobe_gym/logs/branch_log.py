"""`BranchLog`: contexts, candidate actions and their true futures, as whole arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.core.actions import ActionSpace, branch_keys
from wamprobe_gym.core.arrays import Array, Rows, batches, read_only
from wamprobe_gym.core.columns import field_columns
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.simulator import Simulator, View
from wamprobe_gym.core.situations import Situations, StoredFrames
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge
from wamprobe_gym.logs.digests import fingerprint_of, row_digests
from wamprobe_gym.logs.format import LogHeader
from wamprobe_gym.logs.origin import Origin
from wamprobe_gym.logs.reader import LogFolder
from wamprobe_gym.logs.shards import ShardArrays, shard_arrays
from wamprobe_gym.logs.writer import LogWriter, PieceReceipt
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.locking import locked

if TYPE_CHECKING:
    import pandas as pd

_SHARD_CONTEXTS = 512
_SHARD_FRAME_BYTES = 32 * 2**20
DRAWN_ARRAYS = ("all_states", "all_rewards", "all_terminated", "all_returns")
_ROW_ARRAYS = ("ids", "phases", "episodes", "actions", *DRAWN_ARRAYS)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BranchLog:
    """N contexts, K candidate action sequences of H steps from each, and what truly followed.

    Make one with `record` or `CounterfactualWrapper`. `log[rows]` selects contexts. Where the env is random,
    each branch was drawn R times: `all_states` and its siblings have the axes `[N, R, K, ...]`, and `states`
    and its siblings are the first draw. After termination a branch holds its last state.

    Attributes:
        task: The task's `TaskSpec`.
        ids: `[N]` opaque context ids.
        phases: `[N]` the phase of the task that each context is in.
        episodes: `[N]` opaque episode ids. Contexts that share one are resampled together.
        actions: `[N, K, H, A]`, or `[N, K, H]` for Discrete actions.
    """

    task: TaskSpec
    ids: Array
    phases: Array
    episodes: Array
    actions: Array
    all_states: Array
    all_rewards: Array
    all_terminated: Array
    all_returns: Array
    # The rest is for our own use.
    starts: StateBatch
    action_space: ActionSpace
    origin: Origin
    scored: bool  # whether returns are scores; a stored log may have lost the function
    stored_frames: StoredFrames | None = None
    env: Any = None  # the env that was forked, where its id can't make it again

    def __post_init__(self) -> None:
        for name in _ROW_ARRAYS:
            object.__setattr__(self, name, read_only(getattr(self, name)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows | Sequence[int] | int) -> BranchLog:
        chosen = rows if isinstance(rows, slice) else np.atleast_1d(rows)
        arrays: dict[str, Any] = {name: getattr(self, name)[chosen] for name in _ROW_ARRAYS}
        return replace(self, starts=self.starts[chosen], **arrays)

    def __repr__(self) -> str:
        contexts, branches, steps = self.actions.shape[:3]
        return f"<BranchLog of {self.origin.label}: {contexts} contexts × {branches} branches × {steps} steps>"

    @property
    def states(self) -> Array:
        """`[N, K, H, D]` the true state after each action."""
        return self.all_states[:, 0]

    @property
    def rewards(self) -> Array:
        """`[N, K, H]`."""
        return self.all_rewards[:, 0]

    @property
    def terminated(self) -> Array:
        """`[N, K, H]`, true from the terminating step on."""
        return self.all_terminated[:, 0]

    @property
    def returns(self) -> Array:
        """`[N, K]` the score of the last state or, where the task has no score, the summed reward."""
        return self.all_returns[:, 0]

    @cached_property
    def context(self) -> Context:
        """What a model may see of every context, with all the history that was recorded."""
        return situations_of(self).context(self.starts.states.shape[1])

    @property
    def fingerprint(self) -> str:
        """A hash of the content. Ids, and the order of contexts and branches, don't enter it."""
        return fingerprint_of(content_digests(self))

    def to_frame(self) -> pd.DataFrame:
        """A tidy table with one row per context, branch and step. Steps count from 1."""
        import pandas as pd

        context, branch, step = (index.ravel() for index in np.indices(self.actions.shape[:3]))
        table = {"context_id": self.ids[context], "episode": self.episodes[context], "phase": self.phases[context]}
        table |= {"branch": branch, "step": step + 1}
        table |= {f"action_{index}": part for index, part in enumerate(self.actions.reshape(len(step), -1).T)}
        outcome = {"reward": self.rewards.ravel(), "terminated": self.terminated.ravel()}
        outcome["return"] = self.returns[context, branch]
        table |= zip(field_columns(self.task.fields), self.states.reshape(len(step), -1).T, strict=True)
        return pd.DataFrame(table | outcome)

    def save(self, path: StrPath) -> None:
        """Write a log folder, whole or not at all. Frames that were stored with the log are kept."""
        if not len(self):
            raise WamprobeError("the log has no contexts to save")
        writer = LogWriter(Path(path), None if self.stored_frames is None else self.stored_frames.view)
        with locked(Path(path)):
            try:
                pieces = enumerate(batches(len(self), _SHARD_CONTEXTS))
                receipts = [write_piece(writer, piece, self[rows]) for piece, rows in pieces]
            except BaseException:
                writer.discard()
                raise
            writer.finish(receipts)

    @classmethod
    def load(cls, path: StrPath, *, task: TaskSpec | None = None) -> BranchLog:
        """Read a log folder. Stored frames stay on disk until they are needed.

        A file can't hold functions, so a log of your own `TaskSpec` needs `task` to have its score again.
        """
        return concatenate_logs(list(read_shards(LogFolder(Path(path), task))))


@dataclass(frozen=True)
class MixedLog:
    """Forks that don't share one shape: one `BranchLog` for each shape. `evaluate` takes it whole."""

    parts: tuple[BranchLog, ...]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __getattr__(self, name: str) -> Any:
        shapes = [part.actions.shape[1:3] for part in vars(self).get("parts", ())]
        cause = (
            f"its forks differ in (branches, steps), {shapes}: use log.parts" if shapes else "nothing was forked yet"
        )
        raise AttributeError(f"the log has no {name!r}, because {cause}")

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.concat([part.to_frame() for part in self.parts] or [pd.DataFrame()], ignore_index=True)


def concatenate_logs(logs: Sequence[BranchLog]) -> BranchLog:
    if not logs:
        raise WamprobeError("there are no contexts")
    arrays: dict[str, Any] = {name: np.concatenate([getattr(log, name) for log in logs]) for name in _ROW_ARRAYS}
    return replace(logs[0], starts=StateBatch.concatenate([log.starts for log in logs]), **arrays)


def with_task(log: BranchLog, task: TaskSpec, label: str = "the log") -> BranchLog:
    """Predictions are valued by the task's score, and held against the log's returns, so the two must agree."""
    if task.fields != log.task.fields:
        raise WamprobeError(f"the log's state has the fields {list(log.task.fields)}, not {list(task.fields)}")
    if log.scored and task.score is not None:
        scores = judge(task.score, log.states[:, :, -1], log.starts.goal)
        if not np.allclose(scores, log.returns, atol=task.resolution["returns"]):
            raise WamprobeError(
                f"the returns in {label} are not this task's scores: give the task= that it was recorded with, or "
                "record it again"
            )
    return replace(log, task=task)


def situations_of(log: BranchLog, simulator: Simulator | None = None) -> Situations:
    is_random = log.all_states.shape[1] > 1
    return Situations(log.starts, log.ids, log.task, log.action_space, simulator, log.stored_frames, is_random)


def branch_order(log: BranchLog) -> Array:
    """`[N, K]` indices that put each context's branches in an order given by their actions."""
    return branch_keys(log.actions).argsort(axis=1, kind="stable")


def content_digests(log: BranchLog) -> Array:
    """`[N]` hashes of each context's present state, goal, candidates and true futures."""
    rows, order = np.arange(len(log))[:, None], branch_order(log)
    branches = (log.actions, log.all_states.swapaxes(1, 2), log.all_returns.swapaxes(1, 2))
    parts = [log.starts.state, log.starts.goal, *(array[rows, order] for array in branches)]
    return row_digests(parts, log.origin.variation)


def header_of(log: BranchLog) -> LogHeader:
    return LogHeader.of(log.task, log.origin, log.action_space, log.starts, scored=log.scored)


def shard_of(log: BranchLog, view: View | None = None, simulator: Simulator | None = None) -> ShardArrays:
    inputs, truth = shard_arrays(log.task, log.starts, {name: getattr(log, name) for name in _ROW_ARRAYS})
    if view is not None:
        situations = situations_of(log, simulator)
        inputs["frames"] = situations.history_frames(view, np.arange(log.starts.states.shape[1]))
        if (goal_image := situations.goal_image_if_any(view)) is not None:
            inputs["goal_image"] = goal_image
        truth["future_frames"] = situations.future_frames(view, log.actions, log.states, np.arange(log.states.shape[2]))
    return inputs, truth


def write_piece(writer: LogWriter, piece: int, log: BranchLog, simulator: Simulator | None = None) -> PieceReceipt:
    size, view = len(log), writer.view
    if view is not None:
        size = max(_SHARD_FRAME_BYTES // int(np.prod([*log.states.shape[1:3], *view.shape])), 1)
    shards = (shard_of(log[rows], view, simulator) for rows in batches(len(log), size))
    return writer.write_piece(piece, header_of(log), shards, content_digests(log).tolist())


def read_shard(folder: LogFolder, index: int) -> BranchLog:
    return with_task(BranchLog(**folder.read(index)), folder.task, str(folder.path))


def read_shards(folder: LogFolder) -> Iterator[BranchLog]:
    return (read_shard(folder, index) for index in range(len(folder.manifest.shards)))

"""`BranchLog`: what users see of a `Recording`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.core.arrays import Array, Rows
from wamprobe_gym.core.columns import field_columns
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.logs.reader import LogFolder
from wamprobe_gym.logs.recording import (
    ROW_ARRAYS,
    Recording,
    concatenate_logs,
    content_digests,
    fingerprint_of,
    situations_of,
)
from wamprobe_gym.logs.writer import save_log
from wamprobe_gym.storage.atomic import StrPath

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = ("task", *ROW_ARRAYS)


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
    _recording: Recording

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows | Sequence[int] | int) -> BranchLog:
        return as_branch_log(recording_of(self)[rows])

    def __repr__(self) -> str:
        contexts, branches, steps = self.actions.shape[:3]
        return (
            f"<BranchLog of {self._recording.origin.label}: {contexts} contexts × {branches} branches × {steps} steps>"
        )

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
        return situations_of(recording_of(self)).context(self._recording.starts.states.shape[1])

    @property
    def fingerprint(self) -> str:
        """A hash of the content. Ids, and the order of contexts and branches, don't enter it."""
        return fingerprint_of(content_digests(recording_of(self)))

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
        save_log(recording_of(self), Path(path))

    @classmethod
    def load(cls, path: StrPath, *, task: TaskSpec | None = None) -> BranchLog:
        """Read a log folder. Stored frames stay on disk until they are needed.

        A file can't hold functions, so a log of your own `TaskSpec` needs `task` to have its score again.
        """
        return as_branch_log(concatenate_logs(list(LogFolder(Path(path), task))))


def as_branch_log(recording: Recording) -> BranchLog:
    return BranchLog(_recording=recording, **{name: getattr(recording, name) for name in _SHOWN})


def recording_of(log: BranchLog) -> Recording:
    return replace(log._recording, **{name: getattr(log, name) for name in _SHOWN})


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

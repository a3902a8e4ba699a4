"""The branch log: contexts, candidate actions and their true futures, as whole arrays."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import ActionSpace, branch_keys
from wamprobe_gym.core.arrays import Array, Rows, read_only
from wamprobe_gym.core.columns import field_columns
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.origin import Origin
from wamprobe_gym.core.scene import Footage, Scene
from wamprobe_gym.core.simulator import Futures, Probes, Simulator
from wamprobe_gym.core.starts import Starts
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.storage.atomic import StrPath

if TYPE_CHECKING:
    import pandas as pd

ROW_ARRAYS = (
    "ids",
    "phases",
    "episodes",
    "actions",
    "all_states",
    "all_rewards",
    "all_terminated",
    "all_returns",
)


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
    _starts: Starts
    _action_space: ActionSpace
    _origin: Origin
    _scored: bool  # whether returns are scores; a stored log may have lost the function
    _footage: Footage | None = None
    _env: Any = None  # the env that was forked, where its id can't make it again

    def __post_init__(self) -> None:
        for name in ROW_ARRAYS:
            object.__setattr__(self, name, read_only(getattr(self, name)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows | Sequence[int] | int) -> BranchLog:
        chosen = rows if isinstance(rows, slice) else np.atleast_1d(rows)
        arrays: dict[str, Any] = {name: getattr(self, name)[chosen] for name in ROW_ARRAYS}
        return replace(self, _starts=self._starts[chosen], **arrays)

    def __repr__(self) -> str:
        contexts, branches, steps = self.actions.shape[:3]
        return f"<BranchLog of {self._origin.label}: {contexts} contexts × {branches} branches × {steps} steps>"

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
        return scene_of(self).context(self._starts.states.shape[1])

    @property
    def fingerprint(self) -> str:
        """A hash of the content. Ids, and the order of contexts and branches, don't enter it."""
        return fingerprint_of(content_digests(self))

    def to_frame(self) -> pd.DataFrame:
        """A tidy table with one row per context, branch and step. Steps count from 1."""
        import pandas as pd

        context, branch, step = (index.ravel() for index in np.indices(self.actions.shape[:3]))
        table = {
            "context_id": self.ids[context],
            "episode": self.episodes[context],
            "phase": self.phases[context],
        }
        table |= {"branch": branch, "step": step + 1}
        table |= {f"action_{index}": part for index, part in enumerate(self.actions.reshape(len(step), -1).T)}
        outcome = {"reward": self.rewards.ravel(), "terminated": self.terminated.ravel()}
        outcome["return"] = self.returns[context, branch]
        table |= zip(field_columns(self.task.fields), self.states.reshape(len(step), -1).T, strict=True)
        return pd.DataFrame(table | outcome)

    def save(self, path: StrPath) -> None:
        """Write a log folder, whole or not at all. Frames that were stored with the log are kept."""
        from wamprobe_gym.core.log_writer import save_log

        save_log(self, Path(path))

    @classmethod
    def load(cls, path: StrPath, *, task: TaskSpec | None = None) -> BranchLog:
        """Read a log folder. Stored frames stay on disk until they are needed.

        A file can't hold functions, so a log of your own `TaskSpec` needs `task` to have its score again.
        """
        from wamprobe_gym.core.log_reader import LogFolder

        folder = LogFolder(Path(path), task)
        return concatenate_logs([folder.read(shard) for shard in range(len(folder.manifest.shards))])


def as_ids(keys: Array) -> Array:
    # The letter keeps a spreadsheet from reading an id as a number.
    return np.array([f"x{key:016x}" for key in keys.tolist()])


def context_ids(probes: Probes, indices: Array, origin: Origin) -> Array:
    """Ids that differ between contexts, suites and envs, and from which nothing can be read."""
    present = np.concatenate([probes.starts.state, probes.starts.goal], axis=1)
    content = branch_keys(present[:, None])[:, 0] + branch_keys(probes.actions).sum(axis=1, dtype=np.uint64)
    return as_ids(seeding.mix(seeding.derive(indices, origin.layers, origin.suite, origin.seed) + content))


def new_log(simulator: Simulator, origin: Origin, probes: Probes, ids: Array, futures: Futures, env: Any) -> BranchLog:
    return BranchLog(
        task=simulator.task,
        ids=ids,
        phases=np.asarray(probes.phases, dtype=str),
        episodes=as_ids(seeding.derive(probes.episodes, "episode", origin.layers, origin.suite, origin.seed)),
        actions=probes.actions,
        all_states=np.ascontiguousarray(futures.states),
        all_rewards=np.ascontiguousarray(futures.rewards),
        all_terminated=futures.terminated,
        all_returns=futures.returns(simulator.task, probes.starts.goal),
        _starts=probes.starts,
        _action_space=simulator.action_space,
        _origin=origin,
        _scored=simulator.task.score is not None,
        _env=env,
    )


def concatenate_logs(logs: Sequence[BranchLog]) -> BranchLog:
    if not logs:
        raise WamprobeError("there are no contexts")
    arrays: dict[str, Any] = {name: np.concatenate([getattr(log, name) for log in logs]) for name in ROW_ARRAYS}
    return replace(logs[0], _starts=Starts.concatenate([log._starts for log in logs]), **arrays)


def with_draws(log: BranchLog, draws: int) -> BranchLog:
    """A log of branches that no noise touched, as if each had been drawn that many times."""
    arrays: dict[str, Any] = {name: getattr(log, name).repeat(draws, axis=1) for name in ROW_ARRAYS[-4:]}
    return replace(log, **arrays)


def scene_of(log: BranchLog, simulator: Simulator | None = None) -> Scene:
    is_random = log.all_states.shape[1] > 1
    return Scene(log._starts, log.ids, log.task, log._action_space, simulator, log._footage, is_random)


def branch_order(log: BranchLog) -> Array:
    """`[N, K]` indices that put each context's branches in an order given by their actions."""
    return branch_keys(log.actions).argsort(axis=1, kind="stable")


def content_digests(log: BranchLog) -> Array:
    """`[N]` hashes of each context's present state, goal, candidates and true futures."""
    rows, order = np.arange(len(log))[:, None], branch_order(log)
    branches = (log.actions, log.all_states.swapaxes(1, 2), log.all_returns.swapaxes(1, 2))
    parts = [log._starts.state, log._starts.goal, *(array[rows, order] for array in branches)]
    return row_digests(parts)


def row_digests(parts: Sequence[Array]) -> Array:
    flat = np.concatenate([part.reshape(len(part), part[0].size) for part in parts], axis=1, dtype=np.float64)
    return np.array([hashlib.sha256(row).hexdigest()[:24] for row in np.ascontiguousarray(flat + 0.0, "<f8")])


def fingerprint_of(digests: Array) -> str:
    return hashlib.sha256("".join(sorted(digests.tolist())).encode()).hexdigest()

"""Contexts, candidate actions and their true futures, as whole arrays."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import ActionSpace, branch_keys
from wamprobe_gym.core.arrays import Array, Rows, read_only
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.seeding import as_ids
from wamprobe_gym.core.simulator import ForkPoints, Futures, Simulator
from wamprobe_gym.core.situations import Situations, StoredFrames
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge
from wamprobe_gym.logs.origin import Origin

_DRAWN = ("all_states", "all_rewards", "all_terminated", "all_returns")
ROW_ARRAYS = ("ids", "phases", "episodes", "actions", *_DRAWN)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recording:
    """The first nine fields are those of `BranchLog`, which users get in its place."""

    task: TaskSpec
    ids: Array
    phases: Array
    episodes: Array
    actions: Array
    all_states: Array
    all_rewards: Array
    all_terminated: Array
    all_returns: Array
    starts: StateBatch
    action_space: ActionSpace
    origin: Origin
    scored: bool  # whether returns are scores; a stored log may have lost the function
    stored_frames: StoredFrames | None = None
    env: Any = None  # the env that was forked, where its id can't make it again

    def __post_init__(self) -> None:
        for name in ROW_ARRAYS:
            object.__setattr__(self, name, read_only(getattr(self, name)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows | Sequence[int] | int) -> Recording:
        chosen = rows if isinstance(rows, slice) else np.atleast_1d(rows)
        arrays: dict[str, Any] = {name: getattr(self, name)[chosen] for name in ROW_ARRAYS}
        return replace(self, starts=self.starts[chosen], **arrays)

    @property
    def states(self) -> Array:
        return self.all_states[:, 0]

    @property
    def returns(self) -> Array:
        return self.all_returns[:, 0]


def context_ids(points: ForkPoints, indices: Array, origin: Origin) -> Array:
    """Ids that differ between contexts, suites and envs, and from which nothing can be read."""
    present = np.concatenate([points.starts.state, points.starts.goal], axis=1)
    content = branch_keys(present[:, None])[:, 0] + branch_keys(points.actions).sum(axis=1, dtype=np.uint64)
    return as_ids(seeding.mix(seeding.derive(indices, origin.layers, origin.suite, origin.seed) + content))


def new_log(
    simulator: Simulator, origin: Origin, points: ForkPoints, ids: Array, futures: Futures, env: Any
) -> Recording:
    return Recording(
        task=simulator.task,
        ids=ids,
        phases=np.asarray(points.phases, dtype=str),
        episodes=as_ids(seeding.derive(points.episodes, "episode", origin.layers, origin.suite, origin.seed)),
        actions=points.actions if futures.actions is None else futures.actions,
        all_states=np.ascontiguousarray(futures.states),
        all_rewards=np.ascontiguousarray(futures.rewards),
        all_terminated=futures.terminated,
        all_returns=futures.returns(simulator.task, points.starts.goal),
        starts=points.starts,
        action_space=simulator.action_space,
        origin=origin,
        scored=simulator.task.score is not None,
        env=env,
    )


def concatenate_logs(logs: Sequence[Recording]) -> Recording:
    if not logs:
        raise WamprobeError("there are no contexts")
    arrays: dict[str, Any] = {name: np.concatenate([getattr(log, name) for log in logs]) for name in ROW_ARRAYS}
    return replace(logs[0], starts=StateBatch.concatenate([log.starts for log in logs]), **arrays)


def with_task(log: Recording, task: TaskSpec, label: str = "the log") -> Recording:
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


def with_draws(log: Recording, draws: int) -> Recording:
    """A log of branches that no noise touched, as if each had been drawn that many times."""
    arrays: dict[str, Any] = {name: getattr(log, name).repeat(draws, axis=1) for name in _DRAWN}
    return replace(log, **arrays)


def situations_of(log: Recording, simulator: Simulator | None = None) -> Situations:
    is_random = log.all_states.shape[1] > 1
    return Situations(log.starts, log.ids, log.task, log.action_space, simulator, log.stored_frames, is_random)


def branch_order(log: Recording) -> Array:
    """`[N, K]` indices that put each context's branches in an order given by their actions."""
    return branch_keys(log.actions).argsort(axis=1, kind="stable")


def content_digests(log: Recording) -> Array:
    """`[N]` hashes of each context's present state, goal, candidates and true futures."""
    rows, order = np.arange(len(log))[:, None], branch_order(log)
    branches = (log.actions, log.all_states.swapaxes(1, 2), log.all_returns.swapaxes(1, 2))
    parts = [log.starts.state, log.starts.goal, *(array[rows, order] for array in branches)]
    return row_digests(parts, log.origin.variation)


def row_digests(parts: Sequence[Array], variation: str = "") -> Array:
    """Looks don't show in the numbers, so the variation is hashed with them."""
    flat = np.concatenate([part.reshape(len(part), part[0].size) for part in parts], axis=1, dtype=np.float64)
    rows, ending = np.ascontiguousarray(flat + 0.0, "<f8"), variation.encode()
    return np.array([hashlib.sha256(row.tobytes() + ending).hexdigest()[:24] for row in rows])


def fingerprint_of(digests: Array) -> str:
    return hashlib.sha256("".join(sorted(digests.tolist())).encode()).hexdigest()

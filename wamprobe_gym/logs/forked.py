"""Making a log of contexts that were just forked."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import branch_keys
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.seeding import as_ids
from wamprobe_gym.core.simulator import ForkPoints, Futures, Simulator
from wamprobe_gym.logs.branch_log import DRAWN_ARRAYS, BranchLog
from wamprobe_gym.logs.origin import Origin


def context_ids(points: ForkPoints, indices: Array, origin: Origin) -> Array:
    """Ids that differ between contexts, suites and envs, and from which nothing can be read."""
    present = np.concatenate([points.starts.state, points.starts.goal], axis=1)
    content = branch_keys(present[:, None])[:, 0] + branch_keys(points.actions).sum(axis=1, dtype=np.uint64)
    return as_ids(seeding.mix(seeding.derive(indices, origin.layers, origin.suite, origin.seed) + content))


def new_log(
    simulator: Simulator, origin: Origin, points: ForkPoints, ids: Array, futures: Futures, env: Any
) -> BranchLog:
    return BranchLog(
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


def with_draws(log: BranchLog, draws: int) -> BranchLog:
    """A log of branches that no noise touched, as if each had been drawn that many times."""
    arrays: dict[str, Any] = {name: getattr(log, name).repeat(draws, axis=1) for name in DRAWN_ARRAYS}
    return replace(log, **arrays)

"""What a policy's action chunks look like, and what comes of executing them. Terms are `[N, m]`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.simulator import Futures
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge, whole_state
from wamprobe_gym.evaluators.metric import CHUNKS, SHARE, SIZE, Need, mean_terms, metric


class ChunkEvidence(NamedTuple):
    chunks: Array  # [N, seeds, H, A]
    siblings: list[Array]  # the chunks of the other settings
    futures: Futures
    starts: StateBatch
    task: TaskSpec
    prefixes: Sequence[int]

    def by_prefix(self, values: Array) -> dict[int, Array]:
        """From `[N, seeds, H]`."""
        return {prefix: mean_terms(values[..., prefix - 1].mean(axis=1)) for prefix in self.prefixes}


_IS_BOX = Need(lambda found: found.chunks.ndim == 4, "the actions are Discrete")
_CAN_CHANGE = Need(
    lambda found: found.chunks.ndim == 4 and found.chunks.shape[2] > 1,
    "the actions are Discrete, or the chunks one step long",
)
_TWO_SEEDS = Need(lambda found: found.chunks.shape[1] > 1, "it needs at least two seeds")
_TWO_SETTINGS = Need(lambda found: found.siblings, "it needs at least two settings")
_HAS_TEST = Need(lambda found: found.task.success is not None, "the task has no success test")


def _gap(first: Array, second: Array) -> Array:
    """Between chunks `[N, S, H, A]`: the mean distance per step; for Discrete actions, the share that differ."""
    return np.asarray((length(first - second) if first.ndim == 4 else first != second).mean(axis=(1, 2)))


@metric(CHUNKS, "Action size", "–", "chunks", needs=[_IS_BOX], bounds=SIZE)
def action_size(found: ChunkEvidence) -> Array:
    return mean_terms(length(found.chunks).mean(axis=(1, 2)))


@metric(CHUNKS, "Change between consecutive actions", "low", "chunks", needs=[_CAN_CHANGE], bounds=SIZE)
def action_roughness(found: ChunkEvidence) -> Array:
    return mean_terms(_gap(found.chunks[:, :, 1:], found.chunks[:, :, :-1]))


@metric(CHUNKS, "Sensitivity to the seed", "–", "chunks", needs=[_TWO_SEEDS], bounds=SIZE)
def seed_sensitivity(found: ChunkEvidence) -> Array:
    shifts = range(1, found.chunks.shape[1])
    return mean_terms(np.mean([_gap(found.chunks, np.roll(found.chunks, shift, 1)) for shift in shifts], axis=0))


@metric(CHUNKS, "Sensitivity to the setting", "–", "chunks", needs=[_TWO_SETTINGS], bounds=SIZE)
def setting_sensitivity(found: ChunkEvidence) -> Array:
    return mean_terms(np.mean([_gap(found.chunks, other) for other in found.siblings], axis=0))


@metric(CHUNKS, "Success", "1", "chunks", needs=[_HAS_TEST], interval="proportion", bounds=SHARE)
def prefix_success(found: ChunkEvidence) -> dict[int, Array]:
    assert found.task.success is not None
    return found.by_prefix(
        np.logical_or.accumulate(judge(found.task.success, found.futures.states, found.starts.goal), -1)
    )


@metric(CHUNKS, "Score", "high", "chunks")
def prefix_score(found: ChunkEvidence) -> dict[int, Array]:
    score, futures = found.task.score, found.futures
    return found.by_prefix(
        futures.rewards.cumsum(-1) if score is None else judge(score, futures.states, found.starts.goal)
    )


@metric(CHUNKS, "Displacement", "–", "chunks", bounds=SIZE)
def prefix_displacement(found: ChunkEvidence) -> dict[int, Array]:
    moves = difference(found.task, found.futures.states, found.starts.state[:, None, None])
    return found.by_prefix(length(moves[..., list(found.task.groups.get("effector") or whole_state(found.task))]))

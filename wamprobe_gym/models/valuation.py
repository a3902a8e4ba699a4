"""What a model thinks each branch is worth."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.choice import UNUSABLE
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.task import TaskSpec, judge
from wamprobe_gym.models.checks import NON_FINITE
from wamprobe_gym.models.runner import ModelRunner, Outputs

FrameDistance: TypeAlias = Callable[[Array, Array], Array]
"""`(frames[M, h, w, 3], frames[M, h, w, 3]) -> [M]`, on uint8 frames."""
Basis: TypeAlias = Literal["scores", "goal", "states", "rewards"]


def value_basis(capabilities: ModelCapabilities, task: TaskSpec) -> Basis | None:
    """Where a model's values come from; None if it gives nothing to rank by."""
    outputs = capabilities.outputs
    if "scores" in outputs:
        return "scores"
    if capabilities.goal_distance:
        return "goal"
    if "states" in outputs and task.score is not None:
        return "states"
    return "rewards" if "rewards" in outputs else None


def values_are_returns(capabilities: ModelCapabilities, task: TaskSpec, scored: bool) -> bool:
    """Whether the values are on the scale of true returns, which are scores if `scored`, else summed rewards."""
    basis = value_basis(capabilities, task)
    return basis == ("states" if scored else "rewards") or (basis == "scores" and capabilities.scores_are_returns)


def missing_basis(capabilities: ModelCapabilities) -> str:
    if "states" in capabilities.outputs:
        return "the task has no score function, and the model predicts no rewards or scores"
    return "the model gives no scores, rewards or states, and declares no goal_distance"


def frame_distances(first: Array, second: Array, distance: FrameDistance | None) -> Array:
    """Distances between frames `[..., h, w, 3]` that broadcast together; Euclidean unless `distance` is given."""
    first, second = np.broadcast_arrays(first, second)
    lead, frame = first.shape[:-3], first.shape[-3:]
    if distance is None:
        return length(np.subtract(first, second, dtype=np.float64).reshape(*lead, -1))
    try:
        values = np.asarray(distance(*(np.array(side).reshape(-1, *frame) for side in (first, second))), dtype=float)
        values = values.reshape(lead).copy()
    except Exception as error:
        raise WamprobeError(
            f"frame_distance must give one number for each pair of frames: {one_line(error)}"
        ) from error
    if not np.isfinite(values).all():
        raise WamprobeError("frame_distance gave a value that is not finite")
    return values


def held_after_end(sequence: Array, outputs: Outputs) -> Array:
    """`sequence[B, S, K, H, ...]`, standing still once the model itself predicts termination."""
    if "terminated" not in outputs or not outputs["terminated"].any():
        return sequence
    steps = np.minimum(np.arange(sequence.shape[3]), (~outputs["terminated"]).sum(axis=-1, keepdims=True))
    return np.take_along_axis(sequence, steps.reshape(*steps.shape, *[1] * (sequence.ndim - 4)), axis=3)


def _goal_distance(runner: ModelRunner, outputs: Outputs, steps: slice, distance: FrameDistance | None) -> Array:
    if "latents" not in outputs:
        frames = held_after_end(outputs["frames"], outputs)[:, :, :, steps]
        return np.stack(
            [frame_distances(own, goal, distance) for own, goal in zip(frames, runner.goal_image, strict=True)]
        )
    if "frames" not in runner.capabilities.inputs:
        raise WamprobeError(f"model {runner.capabilities.model_id!r} needs the input 'frames' to encode a goal image")
    latents = held_after_end(outputs["latents"], outputs)[:, :, :, steps]
    return length(latents - runner.goal_latent(latents.shape[-1])[:, None, None, None])


def predicted_values(
    runner: ModelRunner, outputs: Outputs, *, every_step: bool = False, distance: FrameDistance | None = None
) -> Array:
    """Values `[B, S, K, steps]`: of the whole branch, or with `every_step` of each prefix where the model tells."""
    values = _values(runner, outputs, slice(None) if every_step else slice(-1, None), distance)
    return np.where(outputs[NON_FINITE][..., None], UNUSABLE, values) if NON_FINITE in outputs else values


def _values(runner: ModelRunner, outputs: Outputs, steps: slice, distance: FrameDistance | None) -> Array:
    task = runner.situations.task
    basis = value_basis(runner.capabilities, task)
    if basis == "scores":
        return outputs["scores"][..., None]
    if basis == "goal":
        return -_goal_distance(runner, outputs, steps, distance)
    if basis == "states" and task.score is not None:
        states = held_after_end(outputs["states"], outputs)[:, :, :, steps]
        return judge(task.score, states, runner.situations.starts.goal).astype(np.float64, copy=False)
    return held_after_end(outputs["rewards"].cumsum(axis=-1), outputs)[..., steps]

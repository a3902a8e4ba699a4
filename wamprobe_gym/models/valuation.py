"""What a model thinks each branch is worth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.choice import UNUSABLE
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.model import Model, ModelCapabilities, require_discount
from wamprobe_gym.core.simulator import Futures
from wamprobe_gym.core.task import StateFunction, TaskSpec, judge
from wamprobe_gym.core.tensors import as_numpy
from wamprobe_gym.models.checks import NON_FINITE
from wamprobe_gym.models.distances import at_all_scales
from wamprobe_gym.models.runner import ModelRunner, Outputs
from wamprobe_gym.models.staged import is_staged

FrameDistance: TypeAlias = Callable[[Array, Array], Array]
"""`(frames[M, h, w, 3], frames[M, h, w, 3]) -> [M]`, on uint8 frames."""
FrameEncoder: TypeAlias = Callable[[Array], Any]
"""`frames[M, h, w, 3] -> [M, ...]`, on uint8 frames."""
Basis: TypeAlias = Literal["scores", "goal", "states", "rewards"]


@dataclass(frozen=True)
class Valuation:
    """How predictions become values, where the model and the task leave that open."""

    distance: FrameDistance | None = None
    discount: float = 1.0  # for each step of the env
    terminal_value: StateFunction | None = None

    def __post_init__(self) -> None:
        require_discount(self.discount)
        if self.terminal_value is not None and not callable(self.terminal_value):
            raise WamprobeError(f"terminal_value must be a function of states and a goal, not {self.terminal_value!r}")

    @property
    def alters_rewards(self) -> bool:
        return self.discount != 1 or self.terminal_value is not None

    def require_used(self, models: Sequence[ModelCapabilities], task: TaskSpec) -> None:
        summing = [each for each in models if value_basis(each, task) == "rewards" and not each.heads]
        if self.alters_rewards and models and not summing:
            raise WamprobeError(
                "discount and terminal_value are for models that are valued by the rewards that they predict, and "
                "none here is: scores come first, and so do states where the task has a score function. A model with "
                "heads has its own discount"
            )
        if self.terminal_value is not None and (blind := [c.model_id for c in summing if "states" not in c.outputs]):
            raise WamprobeError(
                f"terminal_value needs predicted states, which model {blind[0]!r} lacks: have it return scores instead"
            )

    def summed_rewards(self, outputs: Outputs, goal: Array, skip: int = 1) -> Array:
        """`[B, S, K, H]`: the discounted rewards so far, and at the last step the value of going on from there."""
        rewards = outputs["rewards"]
        weights = self.discount ** (skip * np.arange(rewards.shape[-1] + 1.0))
        sums = held_after_end((rewards * weights[:-1]).cumsum(axis=-1), outputs)
        if self.terminal_value is not None:
            goes_on = ~outputs["terminated"][..., -1] if "terminated" in outputs else 1.0
            sums[..., -1] += (
                weights[-1]
                * goes_on
                * judge(self.terminal_value, outputs["states"][..., -1, :], goal, "terminal_value")
            )
        return sums

    def true_returns(self, futures: Futures, task: TaskSpec, goal: Array) -> Array:
        """`[B, K]`, on the scale of a model's values."""
        if task.score is not None or not self.alters_rewards:
            return futures.returns(task, goal)
        return self.summed_rewards(as_outputs(futures), goal)[:, 0, :, -1]


def as_outputs(futures: Futures) -> Outputs:
    return {name: getattr(futures, name)[:, None] for name in ("states", "rewards", "terminated")}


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


def is_valued_by_steps(capabilities: ModelCapabilities, task: TaskSpec) -> bool:
    """Whether a plan is worth its discounted rewards, and what a value head makes of its end, as for an agent."""
    basis = value_basis(capabilities, task)
    return bool(capabilities.heads) and basis != "scores" and ("value" in capabilities.heads or basis == "rewards")


def can_value_plans(capabilities: ModelCapabilities, task: TaskSpec) -> bool:
    return value_basis(capabilities, task) is not None or "value" in capabilities.heads


def values_are_returns(capabilities: ModelCapabilities, task: TaskSpec, scored: bool) -> bool:
    """Whether the values are on the scale of true returns, which are scores if `scored`, else summed rewards."""
    basis = value_basis(capabilities, task)
    return basis == ("states" if scored else "rewards") or (basis == "scores" and capabilities.scores_are_returns)


def unused_in_planning(model: Model, task: TaskSpec) -> set[str]:
    """The outputs that no choice can rest on. States, frames and latents may feed the others, inside the model."""
    basis = value_basis(model.capabilities, task)
    unread = {"rewards"} if basis in ("goal", "states") and not model.capabilities.heads else set()
    return set() if basis is None else {"actions", *unread}


def missing_basis(capabilities: ModelCapabilities) -> str:
    if "states" in capabilities.outputs:
        return "the task has no score function, and the model predicts no rewards or scores"
    return "the model gives no scores, rewards or states, and declares no goal_distance"


def frame_distances(first: Array, second: Array, distance: FrameDistance | None) -> Array:
    """Distances between frames `[..., h, w, 3]` that broadcast together."""
    first, second = np.broadcast_arrays(first, second)
    lead, frame = first.shape[:-3], first.shape[-3:]
    if distance is None:
        return length(at_all_scales(np.subtract(first, second, dtype=np.float32)))
    try:
        values = as_numpy(distance(*(np.array(side).reshape(-1, *frame) for side in (first, second))))
        values = values.astype(float).reshape(lead)
    except WamprobeError:
        raise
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
    if "frames" not in runner.capabilities.inputs and not is_staged(runner.model):
        raise WamprobeError(f"model {runner.capabilities.model_id!r} needs the input 'frames' to encode a goal image")
    latents = held_after_end(outputs["latents"], outputs)[:, :, :, steps]
    return length(latents - runner.goal_latent(latents.shape[-1])[:, None, None, None])


def predicted_values(runner: ModelRunner, outputs: Outputs, valuation: Valuation, *, every_step: bool = False) -> Array:
    """Values `[B, S, K, steps]`: of the whole branch, or with `every_step` of each prefix where the model tells."""
    values = _values(runner, outputs, slice(None) if every_step else slice(-1, None), valuation)
    return np.where(outputs[NON_FINITE][..., None], UNUSABLE, values) if NON_FINITE in outputs else values


def _values(runner: ModelRunner, outputs: Outputs, steps: slice, valuation: Valuation) -> Array:
    task = runner.situations.task
    basis = value_basis(runner.capabilities, task)
    if basis == "scores":
        return outputs["scores"][..., None]
    if basis == "goal":
        return -_goal_distance(runner, outputs, steps, valuation.distance)
    if basis == "states" and task.score is not None:
        states = held_after_end(outputs["states"], outputs)[:, :, :, steps]
        return judge(task.score, states, runner.situations.starts.goal).astype(np.float64, copy=False)
    return valuation.summed_rewards(outputs, runner.situations.starts.goal, runner.capabilities.frame_skip)[..., steps]

"""How a torch model's value for a plan changes with the plan's actions."""

import sys
from functools import partial
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.task import StateFunction, judge
from wamprobe_gym.core.tensors import as_numpy, as_vectors, differentiating, is_tensor, rows_of, stacked
from wamprobe_gym.models.adapters.functions import FunctionModel
from wamprobe_gym.models.checks import CheckedCall
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.models.valuation import is_valued_by_steps, value_basis
from wamprobe_gym.storage.errors import WamprobeError

_NUDGE = 1e-5


def _slopes(function: StateFunction, states: Array, goal: Array) -> Array:
    """Of one of a task's functions, which are NumPy's, at `states[M, ..., D]`."""
    nudges = _NUDGE * np.eye(states.shape[-1])
    up, down = (judge(function, states[..., None, :] + sign * nudges, goal) for sign in (1, -1))
    return np.asarray((up - down) / (2 * _NUDGE))


def _differentiable(runner: ModelRunner) -> FunctionModel:
    model: Any = getattr(runner.model, "on_tensors", runner.model)
    declared = model.capabilities
    if not isinstance(model, FunctionModel) or (declared.goal_distance and "latents" not in declared.outputs):
        raise WamprobeError(
            f"Gradient can't differentiate model {declared.model_id!r}: it needs a torch model of from_step, "
            "from_latent or from_recurrent, whose goal distance, if it has one, is between latents"
        )
    return model


def _worth(runner: ModelRunner, model: FunctionModel, plans: Any, seeds: Array, discount: float) -> Any:
    """`[B × K]`, up to a constant. `plans` is a tensor `[B, K, steps, ...]`."""
    context, memory, task, declared = runner.context, runner.memory, runner.situations.task, model.capabilities
    rows, path = np.arange(len(context)).repeat(plans.shape[1]), []
    node, goal = rows_of(model.root(memory.present, context), rows), context.goal[rows]
    for step, actions in enumerate(plans.flatten(0, 1).unbind(1)):
        node, outputs = model.imagined(node, actions, seeds[rows], np.array(step))
        path.append(outputs)
    future, put = stacked(path, 1), partial(model.placement.put, beside=plans)
    basis, by_steps = value_basis(declared, task), is_valued_by_steps(declared, task)
    if basis == "scores":
        return model.prediction(future, memory, context, plans.shape[1]).scores.flatten()
    if basis == "goal" and not by_steps:
        return -(as_vectors(path[-1]["latents"], 1) - as_vectors(rows_of(memory.goal, rows), 1)).norm(dim=1)
    weights = discount ** (declared.frame_skip * np.arange(len(path) + 1.0))
    weights, worth = np.tile(weights, (len(rows), 1)), 0.0
    if "terminated" in future:
        weights[:, 1:] *= ~np.logical_or.accumulate(as_numpy(future["terminated"]) >= 0.5, axis=1)
    if basis == "states" and task.score is not None and not (by_steps and "rewards" in future):
        states = as_numpy(future["states"]).astype(np.float64)
        slopes = np.zeros_like(states) if task.guidance is None else _slopes(task.guidance, states, goal) / len(path)
        slopes[:, -1] += _slopes(task.score, states[:, -1], goal)
        worth = (future["states"] * put(slopes)).sum((1, 2))
    elif "rewards" in future:
        worth = (future["rewards"] * put(weights[:, :-1])).sum(1)
    if "value" in declared.heads:
        worth = worth + put(weights[:, -1]) * model.head("value", node, {"goal": goal}).flatten()
    return worth


def gradients(runner: ModelRunner, candidates: Array, seeds: Array, discount: float) -> Array:
    """In the shape of `candidates[B, K, H, A]`."""
    model = _differentiable(runner)
    runner = runner if model is runner.model else ModelRunner(model, runner.situations)
    skip, shape = model.capabilities.frame_skip, candidates.shape
    blocks = candidates.reshape(*shape[:2], -1, skip, shape[3]) if skip > 1 else candidates
    if not is_tensor(plans := model.placement.put(blocks, runner.memory.present)):
        raise WamprobeError(f"Gradient needs a torch model, and {model.capabilities.model_id!r} works on NumPy arrays")
    torch, token = sys.modules["torch"], differentiating.set(True)

    def slopes() -> Any:
        with torch.enable_grad():
            return torch.autograd.grad(_worth(runner, model, plans.requires_grad_(), seeds, discount).sum(), plans)[0]

    try:
        found = CheckedCall(model.capabilities, runner.situations.ids).call(slopes)
    finally:
        differentiating.reset(token)
    return np.nan_to_num(as_numpy(found).astype(np.float64), posinf=0.0, neginf=0.0).reshape(shape)

"""How far a model's predictions are from the truth, part by part."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.simulator import Futures
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.task import position_groups, whole_state
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.inputs import inputs_of_futures, inputs_of_present
from wamprobe_gym.models.runner import ModelRunner, inputs_read
from wamprobe_gym.models.staged import encodes_the_past
from wamprobe_gym.models.valuation import unused_in_planning

_BLOWN_UP = 1e30


class Miss(NamedTuple):
    """`[B]` each, summed over the model's steps."""

    error: Array
    motion: Array  # what the error would be if the model predicted no change, and no reward


def _true_latents(runner: ModelRunner, actions: Array, futures: Futures, steps: Array) -> tuple[Array, Array]:
    """Of the present `[B, F]`, and of the futures `[B, steps, F]`."""
    model, now, view = runner.model, runner.situations, view_of(runner.capabilities)
    truth = inputs_of_futures(now, reads := inputs_read(model), view, actions, futures, steps)
    if not encodes_the_past(model):
        return runner.encode(inputs_of_present(now, reads, view), 1), runner.encode(truth, 3)[:, 0]
    return runner.present_latents(), runner.follow(actions, np.zeros(len(now), dtype=int), truth)["latents"][:, 0, 0]


def misses(controller: Controller, now: Situations, actions: Array, futures: Futures) -> dict[str, Miss]:
    """Of `actions[B, 1, H, A]`, which led to `futures`. The parts are groups of the state, or the model's outputs."""
    runner, task, declared = (
        ModelRunner(controller.model, now, allow_non_finite=True),
        now.task,
        controller.model.capabilities,
    )
    skip, draws = declared.frame_skip, controller.samples if declared.stochastic else 1
    steps = np.arange(skip - 1, actions.shape[2], skip)
    outputs = runner.predict(actions, seeding.seeds(seeding.text_keys(now.ids), draws))
    is_running = ~np.c_[np.zeros(len(now), dtype=bool), futures.terminated[:, 0, :-1]][:, steps - skip + 1]
    gaps: dict[str, tuple[Array, Array]] = {}
    if "states" in outputs:
        true, began = futures.states[:, 0, steps], now.starts.state[:, None]
        error = difference(task, outputs["states"][:, :, 0], true[:, None]).mean(axis=1)
        motion = difference(task, true, began)
        groups = {name: task.groups[name] for name in position_groups(task)} or {"state": whole_state(task)}
        gaps = {name: (error[..., list(fields)], motion[..., list(fields)]) for name, fields in groups.items()}
    elif "frames" in outputs:
        view = view_of(declared)
        true = now.frames_of(view, actions, futures.states, steps)[:, 0].astype(np.float32)
        gaps["frames"] = outputs["frames"][:, :, 0].mean(axis=1) - true, true - now.present_frames(view)[:, None]
    elif "latents" in outputs and not declared.heads:  # an agent's latents may be in a code of their own
        began, true = _true_latents(runner, actions, futures, steps)
        gaps["latents"] = outputs["latents"][:, :, 0].mean(axis=1) - true, true - began[:, None]
    if "rewards" in outputs and "rewards" not in unused_in_planning(runner.model, task):
        true = futures.rewards[:, 0].reshape(len(now), -1, skip).sum(axis=-1)
        gaps["rewards"] = outputs["rewards"][:, :, 0].mean(axis=1) - true, true

    def summed(gap: Array) -> Array:
        sizes = length(gap.reshape(*is_running.shape, -1).astype(float))
        return np.asarray((np.nan_to_num(sizes, nan=_BLOWN_UP, posinf=_BLOWN_UP) * is_running).sum(axis=1))

    return {name: Miss(*map(summed, both)) for name, both in gaps.items()}


def wrongness(found: Mapping[str, Miss]) -> Array:
    """For ranking rows: each part's error against that part's usual motion."""
    return np.asarray(sum(each.error / max(each.motion.mean(), 1e-12) for each in found.values()))

"""Asking a model about few enough branches at a time that its latents or frames fit in memory."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from wamprobe_gym.core.arrays import Array, batches, lent, map_nest
from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.model import Encoder
from wamprobe_gym.core.tensors import as_numpy, joined
from wamprobe_gym.models.checks import CheckedCall
from wamprobe_gym.models.frames import frame_shape
from wamprobe_gym.models.privileged import PrivilegedModel
from wamprobe_gym.models.runner import ModelRunner, Outputs, inputs_read
from wamprobe_gym.models.staged import is_staged

_MOST_NUMBERS = 2**24


def _latent_size(runner: ModelRunner) -> int:
    if is_staged(runner.model):
        return runner.model.step_size(runner.memory.present)
    if "latents" not in runner.model.capabilities.outputs:
        return 0
    frames = inputs_read(runner.model) == ("frames",)
    # A model that is valued by its scores may never have had to encode anything.
    with suppress(ModelError):
        if frames and runner.capabilities.goal_distance:
            return len(runner.goal_latent()[0])
        present = map_nest(
            lambda past: lent(past[:1, -1]), runner.context.frames if frames else runner.context.observations
        )
        encode = cast(Encoder, runner.model).encode
        return as_numpy(CheckedCall(runner.capabilities, runner.situations.ids).call(encode, present)).size
    return 0


class Portions:
    """For one decision. Branches are split only where those of a single context are too many."""

    def __init__(self, runner: ModelRunner) -> None:
        self._runner, declared = runner, runner.model.capabilities
        pixels = math.prod(frame_shape(declared)) * ("frames" in declared.outputs)
        self._step_size = (
            0 if runner.portions_itself or isinstance(runner.model, PrivilegedModel) else _latent_size(runner) + pixels
        )

    def ask(self, answer: Callable[[ModelRunner, Array, Array], Outputs], actions: Array, seeds: Array) -> Outputs:
        """`answer(runner, actions[B, K], seeds[B, S])` keeps only what is small, as arrays `[B, S, K, ...]`."""
        (count, branches, horizon), runner = actions.shape[:3], self._runner
        numbers = self._step_size * seeds.shape[1] * (horizon // runner.capabilities.frame_skip)
        if numbers * count * branches <= _MOST_NUMBERS:
            return answer(runner, actions, seeds)
        fitting = max(_MOST_NUMBERS // numbers, 1)
        parts = [
            joined(
                [answer(runner.part(rows), actions[rows, some], seeds[rows]) for some in batches(branches, fitting)], 2
            )
            for rows in batches(count, max(fitting // branches, 1))
        ]
        return dict(joined(parts))

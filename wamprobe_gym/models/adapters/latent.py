"""A world model from an encoder and a predictor of its latents."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, batches, leaves
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Prediction, WAMAdapter
from wamprobe_gym.core.situations import Memory
from wamprobe_gym.core.tensors import Native, copied, joined, map_parts, regrouped, rows_of, stacked
from wamprobe_gym.models.adapters.functions import Function, FunctionModel, checked_rows, declared_by
from wamprobe_gym.models.adapters.placement import Placement, modules_behind
from wamprobe_gym.models.staged import ENCODE_BATCH, ModelInputs


def _during(native: Native, steps: slice | int) -> Native:
    return map_parts(lambda part: part[:, steps], native)


@dataclass(eq=False)
class LatentModel(FunctionModel):
    encoder: Function
    predictor: Function
    rolls_out: bool  # whether the predictor takes all steps at once
    has_time_axis: bool

    def encode_inputs(self, shown: ModelInputs) -> Native:
        parts = []
        for rows in batches(len(next(leaves(shown))[1]), ENCODE_BATCH):
            latents = self._call(self.encoder, *self._inputs(rows_of(shown, rows)))
            parts.append(copied(checked_rows(latents, "encode", rows.stop - rows.start)))
        return joined(parts)

    def take_in(self, context: Context, earlier: Native = None) -> Native:
        shown = regrouped(self._history(context), 2, -1)
        return regrouped(self.encode_inputs(shown), 1, *context.states.shape[:2])

    def _branches(self, memory: Memory, context: Context, actions: Array) -> tuple[Native, Native, Array]:
        """For each branch: its past latents, its past and future actions by the model's steps, and its context."""
        rows, skip = np.arange(len(context)).repeat(actions.shape[1]), self.capabilities.frame_skip
        whole = np.concatenate([context.actions[rows], actions.reshape(len(rows), *actions.shape[2:])], axis=1)
        blocks = whole.reshape(len(rows), -1, skip, *whole.shape[2:]) if skip > 1 else whole
        return rows_of(memory.present, rows), self.placement.put(blocks, memory.present), rows

    def _ahead(self, window: Native, actions: Native, seeds: Array, step: int, steps: int) -> dict[str, Native]:
        """Outputs `[M, steps, ...]` from one call of the predictor, which may edit its arguments or reuse buffers."""
        latents = copied(window if self.has_time_axis else _during(window, 0))
        taken = copied(actions if self.has_time_axis or self.rolls_out else actions[:, 0])
        returned = self._call(self.predictor, latents, taken, *self._noise(seeds, step, window))
        if self.rolls_out:
            return self._named(returned, "rollout", len(seeds), steps)
        return dict(stacked([self._named(returned, "step", len(seeds))], 1))

    def _slid(self, window: Native, newest: Native) -> Native:
        try:
            return _during(joined([window, newest], 1), slice(1, None))
        except Exception as error:
            raise WamprobeError(
                f"its step function returned {self.gives[0]} of shape {_shapes(newest)}; expected {_shapes(window)}"
            ) from error

    def _stepped(self, window: Native, actions: Native, seeds: Array, steps: int, truth: Native = None) -> Native:
        """Step by step, from its own latents; or, given `truth[M, steps]`, from those."""
        history, path = actions.shape[1] - steps + 1, []
        for step in range(steps):
            ahead = self._ahead(window, actions[:, step : step + history], seeds, step, 1)
            path.append(copied(ahead) if self.rolls_out else ahead)
            newest = ahead[self.gives[0]] if truth is None else _during(truth, slice(step, step + 1))
            window = self._slid(window, newest)
        return joined(path, 1)

    def predict_from(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> Prediction:
        window, taken, rows = self._branches(memory, context, actions)
        steps = actions.shape[2] // self.capabilities.frame_skip
        if self.rolls_out:
            future = self._ahead(window, taken, seeds[rows], 0, steps)
        else:
            future = self._stepped(window, taken, seeds[rows], steps)
        return self._prediction(future, memory, context, actions.shape[1])

    def step_on(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> tuple[Prediction, Native]:
        window, taken, _ = self._branches(memory, context, actions)
        ahead = self._ahead(window, taken, seeds, 0, 1)
        return self._prediction(ahead, memory, context, 1), self._slid(window, ahead[self.gives[0]])

    def follow(self, memory: Memory, context: Context, actions: Array, seeds: Array, truth: ModelInputs) -> Prediction:
        window, taken, rows = self._branches(memory, context, actions)
        steps = actions.shape[2] // self.capabilities.frame_skip
        latents = regrouped(self.encode_inputs(regrouped(truth, 3, -1)), 1, len(rows), steps)
        heads = self._stepped(window, taken, seeds[rows], steps, latents) if len(self.gives) > 1 else {}
        return self._prediction(heads | {self.gives[0]: latents}, memory, context, actions.shape[1])


def _shapes(path: Native) -> Native:
    return map_parts(lambda part: [len(part), *part.shape[2:]], path)


def from_latent(
    encode: Function,
    step: Function | None = None,
    model_id: str = "model",
    *,
    rollout: Function | None = None,
    inputs: Iterable[str] = ("observations",),
    outputs: Iterable[str] = ("latents",),
    score: Function | None = None,
    device: Any = None,
    **declared: Any,
) -> WAMAdapter:
    """Make a model that encodes the present, and predicts in latents: a JEPA, DINO-WM or TD-MPC.

    Latents are arrays or tensors `[M, ...]`, or a dict or tuple of them. With `frame_skip=s`, each action below is
    a block `[s, A]`.

    Args:
        encode: `encode(observations[M, ...]) -> latents[M, ...]`, with one argument for each of `inputs`.
        step: `step(latents[M, ...], actions[M, A]) -> latents[M, ...]`. With `history=T`, it gets the last T latents
            `[M, T, ...]` and the action taken at each, `[M, T, A]`.
        model_id: The model's name in tables.
        rollout: In place of `step`: `rollout(latents[M, ...], actions[M, H, A]) -> latents[M, H, ...]`. With
            `history=T`, it gets `[M, T, ...]`, and the T − 1 past actions before the others.
        inputs: Any of `"observations"`, `"frames"` and `"states"`.
        outputs: What `step` or `rollout` returns, if that is a tuple: `"latents"`, and then any of `"rewards"`,
            `"terminated"`, `"states"` and `"frames"`.
        score: `score(future, goal) -> [M]`, higher is better. `future` is a `Prediction` of the outputs, each
            `[M, H, ...]`. `goal` is the encoded goal if `goal_distance=True`, and otherwise the task's goal vector.
        device: A torch device, or a module whose device and precision to take. Arguments then come as tensors. It
            isn't needed where one of the functions is a module, or a method of one.
        **declared: Other fields of `ModelCapabilities`, such as `history`, `frame_skip`, `image_size`, `frame_format`
            and `goal_distance`. With `stochastic=True`, `step` or `rollout` also takes `seeds[M]`, as in `from_step`.
    """
    if (step is None) == (rollout is None):
        raise WamprobeError("from_latent needs either step or rollout")
    given = {"encode": encode} | {
        name: each for name, each in (("step", step), ("rollout", rollout), ("score", score)) if each is not None
    }
    capabilities, reads, gives = declared_by(model_id, inputs, outputs, given, declared)
    if gives[0] != "latents":
        raise WamprobeError(f"outputs must begin with 'latents', not {gives[0]!r}")
    placement = Placement.of(device, modules_behind(given.values()))
    return LatentModel(
        replace(capabilities, history=capabilities.history or 1),
        reads,
        gives,
        placement,
        score,
        encode,
        given["rollout" if step is None else "step"],
        rolls_out=step is None,
        has_time_axis=capabilities.history is not None,
    )

"""How a model of an encoder and a predictor is asked."""

from dataclasses import dataclass

import numpy as np

from wamprobe_gym.core.arrays import Array, batches, leaves
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Prediction
from wamprobe_gym.core.situations import Memory
from wamprobe_gym.core.tensors import Native, copied, joined, map_parts, regrouped, rows_of, stacked
from wamprobe_gym.models.adapters.functions import Function, FunctionModel, checked_rows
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

    def _ahead(self, window: Native, actions: Native, seeds: Array, step: int | Array, steps: int) -> dict[str, Native]:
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
        return self.prediction(future, memory, context, actions.shape[1])

    def step_on(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> tuple[Prediction, Native]:
        window, taken, _ = self._branches(memory, context, actions)
        ahead = self._ahead(window, taken, seeds, 0, 1)
        return self.prediction(ahead, memory, context, 1), self._slid(window, ahead[self.gives[0]])

    def root(self, present: Native, context: Context) -> Native:
        past, skip = context.actions, self.capabilities.frame_skip
        blocks = past.reshape(len(past), past.shape[1] // skip, skip, *past.shape[2:]) if skip > 1 else past
        return present, self.placement.put(blocks, present)

    def _taken(self, node: Native, actions: Native) -> Native:
        return joined([node[1], self.placement.put(actions[:, None], node[0])], 1)

    def imagined(self, node: Native, actions: Native, seeds: Array, depth: Array) -> tuple[Native, dict[str, Native]]:
        ahead = self._ahead(node[0], taken := self._taken(node, actions), seeds, depth, 1)
        return (self._slid(node[0], ahead[self.gives[0]]), taken[:, 1:]), _during(ahead, 0)

    def stepped_once(self, latents: Native, actions: Native, seeds: Array, depth: Array) -> dict[str, Native]:
        """For a predictor that looks at no earlier latents."""
        window = stacked([latents], 1)
        return dict(_during(self._ahead(window, self.placement.put(actions[:, None], window), seeds, depth, 1), 0))

    def observed(self, node: Native, actions: Array, shown: ModelInputs) -> Native:
        newest = stacked([self.encode_inputs(shown)], 1)
        return self._slid(node[0], newest), self._taken(node, actions)[:, 1:]

    def latents_of(self, node: Native) -> Native:
        return _during(node[0], -1)

    def follow(self, memory: Memory, context: Context, actions: Array, seeds: Array, truth: ModelInputs) -> Prediction:
        window, taken, rows = self._branches(memory, context, actions)
        steps = actions.shape[2] // self.capabilities.frame_skip
        latents = regrouped(self.encode_inputs(regrouped(truth, 3, -1)), 1, len(rows), steps)
        heads = self._stepped(window, taken, seeds[rows], steps, latents) if len(self.gives) > 1 else {}
        return self.prediction(heads | {self.gives[0]: latents}, memory, context, actions.shape[1])


def _shapes(path: Native) -> Native:
    return map_parts(lambda part: [len(part), *part.shape[2:]], path)

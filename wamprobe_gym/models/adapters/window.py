"""A latent model whose encoder reads a window of the past, as MuZero's does."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, map_nest
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import Prediction
from wamprobe_gym.core.situations import Memory
from wamprobe_gym.core.tensors import Native, as_vectors, map_parts, regrouped, rows_of, stacked
from wamprobe_gym.models.adapters.functions import FunctionModel
from wamprobe_gym.models.adapters.latent_model import LatentModel
from wamprobe_gym.models.staged import ModelInputs
from wamprobe_gym.storage.errors import WamprobeError


@dataclass(eq=False)
class WindowModel(FunctionModel):
    """Its present is the latents of the newest window. `predicting` takes it from there, one latent at a time."""

    predicting: LatentModel
    arguments: tuple[str, ...]  # of the encoder, in order
    encodes_the_past = True

    @classmethod
    def of(cls, model: LatentModel, arguments: tuple[str, ...]) -> "WindowModel":
        declared = model.capabilities
        if declared.frame_skip > 1:
            raise WamprobeError("an encoder that reads actions has no frame_skip: repeat actions in a wrapper")
        if declared.goal_distance:
            raise WamprobeError("a goal has no past for this encoder to read: give a score, rewards or a value")
        # One entry more, for the action that led to the oldest.
        longer = replace(declared, history=(declared.history or 1) + 1)
        shared = model.reads, model.gives, model.placement, model.score, model.heads
        return cls(longer, *shared, replace(model, has_time_axis=False), arguments)

    def _window(self, context: Context) -> ModelInputs:
        return dict(map_nest(lambda past: past[:, 1:], self._history(context))) | {"actions": context.actions}

    def _encoded(self, window: ModelInputs) -> Native:
        return replace(self.predicting, reads=self.arguments).encode_inputs(window)

    def take_in(self, context: Context, earlier: Native = None) -> Native:
        return self._encoded(self._window(context))

    def present_latents(self, present: Native) -> Any:
        return as_vectors(present, 1)

    def _newest(self, memory: Memory, context: Context) -> tuple[Memory, Context]:
        return memory._replace(present=stacked([memory.present], 1)), replace(context, actions=context.actions[:, :0])

    def predict_from(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> Prediction:
        return self.predicting.predict_from(*self._newest(memory, context), actions, seeds)

    def step_on(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> tuple[Prediction, Native]:
        prediction, latents = self.predicting.step_on(*self._newest(memory, context), actions, seeds)
        return prediction, map_parts(lambda part: part[:, 0], latents)

    def follow(self, memory: Memory, context: Context, actions: Array, seeds: Array, truth: ModelInputs) -> Prediction:
        rows = np.arange(len(context)).repeat(actions.shape[1])
        node, (taken, seen), path = (
            rows_of(self.root(memory.present, context), rows),
            regrouped((actions, truth), 2, -1),
            [],
        )
        for step in range(actions.shape[2]):
            outputs = self.imagined(node, taken[:, step], seeds[rows], np.array(step))[1]
            node = self.observed(node, taken[:, step], map_nest(lambda each, at=step: each[:, at], seen))
            path.append(outputs | {"latents": node[0]})
        return self.prediction(stacked(path, 1), memory, context, actions.shape[1])

    def root(self, present: Native, context: Context) -> Native:
        return present, self._window(context)

    def imagined(self, node: Native, actions: Native, seeds: Array, depth: Array) -> tuple[Native, dict[str, Native]]:
        outputs = self.predicting.stepped_once(node[0], actions, seeds, depth)
        return (outputs["latents"], node[1]), outputs

    def observed(self, node: Native, actions: Array, shown: ModelInputs) -> Native:
        window = map_nest(
            lambda past, new: np.concatenate([past[:, 1:], new[:, None]], axis=1), node[1], shown | {"actions": actions}
        )
        return self._encoded(window), window

    def latents_of(self, node: Native) -> Native:
        return node[0]

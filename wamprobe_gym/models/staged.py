"""The private protocol of models that take in the present once, and are then asked about many futures."""

import math
from abc import ABC, abstractmethod
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from wamprobe_gym.core.arrays import Array, Nest
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model, ModelCapabilities, Prediction
from wamprobe_gym.core.situations import Memory
from wamprobe_gym.core.tensors import Native, as_vectors, parts_of

ENCODE_BATCH = 256
ModelInputs: TypeAlias = dict[str, Nest]
"""What a model reads of some situations: their "frames", "observations" or "states", with the same leading axes."""


class StagedModel(ABC):
    capabilities: ModelCapabilities
    reads: tuple[str, ...]  # the entries of a `ModelInputs` that it needs
    has_stages = True
    can_follow = True
    steps_on = False
    is_recurrent = False
    encodes_the_past = False  # so that one observation alone has no latents
    needs_whole_episode = False

    @abstractmethod
    def take_in(self, context: Context, earlier: Native = None) -> Native:
        """The present, with a row for each context. A recurrent model goes on from `earlier`, at the oldest entry."""

    @abstractmethod
    def predict_from(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> Prediction: ...

    @abstractmethod
    def follow(self, memory: Memory, context: Context, actions: Array, seeds: Array, truth: ModelInputs) -> Prediction:
        """What it would give if it foresaw `truth[B, K, steps]`: its encodings of that, and its heads' view of them."""

    def step_on(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> tuple[Prediction, Native]:
        """One of its steps under `actions[B, 1, skip]`, and the present that it goes on from. See `steps_on`."""
        raise NotImplementedError

    def step_size(self, present: Native) -> int:
        """About how many numbers it keeps for one step of one branch."""
        return sum(math.prod(part.shape[1 if self.encodes_the_past else 2 :]) for part in parts_of(present))

    def encode_inputs(self, shown: ModelInputs) -> Native:
        """The latents of `shown[M]`, where those don't depend on the past."""
        raise WamprobeError("latents that depend on the past can't be had through another model or a server")

    def present_latents(self, present: Native) -> Any:
        """`[B, F]`, of a model that `encodes_the_past`."""
        raise NotImplementedError

    def encode(self, inputs: Nest) -> Any:
        if len(self.reads) > 1:
            raise WamprobeError(f"it encodes {' and '.join(self.reads)}, and another model or a server passes only one")
        return self.flat_encoding({self.reads[0]: inputs})

    def flat_encoding(self, shown: ModelInputs) -> Any:
        return as_vectors(self.encode_inputs(shown), 1)

    @property
    def encodes_goal(self) -> bool:
        return self.capabilities.goal_distance and "latents" in self.capabilities.outputs

    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        """Both stages at once, for a server or a user who calls it."""
        goal = None
        if self.encodes_goal and "scores" in self.capabilities.outputs:
            if self.reads != ("frames",):
                raise WamprobeError("its score needs more of the goal than a Context holds: give it to a study itself")
            goal = self.encode_inputs({"frames": context.goal_image})
        memory = Memory(self.take_in(context), goal, context.elapsed)
        return self.predict_from(memory, context, np.asarray(actions), np.asarray(seeds))


def is_staged(model: Model) -> TypeGuard[StagedModel]:
    """One whose `predict_future` was replaced is asked through that."""
    is_intact = getattr(getattr(model, "predict_future", None), "__func__", None) is StagedModel.predict_future
    return isinstance(model, StagedModel) and model.has_stages and is_intact


def can_follow(model: Model) -> TypeGuard[StagedModel]:
    return is_staged(model) and model.can_follow


def encodes_the_past(model: Model) -> TypeGuard[StagedModel]:
    return is_staged(model) and model.encodes_the_past


def is_recurrent(model: Model) -> TypeGuard[StagedModel]:
    return is_staged(model) and model.is_recurrent

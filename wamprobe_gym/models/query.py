"""Asking a model about a scene: in its batches, with its inputs, checked, and through the cache."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from wamprobe_gym.core.actions import action_shape, checked_actions
from wamprobe_gym.core.arrays import (
    Array,
    Nest,
    Rows,
    batches,
    concatenate_nests,
    leaves,
    map_nest,
    sealed_copy,
    stack_nests,
)
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.models.checks import Answer, require_divisible
from wamprobe_gym.models.frames import to_model, view_of
from wamprobe_gym.models.privileged import PrivilegedModel
from wamprobe_gym.storage.cache import Cache, cache_key
from wamprobe_gym.storage.packing import NotPlainData

Outputs: TypeAlias = dict[str, Array]
"""A model's declared outputs by name, each `[B, S samples, K, ...]`; frames as channels-last uint8."""

# A batch is what an interruption loses, so a cached model with no batch size of its own gets a modest one.
_CACHED_BATCH = 32
_ENCODE_BATCH = 256


def model_key(capabilities: ModelCapabilities) -> str:
    """All that a model declares which can change its answers."""
    declared = asdict(replace(capabilities, batch_size=None, settings=dict(sorted(capabilities.settings.items()))))
    try:
        return cache_key(declared)
    except NotPlainData as error:
        raise WamprobeError(
            f"the settings of model {capabilities.model_id!r} must be plain data, not {error}"
        ) from error


def warn_if_uncached(models: Sequence[Any]) -> None:
    for capabilities in (model.capabilities for model in models if not isinstance(model, PrivilegedModel)):
        if capabilities.revision is not None:
            continue
        warnings.warn(
            f"model {capabilities.model_id!r} declares no revision, so its results are not cached",
            stacklevel=4,
        )


def uses_frames(capabilities: ModelCapabilities) -> bool:
    return capabilities.goal_distance or bool({"frames", "goal_image"} & {*capabilities.inputs, *capabilities.outputs})


class Query:
    """`salt[B]` joins the cache key of each context, for answers that depend on more than the model's inputs."""

    def __init__(self, model: Any, scene: Scene, cache: Cache | None = None, salt: Array | None = None) -> None:
        self.model, self.scene, self._salt = model, scene, salt
        self.capabilities: ModelCapabilities = model.capabilities
        self._cache = cache if self.capabilities.revision is not None else None
        self._goal_latent: Array | None = None
        self.action_timings: list[Timing] = []  # of `predict_action`

    def goal_latent(self, size: int) -> Array:
        if self._goal_latent is None:
            self._goal_latent = self.encode(self.goal_image, 1, size)
        return self._goal_latent

    @cached_property
    def goal_image(self) -> Array:
        return self.scene.goal_image(view_of(self.capabilities))

    @cached_property
    def context(self) -> Context:
        wanted, scene = self.capabilities, self.scene
        context = scene.context(wanted.history, wanted.frame_skip)
        images: dict[str, Any] = {}
        if "frames" in wanted.inputs:
            window = scene.starts.window(context.states.shape[1], wanted.frame_skip)
            images["frames"] = to_model(scene.history_frames(view_of(wanted), window), wanted.frame_format)
        if "goal_image" in wanted.inputs:
            images["goal_image"] = to_model(self.goal_image, wanted.frame_format)
        return replace(context, **images) if images else context

    def _is_all(self, rows: Rows) -> bool:
        return isinstance(rows, slice) and rows == slice(0, len(self.scene))

    def _context_at(self, rows: Rows) -> Context:
        return self.context if self._is_all(rows) else self.context[rows]

    def _answered(self, ask: Callable[[Rows], Outputs], *question: Array) -> Outputs:
        """`ask` in batches. With a cache, only about rows that it lacks; `question` has a row for each context."""
        count, cache = len(self.scene), self._cache
        if cache is None:
            parts = [ask(rows) for rows in batches(count, self.capabilities.batch_size or count)]
            return parts[0] if len(parts) == 1 else dict(concatenate_nests(parts))
        inputs = [*(array for _, array in leaves((vars(self.context), self._salt))), *question]
        prefix = model_key(self.capabilities), list(self.scene.task.fields)
        keys = [cache_key("answer", prefix, [array[row : row + 1] for array in inputs]) for row in range(count)]
        answers = [cache.get(key) for key in keys]
        missing = np.flatnonzero([answer is None for answer in answers])
        for part in batches(len(missing), self.capabilities.batch_size or _CACHED_BATCH):
            fresh = ask(missing[part])
            for position, row in enumerate(missing[part]):
                answers[row] = {name: array[position] for name, array in fresh.items()}
                cache.put(keys[row], answers[row])
        return dict(stack_nests(answers))

    def predict(self, actions: Array, seeds: Array) -> Outputs:
        """The futures of `actions[B, K, H, A]`, sampled once for each column of `seeds[B, S]`."""
        _, branches, horizon = actions.shape[:3]
        require_divisible(self.capabilities, horizon)
        shape = branches, horizon // self.capabilities.frame_skip, len(self.scene.task.fields)

        def ask(rows: Rows) -> Outputs:
            answer = Answer(self.capabilities, self.scene.ids[rows])
            if isinstance(self.model, PrivilegedModel):
                predictions = self.model.imagine(self.scene[rows], actions[rows], seeds[rows])
            else:
                context, own = self._context_at(rows), sealed_copy(actions if self._is_all(rows) else actions[rows])
                predictions = (
                    answer.call(self.model.predict_future, context, own, seeds=sealed_copy(column))
                    for column in seeds[rows].T
                )
            samples = [answer.prediction(prediction, *shape) for prediction in predictions]
            if len(samples) == 1:
                return {name: array[:, None] for name, array in samples[0].items()}
            return dict(stack_nests(samples, axis=1))

        return self._answered(ask, actions, seeds)

    def act(self, seeds: Array) -> Array:
        """An action chunk `[B, H, A]` for each of `seeds[B]`."""
        space = self.scene.action_space

        def ask(rows: Rows) -> Outputs:
            answer = Answer(self.capabilities, self.scene.ids[rows])
            context, began = self._context_at(rows), time.perf_counter()
            chunk = answer.call(self.model.predict_action, context, seeds=sealed_copy(seeds[rows]))
            self.action_timings.append(Timing(time.perf_counter() - began, len(context)))
            chunk = answer.array("actions", chunk, (len(seeds[rows]), None, *action_shape(space)))
            return {"actions": answer.call(checked_actions, chunk, space, "BH")}

        return self._answered(ask, seeds)["actions"]

    def encode(self, inputs: Nest, axes: int, size: int) -> Array:
        """Latents `[..., size]` of frames or observations whose first `axes` axes are a batch."""
        lead = next(leaves(inputs))[1].shape[:axes]
        flat = map_nest(lambda array: array.reshape(-1, *array.shape[axes:]), inputs)
        answer, parts = Answer(self.capabilities, self.scene.ids), []
        for rows in batches(int(np.prod(lead)), _ENCODE_BATCH):
            part = map_nest(lambda array, rows=rows: array[rows], flat)
            if "frames" in self.capabilities.inputs:
                part = to_model(part, self.capabilities.frame_format)
            count = rows.stop - rows.start
            encoded = answer.call(self.model.encode, map_nest(sealed_copy, part))
            latents = answer.array("encodings", encoded, (count,), open_ended=True).reshape(count, -1)
            if latents.shape[1] != size:
                raise answer.error(f"encodes to {latents.shape[1]} numbers, but predicts latents of {size}")
            parts.append(latents.astype(np.float64))
        return np.concatenate(parts).reshape(*lead, size)

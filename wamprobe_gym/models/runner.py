"""Asking a model about a scene: in its batches, with its inputs, checked, and through the cache."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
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
    lent,
    map_nest,
    seal,
    stack_nests,
)
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import ModelError, WamprobeError
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.models.checks import CheckedCall, require_divisible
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


def unrepeatable_warning(model_id: str) -> str:
    return (
        f"model {model_id!r} is declared deterministic, but answered one query in two ways, so its noise can pass "
        "for a response: turn off its dropout or other noise, or declare stochastic=True and draw the noise from seeds"
    )


def warn_of_unrepeatable(model_id: str) -> None:
    warnings.warn(unrepeatable_warning(model_id), stacklevel=4)


def _agree(first: Outputs, second: Outputs) -> bool:
    """Up to the rounding in which two runs on a GPU differ."""
    return all(
        ours.shape == second[name].shape
        and np.allclose(ours, second[name], rtol=1e-4, atol=1 if name == "frames" else 1e-6)
        for name, ours in first.items()
    )


class ModelRunner:
    """`salt[B]` joins the cache key of each context, for answers that depend on more than the model's inputs.

    A model that is declared deterministic is asked its first question again, for up to `recheck` contexts.
    """

    def __init__(
        self,
        model: Any,
        situations: Situations,
        cache: Cache | None = None,
        salt: Array | None = None,
        *,
        allow_non_finite: bool = False,
        recheck: int = 0,
    ) -> None:
        self.model, self.situations, self._salt = model, situations, salt
        self.capabilities: ModelCapabilities = model.capabilities
        self._cache = cache if self.capabilities.revision is not None else None
        self._goal_latent: Array | None = None
        self._allow_non_finite = allow_non_finite
        is_ours = isinstance(model, PrivilegedModel) or getattr(model, "is_baseline", False)
        self._recheck = 0 if self.capabilities.stochastic or is_ours else recheck
        self.unrepeatable, self.recheck_seconds = False, 0.0
        self.action_timings: list[Timing] = []  # of `predict_action`

    def as_input(self, frames: Array) -> Array:
        return to_model(frames, self.capabilities.frame_format)

    def goal_latent(self, size: int) -> Array:
        if self._goal_latent is None:
            self._goal_latent = self.encode(self.goal_image, 1, size)
        return self._goal_latent

    @cached_property
    def goal_image(self) -> Array:
        return self.situations.goal_image(view_of(self.capabilities))

    @cached_property
    def context(self) -> Context:
        wanted, situations = self.capabilities, self.situations
        context = situations.context(wanted.history, wanted.frame_skip)
        images: dict[str, Any] = {}
        if "frames" in wanted.inputs:
            window = situations.starts.window(context.states.shape[1], wanted.frame_skip)
            images["frames"] = self.as_input(situations.history_frames(view_of(wanted), window))
        if "goal_image" in wanted.inputs:
            images["goal_image"] = self.as_input(self.goal_image)
        return replace(context, **images) if images else context

    def _fresh(self, ask: Callable[[Rows, int], Outputs], rows: Rows) -> Outputs:
        answer = ask(rows, 0)
        if self._recheck:
            count, self._recheck, began, timings = self._recheck, 0, time.perf_counter(), len(self.action_timings)
            first, some = (
                {name: array[:count] for name, array in answer.items()},
                np.arange(len(self.situations))[rows][:count],
            )
            # A model that takes only full batches gives no evidence. One that rounds by its batch needs a third try.
            with suppress(ModelError):
                self.unrepeatable = not (_agree(first, again := ask(some, 1)) or _agree(again, ask(some, 2)))
            self.recheck_seconds = time.perf_counter() - began
            del self.action_timings[timings:]
        return answer

    def _answered(self, ask: Callable[[Rows, int], Outputs], *question: Array) -> Outputs:
        """`ask(rows, shift of the seeds)` in batches, and with a cache only about the rows that it lacks.

        `question` has a row for each context.
        """
        count, cache = len(self.situations), self._cache
        if cache is None:
            parts = [self._fresh(ask, rows) for rows in batches(count, self.capabilities.batch_size or count)]
            return parts[0] if len(parts) == 1 else dict(concatenate_nests(parts))
        inputs = [*(array for _, array in leaves((vars(self.context), self._salt))), *question]
        prefix = model_key(self.capabilities), list(self.situations.task.fields), self._allow_non_finite
        keys = [cache_key("answer", prefix, [array[row : row + 1] for array in inputs]) for row in range(count)]
        answers = [cache.get(key) for key in keys]
        missing = np.flatnonzero([answer is None for answer in answers])
        for part in batches(len(missing), self.capabilities.batch_size or _CACHED_BATCH):
            fresh = self._fresh(ask, missing[part])
            for position, row in enumerate(missing[part]):
                answers[row] = {name: array[position] for name, array in fresh.items()}
                cache.put(keys[row], answers[row])
        return dict(stack_nests(answers))

    def predict(self, actions: Array, seeds: Array) -> Outputs:
        """The futures of `actions[B, K, H, A]`, sampled once for each column of `seeds[B, S]`."""
        _, branches, horizon = actions.shape[:3]
        require_divisible(self.capabilities, horizon)
        shape = branches, horizon // self.capabilities.frame_skip, len(self.situations.task.fields)

        def ask(rows: Rows, shift: int) -> Outputs:
            answer = CheckedCall(self.capabilities, self.situations.ids[rows])
            if isinstance(self.model, PrivilegedModel):
                predictions = self.model.imagine(self.situations[rows], actions[rows], seeds[rows])
            else:
                predictions = (
                    answer.call(
                        self.model.predict_future, self.context[rows], lent(actions[rows]), seeds=seal(column ^ shift)
                    )
                    for column in seeds[rows].T
                )
            samples = [answer.prediction(each, *shape, allow_non_finite=self._allow_non_finite) for each in predictions]
            if len(samples) == 1:
                return {name: array[:, None] for name, array in samples[0].items()}
            return dict(stack_nests(samples, axis=1))

        return self._answered(ask, actions, seeds)

    def act(self, seeds: Array) -> Array:
        """An action chunk `[B, H, A]` for each of `seeds[B]`."""
        space = self.situations.action_space

        def ask(rows: Rows, shift: int) -> Outputs:
            answer = CheckedCall(self.capabilities, self.situations.ids[rows])
            context, began = self.context[rows], time.perf_counter()
            chunk = answer.call(self.model.predict_action, context, seeds=lent(seeds[rows]))
            self.action_timings.append(Timing(time.perf_counter() - began, len(context)))
            chunk = answer.array("actions", chunk, (len(seeds[rows]), None, *action_shape(space)))
            return {"actions": answer.call(checked_actions, chunk, space, "BH").copy()}

        return self._answered(ask, seeds)["actions"]

    def encode(self, inputs: Nest, axes: int, size: int | None = None) -> Array:
        """Latents `[..., size]` of frames or observations whose first `axes` axes are a batch."""
        lead = next(leaves(inputs))[1].shape[:axes]
        flat = map_nest(lambda array: array.reshape(-1, *array.shape[axes:]), inputs)
        answer, parts = CheckedCall(self.capabilities, self.situations.ids), []
        for rows in batches(int(np.prod(lead)), _ENCODE_BATCH):
            part = map_nest(lambda array, rows=rows: array[rows], flat)
            if "frames" in self.capabilities.inputs:
                part = self.as_input(part)
            count = rows.stop - rows.start
            encoded = answer.call(self.model.encode, map_nest(lent, part))
            latents = answer.array("encodings", encoded, (count,), open_ended=True).reshape(count, -1)
            if size not in (None, latents.shape[1]):
                raise answer.error(f"encodes to {latents.shape[1]} numbers, but predicts latents of {size}")
            parts.append(latents.astype(np.float64))
        return np.concatenate(parts).reshape(*lead, -1)

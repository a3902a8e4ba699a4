"""Asking a model about a scene: in its batches, with its inputs, checked, and through the cache."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, TypeAlias, cast

import numpy as np

from wamprobe_gym.core.actions import action_shape, checked_actions
from wamprobe_gym.core.arrays import (
    Array,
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
from wamprobe_gym.core.model import ActionPredictorAdapter, Encoder, Model, ModelCapabilities, Prediction, WAMAdapter
from wamprobe_gym.core.situations import Memory, Situations
from wamprobe_gym.core.tensors import Native, as_vectors, joined, regrouped, rows_of
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.core.watch import heartbeat
from wamprobe_gym.models.checks import CheckedCall, is_baseline, require_divisible
from wamprobe_gym.models.frames import to_model, view_of
from wamprobe_gym.models.inputs import inputs_of_goal
from wamprobe_gym.models.privileged import PrivilegedModel
from wamprobe_gym.models.repeating import agree
from wamprobe_gym.models.staged import ENCODE_BATCH, ModelInputs, StagedModel, is_recurrent, is_staged
from wamprobe_gym.models.witnesses import ModelCache, Question
from wamprobe_gym.storage.cache import cache_key

Outputs: TypeAlias = dict[str, Array]
"""A model's declared outputs by name, each `[B, S samples, K, ...]`; frames as channels-last uint8."""

# A batch is what an interruption loses, so a cached model with no batch size of its own gets a modest one.
_CACHED_BATCH = 32


def uses_frames(capabilities: ModelCapabilities) -> bool:
    return bool({"frames", "goal_image"} & {*capabilities.inputs, *capabilities.outputs})


def inputs_read(model: Model) -> tuple[str, ...]:
    """What its encoder takes."""
    if is_staged(model):
        return model.reads
    return ("frames",) if "frames" in model.capabilities.inputs else ("observations",)


class ModelRunner:
    """`salt[B]` joins the cache key of each context, for answers that depend on more than the model's inputs.

    A model that is declared deterministic is asked its first question again, for up to `recheck` contexts. In
    `planning`, outputs that no value rests on may be left out. Where whole episodes are cached and not answers,
    the model's cache is given as `witnessed`.
    """

    portions_itself = False

    def __init__(
        self,
        model: Model,
        situations: Situations,
        cache: ModelCache | None = None,
        salt: Array | None = None,
        *,
        allow_non_finite: bool = False,
        recheck: int = 0,
        planning: bool = False,
        witnessed: ModelCache | None = None,
    ) -> None:
        self.model, self.situations, self._salt = model, situations, salt
        self.capabilities: ModelCapabilities = model.capabilities
        self._cache, self._witnessed = cache, cache or witnessed
        self._goal_latent: Array | None = None
        self._encodes_goal = is_staged(model) and model.encodes_goal
        self.allow_non_finite, self._planning = allow_non_finite, planning
        self._parts: dict[tuple[int, int], Self] = {}
        is_ours = isinstance(model, PrivilegedModel) or is_baseline(model)
        self._recheck = 0 if self.capabilities.stochastic or is_ours else recheck
        self.unrepeatable, self.recheck_seconds = False, 0.0
        self.action_timings: list[Timing] = []  # of `predict_action`

    @property
    def _staged(self) -> StagedModel:
        return cast(StagedModel, self.model)

    def as_input(self, frames: Array) -> Array:
        return to_model(frames, self.capabilities.frame_format)

    def as_fed(self, actions: Array) -> Array:
        return actions

    def goal_latent(self, size: int | None = None) -> Array:
        if self._goal_latent is None:
            if is_staged(self.model):
                self._goal_latent = self._latents(as_vectors(self.memory.goal, 1), len(self.situations))
            else:
                self._goal_latent = self.encode({"frames": self.goal_image}, 1)
        return self._of_size(self._goal_latent, size)

    @cached_property
    def goal_image(self) -> Array:
        return self.situations.goal_image(view_of(self.capabilities))

    def _unseen(self) -> int:
        """The entries of history that bring a belief up to date: from the last that it took in, or from the start."""
        starts, earlier = self.situations.starts, self.situations.memory
        if earlier is not None:
            return int((starts.elapsed - earlier.elapsed).max()) + 1
        entries, held = int(starts.elapsed.max()) + 1, starts.states.shape[1]
        if not self._staged.needs_whole_episode:
            return min(entries, self.capabilities.history or entries)
        if entries > held:
            raise WamprobeError(
                f"model {self.capabilities.model_id!r} takes in whole episodes, but the log holds only {held} of the "
                f"{entries} observations up to one context: give evaluate the env id, or record with a history= past "
                f"the latest context, or begin its beliefs later with from_recurrent(history={held})"
            )
        return entries

    @cached_property
    def context(self) -> Context:
        wanted, situations = self.capabilities, self.situations
        context = situations.context(self._unseen() if is_recurrent(self.model) else wanted.history, wanted.frame_skip)
        images: dict[str, Any] = {}
        if "frames" in wanted.inputs:
            window = situations.starts.window(context.states.shape[1], wanted.frame_skip)
            images["frames"] = self.as_input(situations.history_frames(view_of(wanted), window))
        if "goal_image" in wanted.inputs:
            images["goal_image"] = self.as_input(self.goal_image)
        return replace(context, **images) if images else context

    def as_read(self, shown: ModelInputs) -> ModelInputs:
        return {name: self.as_input(part) if name == "frames" else part for name, part in shown.items()}

    def _taken_in(self, rows: Rows) -> Native:
        earlier = rows_of(self.situations.memory.present, rows) if self.situations.memory else None
        answer = CheckedCall(self.capabilities, self.situations.ids[rows])
        return answer.call(self._staged.take_in, self.context[rows], earlier if self._staged.is_recurrent else None)

    def _goal_inputs(self) -> ModelInputs:
        shown = inputs_of_goal(self.situations, self._staged.reads, view_of(self.capabilities))
        return self.as_read(shown | ({"frames": self.goal_image} if "frames" in self._staged.reads else {}))

    def _witness(self, rows: Rows, answer: Any, **arrays: Array) -> None:
        # A belief can't be stored, so such a model is asked anew, as if its episode had begun with the context.
        is_anew = is_recurrent(self.model) and self.situations.memory is not None

        def question(some: Array) -> Question:
            chosen = np.arange(len(self.situations))[rows][some]
            context = self.context[chosen]
            if is_anew:
                context = replace(context, elapsed=context.elapsed.clip(max=context.states.shape[1] - 1))
            asked = {"context": vars(context), **rows_of(arrays, some)}
            has_goal = "actions" in arrays and self._encodes_goal
            return asked | ({"goal": rows_of(self._goal_inputs(), chosen)} if has_goal else {})

        if self._witnessed is not None:
            self._witnessed.witness(self.model, self.situations.ids[rows], question, None if is_anew else answer)

    def witness_heads(self, actions: Array) -> None:
        """An agent's own questions start from latents, which can't be stored. So it is asked a plain one."""
        self._witness(slice(None), None, actions=actions[:, :2], seeds=np.zeros(len(actions), dtype=int))

    @cached_property
    def memory(self) -> Memory:
        """A staged model takes in the present and the goal here, once."""
        situations, count, goal = self.situations, len(self.situations), None
        if situations.memory is not None and np.array_equal(situations.memory.elapsed, situations.starts.elapsed):
            return situations.memory
        if self._staged.encodes_goal:
            goal = CheckedCall(self.capabilities, situations.ids).call(self._staged.encode_inputs, self._goal_inputs())
        present = [self._taken_in(rows) for rows in batches(count, self.capabilities.batch_size or count)]
        return Memory(joined(present), goal, situations.starts.elapsed)

    @property
    def remembered(self) -> Situations:
        """The situations, from which another runner needn't take them in again."""
        return replace(self.situations, memory=self.memory) if is_staged(self.model) else self.situations

    def part(self, rows: slice) -> Self:
        """This runner on some of its situations."""
        if rows.stop - rows.start == len(self.situations):
            return self
        if (key := (rows.start, rows.stop)) not in self._parts:
            part = self._parts[key] = copy(self)
            part.situations, part._parts, part._goal_latent = (
                self.remembered[rows],
                {},
                rows_of(self._goal_latent, rows),
            )
            part._recheck, self._recheck, part.recheck_seconds = self._recheck, 0, 0.0
            for name in {"context", "goal_image", "memory"} & vars(self).keys():
                vars(part)[name] = rows_of(vars(self)[name], rows)
        return self._parts[key]

    @property
    def rechecked(self) -> tuple[bool, float]:
        """Whether the model gave two answers to one question, and the seconds that it took to find out."""
        runners: list[ModelRunner] = [self, *self._parts.values()]
        return any(each.unrepeatable for each in runners), sum(each.recheck_seconds for each in runners)

    def _fresh(self, ask: Callable[[Rows, int], Outputs], rows: Rows) -> Outputs:
        heartbeat()
        answer = ask(rows, 0)
        if self._recheck:
            count, self._recheck, began, timings = self._recheck, 0, time.perf_counter(), len(self.action_timings)
            first, some = (
                {name: array[:count] for name, array in answer.items()},
                np.arange(len(self.situations))[rows][:count],
            )
            # A model that takes only full batches gives no evidence. One that rounds by its batch needs a third try.
            with suppress(ModelError):
                self.unrepeatable = not (agree(first, again := ask(some, 1)) or agree(again, ask(some, 2)))
            self.recheck_seconds = time.perf_counter() - began
            del self.action_timings[timings:]
        return answer

    def _answered(self, ask: Callable[[Rows, int], Outputs], *question: Array) -> Outputs:
        """`ask(rows, shift of the seeds)` in batches, and with a cache only about the rows that it lacks.

        `question` has a row for each context.
        """
        count, size = len(self.situations), self.capabilities.batch_size
        if self._cache is None or self._cache.cache.is_temporary:
            parts = [self._batch(ask, rows, question) for rows in batches(count, size or count)]
            return parts[0] if len(parts) == 1 else dict(concatenate_nests(parts))
        keys = self._keys([slice(row, row + 1) for row in range(count)], question)
        answers = list(map(self._cache.cache.get, keys))
        missing = np.flatnonzero([answer is None for answer in answers])
        for part in batches(len(missing), size or _CACHED_BATCH):
            fresh = self._fresh(ask, missing[part])
            for position, row in enumerate(missing[part]):
                answers[row] = {name: array[position] for name, array in fresh.items()}
                self._keep(keys[row], answers[row])
        return dict(stack_nests(answers))

    def _keys(self, parts: list[slice], question: Sequence[Array]) -> list[str]:
        assert self._cache is not None
        inputs = [*(array for _, array in leaves((vars(self.context), self._salt))), *question]
        inputs += [array for _, array in leaves(self._goal_inputs())] if self._encodes_goal else []
        prefix = self._cache.key, list(self.situations.task.fields), self.allow_non_finite
        return [cache_key("answer", prefix, [array[rows] for array in inputs]) for rows in parts]

    def _keep(self, key: str, answer: Any) -> None:
        # Left out, it is asked again, and so the next run learns this of it too.
        if self._cache is not None and not self.unrepeatable:
            self._cache.cache.put(key, answer)

    def _batch(self, ask: Callable[[Rows, int], Outputs], rows: slice, question: Sequence[Array]) -> Outputs:
        """A command that resumes asks in the same batches, so a temporary cache keeps those whole."""
        if self._cache is None:
            return self._fresh(ask, rows)
        if (answer := self._cache.cache.get(key := self._keys([rows], question)[0])) is None:
            self._keep(key, answer := self._fresh(ask, rows))
        return dict(answer)

    def _checked(self, rows: Rows, actions: Array, predictions: Iterable[Prediction]) -> Outputs:
        wanted, (_, branches, horizon) = self.capabilities, actions.shape[:3]
        if self._planning and is_staged(self.model) and ("scores" in wanted.outputs or not wanted.goal_distance):
            narrow = [name for name in wanted.outputs if name not in ("latents", "frames")]
            wanted = replace(wanted, outputs=narrow, goal_distance=False)
        answer = CheckedCall(wanted, self.situations.ids[rows])
        shape = branches, horizon // wanted.frame_skip, len(self.situations.task.fields)
        samples = [answer.prediction(each, *shape, allow_non_finite=self.allow_non_finite) for each in predictions]
        if len(samples) == 1:
            return {name: array[:, None] for name, array in samples[0].items()}
        return dict(stack_nests(samples, axis=1))

    def predict(self, actions: Array, seeds: Array) -> Outputs:
        """The futures of `actions[B, K, H, A]`, sampled once for each column of `seeds[B, S]`."""
        require_divisible(self.capabilities, actions.shape[2])

        def ask(rows: Rows, shift: int) -> Outputs:
            if isinstance(self.model, PrivilegedModel):
                return self._checked(
                    rows, actions, self.model.imagine(self.situations[rows], actions[rows], seeds[rows])
                )
            function: Callable[..., Prediction] = cast(WAMAdapter, self.model).predict_future
            if is_staged(self.model):
                memory = rows_of(self.memory, rows)
                # Noise in an encoder would go unseen otherwise. A plan's present is taken in once, come what may.
                again = shift and not self._planning
                function = partial(
                    self.model.predict_from, memory._replace(present=self._taken_in(rows)) if again else memory
                )
            call = CheckedCall(self.capabilities, self.situations.ids[rows]).call

            def sampled(column: Array) -> Prediction:
                prediction = call(function, self.context[rows], lent(actions[rows]), seeds=seal(column ^ shift))
                self._witness(rows, prediction, actions=actions[rows], seeds=column ^ shift)
                return prediction

            return self._checked(rows, actions, map(sampled, seeds[rows].T))

        return self._answered(ask, actions, seeds)

    def follow(self, actions: Array, seeds: Array, truth: ModelInputs) -> Outputs:
        """What a staged model would give if it foresaw `truth[B, K, steps]`, as one sample for `seeds[B]`."""
        parts = []
        for rows in batches(len(actions), self.capabilities.batch_size or len(actions)):
            question = self.context[rows], actions[rows], seeds[rows], self.as_read(rows_of(truth, rows))
            answer = CheckedCall(self.capabilities, self.situations.ids[rows])
            parts.append(
                self._checked(rows, actions, [answer.call(self._staged.follow, rows_of(self.memory, rows), *question)])
            )
        return dict(joined(parts))

    def step_on(self, actions: Array, seeds: Array) -> tuple[Outputs, Native]:
        """A staged model's next step from the situations' memory, and the present that it leads to."""
        wanted, parts = self.capabilities, []
        context = self.situations.context(1 if is_recurrent(self.model) else wanted.history, wanted.frame_skip)
        for rows in batches(len(actions), wanted.batch_size or len(actions)):
            question = rows_of(self.memory, rows), context[rows], actions[rows], seeds[rows]
            prediction, present = CheckedCall(wanted, self.situations.ids[rows]).call(self._staged.step_on, *question)
            parts.append((self._checked(rows, actions, [prediction]), present))
        outputs, present = joined(parts)
        return outputs, present

    def act(self, seeds: Array) -> Array:
        """An action chunk `[B, H, A]` for each of `seeds[B]`."""
        space = self.situations.action_space

        def ask(rows: Rows, shift: int) -> Outputs:
            answer = CheckedCall(self.capabilities, self.situations.ids[rows])
            context, began = self.context[rows], time.perf_counter()
            chunk = answer.call(
                cast(ActionPredictorAdapter, self.model).predict_action, context, seeds=lent(seeds[rows])
            )
            self.action_timings.append(Timing(time.perf_counter() - began, len(context)))
            self._witness(rows, chunk, seeds=seeds[rows])
            if self.situations.own_action_space is not space:
                chunk = answer.call(self.situations.flat_actions, chunk, "BH")
            chunk = answer.array("actions", chunk, (len(seeds[rows]), None, *action_shape(space)))
            return {"actions": answer.call(checked_actions, chunk, space, "BH").copy()}

        return self._answered(ask, seeds)["actions"]

    def _latents(self, encoded: Any, count: int) -> Array:
        latents = CheckedCall(self.capabilities, self.situations.ids).array(
            "encodings", encoded, (count,), open_ended=True
        )
        return latents.reshape(count, -1).astype(np.float64)

    def present_latents(self) -> Array:
        answer = CheckedCall(self.capabilities, self.situations.ids)
        return self._latents(answer.call(self._staged.present_latents, self.memory.present), len(self.situations))

    def _of_size(self, latents: Array, size: int | None) -> Array:
        if size not in (None, latents.shape[1]):
            problem = f"encodes to {latents.shape[1]} numbers, but predicts latents of {size}"
            raise CheckedCall(self.capabilities, self.situations.ids).error(problem)
        return latents

    def encode(self, shown: ModelInputs, axes: int, size: int | None = None) -> Array:
        """Latents `[..., size]` of a shown whose first `axes` axes are a batch. Not if it `encodes_the_past`."""
        lead, flat = next(leaves(shown))[1].shape[:axes], regrouped(shown, axes, -1)
        answer, parts = CheckedCall(self.capabilities, self.situations.ids), []
        for rows in batches(int(np.prod(lead)), ENCODE_BATCH):
            part = map_nest(lent, self.as_read(rows_of(flat, rows)))
            if is_staged(self.model):
                encoded = answer.call(self.model.flat_encoding, part)
            else:
                encoded = answer.call(cast(Encoder, self.model).encode, *part.values())
            parts.append(self._of_size(self._latents(encoded, rows.stop - rows.start), size))
        return np.asarray(joined(parts).reshape(*lead, -1))

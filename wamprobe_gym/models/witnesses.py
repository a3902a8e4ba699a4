"""Telling whether a model is the one whose results are in a cache, by asking it some of the same questions again.

A *witness* is one question that a model was asked in a study, with a sketch of its answer.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, batches, concatenate_nests, leaves
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import ActionPredictorAdapter, Model, Prediction, WAMAdapter
from wamprobe_gym.core.situations import Memory
from wamprobe_gym.core.tensors import as_numpy, is_tensor, map_parts, parts_of
from wamprobe_gym.models.heads import Head
from wamprobe_gym.models.staged import is_staged
from wamprobe_gym.storage.cache import Cache, cache_key

Question: TypeAlias = dict[str, Any]
"""A row for each context, in its "context" and "seeds"; a world model's also has "actions", and perhaps a "goal"."""
_SLOTS, _SHARE, _FEWEST = 48, 0.2, 2
_SKETCH_SIZE = 1024


def _sketch(answer: Any, rows: Array) -> Array:
    """`[rows, F]`. Neighbouring numbers are summed, so that a change in any of them shows."""
    parts = []
    for whole in vars(answer).values() if isinstance(answer, Prediction) else [answer]:
        whole = np.asarray(whole) if isinstance(whole, list | tuple) else whole
        for part in parts_of(map_parts(lambda part: (part if is_tensor(part) else np.asarray(part))[rows], whole)):
            numbers = np.nan_to_num(as_numpy(part).astype(np.float64)).clip(-1e30, 1e30).reshape(len(rows), -1)
            edges = np.arange(0, numbers.shape[1], math.ceil(numbers.shape[1] / _SKETCH_SIZE))
            parts.append(np.add.reduceat(numbers, edges, axis=1))
    return np.concatenate(parts, axis=1)


def _from_heads(model: Any, context: Context, question: Question, answer: Any) -> Iterator[Any]:
    for name in model.capabilities.heads if "actions" in question else ():
        extras = {"goal": context.goal, "noise": np.zeros(question["actions"][:, 0, 0].shape)}
        if is_staged(model):
            yield cast(Any, model).head(name, cast(Any, model).root(model.take_in(context), context), extras)
        else:
            last = as_numpy(answer.states if answer.latents is None else answer.latents)[:, 0, -1]
            yield Head.of(getattr(model, name))(last.reshape(len(last), -1).astype(np.float64), extras)


def _asked(model: Model, question: Question) -> Array:
    context, seeds = Context(**question["context"]), question["seeds"]
    answer: Array | Prediction
    if (actions := question.get("actions")) is None:
        answer = cast(ActionPredictorAdapter, model).predict_action(context, seeds=seeds)
    elif is_staged(model):
        goal = model.encode_inputs(question["goal"]) if question.get("goal") else None
        answer = model.predict_from(Memory(model.take_in(context), goal, context.elapsed), context, actions, seeds)
    else:
        answer = cast(WAMAdapter, model).predict_future(context, actions, seeds=seeds)
    rows = np.arange(len(context))
    return np.concatenate(
        [_sketch(each, rows) for each in (answer, *_from_heads(model, context, question, answer))], axis=1
    )


def _answers(model: Model, witnesses: Sequence[dict[str, Any]], at_once: int) -> Iterator[tuple[Array, Array]]:
    """Each witness's old answer with today's. Questions of one shape go together."""
    alike: dict[str, list[dict[str, Any]]] = {}
    for each in witnesses:
        alike.setdefault(str([(at, array.shape) for at, array in leaves(each["question"])]), []).append(each)
    for some in (group[rows] for group in alike.values() for rows in batches(len(group), at_once)):
        today = _asked(model, concatenate_nests([each["question"] for each in some]))
        yield from zip((each["answer"] for each in some), today, strict=True)


def answers_as_before(model: Model, witnesses: Sequence[dict[str, Any]], *, forgives_noise: bool) -> bool:
    """With `forgives_noise`, answers may be as far from the old ones as they are from each other."""
    try:
        old, new = zip(*_answers(model, witnesses, min(model.capabilities.batch_size or 16, 16)), strict=True)
        pairs = list(zip(old, new, strict=True))
        if all(np.allclose(ours, theirs, rtol=1e-5, atol=1e-6 * np.abs(ours).max()) for ours, theirs in pairs):
            return True
        if not forgives_noise:
            return False
        # Half precision rounds by the batch, and some servers take no seed.
        again = [today for _, today in _answers(model, witnesses, 1)]
        gap, noise = (float(np.abs(np.concatenate(side) - np.concatenate(new)).mean()) for side in (old, again))
    except Exception:  # the study meets the same fault, and names it
        return False
    return gap <= 1.25 * noise


@dataclass
class ModelCache:
    """The part of a cache that belongs to one model as it is now. `key` is in the address of each of its results."""

    cache: Cache
    key: str
    named_by: str | None = None  # the entry that will lead a later study to `key`; None for a model of ours
    lots: dict[int, float] = field(default_factory=dict)  # of the witness in each slot
    _is_named: bool = False

    def _address(self, slot: int) -> str:
        return cache_key("witness", self.key, slot)

    def witnesses(self) -> list[dict[str, Any]]:
        found = {slot: each for slot in range(_SLOTS) if (each := self.cache.get(self._address(slot))) is not None}
        self.lots = {slot: each["lot"] for slot, each in found.items()}
        return list(found.values())

    def witness(self, model: Model, ids: Array, question: Callable[[Array], Question], answer: Any = None) -> None:
        """Keep an even sample of all questions, by drawing lots. With no `answer`, the model is asked for one."""
        if self.named_by is None:
            return
        lots = seeding.uniform(seeding.derive(seeding.text_keys(ids), "witness"), 2)
        for row in np.flatnonzero((lots[:, 0] < _SHARE) | (np.arange(len(ids)) < _FEWEST - len(self.lots))):
            lot, slot, rows = float(lots[row, 0]), int(lots[row, 1] * _SLOTS), np.array([row])
            if lot < self.lots.get(slot, 1.0):
                self.lots[slot], kept = lot, None
                with suppress(Exception):  # a malformed answer is refused next, with its cause
                    asked = question(rows)
                    kept = {
                        "question": asked,
                        "answer": (
                            _asked(model, asked)
                            if answer is None or model.capabilities.heads
                            else _sketch(answer, rows)
                        )[0],
                    }
                if kept is not None:
                    self._keep(slot, kept | {"lot": lot})

    def _keep(self, slot: int, witness: dict[str, Any]) -> None:
        assert self.named_by is not None
        self.cache.put(self._address(slot), witness, is_needed=True)
        if not self._is_named:
            self.cache.put(self.named_by, self.key, is_needed=True)
            self._is_named = True

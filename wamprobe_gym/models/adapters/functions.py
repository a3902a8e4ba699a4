"""What the models that are made of a user's functions share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError, require_choice
from wamprobe_gym.core.model import FUTURE_OUTPUTS, HEADS, ModelCapabilities, Prediction
from wamprobe_gym.core.situations import Memory
from wamprobe_gym.core.tensors import Native, as_vectors, copied, parts_of, regrouped, rows_of
from wamprobe_gym.models.adapters.placement import Placement
from wamprobe_gym.models.heads import Head
from wamprobe_gym.models.staged import ModelInputs, StagedModel

Function = Callable[..., Any]
_READABLE = ("observations", "frames", "states")
_PER_STEP = tuple(name for name in FUTURE_OUTPUTS if name != "scores")


def step_seeds(seeds: Array, step: int | Array) -> Array:
    return np.asarray((seeds * 1_000_003 + step) % 2**31)


def _distinct(label: str, given: str | Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given)
    for name in names:
        require_choice(f"entry in {label}:", name, known)
    if not names or len(set(names)) < len(names):
        raise WamprobeError(f"{label} must name one or more of {list(known)}, each once")
    return names


def named_functions(**functions: Any) -> dict[str, Any]:
    """Those that were given."""
    return {name: each for name, each in functions.items() if each is not None}


def heads_among(functions: Mapping[str, Function]) -> dict[str, Head]:
    return {name: Head.of(functions[name]) for name in HEADS if name in functions}


def declared_by(
    model_id: str, inputs: Iterable[str], outputs: Iterable[str], functions: Mapping[str, Any], others: dict[str, Any]
) -> tuple[ModelCapabilities, tuple[str, ...], tuple[str, ...]]:
    """The capabilities, and the inputs and outputs in the user's order."""
    for name, function in functions.items():
        if not callable(function):
            raise WamprobeError(f"{name} must be a function, not {function!r:.60}")
    for name in others:
        require_choice("argument", name, [each.name for each in fields(ModelCapabilities)[3:] if each.name != "heads"])
    reads, gives = _distinct("inputs", inputs, _READABLE), _distinct("outputs", outputs, _PER_STEP)
    scored = "score" in functions
    sees_goal = scored and others.get("goal_distance", False) and "frames" in reads
    declared = ModelCapabilities(
        model_id,
        gives + ("scores",) * scored,
        inputs=reads + ("goal_image",) * bool(sees_goal),
        heads=heads_among(functions),
        **others,
    )
    return declared, reads, gives


def checked_rows(native: Native, function: str, *lead: int) -> Native:
    for part in parts_of(native) or [None]:
        if tuple(shape := getattr(part, "shape", ()))[: len(lead)] != lead:
            found = f"shape {list(shape)}" if hasattr(part, "shape") else f"a {type(part).__name__}"
            raise WamprobeError(
                f"its {function} function returned {found}; "
                f"expected arrays or tensors [{', '.join(map(str, lead))}, ...]"
            )
    return native


@dataclass(eq=False)
class FunctionModel(StagedModel):
    capabilities: ModelCapabilities
    reads: tuple[str, ...]
    gives: tuple[str, ...]  # its outputs, in the order in which its functions return them
    placement: Placement
    score: Function | None
    heads: Mapping[str, Head]
    steps_on = True

    # A search goes one step at a time. A *node* is all that the model keeps of M situations, real or imagined.

    def root(self, present: Native, context: Context) -> Native:
        return present

    @abstractmethod
    def imagined(self, node: Native, actions: Native, seeds: Array, depth: Array) -> tuple[Native, dict[str, Native]]:
        """The node after `actions[M, A]`, and its outputs for that step."""

    @abstractmethod
    def observed(self, node: Native, actions: Array, shown: ModelInputs) -> Native:
        """The node once the actions have led to what is shown."""

    def latents_of(self, node: Native) -> Native:
        """What its heads read."""
        return node

    def head(self, name: str, node: Native, extras: Mapping[str, Array]) -> Any:
        latents = copied(self.latents_of(node))
        return self._call(self.heads[name], latents, extras, partial(self.placement.put, beside=latents))

    def _call(self, function: Function, *arguments: Any) -> Any:
        with self.placement.running(stochastic=self.capabilities.stochastic):
            return function(*arguments)

    def _inputs(self, shown: ModelInputs, beside: Native = None) -> list[Native]:
        return [self.placement.put(shown[name], beside) for name in self.reads]

    def _history(self, context: Context) -> ModelInputs:
        return {name: getattr(context, name) for name in self.reads}

    def _noise(self, seeds: Array, step: int | Array, beside: Native) -> list[Native]:
        return [self.placement.put(step_seeds(seeds, step), beside)] if self.capabilities.stochastic else []

    def _named(self, returned: Any, function: str, *lead: int) -> dict[str, Native]:
        parts = (returned,) if len(self.gives) == 1 else returned
        if not isinstance(parts, tuple | list) or len(parts) != len(self.gives):
            raise WamprobeError(f"its {function} function must return a tuple of its outputs, {self.gives}")
        named = dict(zip(self.gives, checked_rows(parts, function, *lead), strict=True))
        for name, part in named.items():
            if name != "latents" and not hasattr(part, "shape"):
                raise WamprobeError(
                    f"its {function} function returned a {type(part).__name__} as {name}: name each thing that it "
                    "returns in outputs="
                )
            if name in ("rewards", "terminated") and tuple(part.shape) == (*lead, 1):
                named[name] = part[..., 0]
        return named

    def prediction(self, future: dict[str, Native], memory: Memory, context: Context, branches: int) -> Prediction:
        """Of outputs `[B × K, steps, ...]`, which stay on their device."""
        count = len(context)
        if self.score is not None:
            rows = np.arange(count).repeat(branches)
            goal = self.placement.put(context.goal, future) if memory.goal is None else memory.goal
            scores = self._call(self.score, Prediction(**future), rows_of(goal, rows))
            checked_rows(scores, "score", len(rows))
            future = future | {"scores": scores[:, 0] if tuple(scores.shape[1:]) == (1,) else scores}
        if "latents" in future:
            future = future | {"latents": as_vectors(future["latents"], 2)}
        return Prediction(**regrouped(future, 1, count, branches))

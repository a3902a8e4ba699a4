"""Asking a model one step at a time, as a tree search or a policy head needs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.arrays import Array, lent, map_nest
from wamprobe_gym.core.choice import UNUSABLE
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import Encoder
from wamprobe_gym.core.task import judge
from wamprobe_gym.core.tensors import Native, as_numpy, copied, regrouped
from wamprobe_gym.models.adapters.functions import FunctionModel
from wamprobe_gym.models.checks import NON_FINITE, CheckedCall
from wamprobe_gym.models.heads import Head, checked_policy, one_for_each
from wamprobe_gym.models.runner import ModelRunner, Outputs, inputs_read
from wamprobe_gym.models.staged import ModelInputs, is_staged
from wamprobe_gym.storage.errors import WamprobeError


class Moves(NamedTuple):
    """M steps to take, each from its own node."""

    rows: Array  # [M] the situation that each began in
    depth: Array  # [M] the steps that came before it
    actions: Array  # [M, A]
    paths: Callable[[], Array]  # [M, L, A]: all actions from the root on; those past a row's own mean nothing


class Reached(NamedTuple):
    node: Native  # all that is kept of where the moves lead
    rewards: Array  # [M]
    terminated: Array  # [M]
    states: Array | None  # [M, D]


def by_situation(rows: Array, paths: Array) -> tuple[Array, Array]:
    """As rows `[B]` with branches `[B, K, L, A]`, so that what a situation's branches share is done once."""
    run = int((rows != rows[0]).argmax()) or len(rows)
    run = run if np.array_equal(rows, rows[::run].repeat(run)) else 1
    return rows[::run], paths.reshape(-1, run, *paths.shape[1:])


class Stages(ABC):
    """One draw of a model's noise, for one decision. A node is a pair: the model's own part, and the task's score."""

    def __init__(self, runner: ModelRunner, seeds: Array) -> None:
        self.runner, self.seeds, self.declared = runner, seeds, runner.model.capabilities
        self.situations, outputs = runner.situations, self.declared.outputs
        self.diverged = np.zeros(len(seeds), dtype=bool)
        # Without rewards of its own, a step earns what it gains in the task's score.
        self._score = self.situations.task.score if "states" in outputs and "rewards" not in outputs else None

    @abstractmethod
    def _root(self) -> Native: ...

    @abstractmethod
    def _imagined(self, own: Native, moves: Moves) -> tuple[Native, Mapping[str, Any]]: ...

    @abstractmethod
    def _observed(self, own: Native, actions: Array, shown: ModelInputs) -> Native: ...

    @abstractmethod
    def _head(self, name: str, own: Native, extras: Mapping[str, Array]) -> Any: ...

    @abstractmethod
    def latents(self, node: Native) -> Native: ...

    @property
    @abstractmethod
    def reads(self) -> tuple[str, ...]:
        """What it has to be shown of a true future."""

    def _answer(self, rows: Array) -> CheckedCall:
        return CheckedCall(self.declared, self.situations.ids[rows])

    def _scored(self, states: Array | None, rows: Array) -> Array | None:
        if self._score is None or states is None:
            return None
        return judge(self._score, states, self.situations.starts.goal[rows])

    def _finite(self, name: str, numbers: Array, rows: Array, otherwise: float) -> Array:
        if np.isfinite(numbers).all():
            return numbers
        if not self.runner.allow_non_finite:
            self._answer(rows).array(name, numbers, numbers.shape)
        self.diverged[rows[~np.isfinite(numbers).reshape(len(rows), -1).all(axis=1)]] = True
        return np.nan_to_num(numbers, nan=otherwise, posinf=otherwise, neginf=otherwise)

    @cached_property
    def root(self) -> Native:
        return self._root(), self._scored(self.runner.context.state, np.arange(len(self.seeds)))

    def step(self, node: Native, moves: Moves) -> Reached:
        answer, rows, count = self._answer(moves.rows), moves.rows, len(moves.rows)
        own, outputs = self._imagined(node[0], moves)
        rewards, ends, states = np.zeros(count), np.zeros(count, dtype=bool), None
        if "states" in outputs:
            states = answer.shaped("states", outputs["states"], (count, len(self.situations.task.fields)))
            states = self._finite("states", states.astype(np.float64), rows, 0.0)
        if (score := self._scored(states, rows)) is not None:
            rewards = score - node[1]
        elif "rewards" in outputs:
            rewards = self._finite(
                "rewards", one_for_each(answer, "rewards", outputs["rewards"], count), rows, UNUSABLE
            )
        if "terminated" in outputs:
            ends = one_for_each(answer, "terminated", outputs["terminated"], count) >= 0.5
        return Reached((own, score), rewards, ends, states)

    def observed(self, node: Native, moves: Moves, shown: ModelInputs, states: Array) -> Native:
        own = self._answer(moves.rows).call(
            self._observed, node[0], self.runner.as_fed(moves.actions), self.runner.as_read(shown)
        )
        return own, self._scored(states, moves.rows)

    def policy(self, node: Native, rows: Array, noise: Array) -> Array:
        answer, extras = self._answer(rows), {"goal": self.situations.starts.goal[rows], "noise": noise}
        given = answer.call(self._head, "policy", node[0], extras)
        if self.runner.allow_non_finite:
            space = self.situations.action_space
            even = 1 / space.n if isinstance(space, spaces.Discrete) else 0.0
            given = self._finite("policy", answer.call(as_numpy, given), rows, float(even))
        return checked_policy(answer, given, len(rows), self.situations.action_space)

    def value(self, node: Native, rows: Array) -> Array:
        answer = self._answer(rows)
        given = answer.call(self._head, "value", node[0], {"goal": self.situations.starts.goal[rows]})
        return self._finite("values", one_for_each(answer, "values", given, len(rows)), rows, UNUSABLE)


class _OfFunctions(Stages):
    """It keeps the model's own latents or beliefs, on their device."""

    @property
    def _model(self) -> FunctionModel:
        return cast(FunctionModel, self.runner.model)

    @property
    def reads(self) -> tuple[str, ...]:
        return self._model.reads

    def _root(self) -> Native:
        return self._model.root(self.runner.memory.present, self.runner.context)

    def _imagined(self, own: Native, moves: Moves) -> tuple[Native, Mapping[str, Any]]:
        question = own, self.runner.as_fed(moves.actions), self.seeds[moves.rows], moves.depth
        return self._answer(moves.rows).call(self._model.imagined, *question)

    def _observed(self, own: Native, actions: Array, shown: ModelInputs) -> Native:
        return self._model.observed(own, actions, shown)

    def _head(self, name: str, own: Native, extras: Mapping[str, Array]) -> Any:
        return self._model.head(name, own, extras)

    def latents(self, node: Native) -> Native:
        return copied(self._model.latents_of(node[0]))


class _OfPaths(Stages):
    """For any other model, which is asked about the whole way from the root, or from the last true future.

    Its own part of a node is what its heads read, with the context that it is asked about.
    """

    from_true_futures = False
    _last: tuple[Any, Outputs] = None, {}

    @property
    def reads(self) -> tuple[str, ...]:
        return ("states", "observations", *["frames"] * ("frames" in self.declared.inputs))

    def _read_by_heads(self, context: Context) -> Array:
        if "latents" not in self.declared.outputs:
            return np.array(context.state)
        (name,) = inputs_read(self.runner.model)
        newest = map_nest(lambda past: lent(past[:, -1]), getattr(context, name))
        return np.array(as_numpy(cast(Encoder, self.runner.model).encode(newest)), float).reshape(len(context), -1)

    def _root(self) -> Native:
        context = self.runner.context
        latents = self._answer(np.arange(len(context))).call(self._read_by_heads, context)
        return latents, vars(context) if self.from_true_futures else None

    def _predicted(self, rows: Array, context: Context, actions: Array) -> Outputs:
        asker = ModelRunner(self.runner.model, self.situations[rows], allow_non_finite=self.runner.allow_non_finite)
        vars(asker)["context"] = context
        outputs = asker.predict(self.runner.as_fed(actions), self.seeds[rows, None])
        self.diverged[rows] |= np.any(outputs.get(NON_FINITE, np.zeros((len(rows), 1, 1), bool)), axis=(1, 2))
        kept = outputs.keys() & {"states", "latents", "rewards", "terminated"}
        return dict(regrouped({name: outputs[name] for name in kept}, 3, -1))

    def _imagined(self, own: Native, moves: Moves) -> tuple[Native, Mapping[str, Any]]:
        if self.from_true_futures:
            outputs, steps = (
                self._predicted(moves.rows, Context(**own[1]), moves.actions[:, None, None]),
                0 * moves.depth,
            )
        else:
            if self._last[0] is not (paths := moves.paths()):
                rows, branches = by_situation(moves.rows, paths)
                self._last = paths, self._predicted(rows, self.runner.context[rows], branches)
            outputs, steps = self._last[1], moves.depth
        found = {name: path[np.arange(len(path)), steps] for name, path in outputs.items()}
        return (found.get("latents", found.get("states", own[0])), own[1]), found

    def _observed(self, own: Native, actions: Array, shown: ModelInputs) -> Native:
        newest = shown | {"actions": actions}
        slid = map_nest(
            lambda new, past: np.concatenate([past, new[:, None]], axis=1)[:, 1:],
            newest,
            {k: own[1][k] for k in newest},
        )
        context = own[1] | slid | {"elapsed": own[1]["elapsed"] + 1}
        return self._read_by_heads(Context(**context)), context

    def _head(self, name: str, own: Native, extras: Mapping[str, Array]) -> Any:
        return Head.of(getattr(self.runner.model, name))(np.array(own[0]), extras)

    def latents(self, node: Native) -> Native:
        return np.array(node[0][0])


def stages_of(runner: ModelRunner, seeds: Array, *, from_true_futures: bool = False) -> Stages:
    model = runner.model
    if model.capabilities.frame_skip > 1:
        raise WamprobeError(
            f"model {model.capabilities.model_id!r} has a frame skip, and this planner steps one action at a time: "
            "repeat actions in a wrapper of the env"
        )
    if is_staged(model) and isinstance(model, FunctionModel):
        return _OfFunctions(runner, seeds)
    stages = _OfPaths(runner, seeds)
    stages.from_true_futures = from_true_futures
    return stages

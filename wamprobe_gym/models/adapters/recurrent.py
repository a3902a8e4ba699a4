"""A world model from a belief that each observation updates, and that is imagined forward."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, map_nest
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.limits import MAX_HISTORY
from wamprobe_gym.core.model import Prediction, WAMAdapter
from wamprobe_gym.core.situations import Memory
from wamprobe_gym.core.tensors import Native, as_vectors, copied, joined, parts_of, regrouped, rows_of, stacked
from wamprobe_gym.models.adapters.functions import (
    Function,
    FunctionModel,
    checked_rows,
    declared_by,
    heads_among,
    named_functions,
)
from wamprobe_gym.models.adapters.placement import Placement, modules_behind
from wamprobe_gym.models.staged import ModelInputs


@dataclass(eq=False)
class _RecurrentModel(FunctionModel):
    begin: Function
    update: Function
    step: Function
    decode: Function
    needs_whole_episode: bool = True
    is_recurrent = encodes_the_past = True

    def _updated(self, belief: Native, actions: Array, shown: ModelInputs) -> Native:
        """`belief` is the model's to edit."""
        after = self._call(self.update, belief, self.placement.put(actions, belief), *self._inputs(shown, belief))
        return copied(checked_rows(after, "update", len(actions)))

    def take_in(self, context: Context, earlier: Native = None) -> Native:
        count, entries = context.states.shape[:2]
        history, first, belief = self._history(context), np.zeros(count, dtype=int), earlier
        if earlier is None:
            if self.needs_whole_episode and (latest := context.elapsed.max()) >= entries:
                raise WamprobeError(f"it takes in whole episodes, and has only {entries} of {latest + 1} observations")
            # Entries before an episode's start are padding, which it never gets.
            first = np.maximum(entries - 1 - context.elapsed, 0)
            opening = self._inputs(map_nest(lambda past: past[np.arange(count), first], history))
            belief = copied(checked_rows(self._call(self.begin, *opening), "begin", count))
        for entry in range(int(first.min()) + 1, entries):
            rows, source = np.flatnonzero(first < entry), np.arange(count)
            shown = map_nest(lambda past, at=(rows, entry): past[at], history)
            after = self._updated(rows_of(belief, rows), context.actions[rows, entry - 1], shown)
            source[rows] = count + np.arange(len(rows))
            belief = after if len(rows) == count else rows_of(joined([belief, after]), source)
        return belief

    def _decoded(self, beliefs: list[Native], memory: Memory, context: Context, branches: int) -> Prediction:
        """All steps in one call."""
        count, steps = len(context) * branches, len(beliefs)
        returned = self._call(self.decode, regrouped(stacked(beliefs, 1), 2, count * steps))
        future = regrouped(self._named(returned, "decode", count * steps), 1, count, steps)
        return self.prediction(future, memory, context, branches)

    def present_latents(self, present: Native) -> Any:
        returned = self._call(self.decode, copied(present))
        return as_vectors(self._named(returned, "decode", len(parts_of(present)[0]))["latents"], 1)

    def predict_from(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> Prediction:
        return self.step_on(memory, context, actions, seeds)[0]

    def step_on(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> tuple[Prediction, Native]:
        rows, path = np.arange(len(context)).repeat(actions.shape[1]), []
        belief = rows_of(memory.present, rows)
        taken = self.placement.put(np.ascontiguousarray(regrouped(actions, 2, -1).swapaxes(0, 1)), belief)
        with self.placement.running(stochastic=self.capabilities.stochastic):
            for number, action in enumerate(taken):
                belief = self.step(belief, action, *self._noise(seeds[rows], number, belief))
                path.append(copied(checked_rows(belief, "step", len(rows))))
        return self._decoded(path, memory, context, actions.shape[1]), path[-1]

    def imagined(self, node: Native, actions: Native, seeds: Array, depth: Array) -> tuple[Native, dict[str, Native]]:
        after = self._call(self.step, copied(node), self.placement.put(actions, node), *self._noise(seeds, depth, node))
        belief = copied(checked_rows(after, "step", len(seeds)))
        return belief, self._named(self._call(self.decode, copied(belief)), "decode", len(seeds))

    def observed(self, node: Native, actions: Array, shown: ModelInputs) -> Native:
        return self._updated(copied(node), actions, shown)

    def follow(self, memory: Memory, context: Context, actions: Array, seeds: Array, truth: ModelInputs) -> Prediction:
        beliefs = [rows_of(memory.present, np.arange(len(context)).repeat(actions.shape[1]))]
        taken, seen = regrouped((actions, truth), 2, -1)
        for step in range(actions.shape[2]):
            shown = map_nest(lambda path, step=step: path[:, step], seen)
            beliefs.append(self._updated(copied(beliefs[-1]), taken[:, step], shown))
        return self._decoded(beliefs[1:], memory, context, actions.shape[1])


def from_recurrent(
    begin: Function,
    update: Function,
    step: Function,
    decode: Function,
    model_id: str = "model",
    *,
    inputs: Iterable[str] = ("observations",),
    outputs: Iterable[str] = ("states",),
    score: Function | None = None,
    policy: Function | None = None,
    value: Function | None = None,
    discount: float = 1.0,
    history: int | None = None,
    device: Any = None,
    **declared: Any,
) -> WAMAdapter:
    """Make a model that keeps a belief through each episode: a Dreamer, a PlaNet or any recurrent network.

    A belief is an array or a tensor `[M, ...]`, or a dict or tuple of them. Only `step` may draw noise.

    Args:
        begin: `begin(observations[M, ...]) -> belief`, at an episode's start. It has an argument for each of `inputs`.
        update: `update(belief, actions[M, A], observations[M, ...]) -> belief`, once the actions have led there.
        step: `step(belief, actions[M, A]) -> belief`, with nothing observed.
        decode: `decode(belief) -> states[M, D]`, or a tuple of the `outputs`.
        model_id: The model's name in tables.
        inputs: Any of `"observations"`, `"frames"` and `"states"`.
        outputs: Any of `"states"`, `"rewards"`, `"terminated"`, `"frames"` and `"latents"`, in `decode`'s order.
        score: `score(future, goal) -> [M]`, higher is better. `future` is a `Prediction` of the outputs, each
            `[M, H, ...]`, and `goal` is the task's goal vector.
        policy: As in `from_latent`, of a belief. By default, the model then acts by it alone, as a Dreamer does.
        value: As in `from_latent`, of a belief.
        discount: For each step, of its rewards and its value.
        history: Begin a belief at most this many observations before a context, and not at its episode's start. It
            is for logs that hold too little. In closed loop, a belief still lasts to the end of the episode.
        device: As in `from_latent`.
        **declared: Other fields of `ModelCapabilities`, such as `image_size` and `revision`. With `stochastic=True`,
            `step` also takes `seeds[M]`, as in `from_step`.
    """
    given = {"begin": begin, "update": update, "step": step, "decode": decode}
    given |= named_functions(score=score, policy=policy, value=value)
    capabilities, reads, gives = declared_by(model_id, inputs, outputs, given, declared | {"discount": discount})
    if capabilities.frame_skip > 1:
        raise WamprobeError("a belief is updated at every step, so it has no frame_skip: repeat actions in a wrapper")
    if capabilities.goal_distance and "latents" in gives:
        raise WamprobeError("a goal has no past to make a belief of: give a score, or leave the latents out of outputs")
    return _RecurrentModel(
        replace(capabilities, history=MAX_HISTORY if history is None else history),
        reads,
        gives,
        Placement.of(device, modules_behind(given.values())),
        score,
        heads_among(given),
        begin,
        update,
        step,
        decode,
        needs_whole_episode=history is None,
    )

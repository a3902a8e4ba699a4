"""Ways of asking a model in which its futures, or its value for them, are replaced by the truth."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from wamprobe_gym.core.actions import resting_actions
from wamprobe_gym.core.arrays import Array, map_nest
from wamprobe_gym.core.choice import UNUSABLE
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.simulator import Futures
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.models.checks import NON_FINITE
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.inputs import inputs_of_futures
from wamprobe_gym.models.portions import Portions
from wamprobe_gym.models.runner import ModelRunner, Outputs, inputs_read
from wamprobe_gym.models.staged import can_follow
from wamprobe_gym.models.valuation import Valuation, as_outputs, held_after_end, predicted_values, value_basis

Reading = Literal["at the end", "last step", "summed"]
"""How a score is had for a true future: for standing still at its end, for its last step, or for each step in turn."""


class UnderTaskScore(ModelRunner):
    """The model's predicted states, without its own value for them."""

    def __init__(self, model: Model, situations: Situations, **options: Any) -> None:
        super().__init__(model, situations, **options)
        kept = [name for name in self.capabilities.outputs if name in ("states", "terminated")]
        self.capabilities = replace(self.capabilities, outputs=kept, goal_distance=False)


class Negated(ModelRunner):
    """Its scores and rewards with the other sign. A veto stays one."""

    def predict(self, actions: Array, seeds: Array) -> Outputs:
        outputs = super().predict(actions, seeds)
        values = {name: outputs[name] for name in outputs.keys() & {"scores", "rewards"}}
        return outputs | {name: np.where(own <= UNUSABLE, own, -own) for name, own in values.items()}


def _steps_from_the_truth(
    runner: ModelRunner, actions: Array, seeds: Array, futures: Futures, output: str, first: int
) -> Array:
    """`[B, K, steps]` of one output, from step `first` on, with each step predicted from the true state."""
    situations, skip = runner.situations, runner.capabilities.frame_skip
    rows = np.arange(len(actions)).repeat(actions.shape[1])
    taken, states, seen = map_nest(
        lambda array: array.reshape(len(rows), *array.shape[2:]), (actions, futures.states, futures.observations)
    )
    starts, answers = situations.starts[rows], []
    # Such an env renders a frame from its snapshot, which must then be of that step.
    renders = "frames" in runner.capabilities.inputs and situations.camera is not None
    for step in range(actions.shape[2]):
        if step >= first and step % skip == 0:
            asker = ModelRunner(runner.model, replace(situations, starts=starts, ids=situations.ids[rows]))
            answer = asker.predict(taken[:, None, step : step + skip], seeds[rows, None])[output]
            answers.append(answer.reshape(actions.shape[:2]))
        if step == states.shape[1]:
            break
        if renders:
            starts = situations.require_simulator("true futures").advance(starts, taken[:, step]).starts
        else:
            observation = map_nest(lambda array, step=step: array[:, step], seen)
            starts = starts.after(taken[:, step], states[:, step], observation, starts.snapshots)
    return np.stack(answers, axis=-1)


def _as_the_model_would_give(runner: ModelRunner, actions: Array, seeds: Array, reading: Reading) -> Outputs:
    """The true futures, as the outputs that the model's value rests on."""
    situations, capabilities, reads = runner.situations, runner.capabilities, inputs_read(runner.model)
    basis, skip = value_basis(capabilities, situations.task), capabilities.frame_skip
    has_heads, simulator = basis in ("scores", "rewards"), situations.require_simulator("true futures")
    observes = has_heads or (basis == "goal" and "observations" in reads)
    futures = simulator.rollout(situations.starts, actions, noise=seeds, observe=observes)
    steps = np.arange(skip - 1, actions.shape[2], skip)
    outputs = {name: array[:, :, :, skip - 1 :: skip] for name, array in as_outputs(futures).items()}
    shown = partial(
        inputs_of_futures, situations, view=view_of(capabilities), actions=actions, futures=futures, seeds=seeds
    )
    if basis == "goal":
        if "latents" in capabilities.outputs:
            return {"latents": runner.encode(shown(reads, steps=steps[-1:]), 3)[:, None]}
        return {"frames": shown(("frames",), steps=steps[-1:])["frames"][:, None]}
    if has_heads and can_follow(runner.model):
        return outputs | {str(basis): runner.follow(actions, seeds, shown(reads, steps=steps))[str(basis)]}
    if basis == "scores":
        if reading == "at the end":
            ends = futures.states[:, :, -1].reshape(-1, futures.states.shape[-1])
            idle = resting_actions(situations.task, situations.action_space, ends).reshape(actions[:, :, :1].shape)
            actions = np.concatenate([actions, idle.repeat(skip, axis=2)], axis=2)
        first = 0 if reading == "summed" else actions.shape[2] - skip
        return {"scores": _steps_from_the_truth(runner, actions, seeds, futures, "scores", first).sum(axis=-1)[:, None]}
    if basis == "rewards":
        outputs["rewards"] = _steps_from_the_truth(runner, actions, seeds, futures, "rewards", 0)[:, None]
    return outputs


class TrueFutures(ModelRunner):
    """True futures under the model's own value: in the situations `where` it says, or only for some `fields`.

    A class that gives rewards or scores can't be handed a future. It is asked about single steps from the true states.
    """

    portions_itself = True

    def __init__(
        self,
        model: Model,
        situations: Situations,
        *,
        valuation: Valuation,
        where: Callable[[Situations], Array] | None = None,
        fields: Sequence[int] = (),
        reading: Reading = "last step",
        **options: Any,
    ) -> None:
        super().__init__(model, situations, **options)
        is_true = np.ones(len(situations), dtype=bool) if where is None else where(situations)
        sides = ((np.flatnonzero(is_true), True), (np.flatnonzero(~is_true | bool(fields)), False))
        self._sides = [
            (rows, Portions(ModelRunner(model, self.remembered[rows], **options)), true)
            for rows, true in sides
            if len(rows)
        ]
        self._valuation, self._fields, self._reading = valuation, list(fields), reading
        # States stay states, so that the planner's guidance still applies to them.
        self._output = "states" if value_basis(self.capabilities, situations.task) == "states" else "scores"
        self.capabilities = replace(
            self.capabilities, outputs=self._output, goal_distance=False, scores_are_returns=False
        )

    def _valued(self, runner: ModelRunner, outputs: Outputs) -> Array:
        if self._output == "states":
            return held_after_end(outputs["states"], outputs)
        return predicted_values(runner, outputs, self._valuation)[..., -1]

    def _true(self, runner: ModelRunner, actions: Array, seeds: Array) -> Outputs:
        samples = (_as_the_model_would_give(runner, actions, column, self._reading) for column in seeds.T)
        return {"valued": np.concatenate([self._valued(runner, truth) for truth in samples], axis=1)}

    def _own(self, runner: ModelRunner, actions: Array, seeds: Array) -> Outputs:
        outputs = runner.predict(actions, seeds)
        return {"valued": self._valued(runner, outputs)} | {
            name: outputs[name] for name in {NON_FINITE} & outputs.keys()
        }

    def predict(self, actions: Array, seeds: Array) -> Outputs:
        steps, size = actions.shape[2] // self.capabilities.frame_skip, len(self.situations.task.fields)
        lead = (*seeds.shape, actions.shape[1])
        mixed, lost = np.empty((*lead, steps, size) if self._output == "states" else lead), np.zeros(lead, dtype=bool)
        for rows, portions, is_true in self._sides:
            outputs = portions.ask(self._true if is_true else self._own, actions[rows], seeds[rows])
            valued, lost[rows] = outputs["valued"], outputs.get(NON_FINITE, False)
            if self._fields and not is_true:
                valued[..., self._fields] = mixed[..., self._fields]
            mixed[rows] = valued
        return {self._output: mixed, NON_FINITE: lost}

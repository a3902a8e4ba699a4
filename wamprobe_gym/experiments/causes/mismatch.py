"""How far a model is from the true branches, under any repair of what it is fed."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, length, map_nest
from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.simulator import Futures, Simulator
from wamprobe_gym.core.task import whole_state
from wamprobe_gym.evaluators.ranking import ValueEvidence, candidate_ranking_pairwise_accuracy
from wamprobe_gym.experiments.causes.refusals import answer_or_refusal
from wamprobe_gym.experiments.causes.repair import Repair, Repaired
from wamprobe_gym.logs.branch_log import BranchLog, situations_of
from wamprobe_gym.models.distances import at_all_scales
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.inputs import inputs_of_futures
from wamprobe_gym.models.runner import ModelRunner, Outputs, inputs_read
from wamprobe_gym.models.staged import ModelInputs, encodes_the_past
from wamprobe_gym.models.valuation import Valuation, predicted_values
from wamprobe_gym.models.witnesses import ModelCache


def agreement(values: Array, reference: Array, resolution: float) -> float:
    """The share of the pairs that `reference[N, K]` tells apart which `values` order alike; 0 if there are none."""
    idle = np.zeros(1, dtype=bool)
    evidence = ValueEvidence(values[None, :, None], reference[None, :, None], idle, resolution, same_scale=False)
    agreeing, contexts = candidate_ranking_pairwise_accuracy(evidence).sum(axis=(0, 1))
    return float(agreeing / max(contexts, 1))


class Mismatch(NamedTuple):
    error: float  # in units of how far the true branches lie apart
    misalignment: float  # 1 − the cosine between predicted and true effects, which no scale changes
    disorder: float = math.nan  # the share of pairs of branches that its values order wrongly


class Comparison:
    """One model against some contexts. Its values are judged too, if there is a `valuation` to have them by."""

    def __init__(
        self,
        model: Model,
        log: BranchLog,
        simulator: Simulator,
        cache: ModelCache | None,
        valuation: Valuation | None,
        *,
        has_own_code: bool,
    ) -> None:
        outputs = set(model.capabilities.outputs)
        # A belief also holds the actions that it was told of, so it agrees with itself under any wiring.
        has_latents = "latents" in outputs and not (encodes_the_past(model) or has_own_code)
        self.has_futures = has_latents or bool(outputs & {"states", "frames"})  # that can be held against the truth
        self._cache, self._valuation = cache, valuation if self.has_futures else None
        self._model, self._log, self._situations = model, log, situations_of(log, simulator)
        self._seeds = seeding.seeds(seeding.derive(seeding.text_keys(log.ids), "wiring"), 1)
        self.known: dict[Repair, Mismatch] = {}
        self._inputs: ModelInputs | None = None

    def _last_inputs(self, reads: tuple[str, ...]) -> ModelInputs:
        if self._inputs is None:
            log, situations = self._log, self._situations
            futures = Futures(log.states, log.all_rewards[:, 0], log.all_terminated[:, 0])
            if "observations" in reads:
                futures = situations.require_simulator("encoding").rollout(log.starts, log.actions, observe=True)
            view, last = view_of(self._model.capabilities), np.array([log.actions.shape[2] - 1])
            shown = inputs_of_futures(situations, reads, view, log.actions, futures, last)
            self._inputs = map_nest(lambda path: path[:, :, 0], shown)
        return self._inputs

    @cached_property
    def _true_frames_at_all_scales(self) -> Array:
        return at_all_scales(self._last_inputs(("frames",))["frames"].astype(np.float32))

    def _sides(self, runner: Repaired, predicted: Outputs) -> tuple[Array, Array]:
        """What it predicts and the truth, `[N, K, ...]`, in the most telling output that it has."""
        log, skip = self._log, runner.capabilities.frame_skip
        outputs = {name: array[:, 0] for name, array in predicted.items()}
        if "states" in outputs:
            true = log.all_states.mean(axis=1)[:, :, skip - 1 :: skip]
            error = difference(log.task, outputs["states"], true) * ~log.all_terminated[:, 0, :, skip - 1 :: skip, None]
            fields = list(whole_state(log.task, flags=False) or whole_state(log.task))
            return (true + error)[..., fields], true[..., fields]
        if "frames" in outputs:
            # Pixel by pixel, a thing that is drawn a little off is as wrong as one that went the other way.
            return at_all_scales(outputs["frames"][:, :, -1].astype(np.float32)), self._true_frames_at_all_scales
        if self.has_futures:
            return outputs["latents"][:, :, -1], runner.encode(self._last_inputs(inputs_read(self._model)), 2)
        from scipy.stats import rankdata

        values = outputs["scores"] if "scores" in outputs else outputs["rewards"].sum(axis=-1)
        return rankdata(values, axis=1), rankdata(log.all_returns.mean(axis=1), axis=1)

    def _disorder(self, runner: Repaired, predicted: Outputs) -> float:
        if self._valuation is None:
            return math.nan
        values = predicted_values(runner, predicted, self._valuation)[:, 0, :, -1]
        return 1 - agreement(values, self._log.returns, self._log.task.resolution["returns"])

    def _mismatch(self, repair: Repair) -> Mismatch:
        def asked() -> tuple[tuple[Array, Array], float]:
            runner = Repaired(self._model, self._situations, repair=repair, cache=self._cache)
            predicted = runner.predict(self._log.actions, self._seeds)
            disorder = self._disorder(runner, predicted) if repair.only_relabels else math.nan
            return self._sides(runner, predicted), disorder

        def as_usual() -> None:
            runner = ModelRunner(self._model, self._situations, allow_non_finite=True)
            runner.predict(self._log.actions, self._seeds)

        if isinstance(answer := answer_or_refusal(asked, as_usual), ModelError):
            return Mismatch(math.inf, math.inf)
        sides, disorder = answer
        ours, theirs = (side.reshape(*side.shape[:2], -1).astype(np.float64) for side in sides)
        effects, true_effects = (side - side.mean(axis=1, keepdims=True) for side in (ours, theirs))
        if not (spread := float(length(true_effects).mean())):
            return Mismatch(math.inf, math.inf)
        cosine = np.vdot(effects, true_effects) / (np.linalg.norm(effects) * np.linalg.norm(true_effects) or 1.0)
        return Mismatch(float(length(ours - theirs).mean()) / spread, 1 - float(cosine), disorder)

    def __call__(self, repair: Repair) -> Mismatch:
        if repair not in self.known:
            self.known[repair] = self._mismatch(repair)
        return self.known[repair]

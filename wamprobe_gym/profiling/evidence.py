"""One model against one batch of true branches: the evidence that the metrics read."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, batch_first
from wamprobe_gym.core.model import Model, ModelCapabilities
from wamprobe_gym.core.simulator import View
from wamprobe_gym.evaluators.appearance import (
    FrameEvidence,
)
from wamprobe_gym.evaluators.catalog import SPACES, measure
from wamprobe_gym.evaluators.divergence import PredictionEvidence
from wamprobe_gym.evaluators.heads import RewardEvidence, TerminationEvidence
from wamprobe_gym.evaluators.metric import Terms
from wamprobe_gym.evaluators.paths import BranchPaths, StateEvidence
from wamprobe_gym.evaluators.ranking import ValueEvidence
from wamprobe_gym.evaluators.uncertainty import SpreadEvidence
from wamprobe_gym.harness.options import Options
from wamprobe_gym.models.checks import ENDING_ODDS, NON_FINITE, is_baseline
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.runner import ModelRunner, Outputs, inputs_read
from wamprobe_gym.models.staged import can_follow
from wamprobe_gym.models.valuation import (
    Valuation,
    held_after_end,
    missing_basis,
    predicted_values,
    value_basis,
    values_are_returns,
)
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.profiling.encodings import EncodedTruth
from wamprobe_gym.profiling.own_code import may_have_own_code
from wamprobe_gym.profiling.probing import ProbeSample, probe_samples
from wamprobe_gym.profiling.truth import TrueBranches, flat
from wamprobe_gym.results.rows import judged_on

_RANDOM = "the env is random, and frames and latents are judged only against one certain future"
_NO_ENCODER = "it needs a model of latents, or a model of frames and a frame_encoder"


def follows_truth(model: Model) -> bool:
    return can_follow(model) and (model.is_recurrent or "latents" in model.capabilities.outputs)


def is_encoded(declared: ModelCapabilities, options: Options) -> bool:
    return "latents" in declared.outputs or (options.frame_encoder is not None and judged_on(declared) == "frames")


def samples_for(model: Model, draws: int, options: Options) -> int:
    """A model's mean must be as sharp as the truth's that it is held against."""
    return max(options.samples, draws) if model.capabilities.stochastic or (draws > 1 and needs_simulator(model)) else 1


def _frame_evidence(frames: Array, truth: TrueBranches, view: View) -> FrameEvidence:
    true, unmoved = truth.looks(view), truth.without_object_motion(view)
    predicted = replace(true, samples=flat(frames, 4))
    return FrameEvidence(predicted, true, true.identical, truth.log.task, frames, truth.video(view), unmoved)


def _value_evidence(runner: ModelRunner, outputs: Outputs, truth: TrueBranches) -> ValueEvidence | str:
    log, options = truth.log, truth.options
    if value_basis(runner.capabilities, log.task) is None:
        return missing_basis(runner.capabilities)
    values = predicted_values(runner, outputs, Valuation(options.distance), every_step=options.by_step)
    steps = min(values.shape[-1], truth.returns.shape[-1])
    samples, draws = (side[..., -steps:].transpose(1, 0, 3, 2) for side in (values, truth.returns))
    same_scale, idle = values_are_returns(runner.capabilities, log.task, log.scored), truth.layout.is_noop[:, None]
    return ValueEvidence(samples, draws, idle, log.task.resolution["returns"], same_scale=same_scale)


def _true_value_evidence(runner: ModelRunner, truth: TrueBranches, encoded: EncodedTruth) -> ValueEvidence | str:
    """The true futures under the model's own cost."""
    model, declared, situations = runner.model, runner.capabilities, truth.situations
    if (basis := value_basis(declared, truth.log.task)) in (None, "states"):
        return "the model has no cost of its own"
    if situations.is_random:
        return _RANDOM
    if basis == "goal" and "latents" in declared.outputs:
        return _value_evidence(runner, {"latents": encoded.futures[:, None]}, truth)
    if basis == "goal":
        return _value_evidence(runner, {"frames": truth.frames(view_of(declared))[:, None]}, truth)
    if not follows_truth(model):
        return "this model can't be handed true futures; diagnose has other ways to try them"
    if situations.simulator is None and inputs_read(model) != ("states",) and "latents" not in declared.outputs:
        return "it needs the simulator"
    ending = {"terminated": truth.ended} if "terminated" in declared.outputs else {}
    return _value_evidence(runner, encoded.followed | ending, truth)


def _head_evidence(outputs: Outputs, truth: TrueBranches) -> dict[str, Any]:
    evidence: dict[str, Any] = dict.fromkeys(["rewards", "termination"])
    if "rewards" in outputs:
        resolution = truth.log.task.resolution["returns"]
        evidence["rewards"] = RewardEvidence(outputs["rewards"], truth.rewards, truth.ended, truth.layout, resolution)
    if "terminated" in outputs:
        evidence["termination"] = TerminationEvidence(outputs[ENDING_ODDS], outputs["terminated"], truth.ended)
    return evidence


class Scored(NamedTuple):
    terms: Terms  # `[N, steps, m]`, whose steps end at the horizon
    skipped: dict[str, str]
    outputs: Outputs  # in the truth's order
    unrepeatable: bool
    probe_samples: list[ProbeSample]
    width: int  # of an encoding, or 0
    evidence: dict[str, Any]
    unusable: Array  # [N] where a prediction is not finite


def score_model(model: Model, truth: TrueBranches, cache: ModelCache | None = None, *, recheck: bool = False) -> Scored:
    log, options, is_random = truth.log, truth.options, truth.situations.is_random
    # A baseline that simulates has no revision for the env's code or the task's score, but the truth shows both.
    if cache is not None and cache.cache.is_temporary and is_baseline(model) and log.starts.snapshots is None:
        cache = None  # as arrays, ours take less time than writing their answers would
    salt = truth.digests if cache is not None and needs_simulator(model) else None
    runner = ModelRunner(
        model, truth.situations, cache, salt, allow_non_finite=options.allow_non_finite, recheck=int(recheck)
    )
    samples = samples_for(model, log.all_states.shape[1], options)
    seeds = seeding.seeds(seeding.derive(truth.id_keys, "model", options.seed), samples)
    outputs = {name: truth.sorted(array, 2) for name, array in runner.predict(log.actions, seeds).items()}
    if "states" in outputs:
        outputs["states"] = batch_first(outputs["states"])  # now, so that the metrics need no second copy

    declared, encoded = model.capabilities, EncodedTruth(runner, truth, outputs, seeds[:, 0])
    evidence: dict[str, Any] = dict.fromkeys(SPACES) | _head_evidence(outputs, truth)
    evidence["true_values"] = _true_value_evidence(runner, truth, encoded)
    evidence["samples"] = "it needs a stochastic model of states"
    if "states" in outputs:
        states = held_after_end(outputs["states"], outputs) if is_random else outputs["states"]
        predicted = BranchPaths(states, log.starts.state, truth.layout, truth.paths.parts)
        evidence["states"] = StateEvidence(predicted, truth.paths)
        if declared.stochastic and is_baseline(model) and not is_random:
            evidence["samples"] = "this baseline's noise is no estimate of its error"
        elif declared.stochastic:
            evidence["samples"] = SpreadEvidence(evidence["states"])
    if "latents" in outputs:
        evidence["latents"] = _RANDOM if is_random else encoded.appearances()
    if "frames" in outputs:
        evidence["frames"] = _RANDOM if is_random else _frame_evidence(outputs["frames"], truth, view_of(declared))
    evidence["values"] = _value_evidence(runner, outputs, truth)
    unusable = np.asarray(outputs.get(NON_FINITE, np.zeros((len(log), 1, 1))).any(axis=(1, 2)))[:, None]
    for_probe, width = [], 0
    if is_encoded(declared, options) and not is_random:
        evidence["encodings"] = encodings = encoded.encodings()
        for_probe, width = probe_samples(truth, encodings, ~unusable[:, 0]), encodings.present.shape[1]
    else:
        evidence["encodings"] = evidence["probe"] = _RANDOM if is_encoded(declared, options) else _NO_ENCODER
        width = outputs["latents"].shape[-1] if "latents" in outputs else 0
    prediction = PredictionEvidence(
        evidence, unusable.repeat(len(truth.layout.steps), axis=1), may_have_own_code(declared)
    )
    terms, skipped = measure(evidence | {"prediction": prediction}, judged_on(declared))
    # What stands in for a non-finite prediction is no measure of the model, so its context has no other metric.
    for name in terms.keys() - {"divergence"} if unusable.any() else ():
        terms[name] = np.where(unusable[..., None], 0.0, terms[name])
    return Scored(terms, skipped, outputs, runner.unrepeatable, for_probe, width, evidence, unusable[:, 0])

"""One model against one batch of true branches: the evidence that the metrics read."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, leaves, map_nest
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.task import judge
from wamprobe_gym.evaluators.appearance import (
    FRAME_RESOLUTION,
    AppearanceEvidence,
    Appearances,
    FrameEvidence,
    latent_evidence,
)
from wamprobe_gym.evaluators.catalog import SPACES, measure
from wamprobe_gym.evaluators.divergence import PredictionEvidence
from wamprobe_gym.evaluators.metric import Terms
from wamprobe_gym.evaluators.paths import BranchLayout, BranchPaths, StateEvidence, StateParts, cross_distances
from wamprobe_gym.evaluators.ranking import ValueEvidence
from wamprobe_gym.evaluators.video import TrueVideo
from wamprobe_gym.logs.recording import Recording, branch_order, content_digests
from wamprobe_gym.models.checks import NON_FINITE
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.runner import ModelRunner, Outputs
from wamprobe_gym.models.valuation import (
    FrameDistance,
    Valuation,
    frame_distances,
    held_after_end,
    missing_basis,
    predicted_values,
    value_basis,
    values_are_returns,
)
from wamprobe_gym.results.rows import judged_on
from wamprobe_gym.studies.options import StudyOptions

_RANDOM = "the env is random, and frames and latents are judged only against one certain future"


def samples_for(model: Any, draws: int, options: StudyOptions) -> int:
    """A model's mean must be as sharp as the truth's that it is held against."""
    return max(options.samples, draws) if model.capabilities.stochastic or (draws > 1 and needs_simulator(model)) else 1


@dataclass
class TrueBranches:
    """A batch's true branches at one frame skip, in an order given by their actions. Models share it."""

    log: Recording
    situations: Situations
    skip: int
    options: StudyOptions
    _appearances: dict[View, Appearances] = field(default_factory=dict)
    _unmoved: dict[View, Array] = field(default_factory=dict)
    _videos: dict[View, TrueVideo] = field(default_factory=dict)

    @cached_property
    def _order(self) -> Array:
        return branch_order(self.log)

    def sorted(self, array: Array, axis: int = 1) -> Array:
        """Reorder the branches, which are on `axis` 1 or, after samples or draws, 2."""
        rows = np.arange(len(self.log))[:, None]
        if axis == 1:
            return np.asarray(array[rows, self._order])
        return np.asarray(array[rows[..., None], np.arange(array.shape[1])[:, None], self._order[:, None]])

    @cached_property
    def digests(self) -> Array:
        return content_digests(self.log)

    @cached_property
    def kept(self) -> Array:
        return np.arange(self.skip - 1, self.log.actions.shape[2], self.skip)

    @cached_property
    def layout(self) -> BranchLayout:
        log, horizon = self.log, len(self.kept)
        lengths = np.minimum((~log.all_terminated[:, 0][..., self.kept]).sum(axis=-1) + 1, horizon)
        if self.situations.is_random:
            # The draws of a branch end at different steps, so an ended one counts as standing still.
            lengths[:] = horizon
        steps = np.arange(horizon) if self.options.by_step else np.array([horizon - 1])
        return BranchLayout(self.sorted(lengths), self.sorted(self.situations.is_noop(log.actions)), steps)

    @cached_property
    def states(self) -> Array:
        return self.sorted(self.log.all_states[:, :, :, self.kept], 2)

    @cached_property
    def paths(self) -> BranchPaths:
        return BranchPaths(self.states, self.log.starts.state, self.layout, StateParts(self.log.task))

    @cached_property
    def returns(self) -> Array:
        """`[N, R, K, steps]`: at every step where that is wanted and can be known, else at the last."""
        log, final = self.log, self.sorted(self.log.all_returns, 2)[..., None]
        if not self.options.by_step or (log.scored and log.task.score is None):
            return final
        if log.scored and log.task.score is not None:
            so_far = judge(log.task.score, self.states, log.starts.goal)
        else:
            so_far = self.sorted(log.all_rewards.cumsum(axis=-1)[..., self.kept], 2)
        return np.concatenate([so_far[..., :-1], final], axis=-1)

    def looks(self, view: View) -> Appearances:
        if view not in self._appearances:
            frames = self.sorted(self.situations.future_frames(view, self.log.actions, self.log.states, self.kept))
            distance = self.options.frame_distance
            measure = cross_distances if distance is None else partial(_user_distances, distance, view)
            self._appearances[view] = Appearances(_flat(frames, 3)[:, None], self.layout, FRAME_RESOLUTION, measure)
        return self._appearances[view]

    def frames(self, view: View) -> Array:
        flat = self.looks(view).mean
        return flat.reshape(*flat.shape[:3], *view.shape)

    def without_object_motion(self, view: View) -> Array | None:
        """`[N, K, wanted steps, F]` frames of the true endpoints, with their effect on the object taken out."""
        if "object" not in self.log.task.groups or not self.situations.can_draw:
            return None
        if view not in self._unmoved:
            wanted, fields = slice(self.layout.steps[0], None), list(self.log.task.groups["object"])
            states = self.paths.mean[:, :, wanted].copy()
            moved = self.paths.effect_sizes[:, :, wanted, self.paths.parts.names.index("object"), None] > 0
            states[..., fields] -= self.paths.effects[:, :, wanted][..., fields] * moved
            self._unmoved[view] = _flat(self.situations.draw(states, view), 3)
        return self._unmoved[view]

    def video(self, view: View) -> TrueVideo:
        if view not in self._videos:
            self._videos[view] = TrueVideo(self.frames(view), self.layout)
        return self._videos[view]

    @cached_property
    def observations(self) -> Any:
        simulator = self.situations.require_simulator("encoding true observations")
        seen = simulator.rollout(self.situations.starts, self.log.actions, observe=True).observations
        return map_nest(lambda array: self.sorted(array[:, :, self.kept]), seen)


def _flat(array: Array, axes: int) -> Array:
    return array.reshape(*array.shape[:axes], -1)


def _user_distances(distance: FrameDistance, view: View, first: Array, second: Array) -> Array:
    ours, theirs = (np.rint(side).astype(np.uint8).reshape(-1, *view.shape) for side in (first, second))
    return frame_distances(ours[:, None], theirs[None], distance)


def _frame_evidence(frames: Array, truth: TrueBranches, view: View) -> FrameEvidence:
    true, unmoved = truth.looks(view), truth.without_object_motion(view)
    predicted = replace(true, samples=_flat(frames, 4))
    return FrameEvidence(predicted, true, true.identical, truth.log.task, frames, truth.video(view), unmoved)


def _latent_evidence(latents: Array, truth: TrueBranches, runner: ModelRunner) -> AppearanceEvidence:
    layout, size = truth.layout, latents.shape[-1]
    if "frames" in runner.capabilities.inputs:
        view = view_of(runner.capabilities)
        shown, looks = truth.frames(view), truth.looks(view)
    else:
        shown = truth.observations
        numbers = np.concatenate([_flat(array, 3) for _, array in leaves(shown)], axis=-1, dtype=np.float64)
        looks = Appearances(numbers[:, None], layout, truth.log.task.resolution["state"])
    # Encoding is costly, so only the steps that some metric reads.
    needed, encoded = layout.needed_steps, np.zeros(latents.shape[:1] + latents.shape[2:])
    encoded[:, :, needed] = runner.encode(map_nest(lambda array: array[:, :, needed], shown), 3, size)
    encoded[:, :, -1] = encoded[:, :, needed[-1]]
    repeated = runner.encode(map_nest(lambda array: array[:, 0, needed[-1]], shown), 1, size)
    return latent_evidence(latents, encoded, repeated, looks.identical, layout)


def _value_evidence(runner: ModelRunner, outputs: Outputs, truth: TrueBranches) -> ValueEvidence | str:
    log, options = truth.log, truth.options
    if value_basis(runner.capabilities, log.task) is None:
        return missing_basis(runner.capabilities)
    values = predicted_values(runner, outputs, Valuation(options.frame_distance), every_step=options.by_step)
    steps = min(values.shape[-1], truth.returns.shape[-1])
    samples, draws = (side[..., -steps:].transpose(1, 0, 3, 2) for side in (values, truth.returns))
    same_scale, idle = values_are_returns(runner.capabilities, log.task, log.scored), truth.layout.is_noop[:, None]
    return ValueEvidence(samples, draws, idle, log.task.resolution["returns"], same_scale=same_scale)


class Scored(NamedTuple):
    terms: Terms  # `[N, steps, m]`, whose steps end at the horizon
    skipped: dict[str, str]
    outputs: Outputs  # in the truth's order
    unrepeatable: bool


def score_model(model: Any, truth: TrueBranches, *, recheck: bool = False) -> Scored:
    log, options, is_random = truth.log, truth.options, truth.situations.is_random
    # A baseline that simulates has no revision for the env's code or the task's score, but the truth shows both.
    salt = truth.digests if options.cache is not None and needs_simulator(model) else None
    runner = ModelRunner(
        model, truth.situations, options.cache, salt, allow_non_finite=options.allow_non_finite, recheck=int(recheck)
    )
    samples = samples_for(model, log.all_states.shape[1], options)
    seeds = seeding.seeds(seeding.derive(seeding.text_keys(log.ids), "model", options.seed), samples)
    outputs = {name: truth.sorted(array, 2) for name, array in runner.predict(log.actions, seeds).items()}

    evidence: dict[str, Any] = dict.fromkeys(SPACES)
    if "states" in outputs:
        states = held_after_end(outputs["states"], outputs) if is_random else outputs["states"]
        predicted = BranchPaths(states, log.starts.state, truth.layout, truth.paths.parts)
        evidence["states"] = StateEvidence(predicted, truth.paths)
    if "latents" in outputs:
        evidence["latents"] = _RANDOM if is_random else _latent_evidence(outputs["latents"], truth, runner)
    if "frames" in outputs:
        evidence["frames"] = (
            _RANDOM if is_random else _frame_evidence(outputs["frames"], truth, view_of(model.capabilities))
        )
    evidence["values"] = _value_evidence(runner, outputs, truth)
    unusable = np.asarray(outputs.get(NON_FINITE, np.zeros((len(log), 1, 1))).any(axis=(1, 2)))[:, None]
    prediction = PredictionEvidence(evidence, unusable.repeat(len(truth.layout.steps), axis=1))
    terms, skipped = measure(evidence | {"prediction": prediction}, judged_on(model.capabilities))
    # What stands in for a non-finite prediction is no measure of the model, so its context has no other metric.
    for name in terms.keys() - {"divergence"} if unusable.any() else ():
        terms[name] = np.where(unusable[..., None], 0.0, terms[name])
    return Scored(terms, skipped, outputs, runner.unrepeatable)

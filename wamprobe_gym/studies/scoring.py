"""One model against one batch of true branches: which metrics apply, and their terms."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import is_noop
from wamprobe_gym.core.arrays import Array, leaves, map_nest
from wamprobe_gym.core.log import BranchLog, branch_order, content_digests
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.task import judge
from wamprobe_gym.evaluators.appearance import (
    FRAME_RESOLUTION,
    Appearances,
    appearance_metrics,
    latent_metrics,
    missed_object_motion,
)
from wamprobe_gym.evaluators.catalog import Terms
from wamprobe_gym.evaluators.correctness import error_sizes, state_correctness
from wamprobe_gym.evaluators.dependence import state_dependence
from wamprobe_gym.evaluators.divergence import divergence_terms, latents_diverge, states_diverge, values_diverge
from wamprobe_gym.evaluators.paths import Layout, Parts, Paths, cross_distances, held
from wamprobe_gym.evaluators.ranking import ranking_metrics
from wamprobe_gym.evaluators.video import TrueVideo, video_metrics
from wamprobe_gym.models.checks import NON_FINITE
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.query import Outputs, Query
from wamprobe_gym.models.valuation import (
    FrameDistance,
    frame_distances,
    held_after_end,
    predicted_values,
    value_basis,
    values_are_returns,
)
from wamprobe_gym.studies.options import StudyOptions

SPACES = ("states", "latents", "frames")


def judged_on(capabilities: ModelCapabilities) -> str:
    """The output behind a model's unsuffixed metrics; its other outputs get their name as a suffix."""
    return next((space for space in SPACES if space in capabilities.outputs), "values")


def samples_for(model: Any, draws: int, options: StudyOptions) -> int:
    """A model's mean must be as sharp as the truth's that it is held against."""
    return max(options.samples, draws) if model.capabilities.stochastic or (draws > 1 and needs_simulator(model)) else 1


@dataclass
class Truth:
    """A batch's true branches at one frame skip, in an order given by their actions. Models share it."""

    log: BranchLog
    scene: Scene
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
    def layout(self) -> Layout:
        log, horizon = self.log, len(self.kept)
        lengths = np.minimum((~log.terminated[..., self.kept]).sum(axis=-1) + 1, horizon)
        if self.scene.is_random:
            # The draws of a branch end at different steps, so an ended one counts as standing still.
            lengths[:] = horizon
        steps = np.arange(horizon) if self.options.by_step else np.array([horizon - 1])
        return Layout(self.sorted(lengths), self.sorted(is_noop(log.actions, log.task.noop)), steps)

    @cached_property
    def states(self) -> Array:
        return self.sorted(self.log.all_states[:, :, :, self.kept], 2)

    @cached_property
    def paths(self) -> Paths:
        return Paths(self.states, self.log._starts.state, self.layout, Parts(self.log.task))

    @cached_property
    def returns(self) -> Array:
        """`[N, R, K, steps]`: at every step where that is wanted and can be known, else at the last."""
        log, final = self.log, self.sorted(self.log.all_returns, 2)[..., None]
        if not self.options.by_step or (log._scored and log.task.score is None):
            return final
        if log._scored and log.task.score is not None:
            so_far = judge(log.task.score, self.states, log._starts.goal)
        else:
            so_far = self.sorted(log.all_rewards.cumsum(axis=-1)[..., self.kept], 2)
        return np.concatenate([so_far[..., :-1], final], axis=-1)

    def looks(self, view: View) -> Appearances:
        if view not in self._appearances:
            frames = self.sorted(self.scene.future_frames(view, self.log.states, self.kept))
            distance = self.options.frame_distance
            measure = cross_distances if distance is None else partial(_user_distances, distance, view)
            self._appearances[view] = Appearances(_flat(frames, 3)[:, None], self.layout, FRAME_RESOLUTION, measure)
        return self._appearances[view]

    def frames(self, view: View) -> Array:
        flat = self.looks(view).mean
        return flat.reshape(*flat.shape[:3], *view.shape)

    def without_object_motion(self, view: View) -> Array | None:
        """`[N, K, wanted steps, F]` frames of the true endpoints, with their effect on the object taken out."""
        if "object" not in self.log.task.groups or self.scene.simulator is None:
            return None
        if view not in self._unmoved:
            wanted, fields = slice(self.layout.steps[0], None), list(self.log.task.groups["object"])
            states = self.paths.mean[:, :, wanted].copy()
            moved = self.paths.effect_sizes[:, :, wanted, self.paths.parts.names.index("object"), None] > 0
            states[..., fields] -= self.paths.effects[:, :, wanted][..., fields] * moved
            self._unmoved[view] = _flat(self.scene.draw(states, view), 3)
        return self._unmoved[view]

    def video(self, view: View) -> TrueVideo:
        if view not in self._videos:
            self._videos[view] = TrueVideo(self.frames(view), self.layout)
        return self._videos[view]

    @cached_property
    def observations(self) -> Any:
        simulator = self.scene.require_simulator("encoding true observations")
        seen = simulator.rollout(self.scene.starts, self.log.actions, observe=True).observations
        return map_nest(lambda array: self.sorted(array[:, :, self.kept]), seen)


def _flat(array: Array, axes: int) -> Array:
    return array.reshape(*array.shape[:axes], -1)


def _user_distances(distance: FrameDistance, view: View, first: Array, second: Array) -> Array:
    ours, theirs = (np.rint(side).astype(np.uint8).reshape(-1, *view.shape) for side in (first, second))
    return frame_distances(ours[:, None], theirs[None], distance)


def _frame_terms(frames: Array, truth: Truth, view: View) -> Terms:
    true = truth.looks(view)
    predicted = replace(true, samples=_flat(frames, 4))
    terms = appearance_metrics(predicted, true, true.identical)
    if (unmoved := truth.without_object_motion(view)) is not None:
        ours, theirs = (side.ends[:, :, truth.layout.steps[0] :] for side in (predicted, true))
        terms["missed_motion"] = missed_object_motion(ours, theirs, unmoved)
    return terms


def _latent_terms(latents: Array, truth: Truth, query: Query) -> tuple[Terms, Array]:
    """The terms, and where the latents diverge."""
    layout, size = truth.layout, latents.shape[-1]
    if "frames" in query.capabilities.inputs:
        view = view_of(query.capabilities)
        shown, looks = truth.frames(view), truth.looks(view)
    else:
        shown = truth.observations
        numbers = np.concatenate([_flat(array, 3) for _, array in leaves(shown)], axis=-1, dtype=np.float64)
        looks = Appearances(numbers[:, None], layout, truth.log.task.resolution["state"])
    # Encoding is costly, so only the steps that some metric reads.
    needed, encoded = layout.needed_steps, np.zeros(latents.shape[:1] + latents.shape[2:])
    encoded[:, :, needed] = query.encode(map_nest(lambda array: array[:, :, needed], shown), 3, size)
    encoded[:, :, -1] = encoded[:, :, needed[-1]]
    repeated = query.encode(map_nest(lambda array: array[:, 0, needed[-1]], shown), 1, size)
    ours, theirs = (held(side, layout.lengths)[..., layout.steps[0] :, :] for side in (latents, encoded))
    return latent_metrics(latents, encoded, repeated, looks.identical, layout), latents_diverge(ours, theirs)


def _ranking_terms(query: Query, outputs: Outputs, truth: Truth, options: StudyOptions) -> tuple[Terms, Array]:
    """The terms, and where the values diverge."""
    log = truth.log
    values = predicted_values(query, outputs, every_step=options.by_step, distance=options.frame_distance)
    steps = min(values.shape[-1], truth.returns.shape[-1])
    samples, draws = (side[..., -steps:].transpose(1, 0, 3, 2) for side in (values, truth.returns))
    same_scale = values_are_returns(query.capabilities, log.task, log._scored)
    idle = truth.layout.is_noop[:, None]
    terms = ranking_metrics(samples, draws, idle, log.task.resolution["returns"], same_scale=same_scale)
    return terms, values_diverge(samples.mean(axis=0), draws[0] if same_scale else None)


def query_for(model: Any, truth: Truth, *, recheck: bool) -> Query:
    options = truth.options
    # A baseline that simulates has no revision for the env's code or the task's score, but the truth shows both.
    salt = truth.digests if options.cache is not None and needs_simulator(model) else None
    return Query(
        model, truth.scene, options.cache, salt, allow_non_finite=options.allow_non_finite, recheck=int(recheck)
    )


def score_model(query: Query, truth: Truth) -> tuple[Terms, Outputs]:
    """Terms `[N, steps, m]`, whose steps end at the horizon; and the model's outputs, in the truth's order."""
    log, options, capabilities = truth.log, truth.options, query.capabilities
    samples = samples_for(query.model, log.all_states.shape[1], options)
    seeds = seeding.seeds(seeding.derive(seeding.text_keys(log.ids), "model", options.seed), samples)
    outputs = {name: truth.sorted(array, 2) for name, array in query.predict(log.actions, seeds).items()}

    terms: Terms = {}
    by_space: dict[str, Terms] = {}
    blown_up = []
    if "states" in outputs:
        states = held_after_end(outputs["states"], outputs) if truth.scene.is_random else outputs["states"]
        predicted = Paths(states, log._starts.state, truth.layout, truth.paths.parts)
        by_space["states"] = state_dependence(predicted, truth.paths)
        errors = error_sizes(predicted, truth.paths)
        terms |= state_correctness(predicted, truth.paths, errors, log.task)
        blown_up.append(states_diverge(errors, truth.paths))
    # One draw of a random env is no fair truth for a frame or a latent.
    if "latents" in outputs and not truth.scene.is_random:
        by_space["latents"], diverged = _latent_terms(outputs["latents"], truth, query)
        blown_up.append(diverged)
    if "frames" in outputs and not truth.scene.is_random:
        view = view_of(capabilities)
        by_space["frames"] = _frame_terms(outputs["frames"], truth, view)
        terms |= video_metrics(outputs["frames"], truth.video(view))
    for space, found in by_space.items():
        suffix = "" if space == judged_on(capabilities) else f"_{space}"
        terms |= {name + suffix: values for name, values in found.items()}
    if value_basis(capabilities, log.task) is not None:
        ranking, diverged = _ranking_terms(query, outputs, truth, options)
        terms |= ranking
        blown_up.append(diverged)
    if NON_FINITE in outputs:
        # What stands in for such a prediction is no measure of the model, so its context has no other metric.
        unusable = np.asarray(outputs[NON_FINITE].any(axis=(1, 2)))
        blown_up.append(unusable[:, None])
        terms = {name: np.where(unusable[:, None, None], 0.0, values) for name, values in terms.items()}
    terms |= divergence_terms(blown_up, len(log), len(truth.layout.steps))
    return terms, outputs

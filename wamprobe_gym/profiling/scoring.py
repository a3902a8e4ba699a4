"""Scoring one piece of a log: each model on its true branches, in batches that fit in memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wamprobe_gym.core.errors import MissingDependencyError, ModelError, WamprobeError
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.situations import FrameCache
from wamprobe_gym.core.task import position_groups, whole_state
from wamprobe_gym.evaluators.catalog import OPEN_LOOP_METRICS, column
from wamprobe_gym.evaluators.coverage import Coverage, missed_parts
from wamprobe_gym.evaluators.metric import NO_FUTURES, Terms
from wamprobe_gym.evaluators.paths import StateEvidence
from wamprobe_gym.harness.options import Options
from wamprobe_gym.logs.branch_log import BranchLog, content_digests, situations_of
from wamprobe_gym.models.checks import predicts_futures, require_divisible
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.profiling.ahead import LocatedPiece
from wamprobe_gym.profiling.evidence import Scored, follows_truth, is_encoded, samples_for, score_model
from wamprobe_gym.profiling.examples import ExamplePicker, PendingExample, WorstSoFar, shared_contexts, shortlist
from wamprobe_gym.profiling.probing import ProbeSample, thinned
from wamprobe_gym.profiling.steps import StepTotals
from wamprobe_gym.profiling.truth import TrueBranches
from wamprobe_gym.recording.sources import LogSource, simulator_in_use
from wamprobe_gym.results.rows import ContextTable, concatenate_terms

MAX_BRANCHES = 256
_BATCH_BYTES = 40 * 2**20
# A state or a latent is held as a prediction, as the truth, and in the differences that the metrics take.
_COPIES = 4


@dataclass
class ModelTotals:
    """What is kept of one model's batches."""

    rows: list[Terms] = field(default_factory=list)
    steps: StepTotals = field(default_factory=StepTotals)
    probe_samples: list[ProbeSample] = field(default_factory=list)
    exhibits: list[PendingExample] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    unrepeatable: bool = False
    width: int | None = None  # of its encodings, once it has given some
    missed: list[Terms] = field(default_factory=list)  # for the parts of the state that are no group
    coverage: Coverage = field(default_factory=Coverage)

    def add(self, other: "ModelTotals") -> None:
        self.rows += other.rows
        self.steps.add(other.steps)
        self.probe_samples, self.width = thinned(self.probe_samples + other.probe_samples), other.width
        self.exhibits = shortlist(self.exhibits + other.exhibits)
        self.skipped |= other.skipped
        self.unrepeatable |= other.unrepeatable
        self.missed += other.missed
        self.coverage.add(other.coverage)

    def joined_rows(self) -> Terms:
        """This lets go of the batches, so that all rows are never held twice."""
        self.rows = [concatenate_terms(self.rows)]
        return self.rows[0]


@dataclass
class ScoredPiece:
    contexts: ContextTable
    settings: dict[str, Any]
    libraries: dict[str, str]
    groups: list[str]
    tallies: dict[str, ModelTotals]
    errors: dict[str, ModelError]


def _missed(scored: Scored) -> Terms:
    """With the divergence, so that a batch whose task has no such parts keeps its rows."""
    states, usable = scored.evidence["states"], ~scored.unusable[:, None]
    found = missed_parts(states) if isinstance(states, StateEvidence) else {}
    return {name: own * usable for name, own in found.items()} | {
        column("divergence"): scored.terms[column("divergence")][:, -1]
    }


def _batch_size(model: Model, log: BranchLog, options: Options, width: int | None) -> int:
    """Contexts whose predictions, and the arrays made from them, fit the memory budget."""
    _, draws, branches, horizon, size = log.all_states.shape
    capabilities, samples = model.capabilities, samples_for(model, draws, options)
    numbers = max(samples, draws) * branches * size * max(branches // 2, horizon) + draws * horizon * branches**2
    per_context = 8 * _COPIES * numbers
    if uses_frames(capabilities):
        per_context += (samples + 1) * branches * horizon * int(np.prod(view_of(capabilities).shape))
    if is_encoded(capabilities, options):
        if width is None:
            return 1
        per_context += 8 * _COPIES * (samples + 1) * branches * horizon * width
    return max(_BATCH_BYTES // per_context, 1)


def _wants_simulator(model: Model, log: BranchLog, options: Options) -> bool:
    capabilities = model.capabilities
    lacks_frames = uses_frames(capabilities) and (
        log.stored_frames is None or log.stored_frames.view != view_of(capabilities)
    )
    is_shown_the_truth = is_encoded(capabilities, options) or follows_truth(model)
    looks_for_the_object = "frames" in capabilities.outputs and "object" in log.task.groups
    return needs_simulator(model) or lacks_frames or is_shown_the_truth or looks_for_the_object


@dataclass
class ScorePiece:
    models: Sequence[Model]
    sources: Sequence[LogSource]
    options: Options
    caches: dict[str, ModelCache | None]
    _in_use: int = 0  # only one source keeps its simulator open
    _errors: dict[str, ModelError] = field(default_factory=dict)
    _worst: WorstSoFar = field(default_factory=dict)

    def _tally(self, model: Model, truth: TrueBranches, shared: list[str], *, recheck: bool) -> ModelTotals:
        scored = score_model(model, truth, self.caches[model.capabilities.model_id], recheck=recheck)
        picker = ExamplePicker(model.capabilities, truth, scored, self._worst)
        exhibits = picker.exhibits(shared) if self.options.draws_examples else []
        return ModelTotals(
            [{name: np.array(values[:, -1]) for name, values in scored.terms.items()}],
            StepTotals.of(scored.terms, truth.kept, truth.episode_keys) if self.options.by_step else StepTotals(),
            scored.probe_samples,
            [replace(each, source=self._in_use) for each in exhibits],
            scored.skipped,
            scored.unrepeatable,
            scored.width,
            [_missed(scored)],
            truth.coverage,
        )

    def __call__(self, located: LocatedPiece) -> ScoredPiece:
        number, position, piece, cache = located
        if self._in_use != number:
            self.sources[self._in_use].close()
        self._in_use, source = number, self.sources[number]
        log = source.read(piece, cache)
        _, draws, branches, horizon, _ = log.all_states.shape
        if not 2 <= branches <= MAX_BRANCHES:
            raise WamprobeError(f"the metrics compare 2 to {MAX_BRANCHES} branches from each context, not {branches}")
        tallies = {model.capabilities.model_id: ModelTotals() for model in self.models}
        shared = [] if number or position else shared_contexts(log)
        with ExitStack() as stack:
            simulator, absence = None, ""
            if any(_wants_simulator(model, log, self.options) for model in self.models):
                try:
                    simulator = stack.enter_context(simulator_in_use(source))
                except MissingDependencyError as error:
                    absence = f"it needs the simulator: {error}"
            frames = None if simulator is None else source.environment.frame_cache(cache)
            runnable = []
            for model in self.models:
                tally = tallies[model.capabilities.model_id]
                if absence and needs_simulator(model):
                    tally.skipped = dict.fromkeys(OPEN_LOOP_METRICS, absence)
                elif not predicts_futures(model.capabilities):
                    tally.skipped = dict.fromkeys(OPEN_LOOP_METRICS, NO_FUTURES)
                else:
                    require_divisible(model.capabilities, horizon)
                    runnable.append(model)
            for model, truth in self._batches(runnable, log, simulator, frames, tallies):
                if (model_id := model.capabilities.model_id) in self._errors:
                    continue
                try:
                    tally = tallies[model_id]
                    tally.add(self._tally(model, truth, shared, recheck=position == 0 and not tally.rows))
                except ModelError as error:
                    if len(self.sources) > 1:
                        size = len(log.task.fields)
                        error.args = (f"{error}; that is in {log.origin.label}, with states of {size} numbers",)
                    self._errors[model_id] = error
        origin, whole = log.origin, whole_state(log.task)
        return ScoredPiece(
            ContextTable(log.ids, log.episodes, log.phases, content_digests(log)),
            {
                **origin.settings,
                "suite": origin.suite,
                "suite_seed": origin.seed,
                **({"goals": origin.goals} if origin.goals else {}),
                "horizon": horizon,
                "branches": branches,
                "draws": draws,
            },
            origin.libraries,
            [name for name in position_groups(log.task) if tuple(sorted(log.task.groups[name])) != whole],
            tallies,
            self._errors,
        )

    def _batches(
        self,
        models: list[Model],
        log: BranchLog,
        simulator: Simulator | None,
        frames: FrameCache | None,
        tallies: dict[str, ModelTotals],
    ) -> Iterator[tuple[Any, TrueBranches]]:
        """Models that need frames go through small batches together, so that true frames are drawn once."""
        for heavy in (False, True):
            alike = [
                model
                for model in models
                if (uses_frames(model.capabilities) or "latents" in model.capabilities.outputs) == heavy
            ]
            done = 0
            while done < len(log) and (
                alike := [each for each in alike if each.capabilities.model_id not in self._errors]
            ):
                widths = (tallies[model.capabilities.model_id].width for model in alike)
                size = min(_batch_size(model, log, self.options, next(widths)) for model in alike)
                size = math.ceil((left := len(log) - done) / math.ceil(left / size))  # as many, but alike
                batch, done = log[done : done + size], done + size
                situations = replace(situations_of(batch, simulator), frame_cache=frames)
                skips = {model.capabilities.frame_skip for model in alike}
                truths = {skip: TrueBranches(batch, situations, skip, self.options) for skip in skips}
                yield from ((model, truths[model.capabilities.frame_skip]) for model in alike)

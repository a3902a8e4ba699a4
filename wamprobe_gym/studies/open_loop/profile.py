"""The open-loop study: stream the pieces of some sources past some models, and gather the terms."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import map_nest
from wamprobe_gym.core.cores import threaded
from wamprobe_gym.core.errors import MissingDependencyError, ModelError, WamprobeError
from wamprobe_gym.core.run_summary import ModelEntry, RunRecord, Skip
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.situations import FrameCache
from wamprobe_gym.core.task import position_groups, whole_state
from wamprobe_gym.evaluators.catalog import OPEN_LOOP_METRICS
from wamprobe_gym.evaluators.metric import NO_FUTURES, Terms
from wamprobe_gym.logs.recording import Recording, content_digests, situations_of
from wamprobe_gym.models.checks import predicts_futures, require_divisible
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.repeating import warn_of_unrepeatable
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.rows import ContextTable, concatenate_terms, model_entry
from wamprobe_gym.results.run import Run
from wamprobe_gym.simulation.forking import LateNoise
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.open_loop.ahead import LocatedPiece, located_pieces, prepared_ahead
from wamprobe_gym.studies.open_loop.evidence import follows_truth, is_encoded, samples_for, score_model
from wamprobe_gym.studies.open_loop.examples import Exhibit, Picker, WorstSoFar, shared_contexts, shortlist
from wamprobe_gym.studies.open_loop.probing import TOO_FEW, ProbeSample, probed, thinned
from wamprobe_gym.studies.open_loop.scenes import with_scenes
from wamprobe_gym.studies.open_loop.steps import StepTotals
from wamprobe_gym.studies.open_loop.truth import TrueBranches
from wamprobe_gym.studies.options import StudyOptions
from wamprobe_gym.studies.recording.sources import LogSource, PlannedSource, simulator_in_use
from wamprobe_gym.studies.workers import reported, run_pieces

MAX_BRANCHES = 256
_BATCH_BYTES = 40 * 2**20
# A state or a latent is held as a prediction, as the truth, and in the differences that the metrics take.
_COPIES = 4
_MOST_THREADS = 4


@dataclass
class _ModelTotals:
    """What is kept of one model's batches."""

    rows: list[Terms] = field(default_factory=list)
    steps: StepTotals = field(default_factory=StepTotals)
    probe_samples: list[ProbeSample] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    unrepeatable: bool = False
    width: int | None = None  # of its encodings, once it has given some

    def add(self, other: "_ModelTotals") -> None:
        self.rows += other.rows
        self.steps.add(other.steps)
        self.probe_samples, self.width = thinned(self.probe_samples + other.probe_samples), other.width
        self.exhibits = shortlist(self.exhibits + other.exhibits)
        self.skipped |= other.skipped
        self.unrepeatable |= other.unrepeatable

    def joined_rows(self) -> Terms:
        """This lets go of the batches, so that all rows are never held twice."""
        self.rows = [concatenate_terms(self.rows)]
        return self.rows[0]


@dataclass
class _ScoredPiece:
    contexts: ContextTable
    settings: dict[str, Any]
    libraries: dict[str, str]
    groups: list[str]
    tallies: dict[str, _ModelTotals]
    errors: dict[str, ModelError]


def _batch_size(model: Any, log: Recording, options: StudyOptions, width: int | None) -> int:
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


def _wants_simulator(model: Any, log: Recording, options: StudyOptions) -> bool:
    capabilities = model.capabilities
    lacks_frames = uses_frames(capabilities) and (
        log.stored_frames is None or log.stored_frames.view != view_of(capabilities)
    )
    is_shown_the_truth = is_encoded(capabilities, options) or follows_truth(model)
    looks_for_the_object = "frames" in capabilities.outputs and "object" in log.task.groups
    return needs_simulator(model) or lacks_frames or is_shown_the_truth or looks_for_the_object


@dataclass
class _ScorePiece:
    models: Sequence[Any]
    sources: Sequence[LogSource]
    options: StudyOptions
    caches: dict[str, ModelCache | None]
    _in_use: int = 0  # only one source keeps its simulator open
    _errors: dict[str, ModelError] = field(default_factory=dict)
    _worst: WorstSoFar = field(default_factory=dict)

    def _tally(self, model: Any, truth: TrueBranches, shared: list[str], *, recheck: bool) -> _ModelTotals:
        scored = score_model(model, truth, self.caches[model.capabilities.model_id], recheck=recheck)
        picker = Picker(model.capabilities, truth, scored, self._worst)
        exhibits = picker.exhibits(shared) if self.options.draws_examples else []
        return _ModelTotals(
            [{name: np.array(values[:, -1]) for name, values in scored.terms.items()}],
            StepTotals.of(scored.terms, truth.kept, truth.episode_keys) if self.options.by_step else StepTotals(),
            scored.probe_samples,
            [replace(each, source=self._in_use) for each in exhibits],
            scored.skipped,
            scored.unrepeatable,
            scored.width,
        )

    def __call__(self, located: LocatedPiece) -> _ScoredPiece:
        number, position, piece, cache = located
        if self._in_use != number:
            self.sources[self._in_use].close()
        self._in_use, source = number, self.sources[number]
        log = source.read(piece, cache)
        _, draws, branches, horizon, _ = log.all_states.shape
        if not 2 <= branches <= MAX_BRANCHES:
            raise WamprobeError(f"the metrics compare 2 to {MAX_BRANCHES} branches from each context, not {branches}")
        tallies = {model.capabilities.model_id: _ModelTotals() for model in self.models}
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
        return _ScoredPiece(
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
        models: list[Any],
        log: Recording,
        simulator: Simulator | None,
        frames: FrameCache | None,
        tallies: dict[str, _ModelTotals],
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


def _merged_settings(found: list[dict[str, Any]]) -> dict[str, Any]:
    distinct = {name: list(dict.fromkeys(each[name] for each in found if name in each)) for name in found[0]}
    return {name: values[0] if len(values) == 1 else values for name, values in distinct.items()}


def _probe_terms(model: Any, tally: _ModelTotals, table: ContextTable, options: StudyOptions) -> Terms:
    """Undefined on the contexts that weren't kept for the probe."""
    terms: Terms = {}
    for part in probed(tally.probe_samples, with_state_metrics="states" not in model.capabilities.outputs):
        order = table.ids.argsort()
        rows = order[table.ids.searchsorted(part.ids, sorter=order)]
        for name, values in part.terms.items():
            terms.setdefault(name, np.zeros((len(order), values.shape[-1])))[rows] = values[:, -1]
        tally.skipped |= part.skipped
        if options.by_step:
            tally.steps.add(StepTotals.of(part.terms, part.kept, seeding.text_keys(part.episodes), counted=False))
    if is_encoded(model.capabilities, options) and not terms:
        tally.skipped = TOO_FEW | tally.skipped
    return terms


def profile(models: Sequence[Any], sources: Sequence[LogSource], options: StudyOptions) -> Result:
    if not models:
        raise WamprobeError("there are no models to evaluate")
    try:
        return _profile(models, sources, options)
    except LateNoise:
        noisy = [PlannedSource(each.plan.with_noise()) if isinstance(each, PlannedSource) else each for each in sources]
        return _profile(models, noisy, options)


def _is_all_ours(models: Sequence[Any], sources: Sequence[LogSource], options: StudyOptions) -> bool:
    """Only our own code is known to be safe on threads."""
    return (
        all(getattr(model, "is_baseline", False) for model in models)
        and not (options.frame_distance or options.frame_encoder)
        and len(sources) == 1
        and isinstance(sources[0], PlannedSource)
        and sources[0].environment.simulator.vectorised
        and sources[0].plan.key() is not None
    )


def _scored_pieces(
    models: Sequence[Any], sources: Sequence[LogSource], options: StudyOptions
) -> Generator[_ScoredPiece, None, None]:
    if is_all_ours := _is_all_ours(models, sources, options):
        # Threads take turns between NumPy's calls, so they gain only where those are long.
        sources = [replace(each, times_the_size=2) for each in sources if isinstance(each, PlannedSource)]
    labels = [each.plan.environment.name if isinstance(each, PlannedSource) else each.origin.label for each in sources]
    caches = {model.capabilities.model_id: options.cache_of(model, ["profile", *labels]) for model in models}
    job, pieces = _ScorePiece(models, sources, options, caches), located_pieces(sources, options.cache)
    if options.executor is not None:
        yield from run_pieces(job, pieces, options.executor)
    elif is_all_ours:
        yield from reported(threaded(job, pieces, min(len(pieces), _MOST_THREADS)), len(pieces))
    else:
        with closing(prepared_ahead(pieces, sources, models, options)) as ready:
            yield from reported(map(job, ready), len(pieces))


def _profile(models: Sequence[Any], sources: Sequence[LogSource], options: StudyOptions) -> Result:
    failures = Failures(models)
    tallies = {model.capabilities.model_id: _ModelTotals() for model in models}
    contexts, settings = [], []
    libraries: dict[str, str] = {}
    groups: dict[str, None] = {}
    try:
        for scored in (scoring := _scored_pieces(models, sources, options)):
            for model_id, error in scored.errors.items():
                failures.add(model_id, error)
            if not failures.any_left:
                raise failures.first
            contexts.append(scored.contexts)
            settings.append(scored.settings)
            libraries |= scored.libraries
            groups |= dict.fromkeys(scored.groups)
            for model_id, tally in scored.tallies.items():
                if tally.unrepeatable:
                    warn_of_unrepeatable(model_id)
                # Copied, since memory that a thread took goes back to that thread and can't serve this one later.
                tallies[model_id].add(replace(tally, rows=[map_nest(np.copy, each) for each in tally.rows]))
        tallies = {model_id: tally for model_id, tally in tallies.items() if model_id not in failures.errors}
        has_drawn = any(uses_frames(model.capabilities) for model in models)
        exhibits, cache = (
            [each for own in tallies.values() for each in own.exhibits],
            options.cache if has_drawn else None,
        )
        examples, unpictured = with_scenes(exhibits, sources, cache, opens_gl="mujoco" in libraries and not has_drawn)
    finally:
        scoring.close()
        for source in sources:
            source.close()

    table = ContextTable.concatenate(contexts)
    terms = {model_id: tally.joined_rows() for model_id, tally in tallies.items() if tally.rows}
    if partial := [
        model_id for model_id, own in terms.items() if len(next(iter(own.values()), table.ids)) != len(table.ids)
    ]:
        raise WamprobeError(f"model {partial[0]!r} could run on only some of the logs, so it can't be compared")
    for model in models:
        if (name := model.capabilities.model_id) in terms and (
            more := _probe_terms(model, tallies[name], table, options)
        ):
            terms[name] = concatenate_terms([terms[name] | more])
    is_random = any(each["draws"] > 1 for each in settings)
    entries: list[ModelEntry] = [
        model_entry(model, tallies[model_id].unrepeatable, {"actions", *("frames", "latents") * is_random})
        for model in models
        if (model_id := model.capabilities.model_id) in terms or (model_id in tallies and not needs_simulator(model))
    ]
    run = RunRecord(
        kind="open_loop",
        settings=_merged_settings(settings)
        | {"model_seed": options.seed, "samples": options.samples}
        | options.method_settings(models),
        libraries=libraries,
        models=entries,
        position_groups=list(groups),
        skipped=[
            Skip(model_id=name, metric=metric, reason=reason)
            for name, tally in tallies.items()
            for metric, reason in tally.skipped.items()
        ]
        + list(failures.skips(OPEN_LOOP_METRICS)),
        by_step=[entry for model_id, tally in tallies.items() for entry in tally.steps.slices(model_id)],
        examples=examples,
        unpictured=unpictured,
        resamples=options.resamples,
        bootstrap_seed=options.seed,
    )
    result = Result(Run(run, table, terms))
    failures.raise_with(result)
    return result

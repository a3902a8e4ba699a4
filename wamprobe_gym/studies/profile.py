"""The open-loop study: stream the pieces of some sources past some models, and gather the terms."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.errors import MissingDependencyError, ModelError, WamprobeError
from wamprobe_gym.core.log import BranchLog, content_digests, scene_of
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.run_format import Example, ModelEntry, RunRecord, Skip, Slice
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.task import position_groups, whole_state
from wamprobe_gym.evaluators.catalog import Terms, in_catalog_order
from wamprobe_gym.models.checks import predicts_futures, require_divisible
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.query import uses_frames, warn_if_uncached
from wamprobe_gym.studies.examples import batch_examples, final_examples, shortlist
from wamprobe_gym.studies.jobs import run_pieces
from wamprobe_gym.studies.result import Result
from wamprobe_gym.studies.rows import ContextTable, concatenate_terms, model_entry
from wamprobe_gym.studies.scoring import ScoringOptions, Truth, judged_on, score_model
from wamprobe_gym.studies.skipping import OPEN_LOOP_METRICS, skip_reasons
from wamprobe_gym.studies.sources import Source, simulator_in_use
from wamprobe_gym.studies.summary import slice_of

MAX_BRANCHES = 256
_BATCH_BYTES = 48 * 2**20
_LATENT_BATCH = 8


@dataclass
class _Tally:
    """What is kept of one model's batches."""

    rows: list[Terms] = field(default_factory=list)
    step_sums: dict[int, Terms] = field(default_factory=dict)
    step_contexts: dict[int, int] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def add(self, other: "_Tally") -> None:
        self.rows += other.rows
        for step, sums in other.step_sums.items():
            self.step_contexts[step] = self.step_contexts.get(step, 0) + other.step_contexts[step]
            own = self.step_sums.setdefault(step, {})
            own |= {name: own.get(name, 0.0) + total for name, total in sums.items()}
        self.examples = shortlist(self.examples + other.examples)
        self.skipped |= other.skipped


@dataclass
class _Scored:
    contexts: ContextTable
    settings: dict[str, Any]
    libraries: dict[str, str]
    groups: list[str]
    tallies: dict[str, _Tally]


def _batch_size(capabilities: ModelCapabilities, log: BranchLog, options: ScoringOptions) -> int:
    """Contexts whose predictions, and the arrays made from them, fit the memory budget."""
    _, draws, branches, horizon, size = log.all_states.shape
    samples = options.samples_for(capabilities, draws)
    per_context = (
        8 * max(samples, draws) * branches * size * max(branches // 2, horizon) + 8 * draws * horizon * branches**2
    )
    if uses_frames(capabilities):
        per_context += (samples + 1) * branches * horizon * int(np.prod(view_of(capabilities).shape))
    fitting = max(_BATCH_BYTES // per_context, 1)
    if "latents" in capabilities.outputs:
        fitting = min(fitting, _LATENT_BATCH)
    return min(fitting, len(log))


def _tally(model: Any, truth: Truth, options: ScoringOptions) -> _Tally:
    terms, outputs = score_model(model, truth, options)
    tally = _Tally([{name: np.array(values[:, -1]) for name, values in terms.items()}])
    if options.by_step:
        sums = {name: np.einsum("n...->...", values) for name, values in terms.items()}
        for back, step in enumerate(truth.kept[::-1].tolist(), start=1):
            tally.step_sums[step + 1] = {name: total[-back] for name, total in sums.items() if len(total) >= back}
            tally.step_contexts[step + 1] = len(truth.log)
    tally.examples = batch_examples(model.capabilities, truth, terms, outputs)
    tally.skipped = skip_reasons(model.capabilities, truth.log, terms)
    return tally


def _wants_simulator(model: Any, log: BranchLog) -> bool:
    capabilities = model.capabilities
    lacks_frames = uses_frames(capabilities) and (log._footage is None or log._footage.view != view_of(capabilities))
    encodes_observations = "latents" in capabilities.outputs and "frames" not in capabilities.inputs
    looks_for_the_object = "frames" in capabilities.outputs and "object" in log.task.groups
    return needs_simulator(model) or lacks_frames or encodes_observations or looks_for_the_object


@dataclass
class _ScorePiece:
    models: Sequence[Any]
    sources: Sequence[Source]
    options: ScoringOptions
    _in_use: int = 0  # only one source keeps its simulator open

    def __call__(self, located: tuple[int, Any]) -> _Scored:
        number, piece = located
        if self._in_use != number:
            self.sources[self._in_use].close()
        self._in_use, source = number, self.sources[number]
        log = source.read(piece, self.options.cache)
        _, draws, branches, horizon, _ = log.all_states.shape
        if not 2 <= branches <= MAX_BRANCHES:
            raise WamprobeError(f"the metrics compare 2 to {MAX_BRANCHES} branches from each context, not {branches}")
        tallies = {model.capabilities.model_id: _Tally() for model in self.models}
        with ExitStack() as stack:
            simulator, absence = None, ""
            if any(_wants_simulator(model, log) for model in self.models):
                try:
                    simulator = stack.enter_context(simulator_in_use(source))
                except MissingDependencyError as error:
                    absence = f"it needs the simulator: {error}"
            runnable = []
            for model in self.models:
                tally = tallies[model.capabilities.model_id]
                if absence and needs_simulator(model):
                    tally.skipped = dict.fromkeys(OPEN_LOOP_METRICS, absence)
                elif not predicts_futures(model.capabilities):
                    tally.skipped = skip_reasons(model.capabilities, log, ())
                else:
                    require_divisible(model.capabilities, horizon)
                    runnable.append(model)
            for model, truth in self._batches(runnable, log, simulator):
                try:
                    tallies[model.capabilities.model_id].add(_tally(model, truth, self.options))
                except ModelError as error:
                    if len(self.sources) == 1:
                        raise
                    size = len(log.task.fields)
                    raise ModelError(
                        f"{error}; that is in {log._origin.label}, with states of {size} numbers"
                    ) from error
        origin, whole = log._origin, whole_state(log.task)
        return _Scored(
            ContextTable(log.ids, log.episodes, log.phases, content_digests(log)),
            {
                "env": origin.label,
                "suite": origin.suite,
                "suite_seed": origin.seed,
                "horizon": horizon,
                "branches": branches,
                "draws": draws,
            },
            origin.libraries,
            [name for name in position_groups(log.task) if tuple(sorted(log.task.groups[name])) != whole],
            tallies,
        )

    def _batches(self, models: list[Any], log: BranchLog, simulator: Simulator | None) -> Iterator[tuple[Any, Truth]]:
        """Models that need frames go through small batches together, so that true frames are drawn once."""
        for heavy in (False, True):
            alike = [
                model
                for model in models
                if (uses_frames(model.capabilities) or "latents" in model.capabilities.outputs) == heavy
            ]
            size = min((_batch_size(model.capabilities, log, self.options) for model in alike), default=len(log))
            for rows in batches(len(log), size):
                batch = log[rows]
                scene = scene_of(batch, simulator)
                skips = {model.capabilities.frame_skip for model in alike}
                truths = {skip: Truth(batch, scene, skip, self.options) for skip in skips}
                yield from ((model, truths[model.capabilities.frame_skip]) for model in alike)


def _merged_settings(found: list[dict[str, Any]]) -> dict[str, Any]:
    distinct = {name: list(dict.fromkeys(each[name] for each in found)) for name in found[0]}
    return {name: values[0] if len(values) == 1 else values for name, values in distinct.items()}


def _step_slices(model_id: str, tally: _Tally) -> Iterator[Slice]:
    for step, sums in sorted(tally.step_sums.items()):
        yield slice_of(model_id, step, tally.step_contexts[step], {name: sums[name] for name in in_catalog_order(sums)})


def profile(
    models: Sequence[Any],
    sources: Sequence[Source],
    options: ScoringOptions,
    resamples: int,
    executor: Executor | None,
) -> Result:
    if options.cache is not None:
        warn_if_uncached(models)
    tallies = {model.capabilities.model_id: _Tally() for model in models}
    contexts, settings = [], []
    libraries: dict[str, str] = {}
    groups: dict[str, None] = {}
    pieces = [(number, piece) for number, source in enumerate(sources) for piece in source.pieces()]
    if not models:
        raise WamprobeError("there are no models to evaluate")
    try:
        for scored in run_pieces(_ScorePiece(models, sources, options), pieces, executor):
            contexts.append(scored.contexts)
            settings.append(scored.settings)
            libraries |= scored.libraries
            groups |= dict.fromkeys(scored.groups)
            for model_id, tally in scored.tallies.items():
                tallies[model_id].add(tally)
    finally:
        for source in sources:
            source.close()

    table = ContextTable.concatenate(contexts)
    terms = {model_id: concatenate_terms(tally.rows) for model_id, tally in tallies.items() if tally.rows}
    if partial := [
        model_id for model_id, own in terms.items() if len(next(iter(own.values()), table.ids)) != len(table.ids)
    ]:
        raise WamprobeError(f"model {partial[0]!r} could run on only some of the logs, so it can't be compared")
    entries: list[ModelEntry] = [
        model_entry(model, judged_on(model.capabilities))
        for model in models
        if model.capabilities.model_id in terms or not needs_simulator(model)
    ]
    run = RunRecord(
        kind="open_loop",
        settings=_merged_settings(settings) | {"model_seed": options.seed, "samples": options.samples},
        libraries=libraries,
        models=entries,
        position_groups=list(groups),
        skipped=[
            Skip(model_id=name, metric=metric, reason=reason)
            for name, tally in tallies.items()
            for metric, reason in tally.skipped.items()
        ],
        by_step=[entry for model_id, tally in tallies.items() for entry in _step_slices(model_id, tally)],
        examples=[example for name in terms for example in final_examples(tallies[name].examples, terms[name])],
        resamples=resamples,
        bootstrap_seed=options.seed,
    )
    return Result(run, table, terms)

"""The open-loop study: stream the pieces of some sources past some models, and gather the terms."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model
from wamprobe_gym.evaluators.catalog import OPEN_LOOP_METRICS, column
from wamprobe_gym.evaluators.coverage import Coverage, mostly_missed
from wamprobe_gym.evaluators.metric import Terms
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.workers import reported, run_pieces
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.repeating import warn_of_unrepeatable
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.profiling.ahead import located_pieces, prepared_ahead
from wamprobe_gym.profiling.evidence import is_encoded
from wamprobe_gym.profiling.own_code import OWN_CODE, across_codes, has_own_code
from wamprobe_gym.profiling.probing import TOO_FEW, probed
from wamprobe_gym.profiling.scenes import with_scenes
from wamprobe_gym.profiling.scoring import ModelTotals, ScoredPiece, ScorePiece
from wamprobe_gym.profiling.steps import StepTotals
from wamprobe_gym.recording.sources import LogSource, PlannedSource
from wamprobe_gym.records.profile import ProfileRecord
from wamprobe_gym.records.run import ModelEntry, Skip
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.rows import ContextTable, concatenate_terms, model_entry
from wamprobe_gym.results.run import Run
from wamprobe_gym.simulation.forking import LateNoise


def _merged_settings(found: list[dict[str, Any]]) -> dict[str, Any]:
    distinct = {name: list(dict.fromkeys(each[name] for each in found if name in each)) for name in found[0]}
    return {name: values[0] if len(values) == 1 else values for name, values in distinct.items()}


def _probe_terms(model: Model, tally: ModelTotals, table: ContextTable, options: Options) -> Terms:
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


def _set_codes_apart(model: Model, tallies: dict[str, ModelTotals], terms: dict[str, Terms]) -> bool:
    """Whether its imagined latents have a code of their own. The figures that assume otherwise are then skipped."""
    name = (declared := model.capabilities).model_id
    if name not in terms or not has_own_code(declared, tallies[name].probe_samples, terms[name]):
        return False
    for each in across_codes(declared, terms[name]):
        del terms[name][each]
        tallies[name].steps.discard(each)
        tallies[name].skipped[str(column(each.metric.id, output=each.output))] = OWN_CODE
    return True


def profile(models: Sequence[Model], sources: Sequence[LogSource], options: Options) -> Result:
    if not models:
        raise WamprobeError("there are no models to evaluate")
    try:
        return _profile(models, sources, options)
    except LateNoise:
        noisy = [PlannedSource(each.plan.with_noise()) if isinstance(each, PlannedSource) else each for each in sources]
        return _profile(models, noisy, options)


def _scored_pieces(
    models: Sequence[Model], sources: Sequence[LogSource], options: Options
) -> Generator[ScoredPiece, None, None]:
    labels = [each.plan.environment.name if isinstance(each, PlannedSource) else each.origin.label for each in sources]
    caches = {model.capabilities.model_id: options.cache_of(model, ["profile", *labels]) for model in models}
    job, pieces = ScorePiece(models, sources, options, caches), located_pieces(sources, options.cache)
    if options.executor is not None:
        yield from run_pieces(job, pieces, options.executor)
    else:
        with closing(prepared_ahead(pieces, sources, models, options)) as ready:
            yield from reported(map(job, ready), len(pieces))


def _profile(models: Sequence[Model], sources: Sequence[LogSource], options: Options) -> Result:
    failures = Failures(models)
    tallies = {model.capabilities.model_id: ModelTotals() for model in models}
    contexts, settings = [], []
    libraries: dict[str, str] = {}
    groups: dict[str, None] = {}
    try:
        for scored in (scoring := _scored_pieces(models, sources, options)):
            for model_id, error in scored.errors.items():
                failures.add(model_id, error)
            contexts.append(scored.contexts)
            settings.append(scored.settings)
            libraries |= scored.libraries
            groups |= dict.fromkeys(scored.groups)
            for model_id, tally in scored.tallies.items():
                if tally.unrepeatable:
                    warn_of_unrepeatable(model_id)
                tallies[model_id].add(tally)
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
    missed = {name: concatenate_terms(tallies[name].missed) for name in terms}
    shown = {name for own in missed.values() for name in mostly_missed(own)}
    for name, own in missed.items() if shown else ():
        terms[name] = concatenate_terms([terms[name] | {each: own[each] for each in shown & own.keys()}])
    own_codes = {model.capabilities.model_id for model in models if _set_codes_apart(model, tallies, terms)}
    coverage = next((tallies[name].coverage for name in terms), Coverage(changes_course=True))
    # A calibration says that it is one, and the baselines are checked on it.
    calibrates = all(each["suite"] == "reference" for each in settings)
    is_random = any(each["draws"] > 1 for each in settings)
    entries: list[ModelEntry] = [
        model_entry(model, tallies[model_id].unrepeatable, {"actions", *("frames", "latents") * is_random}).model_copy(
            update={"has_own_code": model_id in own_codes}
        )
        for model in models
        if (model_id := model.capabilities.model_id) in terms or (model_id in tallies and not needs_simulator(model))
    ]
    study = ProfileRecord(
        position_groups=list(groups),
        untested={} if calibrates else coverage.untested(),
        has_only_constant_actions=not (coverage.changes_course or calibrates),
        by_step=[entry for model_id, tally in tallies.items() for entry in tally.steps.slices(model_id)],
        examples=examples,
        unpictured=unpictured,
    )
    skipped = [
        Skip(model_id=name, metric=metric, reason=reason)
        for name, tally in tallies.items()
        for metric, reason in tally.skipped.items()
    ]
    merged = _merged_settings(settings) | {"model_seed": options.seed, "samples": options.samples}
    run = options.record(
        Topic.PROFILE,
        study=study,
        settings=merged | options.method_settings(models),
        libraries=libraries,
        models=entries,
        skipped=[*skipped, *failures.skips(OPEN_LOOP_METRICS)],
    )
    # A log has settled these, so they are the same however it was come by.
    run.options.update(suite=merged["suite"], contexts=len(table.ids), horizon=merged["horizon"])
    result = Result(Run(run, table, terms))
    failures.raise_with(result)
    return result

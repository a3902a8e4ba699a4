"""The matrix study of action-chunk models: contexts × seeds × settings × executed prefixes."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import clipped
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import ModelError, WamprobeError, as_list, require_count
from wamprobe_gym.core.limits import MAX_HORIZON
from wamprobe_gym.core.model import Model, Models
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.evaluators.catalog import OPEN_LOOP_METRICS, measure, metrics_reading
from wamprobe_gym.evaluators.chunks import ChunkEvidence
from wamprobe_gym.evaluators.metric import NO_FUTURES, Terms
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.harness.workers import run_pieces
from wamprobe_gym.logs.branch_log import BranchLog, content_digests, situations_of
from wamprobe_gym.logs.origin import origin_of
from wamprobe_gym.models.checks import model_list, require_distinct
from wamprobe_gym.models.repeating import warn_of_unrepeatable
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.recording.plan import PlanPiece, RecordingPlan, plan_for
from wamprobe_gym.records.profile import ActionChunksRecord
from wamprobe_gym.records.run import ModelEntry, Skip
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.rows import ContextTable, concatenate_terms
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import latency_of
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.cache import Cache


class _ShortChunk(WamprobeError):
    def __str__(self) -> str:
        return "model {!r} gives chunks of {} steps, fewer than the prefix {}".format(*self.args)


class _Measured(NamedTuple):
    terms: Terms
    skipped: dict[str, str]
    timings: list[Timing]
    peak_memory: int | None
    unrepeatable: bool


def _label(model: Model, setting: Mapping[str, Any]) -> str:
    details = ", ".join(f"{name}={value}" for name, value in setting.items())
    return f"{model.capabilities.model_id} ({details})" if details else str(model.capabilities.model_id)


def _configured(model: Model, setting: Mapping[str, Any]) -> Model:
    if not setting:
        return model
    if not hasattr(model, "with_settings"):
        raise WamprobeError(
            f"model {model.capabilities.model_id!r} has no with_settings method, so it takes no settings"
        )
    try:
        return cast(Model, model.with_settings(**setting))
    except TypeError as error:
        raise WamprobeError(
            f"model {model.capabilities.model_id!r} doesn't take the setting {dict(setting)}: {error}"
        ) from error


@dataclass(frozen=True)
class _RunChunks:
    models: Sequence[Model]
    settings: Sequence[Mapping[str, Any]]
    plan: RecordingPlan
    seeds: int
    prefixes: Sequence[int]
    cache: Cache | None
    caches: Mapping[str, ModelCache | None]  # by label
    _errors: dict[str, ModelError] = field(default_factory=dict)

    def _ask(self, model: Model, label: str, situations: Situations, *, recheck: bool) -> tuple[Array, _Measured]:
        runner = ModelRunner(model, situations, self.caches.get(label), recheck=int(recheck))
        seeds = seeding.seeds(seeding.derive(seeding.text_keys(situations.ids), "chunk"), self.seeds)
        stacked = np.stack([runner.act(column) for column in seeds.T], axis=1)
        if stacked.shape[2] < max(self.prefixes):
            raise _ShortChunk(runner.capabilities.model_id, stacked.shape[2], max(self.prefixes))
        return stacked[:, :, : max(self.prefixes)], _Measured(
            {}, {}, runner.action_timings, getattr(model, "peak_memory_bytes", None), runner.unrepeatable
        )

    def __call__(self, piece: PlanPiece) -> tuple[ContextTable, dict[str, _Measured], dict[str, ModelError]]:
        log: BranchLog = self.plan.record(piece, self.cache)
        simulator = self.plan.environment.simulator
        situations, measured = situations_of(log, simulator), {}
        for model in (model for model in self.models if model.capabilities.model_id not in self._errors):
            try:
                # Each is asked before the next is made, since `with_settings` may change the model in place.
                answers = [
                    self._ask(
                        _configured(model, setting), _label(model, setting), situations, recheck=piece.rows.start == 0
                    )
                    for setting in self.settings
                ]
            except ModelError as error:
                self._errors[model.capabilities.model_id] = error
                continue
            for setting, (chunks, found) in zip(self.settings, answers, strict=True):
                siblings = [other for other, _ in answers if other is not chunks]
                futures = simulator.rollout(log.starts, clipped(chunks.copy(), log.action_space))
                evidence = ChunkEvidence(chunks, siblings, futures, log.starts, log.task, self.prefixes)
                terms, skipped = measure({"chunks": evidence})
                measured[_label(model, setting)] = found._replace(terms=terms, skipped=skipped)
        return ContextTable(log.ids, log.episodes, log.phases, content_digests(log)), measured, self._errors


@study(
    Topic.CONTEXTS | Topic.STATISTICS,
    without=["horizon"],  # the prefixes stand for it
    says={"cache_dir": "Keep the chunks here and reuse them; a reused chunk isn't timed."},
)
def evaluate_action_chunks(
    models: Models,
    env: str | Env,
    *,
    prefixes: Sequence[int] | None = None,
    seeds: int = 3,
    settings: Sequence[Mapping[str, Any]] = (),
    options: Options,
) -> Result:
    """Execute each policy's chunks from the same snapshots, for every seed, setting and prefix.

    Args:
        models: `ActionPredictorAdapter`s.
        env: An id, or an env with its wrappers.
        prefixes: How many steps of each chunk to execute; by default the task's horizon, or the shortest chunk.
        seeds: Chunks to draw at each context.
        settings: Each is passed to the model's `with_settings(**setting)`, and gets a row of its own.
    """
    listed = model_list(models)
    settings, seeds, cache = as_list("settings", settings) or [{}], require_count("seeds", seeds, 1000), options.cache
    steps = sorted({require_count("a prefix", prefix, MAX_HORIZON) for prefix in as_list("prefixes", prefixes)})
    if not all(isinstance(setting, Mapping) for setting in settings):
        raise WamprobeError("settings must be a list of dicts, such as [{'nfe': 1}, {'nfe': 4}]")
    if not listed or any("actions" not in model.capabilities.outputs for model in listed):
        raise WamprobeError("this study needs models that declare the output 'actions' and have predict_action")
    labels = {_label(model, setting): model for model in listed for setting in settings}
    require_distinct([_label(model, setting) for model in listed for setting in settings])
    plan = plan_for(listed, options.environment(env), options)
    caches = {
        label: options.cache_of(_configured(model, setting), ["chunks", plan.environment.name, label])
        for model in (listed if cache else ())
        for setting in settings
        for label in [_label(model, setting)]
    }
    job = _RunChunks(
        listed, settings, replace(plan, watches_noise=False), seeds, steps or [plan.horizon], cache, caches
    )
    while True:
        try:
            return _measured(job, labels, options)
        except _ShortChunk as short:
            if steps:
                raise
            job = replace(job, prefixes=[short.args[1]])


def _measured(job: _RunChunks, labels: dict[str, Any], options: Options) -> Result:
    plan, failures, tables, pieces = job.plan, Failures(job.models), [], []
    with closing(plan.environment):
        for table, measured, errors in run_pieces(job, plan.pieces(), options.executor):
            tables.append(table)
            pieces.append(measured)
            for model_id, error in errors.items():
                failures.add(model_id, error)
        origin = origin_of(plan.environment.env, plan.suite, options.seed)

    labels = {label: model for label, model in labels.items() if all(label in piece for piece in pieces)}
    for label in (label for label in labels if pieces[0][label].unrepeatable):
        warn_of_unrepeatable(label)
    terms = {label: concatenate_terms([piece[label].terms for piece in pieces]) for label in labels}
    skipped, latency = list(failures.skips(metrics_reading(["chunks"]))), []
    for label in labels:
        reasons = pieces[0][label].skipped | dict.fromkeys(OPEN_LOOP_METRICS, NO_FUTURES)
        skipped += [Skip(model_id=label, metric=metric, reason=reason) for metric, reason in reasons.items()]
        peak = max(filter(None, (piece[label].peak_memory for piece in pieces)), default=None)
        latency.append(latency_of(label, [timing for piece in pieces for timing in piece[label].timings], peak))
    run = replace(options, suite=plan.suite, contexts=plan.contexts).record(
        Topic.CONTEXTS,
        study=ActionChunksRecord(),
        settings={**origin.settings, "suite": plan.suite, "suite_seed": options.seed}
        | {"seeds": job.seeds, "prefixes": list(job.prefixes)},
        libraries=origin.libraries,
        models=[
            ModelEntry(
                model_id=label,
                plans=False,
                judged_on="actions",
                revision=model.capabilities.revision,
                unrepeatable=pieces[0][label].unrepeatable,
            )
            for label, model in labels.items()
        ],
        skipped=skipped,
    )
    result = Result(Run(run, ContextTable.concatenate(tables), terms, latency))
    failures.raise_with(result)
    return result

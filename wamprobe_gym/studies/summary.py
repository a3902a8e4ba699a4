"""From estimates to all that a report says: findings, a verdict on each question, and caveats."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wamprobe_gym.core.run_format import FindingEntry, Interval, Latency, RunRecord, RunSummary, Slice
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.evaluators.catalog import CORRECT, QUESTIONS, Terms, split_id
from wamprobe_gym.evaluators.findings import MIN_CONTEXTS, QUESTION_OF, findings_of, tested_questions
from wamprobe_gym.evaluators.statistics import Estimate, shown
from wamprobe_gym.studies.rows import ContextTable


def number(value: Any) -> float | None:
    return None if math.isnan(value) else float(shown(value))


def interval_fields(estimate: Estimate) -> dict[str, Any]:
    return {name: value if name == "contexts" else number(value) for name, value in estimate._asdict().items()}


def slice_of(model_id: str, at: int | str, contexts: int, sums: Terms) -> Slice:
    metrics = {name: number(split_id(name)[0].reduce(total)) for name, total in sums.items()}
    return Slice(model_id=model_id, at=at, contexts=contexts, metrics=metrics)


def _by_phase(contexts: ContextTable, tables: Mapping[str, Terms]) -> Iterator[Slice]:
    phases = np.unique(contexts.phases).tolist()
    for model_id, terms in tables.items() if len(phases) > 1 else ():
        for phase in phases:
            within = contexts.phases == phase
            yield slice_of(
                model_id,
                phase,
                int(within.sum()),
                {name: values[within].sum(axis=0) for name, values in terms.items()},
            )


def _notes(run: RunRecord, contexts: ContextTable, fingerprint: str | None) -> Iterator[str]:
    if fingerprint is None:
        yield "These values are WAMProbe 0.1's own, by its definitions; no findings are drawn from them."
    if run.settings.get("suite") == "reference":
        yield (
            "The reference suite is a calibration with only a few distinct situations, so its intervals are narrow "
            "and a model with wrong physics can pass it. Judge a learned model on the challenge suite."
        )
    if run.settings.get("suite") == "forks":
        yield (
            "A model is tested only on the candidates that were forked. If those are the task's few constant "
            "actions, wrong physics can pass; record(policy=...) gives varied ones."
        )
    if run.kind == "open_loop" and any(model.judged_on in ("frames", "latents") for model in run.models):
        yield (
            "On frames and latents, correctness is only partly tested: a response that is missing or matches the "
            "wrong future is caught, but one of the wrong size is not."
        )
    if run.kind == "open_loop" and len(spaces := {model.judged_on for model in run.models} - {"values"}) > 1:
        others = ", ".join(f"{m.model_id} on {m.judged_on}" for m in run.models if m.judged_on in spaces - {"states"})
        yield f"Dependence and retrieval are not on one scale: they judge {others}, and other rows on states."
    has_proposals = "policy-alone" in {entry.model_id for entry in run.models} | {skip.model_id for skip in run.skipped}
    if run.kind == "closed_loop" and has_proposals:
        yield (
            "A world model here chooses among a policy's proposals, and any of those may solve the task. It helps "
            "only as far as it beats policy-alone; beating the blind controls shows nothing."
        )
    if 0 < (compared := max((c.models for c in run.offline_correlation if c.spearman is not None), default=0)) < 10:
        yield f"The correlations with offline metrics rest on {compared} models, and say little with fewer than ten."
    if by_goal_image := [model.model_id for model in run.models if model.ranked_by_goal_image]:
        yield (
            f"For {', '.join(by_goal_image)}, branches are valued by their distance to the goal image. That "
            "distance can rank even exact predictions poorly, so a failure to choose well may be its fault."
        )
    if run.kind == "open_loop" and len(contexts.ids) < MIN_CONTEXTS:
        yield f"A finding needs at least {MIN_CONTEXTS} contexts, and this run has {len(contexts.ids)}."
    elif (episodes := len(np.unique(contexts.episodes))) < MIN_CONTEXTS:
        yield f"Intervals from fewer than {MIN_CONTEXTS} episodes are rough, and this run has {episodes}."


def summarise(
    run: RunRecord,
    contexts: ContextTable,
    tables: Mapping[str, Terms],
    estimates: Mapping[str, Mapping[str, Estimate]],
    fingerprint: str | None,
) -> RunSummary:
    findings = []
    verdicts: dict[str, Any] = {}
    for model in run.models if run.kind == "open_loop" and fingerprint is not None else ():
        own = estimates.get(model.model_id, {})
        found = findings_of(own, model.judged_on, run.position_groups)
        findings += [FindingEntry(model_id=model.model_id, **finding._asdict()) for finding in found]
        verdict: dict[str, Any] = dict.fromkeys(QUESTIONS, "not tested")
        verdict |= dict.fromkeys(tested_questions(own, model.judged_on), "no fault found")
        if model.judged_on != "states" and verdict[CORRECT] == "no fault found":
            verdict[CORRECT] = "partly tested"
        verdicts[model.model_id] = verdict | {QUESTION_OF[finding.finding]: "fails" for finding in found}
    return RunSummary(
        contexts=len(contexts.ids),
        fingerprint=fingerprint,
        results_sha256="",
        findings=findings,
        verdicts=verdicts,
        notes=list(_notes(run, contexts, fingerprint)),
        intervals=[
            Interval(model_id=model_id, metric=metric, **interval_fields(estimate))
            for model_id, own in estimates.items()
            for metric, estimate in own.items()
        ],
        by_phase=list(_by_phase(contexts, tables)),
        run=run,
    )


def latency_of(model_id: str, timings: Sequence[Timing], peak_memory: int | None = None) -> Latency:
    seconds = [timing.seconds for timing in timings]
    mean, batch_size = np.mean(timings, axis=0).tolist() if timings else (None, None)
    median, p95 = np.quantile(seconds, [0.5, 0.95]).tolist() if seconds else (None, None)
    return Latency(
        model_id=model_id,
        calls=len(seconds),
        mean_batch_size=batch_size,
        mean_seconds=mean,
        median_seconds=median,
        p95_seconds=p95,
        peak_memory_bytes=peak_memory,
    )

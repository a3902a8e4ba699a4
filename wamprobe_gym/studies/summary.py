"""From estimates to all that a report says: findings, a verdict on each question, and notes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wamprobe_gym.core.run_format import (
    ColumnEntry,
    FindingEntry,
    Interval,
    Latency,
    ModelEntry,
    RunRecord,
    RunSummary,
    Slice,
)
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.evaluators.catalog import CORRECT, QUESTIONS, Terms, in_catalog_order, split_id
from wamprobe_gym.evaluators.findings import (
    MIN_CONTEXTS,
    QUESTION_OF,
    Estimates,
    Finding,
    Subject,
    divergence_finding,
    doubtful_questions,
    findings_of,
    tested_questions,
)
from wamprobe_gym.evaluators.statistics import Estimate, Resampler, shown
from wamprobe_gym.studies.caveats import model_caveats, run_caveats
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


def _judged(
    run: RunRecord, model: ModelEntry, contexts: ContextTable, terms: Terms, estimates: Estimates
) -> tuple[list[Finding], dict[str, Any]]:
    """A model's findings and verdicts. Contexts in which it diverges would swamp the rest, so they stand apart."""
    subject, found, sound = Subject(model.judged_on, run.position_groups, model.stochastic), [], estimates
    if "divergence" in terms and (diverged := terms["divergence"][:, 0] > 0).any():
        found, kept, sound = [divergence_finding(contexts.ids[diverged].tolist(), len(diverged))], ~diverged, {}
        if kept.sum() >= MIN_CONTEXTS:
            resampler = Resampler(contexts.episodes[kept], contexts.digests[kept], run.resamples, run.bootstrap_seed)
            estimates = sound = resampler.estimates({0: {name: values[kept] for name, values in terms.items()}})[0]
        else:
            estimates = {name: each for name, each in estimates.items() if math.isfinite(split_id(name)[0].bounds[1])}
    found += findings_of(estimates, subject)
    verdict: dict[str, Any] = dict.fromkeys(QUESTIONS, "not tested")
    verdict |= dict.fromkeys(tested_questions(sound, model.judged_on), "no fault found")
    if model.judged_on != "states" and verdict[CORRECT] == "no fault found":
        verdict[CORRECT] = "partly tested"
    verdict |= dict.fromkeys(doubtful_questions(sound, subject), "inconclusive")
    return found, verdict | {QUESTION_OF[finding.finding]: "fails" for finding in found}


def _columns(tables: Mapping[str, Terms]) -> Iterator[tuple[str, ColumnEntry]]:
    for name in in_catalog_order(name for terms in tables.values() for name in terms):
        metric, part = split_id(name)
        if part:
            kind = (
                "prefix" if metric.id.startswith("prefix") else "output" if part in ("frames", "latents") else "group"
            )
            yield name, ColumnEntry.model_validate({"metric": metric.id, kind: part})


def summarise(
    run: RunRecord,
    contexts: ContextTable,
    tables: Mapping[str, Terms],
    estimates: Mapping[str, Estimates],
    fingerprint: str | None,
) -> RunSummary:
    findings = []
    verdicts: dict[str, Any] = {}
    for model in run.models if run.kind == "open_loop" and fingerprint is not None else ():
        name = model.model_id
        found, verdicts[name] = _judged(run, model, contexts, tables.get(name, {}), estimates.get(name, {}))
        findings += [FindingEntry(model_id=name, **finding._asdict()) for finding in found]
    return RunSummary(
        contexts=len(contexts.ids),
        fingerprint=fingerprint,
        results_sha256="",
        findings=findings,
        verdicts=verdicts,
        notes=[*run_caveats(run, contexts, fingerprint), *model_caveats(run, estimates, findings, verdicts)],
        intervals=[
            Interval(model_id=model_id, metric=metric, **interval_fields(estimate))
            for model_id, own in estimates.items()
            for metric, estimate in own.items()
        ],
        by_phase=list(_by_phase(contexts, tables)),
        columns=dict(_columns(tables)),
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

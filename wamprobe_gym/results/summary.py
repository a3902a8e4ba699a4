"""From estimates to all that a report says: findings, a verdict on each question, and notes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wamprobe_gym.core.run_summary import (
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
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.findings import Finding, Subject, divergence_finding, findings_of
from wamprobe_gym.evaluators.metric import QUESTIONS, USEFUL, Terms
from wamprobe_gym.evaluators.probed import probed_findings
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS, Estimates
from wamprobe_gym.evaluators.statistics import Estimate, shown
from wamprobe_gym.evaluators.verdicts import Answer, closed_loop_answer, open_loop_answers
from wamprobe_gym.results.caveats import model_caveats, run_caveats
from wamprobe_gym.results.horizons import trust_horizons
from wamprobe_gym.results.run import Run


def number(value: Any) -> float | None:
    return None if math.isnan(value) else float(shown(value))


def interval_fields(estimate: Estimate) -> dict[str, Any]:
    return {name: value if name == "contexts" else number(value) for name, value in estimate._asdict().items()}


def slice_of(model_id: str, at: int | str, contexts: int, sums: Terms) -> Slice:
    metrics = {str(name): number(name.metric.reduce(total)) for name, total in sums.items()}
    return Slice(model_id=model_id, at=at, contexts=contexts, metrics=metrics)


def _by_phase(run: Run) -> Iterator[Slice]:
    phases = np.unique(run.contexts.phases).tolist()
    for model_id, terms in run.terms.items() if len(phases) > 1 or run.record.kind == "libero_suite" else ():
        for phase in phases:
            within = run.contexts.phases == phase
            sums = {name: values[within].sum(axis=0) for name, values in terms.items()}
            yield slice_of(model_id, phase, int(within.sum()), sums)


def _judged(run: Run, model: ModelEntry, estimates: Estimates) -> tuple[list[Finding], dict[str, Answer]]:
    """A model's findings and verdicts. Contexts in which it diverges would swamp the rest, so they stand apart."""
    contexts, divergence = run.contexts, run.terms[model.model_id].get(column("divergence"))
    subject = Subject(
        model.judged_on,
        run.record.position_groups,
        model.stochastic,
        run.record.untested,
        run.record.has_only_constant_actions,
        model.has_own_code,
    )
    found, sound = [], estimates
    if divergence is not None and (diverged := divergence[:, 0] > 0).any():
        found, kept, sound = [divergence_finding(contexts.ids[diverged].tolist(), len(diverged))], ~diverged, {}
        if kept.sum() >= MIN_CONTEXTS:
            estimates = sound = run.estimates(kept, [model.model_id])[model.model_id]
        else:
            estimates = {name: each for name, each in estimates.items() if math.isfinite(name.metric.bounds[1])}
    found += findings_of(estimates, subject) + probed_findings(estimates, subject)
    return found, open_loop_answers(sound, found, subject)


def _steering_answers(
    record: RunRecord, model_id: str, estimates: Estimates, profile: RunSummary | None
) -> dict[str, Answer]:
    """What closed loop says replaces what the profile could."""
    answers = {}
    if profile is not None and model_id in profile.verdicts:
        reasons = profile.reasons.get(model_id, {})
        answers = {asked: Answer(said, reasons.get(asked, "")) for asked, said in profile.verdicts[model_id].items()}
    if useful := closed_loop_answer(estimates, {skip.reason for skip in record.skipped if skip.model_id == model_id}):
        answers = dict.fromkeys(QUESTIONS, Answer("not tested")) | answers | {USEFUL: useful}
    return answers


def summarise(run: Run) -> RunSummary:
    if run.stored is not None:
        # A stored run keeps what it was published with, even if today's rules would say otherwise.
        return run.stored
    record, fingerprint, estimates = run.record, run.fingerprint, run.estimates()
    profile, findings, answers = summarise(run.profile) if run.profile else None, [], {}
    for model in record.models if fingerprint is not None else ():
        own = estimates.get(model.model_id, {})
        if record.kind == "open_loop":
            found, answers[model.model_id] = _judged(run, model, own)
            findings += [FindingEntry(model_id=model.model_id, **finding._asdict()) for finding in found]
        elif steering := _steering_answers(record, model.model_id, own, profile):
            answers[model.model_id] = steering
    intervals = [
        Interval(model_id=model_id, metric=metric, **interval_fields(estimate))
        for model_id, own in estimates.items()
        for metric, estimate in own.items()
    ]
    summary = RunSummary(
        contexts=len(run.contexts.ids),
        fingerprint=fingerprint,
        results_sha256="",
        findings=findings,
        verdicts={name: {asked: said.verdict for asked, said in own.items()} for name, own in answers.items()},
        reasons={
            name: {asked: said.reason for asked, said in own.items() if said.reason} for name, own in answers.items()
        },
        notes=[
            *record.notes,
            *run_caveats(record, run.contexts, fingerprint),
            *model_caveats(record, estimates, findings),
        ],
        intervals=intervals,
        trust_horizons=list(trust_horizons(record, intervals, estimates)),
        by_phase=list(_by_phase(run)),
        columns={
            each: ColumnEntry(metric=each.metric.id, group=each.group, output=each.output, prefix=each.prefix)
            for each in run.columns
            if each != each.metric.id
        },
        run=record,
    )
    if profile is None:
        return summary
    joined = {
        name: getattr(summary, name) + getattr(profile, name)
        for name in ("findings", "intervals", "by_phase", "trust_horizons")
    }
    joined["notes"] = [
        *summary.notes,
        *(f"On the profile: {note}" for note in profile.notes if note not in summary.notes),
    ]
    return summary.model_copy(update=joined | {"columns": summary.columns | profile.columns, "profile": profile})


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

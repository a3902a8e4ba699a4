"""From estimates to all that a report says: findings, a verdict on each question, and notes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from wamprobe_gym.core.timing import Timing
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.findings import Divergence, Finding, JudgedModel, findings_of
from wamprobe_gym.evaluators.metric import QUESTIONS, USEFUL, Terms
from wamprobe_gym.evaluators.probed import probed_findings
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS, Estimates
from wamprobe_gym.evaluators.statistics import Estimate, shown
from wamprobe_gym.evaluators.verdicts import Answer, closed_loop_answer, open_loop_answers
from wamprobe_gym.records.parts import Interval, Slice
from wamprobe_gym.records.profile import ProfileRecord
from wamprobe_gym.records.run import Latency, ModelEntry
from wamprobe_gym.records.summary import ColumnEntry, RunSummary
from wamprobe_gym.reports.cause_sentences import with_causes_in_words
from wamprobe_gym.reports.finding_sentences import finding_entry
from wamprobe_gym.reports.mending_sentences import with_mending_in_words
from wamprobe_gym.reports.notes import notes_on, with_profile_notes
from wamprobe_gym.reports.verdict_sentences import reason_for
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
    for model_id, terms in run.terms.items() if len(phases) > 1 or run.record.study.PHASES_ARE_TASKS else ():
        for phase in phases:
            within = run.contexts.phases == phase
            sums = {name: values[within].sum(axis=0) for name, values in terms.items()}
            yield slice_of(model_id, phase, int(within.sum()), sums)


def _judged(
    run: Run, study: ProfileRecord, model: ModelEntry, estimates: Estimates
) -> tuple[list[Finding | Divergence], dict[str, Answer]]:
    """A model's findings and verdicts. Contexts in which it diverges would swamp the rest, so they stand apart."""
    contexts, divergence = run.contexts, run.terms[model.model_id].get(column("divergence"))
    subject = JudgedModel(
        model.judged_on,
        study.position_groups,
        model.stochastic,
        study.untested,
        study.has_only_constant_actions,
        model.has_own_code,
    )
    found, sound = list[Finding | Divergence](), estimates
    if divergence is not None and (diverged := divergence[:, 0] > 0).any():
        found, kept, sound = [Divergence(contexts.ids[diverged].tolist(), len(diverged))], ~diverged, {}
        if kept.sum() >= MIN_CONTEXTS:
            estimates = sound = run.estimates(kept, [model.model_id])[model.model_id]
        else:
            estimates = {name: each for name, each in estimates.items() if math.isfinite(name.metric.bounds[1])}
    found += findings_of(estimates, subject) + probed_findings(estimates, subject)
    return found, open_loop_answers(sound, [each.finding for each in found], subject)


def _verdicts(answers: Mapping[str, Mapping[str, Answer]], profile: RunSummary | None) -> dict[str, Any]:
    """Three fields of a summary. What closed loop says replaces what its profile could."""
    verdicts, reasons = {}, {}
    for name, own in answers.items():
        earlier, why = (profile.verdicts.get(name, {}), profile.reasons.get(name, {})) if profile else ({}, {})
        if own or earlier:
            verdicts[name] = dict.fromkeys(QUESTIONS, "not tested") | earlier | {q: a.verdict for q, a in own.items()}
            reasons[name] = why | {question: reason_for(each) for question, each in own.items() if each.grounds}
    undecidable = [name for name, own in answers.items() if any(each.is_undecidable for each in own.values())]
    return {"verdicts": verdicts, "reasons": reasons, "undecidable": undecidable}


def summarise(run: Run) -> RunSummary:
    if run.stored is not None:
        # A stored run keeps what it was published with, even if today's rules would say otherwise.
        return run.stored
    record, fingerprint, estimates = run.record, run.fingerprint, run.estimates()
    profile, findings, answers = summarise(run.profile) if run.profile else None, [], {}
    for model in record.models if fingerprint is not None else ():
        own = estimates.get(model.model_id, {})
        if isinstance(record.study, ProfileRecord):
            found, answers[model.model_id] = _judged(run, record.study, model, own)
            findings += [finding_entry(model.model_id, each) for each in found]
        else:
            useful = closed_loop_answer(own, held_to_controls=model.held_to_controls, yardstick=model.yardstick)
            answers[model.model_id] = {USEFUL: useful} if useful else {}
    notes = notes_on(record, run.contexts.episodes, fingerprint, estimates, findings)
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
        **_verdicts(answers, profile),
        notes=[each.text for each in notes],
        note_metrics=[each.metric for each in notes],
        intervals=intervals,
        trust_horizons=list(trust_horizons(record.study, intervals, estimates))
        if isinstance(record.study, ProfileRecord)
        else [],
        by_phase=list(_by_phase(run)),
        columns={
            each: ColumnEntry(metric=each.metric.id, group=each.group, output=each.output, prefix=each.prefix)
            for each in run.columns
            if each != each.metric.id
        },
        run=with_mending_in_words(with_causes_in_words(record)),
    )
    if profile is None:
        return summary
    joined = {
        name: getattr(summary, name) + getattr(profile, name)
        for name in ("findings", "intervals", "by_phase", "trust_horizons")
    }
    joined |= with_profile_notes(summary, profile)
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

"""Each model's findings and verdicts, as the sentences that a report has."""

from collections.abc import Iterable
from typing import NamedTuple

from wamprobe_gym.evaluators.catalog import stored_column
from wamprobe_gym.evaluators.metric import PROBED, USEFUL, WITHOUT_FLAGS
from wamprobe_gym.evaluators.rules import POOR_RANKING
from wamprobe_gym.records.diagnosis import DiagnosisRecord
from wamprobe_gym.records.mending import MendingRecord
from wamprobe_gym.records.summary import FindingEntry, RunSummary
from wamprobe_gym.reports.advice import by_lead
from wamprobe_gym.reports.agent_sentences import on_the_agent

ANSWERS = {"fails": "No", "no fault found": "Yes", "inconclusive": "Inconclusive", "partly tested": "Partly tested"}


class ModelFindings(NamedTuple):
    model_id: str
    baseline: bool
    verdicts: dict[str, str]
    findings: list[tuple[str, str]]  # each finding once, with its sentence
    statements: dict[str, str]  # by finding: its first sentence, without the question
    reasons: dict[str, str]  # by question
    lead: list[str]  # what closed loop says, which goes before all else
    led_by: list[str]  # the questions that the lead answers
    followers: dict[str, list[str]]  # by each finding that stands by itself, the gravest first

    @property
    def leading(self) -> list[tuple[str, str]]:
        """Those that stand by themselves, each with its sentences."""
        return [(lead, " ".join(text for name, text in self.findings if name == lead)) for lead in self.followers]

    @property
    def explained(self) -> list[str]:
        """A reason that holds for several questions is said once."""
        asked: dict[str, list[str]] = {}
        for question, reason in self.reasons.items():
            asked.setdefault(reason, []).append(f"{question} {ANSWERS.get(self.verdicts[question], 'Not tested')}.")
        return [" ".join([*answers, reason]) for reason, answers in asked.items()]


def model_findings(summary: RunSummary, *, steers: bool) -> list[ModelFindings]:
    """Your models first. A finding that holds for several parts of the state is said once."""
    result = []
    judged = (model for model in summary.run.models if model.model_id in summary.verdicts)
    if steers and not all(model.baseline for model in summary.run.models):
        judged = (model for model in judged if not model.baseline)
    for model in sorted(judged, key=lambda model: model.baseline):
        own = [entry for entry in summary.findings if entry.model_id == model.model_id]
        sentences, statements = [], {}
        for name in dict.fromkeys(entry.finding for entry in own):
            first, *others = (entry for entry in own if entry.finding == name)
            columns = [stored_column(entry.metric, summary.columns) for entry in others]
            alike = [each for each in columns if each.metric is stored_column(first.metric, summary.columns).metric]
            suffixes = (each.group or each.output * (each.output != PROBED) for each in alike)
            parts = ["the whole state" if part in ("", WITHOUT_FLAGS) else f"the {part}" for part in suffixes]
            likewise = f" Likewise for {' and '.join(parts)}." if parts else ""
            statements[name] = first.statement + likewise
            sentences.append((name, first.message + likewise))
            sentences += [
                (name, entry.message) for entry, each in zip(others, columns, strict=True) if each not in alike
            ]
        verdicts: dict[str, str] = dict(summary.verdicts[model.model_id])
        reasons, lead = dict(summary.reasons.get(model.model_id, {})), []
        if led_by := [USEFUL] if steers and USEFUL in reasons else []:
            lead.append(f"{USEFUL} {ANSWERS[verdicts[USEFUL]]}. {reasons.pop(USEFUL)}")
        lead += [f"{question} {word}. {text}" for question, word, text in on_the_agent(summary, model.model_id)]
        if isinstance(study := summary.run.study, DiagnosisRecord) and model.model_id in study.conclusions:
            lead.append(study.conclusions[model.model_id])
        if isinstance(study, MendingRecord):
            lead.append(study.conclusion)
        followers = _followers(summary, model.model_id, own)
        result.append(
            ModelFindings(
                model.model_id, model.baseline, verdicts, sentences, statements, reasons, lead, led_by, followers
            )
        )
    return result


def _followers(summary: RunSummary, model_id: str, findings: Iterable[FindingEntry]) -> dict[str, list[str]]:
    groups: dict[str, set[str]] = {}
    for entry in findings:
        groups.setdefault(entry.finding, set()).update(
            {stored_column(entry.metric, summary.columns).group} - {"", WITHOUT_FLAGS}
        )
    cost = next((e for e in summary.intervals if (e.model_id, e.metric) == (model_id, "true_future_ranking")), None)
    return by_lead(groups, cost_is_poor=cost is not None and (cost.upper or 1.0) < POOR_RANKING)

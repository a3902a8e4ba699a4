"""What a report says, as plain text and tables. The terminal, Markdown and HTML all lay out this."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from wamprobe_gym.core.run_summary import Interval, Latency, RunSummary
from wamprobe_gym.evaluators.catalog import in_catalog_order, stored_column
from wamprobe_gym.evaluators.findings import DIVERGES, RULES
from wamprobe_gym.evaluators.metric import USEFUL, WITHOUT_FLAGS, Column

_TITLES = {
    "open_loop": "World model profile",
    "closed_loop": "Closed-loop control",
    "action_chunks": "Action chunks",
    "diagnosis": "Diagnosis",
    "ranking": "Ranking",
}
ANSWERS = {"fails": "No", "no fault found": "Yes", "inconclusive": "Inconclusive", "partly tested": "Partly tested"}
_HEADLINE_GROUPS = 3
# The first four go best with control in the validity study. The next two are what frames and latents have.
_HEADLINES = {
    "effect_gain": "gain",
    "top1_regret": "regret",
    "candidate_ranking_pairwise_accuracy": "pairwise",
    "effect_error": "effect err",
    "action_dependence": "dependence",
    "branch_retrieval": "retrieval",
    "psnr": "PSNR",
    "ssim": "SSIM",
    "closed_loop_return": "return",
    "closed_loop_success": "success",
    "planning_gap": "gap",
    "steps_to_success": "steps",
    "model_calls": "calls",
}


class Cell(NamedTuple):
    text: str
    detail: str = ""


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


class ModelFindings(NamedTuple):
    model_id: str
    baseline: bool
    verdicts: dict[str, str]
    findings: list[tuple[str, str]]  # each finding once, with its sentence
    reasons: dict[str, str]  # by question
    lead: list[str]  # what closed loop says, which goes before all else

    @property
    def explained(self) -> list[str]:
        return [f"{asked} {ANSWERS[self.verdicts[asked]]}. {reason}" for asked, reason in self.reasons.items()]


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    if value != 0 and not 1e-4 <= abs(value) < 1e6:
        return f"{value:.1e}"
    return f"{value:.{4 if abs(value) < 10 else 2}f}".rstrip("0").rstrip(".")


def listed(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


class ReportContent:
    def __init__(self, summary: RunSummary, latency: Sequence[Latency] = ()) -> None:
        self.summary, self.run, self._latency = summary, summary.run, latency
        self.title, self.steers = _TITLES[self.run.kind], self.run.kind in ("closed_loop", "diagnosis", "ranking")
        self.open_loop = (summary.profile or summary).run
        self.models = [model.model_id for model in self.run.models]
        self.intervals = {(entry.model_id, entry.metric): entry for entry in summary.intervals}
        self.metrics = in_catalog_order(self.column(entry.metric) for entry in summary.intervals)

    def column(self, name: str) -> Column:
        return stored_column(name, self.summary.columns)

    def title_of(self, name: str) -> str:
        return self.column(name).label

    @property
    def subtitle(self) -> str:
        settings, unit = self.run.settings, "episode" if self.steers else "context"
        count = sum(each.episodes for each in self.run.standings) or self.summary.contexts
        unit += "s" * (count != 1) + " over all models" * bool(self.run.standings)
        profiled = f", {self.summary.profile.contexts:,} contexts" if self.summary.profile else ""
        suite = f"{listed(settings['suite'])} suite, " if "suite" in settings else ""
        return f"{listed(settings.get('env', ''))}: {suite}{count:,} {unit}{profiled}"

    @cached_property
    def findings(self) -> list[ModelFindings]:
        """Your models first. A finding that holds for several parts of the state is said once."""
        result = []
        judged = (model for model in self.run.models if model.model_id in self.summary.verdicts)
        if self.steers and not all(model.baseline for model in self.run.models):
            judged = (model for model in judged if not model.baseline)
        for model in sorted(judged, key=lambda model: model.baseline):
            own = [entry for entry in self.summary.findings if entry.model_id == model.model_id]
            sentences = []
            for name in dict.fromkeys(entry.finding for entry in own):
                first, *others = (entry for entry in own if entry.finding == name)
                suffixes = (each.group or each.output for each in (self.column(entry.metric) for entry in others))
                parts = ["the whole state" if part in ("", WITHOUT_FLAGS) else f"the {part}" for part in suffixes]
                sentences.append((name, first.message + (f" Likewise for {' and '.join(parts)}." if parts else "")))
            verdicts: dict[str, str] = dict(self.summary.verdicts[model.model_id])
            reasons, lead = dict(self.summary.reasons.get(model.model_id, {})), []
            if self.steers and USEFUL in reasons:
                lead.append(f"{USEFUL} {ANSWERS[verdicts[USEFUL]]}. {reasons.pop(USEFUL)}")
            lead += filter(None, [self.run.conclusions.get(model.model_id)])
            result.append(ModelFindings(model.model_id, model.baseline, verdicts, sentences, reasons, lead))
        return result

    def _cell(self, entry: Interval | None) -> Cell:
        if entry is None or entry.estimate is None:
            return Cell("skipped" if entry is None else "undefined")
        details = (
            []
            if entry.lower is None or entry.lower == entry.upper
            else [f"{figure(entry.lower)} to {figure(entry.upper)}"]
        )
        details += [f"n = {entry.contexts:,}"] * (entry.contexts != self.summary.contexts)
        return Cell(figure(entry.estimate), ", ".join(details))

    def _metric_table(self, title: str, metrics: Iterable[Column]) -> Table:
        rows = [
            [Cell(self.title_of(metric), metric), Cell(metric.metric.ideal)]
            + [self._cell(self.intervals.get((model, metric))) for model in self.models]
            for metric in metrics
        ]
        return Table(title, ["Metric", "Ideal", *self.models], rows)

    def profile(self) -> list[tuple[Table, Table]]:
        """For each question, its main table and that of the state's groups."""
        sections = []
        for question in dict.fromkeys(metric.metric.question for metric in self.metrics):
            own = [metric for metric in self.metrics if metric.metric.question == question]
            by_group = [metric for metric in own if metric.group]
            main = self._metric_table(question, (metric for metric in own if metric not in by_group))
            sections.append((main, self._metric_table("By part of the state", by_group)))
        return sections

    @cached_property
    def _headlines(self) -> dict[str, str]:
        """Each headline metric with its column's name. A part that never moves hides in the whole, so parts lead."""
        if self.run.kind == "action_chunks":
            return {metric: metric for metric in self.metrics}
        groups = sorted(self.open_loop.position_groups, key=lambda group: group != "object")[:_HEADLINE_GROUPS]
        wanted = {f"effect_error_{group}": f"{group} err" for group in groups} | _HEADLINES
        present = {
            metric: name
            for metric, name in wanted.items()
            if any((model, self.unflagged(model, metric)) in self.intervals for model in self.models)
        }
        return present or {metric: metric for metric in self.metrics[:6]}

    def unflagged(self, model: str, metric: str) -> str:
        """The id under which a model has this metric free of flags. Retrieval has no such form."""
        twin = f"{metric}_{WITHOUT_FLAGS}"
        has_flags = (model, f"state_fde_{WITHOUT_FLAGS}") in self.intervals
        return twin if (model, twin) in self.intervals or (has_flags and metric == "branch_retrieval") else metric

    @cached_property
    def _fewest(self) -> int:
        """The contexts on which a metric that is always defined would be."""
        counts = [each.contexts for each in (self.summary, self.summary.profile) if each]
        return 0 if self.run.standings else min(counts)

    def _is_sparse(self, entry: Interval) -> bool:
        return entry.estimate is not None and entry.contexts < self._fewest / 2

    def _headline_entry(self, model: str, metric: str) -> Interval | None:
        return self.intervals.get((model, self.unflagged(model, metric)))

    @property
    def footnote(self) -> str:
        entries = [e for model in self.models for m in self._headlines if (e := self._headline_entry(model, m))]
        notes = {
            "* defined on fewer than half of the contexts; the intervals table has the counts": self._is_sparse,
            "Flags are left out of these figures.": lambda entry: self.column(entry.metric).group == WITHOUT_FLAGS,
        }
        return "\n".join(note for note, applies in notes.items() if any(map(applies, entries)))

    def headline(self) -> Table:
        def estimate(model: str, metric: str) -> Cell:
            entry = self._headline_entry(model, metric)
            return Cell("–" if entry is None else figure(entry.estimate) + "*" * self._is_sparse(entry))

        if self.run.kind == "action_chunks":
            rows = [[Cell(metric), *(estimate(model, metric) for model in self.models)] for metric in self.metrics]
            return Table("", ["metric", *self.models], rows)
        rows = [[Cell(model), *(estimate(model, metric) for metric in self._headlines)] for model in self.models]
        header = ["model", *self._headlines.values()]
        if self.run.standings:
            header += ["rank", "episodes", "leader"]
            for row, standing in zip(rows, self.run.standings, strict=True):
                row += [
                    Cell(str(standing.rank)),
                    Cell(str(standing.episodes)),
                    Cell("yes" if standing.leader else "no"),
                ]
        return Table("", header, rows)

    def causes(self, most: int | None = None) -> Table:
        """With at most so many rows for each model."""

        def share(value: float | None) -> str:
            return "–" if value is None else f"{round(value, 2) + 0.0:.0%}"

        rows = [
            [
                *map(
                    Cell,
                    (
                        e.model_id,
                        e.cause,
                        e.detail,
                        share(e.recovered),
                        f"{share(e.lower)} to {share(e.upper)}",
                        str(e.episodes),
                    ),
                )
            ]
            for _, own in groupby(self.run.causes, lambda entry: entry.model_id)
            for e in list(own)[:most]
        ]
        return Table(
            "What each change recovers", ["model", "cause", "change", "gap recovered", "95% interval", "episodes"], rows
        )

    def extras(self) -> list[Table]:
        """The tables that only some runs have."""
        phases = [
            [Cell(entry.model_id), Cell(str(entry.at)), Cell(f"{entry.contexts:,}")]
            + [Cell(figure(entry.metrics.get(self.unflagged(entry.model_id, metric)))) for metric in self._headlines]
            for entry in self.summary.by_phase
        ]
        budgets = [
            [*map(Cell, (entry.model_id, str(entry.candidates), self.title_of(entry.metric))), self._cell(entry)]
            for entry in self.run.budget_sweep
        ]
        correlations = [
            [
                Cell(self.title_of(e.metric), e.metric),
                *map(Cell, (figure(e.spearman), figure(e.p_value), str(e.models))),
            ]
            for e in self.run.offline_correlation
            if e.spearman is not None
        ]
        flags = ", flags left out" * any(metric.group == WITHOUT_FLAGS for metric in self.metrics)
        tables = [
            Table(f"By phase{flags}", ["Model", "Phase", "Contexts", *map(self.title_of, self._headlines)], phases),
            Table("Planning budget", ["Model", "Candidates", "Metric", "Estimate"], budgets),
            Table(
                "Do offline metrics predict closed-loop return?",
                ["Metric", "Spearman across models", "Permutation p", "Models"],
                correlations,
            ),
            latency_table(self._latency),
        ]
        return [table for table in tables if table.rows]

    def skipped(self) -> Table:
        metrics: dict[tuple[str, str], list[str]] = {}
        for skip in self.run.skipped:
            metrics.setdefault((skip.model_id, skip.reason), []).append(skip.metric)
        models: dict[tuple[str, str], list[str]] = {}
        for (model_id, reason), names in metrics.items():
            models.setdefault((", ".join(names), reason), []).append(model_id)
        rows = [[Cell(", ".join(ids)), Cell(names), Cell(reason)] for (names, reason), ids in models.items()]
        return Table("Skipped", ["Models", "Metrics", "Reason"], rows)

    def provenance(self) -> Table:
        run = self.run
        facts = run.settings | {"bootstrap resamples": run.resamples, "bootstrap seed": run.bootstrap_seed}
        facts |= run.libraries | {"context fingerprint": self.summary.fingerprint}
        facts |= {f"revision of {model.model_id}": model.revision for model in run.models if not model.baseline}
        rows = [
            [Cell(name.replace("_seed", " seed")), Cell(listed(value))]
            for name, value in facts.items()
            if value is not None
        ]
        return Table("Versions and seeds", ["Setting", "Value"], rows)


def findings_matrix(summary: RunSummary) -> Table:
    raised = {(entry.model_id, entry.finding) for entry in summary.findings}
    names = [rule.finding for rule in RULES if "states" in rule.spaces] + [DIVERGES]
    rows = [
        [Cell(model.model_id), *(Cell("x" if (model.model_id, name) in raised else " ") for name in names)]
        for model in summary.run.models
    ]
    return Table("", ["model", *(name.replace("_", " ") for name in names)], rows)


def latency_table(latency: Sequence[Latency]) -> Table:
    rows = []
    for entry in latency:
        times = (entry.mean_seconds, entry.median_seconds, entry.p95_seconds)
        memory = "not reported" if entry.peak_memory_bytes is None else figure(entry.peak_memory_bytes / 2**30)
        cells = [
            entry.model_id,
            str(entry.calls),
            figure(entry.mean_batch_size),
            *(figure(seconds and 1000 * seconds) for seconds in times),
            memory,
        ]
        rows.append([Cell(text) for text in cells])
    return Table(
        "Latency per batch", ["model", "timed", "batch size", "mean ms", "median ms", "95% ms", "peak GiB"], rows
    )

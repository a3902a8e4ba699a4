"""What a report says, as plain text and tables. The terminal, Markdown and HTML all lay out this."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby

from wamprobe_gym.evaluators.catalog import in_catalog_order, stored_column
from wamprobe_gym.evaluators.metric import PROBE_FLOOR, PROBED, QUESTIONS, WITHOUT_FLAGS, Column
from wamprobe_gym.records.closed_loop import ClosedLoopRecord
from wamprobe_gym.records.diagnosis import Cause, DiagnosisRecord
from wamprobe_gym.records.parts import Interval
from wamprobe_gym.records.policies import PoliciesRecord
from wamprobe_gym.records.profile import Example
from wamprobe_gym.records.ranking import RankingRecord
from wamprobe_gym.records.robustness import RobustnessRecord
from wamprobe_gym.records.run import Latency
from wamprobe_gym.records.summary import RunSummary, TrustHorizon
from wamprobe_gym.reports.findings import ModelFindings, model_findings
from wamprobe_gym.reports.layouts import LAYOUTS
from wamprobe_gym.reports.numbers import figure, listed, percent, rough, with_interval
from wamprobe_gym.reports.tables import Cell, Table, latency_table

_HEADLINE_GROUPS = 3
MOST_SHOWN = 10
_SIGN_OF_BAD = {
    "closed_loop_success": -1,
    "closed_loop_return": -1,
    "true_success": -1,
    "effect_error": 1,
    "branch_retrieval": -1,
}
# The first four go best with control in the validity study. The next two are what frames and latents have.
HEADLINES = {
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
    "spl": "SPL",
    "planning_gap": "gap",
    "steps_to_success": "steps",
    "model_calls": "calls",
    "true_success": "true success",
    "imagined_success": "imagined success",
    "false_success": "false successes",
    "true_return": "true return",
    "imagined_return": "imagined return",
}
_DIAGNOSTICS = {
    "latent_error": "latent err",
    "true_future_ranking": "true pairwise",
    "reward_error": "reward err",
    "coverage": "coverage",
    "value_bias": "value bias",
    "value_correlation": "value correlation",
}


def _rounded(entry: Interval) -> str:
    return with_interval(entry.estimate, entry.lower, entry.upper)[0]


class ReportContent:
    def __init__(self, summary: RunSummary, latency: Sequence[Latency] = ()) -> None:
        self.summary, self.run, self.study = summary, summary.run, summary.run.study
        self.layout, self.steers, self.open_loop = LAYOUTS[type(self.study)], self.study.STEERS, summary.open_loop
        self.title, self.row_name = self.layout.title, self.layout.row_name
        self._latency = latency if self.layout.shows_latency else ()
        # What only one study has is empty in the others.
        self.standings = self.study.standings if isinstance(self.study, RankingRecord) else []
        self.changes = self.study.changes if isinstance(self.study, RobustnessRecord) else []
        self.agreement = self.study.agreement if isinstance(self.study, PoliciesRecord) else []
        self.diagnosis = self.study if isinstance(self.study, DiagnosisRecord) else DiagnosisRecord()
        self.closed_loop = self.study if isinstance(self.study, ClosedLoopRecord) else ClosedLoopRecord()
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
        count = sum(each.episodes for each in self.standings) or self.summary.contexts
        unit += "s" * (count != 1) + " over all models" * bool(self.standings)
        profiled = f", {self.summary.profile.contexts:,} contexts" if self.summary.profile else ""
        suite = f"{listed(settings['suite'])} suite, " if "suite" in settings else ""
        frames = f", {listed(settings['frames'])} frames" if "frames" in settings else ""
        whose = f"{name} on " if (name := getattr(self.study, "model_id", "")) else ""
        return f"{whose}{listed(settings.get('env', ''))}: {suite}{count:,} {unit}{profiled}{frames}"

    @cached_property
    def findings(self) -> list[ModelFindings]:
        return model_findings(self.summary, steers=self.steers)

    @cached_property
    def own_models(self) -> list[str]:
        """All, if there are only baselines. Where there are too many to show, the best come first."""
        own = [model.model_id for model in self.run.models if not model.baseline] or self.models
        return sorted(own, key=self._merit) if self.ordered_by else own

    @cached_property
    def ordered_by(self) -> list[str]:
        if len(self.models) <= MOST_SHOWN or self.layout.is_in_order:
            return []
        return [metric for metric in _SIGN_OF_BAD if metric in self.headlines]

    def _merit(self, model: str) -> list[float]:
        entries = ((self.headline_entry(model, metric), _SIGN_OF_BAD[metric]) for metric in self.ordered_by)
        return [
            math.inf if entry is None or entry.estimate is None else sign * entry.estimate for entry, sign in entries
        ]

    @property
    def baselines(self) -> list[str]:
        return [model for model in self.models if model not in self.own_models]

    def _floors(self, entry: Interval, form: str) -> list[str]:
        """For a probed figure, the same one for the true futures."""
        if (column := self.column(entry.metric)).output != PROBED:
            return []
        return [form.format(_rounded(self.intervals[entry.model_id, column.on(PROBE_FLOOR)]))]

    def _cell(self, entry: Interval | None) -> Cell:
        if entry is None or entry.estimate is None:
            return Cell("skipped" if entry is None else "undefined")
        estimate, interval = with_interval(entry.estimate, entry.lower, entry.upper)
        details = [interval] * bool(interval)
        details += [f"n = {entry.contexts:,}"] * (entry.contexts != self.summary.contexts)
        details += self._floors(entry, "the probe's own: {}")
        return Cell(estimate, ", ".join(details))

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
        asked = dict.fromkeys(metric.metric.question for metric in self.metrics)
        for question in (each for each in dict.fromkeys([*QUESTIONS, *asked]) if each in asked):
            own = [
                metric for metric in self.metrics if metric.metric.question == question and metric.output != PROBE_FLOOR
            ]
            by_group = [metric for metric in own if metric.group]
            main = self._metric_table(question, (metric for metric in own if metric not in by_group))
            sections.append((main, self._metric_table("By part of the state", by_group)))
        return sections

    @cached_property
    def headlines(self) -> dict[str, str]:
        """Each headline metric with its column's name. A part that never moves hides in the whole, so parts lead."""
        if self.layout.is_by_metric:
            return {metric: metric for metric in self.metrics}
        groups = sorted(self.open_loop.position_groups, key=lambda group: group != "object")[:_HEADLINE_GROUPS]
        wanted = {f"effect_error_{group}": f"{group} err" for group in groups} | HEADLINES
        present = {
            metric: name
            for metric, name in wanted.items()
            if any(self.headline_entry(model, metric) for model in self.models)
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
        return 0 if self.standings else min(counts)

    def _is_sparse(self, entry: Interval) -> bool:
        return entry.estimate is not None and entry.contexts < self._fewest / 2

    def headline_entry(self, model: str, metric: str) -> Interval | None:
        names = self.unflagged(model, metric), f"{metric}_{WITHOUT_FLAGS}_{PROBED}", f"{metric}_{PROBED}"
        return next(filter(None, (self.intervals.get((model, name)) for name in names)), None)

    @property
    def footnote(self) -> str:
        entries = [e for model in self.models for m in self.headlines if (e := self.headline_entry(model, m))]
        notes = {
            "* defined on fewer than half of the contexts; the intervals table has the counts": self._is_sparse,
            "Flags are left out of these figures.": lambda entry: self.column(entry.metric).group == WITHOUT_FLAGS,
            "A figure with brackets is probed; in them is what the probe gives for the true futures.": lambda entry: (
                self.column(entry.metric).output == PROBED
            ),
        }
        return "\n".join(note for note, applies in notes.items() if any(map(applies, entries)))

    def _headline_cell(self, model: str, metric: str) -> Cell:
        if (entry := self.headline_entry(model, metric)) is None:
            return Cell("–")
        return Cell(" ".join([_rounded(entry) + "*" * self._is_sparse(entry), *self._floors(entry, "[{}]")]))

    @cached_property
    def diagnosed_metrics(self) -> list[str]:
        """Of your own models: the figures that only some have."""
        own = [model.model_id for model in self.run.models if not model.baseline]
        return [name for name in _DIAGNOSTICS if any(self.headline_entry(model, name) for model in own)]

    def diagnostics(self) -> Table:
        own, metrics = [model.model_id for model in self.run.models if not model.baseline], self.diagnosed_metrics
        rows = [[Cell(model), *(self._headline_cell(model, name) for name in metrics)] for model in own if metrics]
        return Table("", [self.row_name, *(_DIAGNOSTICS[name] for name in metrics)], rows)

    def trust(self, *, baselines: bool = True) -> Table:
        def cell(found: TrustHorizon | None) -> Cell:
            if found is None or found.steps is None:
                return Cell("–")
            details = [f"{figure(found.lower)} to {figure(found.upper)}"] * (found.lower != found.upper)
            return Cell(f"{found.steps:.0f} of {found.horizon}", ", ".join(details + [PROBED] * found.probed))

        shown = {model.model_id for model in self.run.models if baselines or not model.baseline}
        found = {(each.model_id, each.group): each for each in self.summary.trust_horizons if each.model_id in shown}
        models, groups = (list(dict.fromkeys(key[side] for key in found)) for side in (0, 1))
        rows = [[Cell(model), *(cell(found.get((model, group))) for group in groups)] for model in models]
        return Table("Trust horizon, in steps", ["model", *groups], rows)

    def headline(self) -> Table:
        estimate = self._headline_cell
        if self.layout.is_by_metric:
            rows = [[Cell(metric), *(estimate(model, metric) for model in self.models)] for metric in self.metrics]
            return Table("", ["metric", *self.models], rows)
        models = [*self.own_models, *self.baselines] if self.ordered_by else self.models
        rows = [[Cell(model), *(estimate(model, metric) for metric in self.headlines)] for model in models]
        header = [self.row_name, *self.headlines.values()]
        if self.standings:
            header += ["rank", "episodes", "leader"]
            for row, standing in zip(rows, self.standings, strict=True):
                row += [
                    Cell(str(standing.rank)),
                    Cell(str(standing.episodes)),
                    Cell("yes" if standing.leader else "no"),
                ]
        return Table("", header, rows)

    def shared_examples(self) -> dict[str, list[Example]]:
        """By context, with your own models first."""
        places = {name: place for place, name in enumerate(self.own_models)}
        found: dict[str, list[Example]] = {}
        for each in sorted(self.open_loop.examples, key=lambda each: places.get(each.model_id, len(places))):
            if each.kind == "shared":
                found.setdefault(each.context_id, []).append(each)
        return found

    def causes(self, most: int | None = None) -> Table:
        """With at most so many rows for each model."""

        def share(value: float | None) -> str:
            return "–" if value is None else percent(value)

        def cells(each: Cause) -> list[Cell]:
            figures = share(each.recovered), f"{share(each.lower)} to {share(each.upper)}", str(each.episodes)
            return list(map(Cell, (each.model_id, each.cause, each.detail, *figures)))

        by_model = groupby(self.diagnosis.causes, lambda each: each.model_id)
        rows = [cells(each) for _, own in by_model for each in list(own)[:most]]
        return Table(
            "What each change recovers", ["model", "cause", "change", "gap recovered", "95% interval", "episodes"], rows
        )

    def extras(self) -> list[Table]:
        """The tables that only some runs have."""
        phases = [
            [Cell(entry.model_id), Cell(str(entry.at)), Cell(f"{entry.contexts:,}")]
            + [Cell(rough(entry.metrics.get(self.unflagged(entry.model_id, metric)))) for metric in self.headlines]
            for entry in self.summary.by_phase
            if not self.study.PHASES_ARE_TASKS
        ]
        budgets = [
            [*map(Cell, (entry.model_id, str(entry.candidates), self.title_of(entry.metric))), self._cell(entry)]
            for entry in self.closed_loop.budget_sweep
        ]
        correlations = [
            [
                Cell(self.title_of(e.metric), e.metric),
                *map(Cell, (rough(e.spearman), rough(e.p_value), str(e.models))),
            ]
            for e in self.closed_loop.offline_correlation
            if e.spearman is not None
        ]
        flags = ", flags left out" * any(metric.group == WITHOUT_FLAGS for metric in self.metrics)
        tables = [
            self.trust(),
            Table(f"By phase{flags}", ["Model", "Phase", "Contexts", *map(self.title_of, self.headlines)], phases),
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

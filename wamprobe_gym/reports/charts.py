"""What each chart shows. The report and the figures for a paper both draw these."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, groupby
from typing import Any, NamedTuple

from wamprobe_gym.evaluators.metric import ORACLE, PROBE_FLOOR, PROBED, SHARE
from wamprobe_gym.evaluators.rules import TRUSTED_ERROR
from wamprobe_gym.records.mending import MendingRecord
from wamprobe_gym.records.parts import Number
from wamprobe_gym.reports.content import MOST_SHOWN, ReportContent
from wamprobe_gym.reports.leading import change_in
from wamprobe_gym.reports.numbers import figure, with_interval

# Six of Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness, then four more.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c510a", "#9e0142", "#8a9a00")
GREY, PALE = "#8a9099", "#b9cfe3"
_CONTROL = ("closed_loop_success", "closed_loop_return")
_NOT_CHARTED = ("planning_gap", "steps_to_success", "model_calls", "ssim")
# Beyond these, a value is only "far off", and would squash the others.
_LIMITS = {"effect_error": (0.0, 2.5), "effect_gain": (-2.5, 2.5), "latent_error": (0.0, 2.5)}
_FAR_OUT = 30
_MOST_CHANGES = 5
Span = tuple[float, float]


class Value(NamedTuple):
    estimate: float
    lower: float
    upper: float

    @classmethod
    def of(cls, estimate: Number, lower: Number = None, upper: Number = None) -> "Value | None":
        if estimate is None or not math.isfinite(estimate):
            return None
        low, high = (end if end is not None and math.isfinite(end) else estimate for end in (lower, upper))
        return cls(estimate, low, high)

    @property
    def text(self) -> str:
        return with_interval(*self)[0]


def _value(entry: Any) -> Value | None:
    return None if entry is None else Value.of(entry.estimate, entry.lower, entry.upper)


class Row(NamedTuple):
    label: str
    colour: str
    value: Value


class Rows(NamedTuple):
    """An estimate with its interval on each row. Those in `PALE` are too many to name."""

    title: str
    hint: str
    rows: Sequence[Row]
    span: Span
    reference: float | None = None


class Series(NamedTuple):
    label: str
    colour: str
    points: Sequence[tuple[Value, Value]]


class Curves(NamedTuple):
    """With `diagonal`, the points aren't joined, and the two axes are on one scale."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    span: Span  # of y
    ticks: Mapping[float, str] | None = None  # of x
    reference: float | None = None
    diagonal: bool = False


Chart = Rows | Curves


def span_of(values: Sequence[Value], including: Iterable[float] = (), limits: Span | None = None) -> Span:
    if limits is None:
        sizes = sorted(abs(each.estimate) for each in values if each.estimate)
        far = _FAR_OUT * sizes[(len(sizes) - 1) // 2] if len(sizes) > 2 else math.inf
        limits = -far, far
    ends = [*(min(max(end, limits[0]), limits[1]) for each in values for end in each), *including]
    low, high = min(ends), max(ends)
    return (low, high) if high - low > 1e-9 * max(abs(low), 1.0) else (low, low + max(abs(low), 1.0))


def legend_of(chart: Curves) -> dict[str, str]:
    return {
        {GREY: "baselines", PALE: "your other models"}.get(each.colour, each.label): each.colour
        for each in chart.series
    }


def _ideal(text: str) -> float | None:
    return float(text) if text.replace(".", "", 1).isdecimal() else None


class Charts:
    """Of one run. `models` are the ones to colour, by default your first ten."""

    def __init__(self, content: ReportContent, models: Sequence[str] = ()) -> None:
        self._content, own = content, content.own_models
        charted = [metric for metric in content.headlines if metric not in _NOT_CHARTED]
        self._headlines = sorted(charted, key=[*_CONTROL, *charted].index)
        self.colours = dict(zip(models or own[:MOST_SHOWN], cycle(PALETTE)))
        if not models:
            self.colours |= dict.fromkeys(own[MOST_SHOWN:], PALE) | dict.fromkeys(content.baselines, GREY)

    def _rows(self, metric: str, rows: list[Row]) -> Rows:
        column = self._content.column(metric)
        ideal, bounds = _ideal(column.metric.ideal), column.metric.bounds
        anchors = [*SHARE] if bounds == SHARE else [] if ideal is None else [0.0, ideal]
        span = span_of([row.value for row in rows], anchors, _LIMITS.get(column.metric.id))
        return Rows(column.label, f"ideal: {column.metric.ideal}" * (column.metric.ideal != "–"), rows, span, ideal)

    def _differences(self, metric: str, hint: str, rows: list[Row]) -> Rows:
        span = span_of([row.value for row in rows], [0.0], (-math.inf, math.inf))
        return Rows(self._content.title_of(metric), hint, rows, span, 0.0)

    def _metric(self, metric: str) -> Rows | None:
        content, rows = self._content, []
        for name, colour in self.colours.items():
            if (entry := content.headline_entry(name, metric)) and (value := _value(entry)):
                column = content.column(entry.metric)
                is_partial = metric in _CONTROL and entry.contexts < content.summary.contexts and not content.standings
                marks = f" ({PROBED})" * (column.output == PROBED) + f" (n = {entry.contexts})" * is_partial
                rows.append(Row(name + marks, colour, value))
                floor = column.output == PROBED and _value(content.intervals.get((name, column.on(PROBE_FLOOR))))
                rows += [Row(f"probe's own ({name})", GREY, floor)] if floor and colour != PALE else []
        return self._rows(metric, rows) if rows else None

    def profile(self, metrics: Sequence[str] = ()) -> list[Rows]:
        return list(filter(None, map(self._metric, metrics or self._headlines)))

    def trust(self) -> list[Rows]:
        groups: dict[str, list[Row]] = {}
        found = self._content.summary.trust_horizons
        for name, colour in self.colours.items():
            for each in (each for each in found if each.model_id == name):
                if value := Value.of(each.steps, each.lower, each.upper):
                    groups.setdefault(each.group, []).append(Row(name + f" ({PROBED})" * each.probed, colour, value))
        horizon = max((each.horizon for each in found), default=0)
        return [
            Rows(f"Steps trusted: {group}", f"of {horizon} tested", rows, (0, horizon))
            for group, rows in sorted(groups.items(), key=lambda item: item[0] != "object")
            if group != "state" or len(groups) == 1
        ]

    def _along_steps(self, metric: str) -> Curves | None:
        content, series, steps, is_probed = self._content, [], set(), False
        for name, colour in self.colours.items():
            entry = content.headline_entry(name, metric)
            key, points = entry.metric if entry else metric, []
            for each in (each for each in content.open_loop.by_step if each.model_id == name):
                if value := Value.of(each.metrics.get(key), *each.intervals.get(key, ())):
                    points.append((Value(*[float(each.at)] * 3), value))
                    steps.add(float(each.at))
            # At the horizon it is the figure in the table, which has an interval of another kind.
            if points and (final := _value(entry)) and math.isclose(final.estimate, points[-1][1].estimate):
                points[-1] = points[-1][0], final
            series += [Series(name, colour, points)] * bool(points)
            is_probed |= bool(points) and content.column(key).output == PROBED
        if len(steps) < 2:
            return None
        column = content.column(metric)
        reference = TRUSTED_ERROR if column.metric.id == "effect_error" else None
        span = span_of(
            [y for each in series for _, y in each.points], [0.0, reference or 0.0], _LIMITS.get(column.metric.id)
        )
        return Curves(
            column.label,
            "steps ahead",
            "with the probe's own error" * is_probed,
            series,
            span,
            {step: figure(step) for step in sorted(steps)},
            reference,
        )

    def horizon(self, metrics: Sequence[str] = ()) -> list[Curves]:
        content = self._content
        errors = [metric for metric in content.headlines if content.column(metric).metric.id == "effect_error"]
        others = ["latent_error", "psnr", *["branch_retrieval"] * (not errors)]
        return list(filter(None, map(self._along_steps, metrics or [*(errors[:-1] or errors), *others])))

    def causes(self, most: int | None = _MOST_CHANGES) -> dict[str, Rows]:
        charts = {}
        for name, colour in self.colours.items():
            own = ((each, Value.of(each.recovered, each.lower, each.upper)) for each in self._content.diagnosis.causes)
            rows = [
                Row(f"{each.cause}: {each.detail}", colour if colour != PALE else PALETTE[0], value)
                for each, value in own
                if each.model_id == name and value
            ][:most]
            if rows:
                span = span_of([row.value for row in rows], SHARE, (-0.5, 1.5))
                charts[name] = Rows(name, "share of the gap recovered", rows, span, 1.0)
        return charts

    def imagined_returns(self) -> list[Curves]:
        charts = []
        for name, found in groupby(self._content.diagnosis.imagined_returns, lambda each: each.model_id):
            rows = list(found)
            sides = {"in the env": [each.real for each in rows], "inside its model": [each.imagined for each in rows]}
            series = [
                Series(
                    label,
                    colour,
                    [(Value(*[each.step] * 3), Value(*[y or 0.0] * 3)) for each, y in zip(rows, sums, strict=True)],
                )
                for (label, sums), colour in zip(sides.items(), PALETTE, strict=False)
            ]
            ticks = {float(each.step): str(each.step) for each in rows[:: -max(len(rows) // 5, 1)]}
            span = span_of([y for each in series for _, y in each.points], [0.0])
            charts.append(Curves(f"{name}: summed reward", "step of the episode", "", series, span, ticks))
        return charts

    def mending(self) -> list[Chart]:
        """Each remedy's gain, and the curve over the rounds."""
        if not isinstance(study := self._content.study, MendingRecord) or len(study.rounds) < 2:
            return []
        metric = f"closed_loop_{study.outcome}"
        gains = ((each.remedy, Value.of(each.gain, each.lower, each.upper)) for each in study.remedies)
        rows = [Row(name, PALETTE[0] if name == "own control" else GREY, value) for name, value in gains if value]
        points = [(Value(*[each.simulator_steps] * 3), value) for each in study.rounds if (value := _value(each))]
        span = span_of([y for _, y in points], SHARE if study.outcome == "success" else ())
        series = [Series("on the starts that choose a round", PALETTE[0], points)]
        ticks = {float(each.simulator_steps): f"{each.simulator_steps:,}" for each in study.rounds}
        curve = Curves(f"{study.outcome.capitalize()} after each round", "simulator steps", "", series, span, ticks)
        return [curve, *([self._differences(metric, "gain", rows)] if rows else [])]

    def budgets(self) -> list[Curves]:
        sweep, charts = self._content.closed_loop.budget_sweep, []
        ticks = {math.log2(entry.candidates): str(entry.candidates) for entry in sweep}
        for metric in (*_CONTROL, "optimism"):
            points: dict[str, list[tuple[Value, Value]]] = {}
            for entry in (each for each in sweep if each.metric == metric and each.model_id in self.colours):
                if value := _value(entry):
                    points.setdefault(entry.model_id, []).append((Value(*[math.log2(entry.candidates)] * 3), value))
            if series := [Series(name, self.colours[name], own) for name, own in points.items()]:
                span = span_of([y for each in series for _, y in each.points], [0.0])
                charts.append(
                    Curves(self._content.title_of(metric), "candidates per decision", "", series, span, ticks)
                )
        return charts

    def robustness(self, metrics: Sequence[str] = ()) -> list[Rows]:
        content, charts = self._content, []
        usual = [_CONTROL[0], f"{_CONTROL[0]}_{ORACLE}", _CONTROL[1], "effect_error", "branch_retrieval"]
        for metric in metrics or usual:
            changes = ((name, _value(change_in(content, name, metric))) for name in self.colours)
            if rows := [
                Row(name, self.colours[name].replace(PALE, PALETTE[0]), value) for name, value in changes if value
            ]:
                charts.append(self._differences(metric, "change from the unchanged env", rows))
        return charts

    def imagined(self) -> list[Curves]:
        content, charts = self._content, []
        for outcome in ("success", "return"):
            series = []
            for name, colour in self.colours.items():
                true, imagined = (
                    _value(content.intervals.get((name, f"{side}_{outcome}"))) for side in ("true", "imagined")
                )
                series += [Series(name, colour, [(true, imagined)])] if true and imagined else []
            if series:
                values = [value for each in series for value in each.points[0]]
                span = span_of(values, SHARE if outcome == "success" else ())
                labels = f"Imagined against true {outcome}", f"true {outcome}", f"imagined {outcome}"
                charts.append(Curves(*labels, series, span, diagonal=True))
        return charts

    def methods(self, table: Any, metrics: Sequence[str] = ()) -> list[Rows]:
        """Of a table from `Result.across`."""
        content, charts = self._content, []
        colours, is_lead = dict(zip(table.method.unique(), cycle(PALETTE))), "improvement" in table
        for metric in metrics or self._headlines:
            own = table[table.metric == (metric if metrics else content.unflagged(content.own_models[0], metric))]
            rows = [
                Row(f"{row.method} ({row.seeds} seed{'s' * (row.seeds != 1)})", colours[row.method], value)
                for row in own.itertuples()
                if (value := _value(row))
            ]
            if rows and is_lead:
                charts.append(self._differences(metric, "difference between methods", rows))
            elif rows:
                charts.append(self._rows(metric, rows))
        return charts

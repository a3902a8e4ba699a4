"""The report's plots as inline SVG: small, sharp at any width, and the same bytes everywhere."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from wamprobe_gym.core.run_summary import Example, Panel
from wamprobe_gym.evaluators.metric import WITHOUT_FLAGS
from wamprobe_gym.reports.content import ReportContent, figure

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness, then three more.
PALETTE = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#333333",
    "#7f5aa2",
    "#8c6d31",
    "#999999",
)
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 340, 230, 48, 12, 10, 36
Point = tuple[float, float]


class Plot(NamedTuple):
    title: str
    svg: Markup
    legend: Sequence[tuple[str, str]] = ()


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low) / 4
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= rough)
    return [round(index * step, 12) for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _span(values: Iterable[float]) -> Point:
    listed = list(values)
    margin = 0.06 * (max(listed) - min(listed))
    margin = margin if margin > 1e-9 * max(abs(listed[0]), 1.0) else 0.05 * max(abs(listed[0]), 1.0)
    return min(listed) - margin, max(listed) + margin


class _Axes:
    def __init__(self, x: Point, y: Point, height: int = _HEIGHT, left: int = _LEFT) -> None:
        self._x, self._y, self._height, self._left = x, y, height, left
        self._marks: list[Markup] = []

    def at(self, x: float, y: float) -> Point:
        across, up = ((value - low) / (high - low) for value, (low, high) in ((x, self._x), (y, self._y)))
        bottom = self._height - _BOTTOM
        return round(self._left + across * (_WIDTH - self._left - _RIGHT), 1), round(bottom - up * (bottom - _TOP), 1)

    def line(self, points: Iterable[Point], colour: str, kind: str) -> None:
        path = " ".join("{},{}".format(*self.at(*point)) for point in points)
        self._marks.append(Markup('<polyline class="{}" stroke="{}" points="{}"/>').format(kind, colour, path))

    def dot(self, point: Point, colour: str, *, hollow: bool = False) -> None:
        mark = Markup('<circle cx="{}" cy="{}" r="{}" stroke="{}" fill="{}"/>')
        self._marks.append(mark.format(*self.at(*point), 4.2 if hollow else 2.2, colour, "none" if hollow else colour))

    def _text(self, x: float, y: float, text: str, anchor: str = "middle", extra: str = "") -> None:
        mark = Markup('<text x="{}" y="{}" text-anchor="{}"{}>{}</text>')
        self._marks.append(mark.format(x, round(y, 1), anchor, Markup(extra), text))

    def grid(
        self,
        labels: tuple[str, str],
        x_ticks: dict[float, str] | None = None,
        y_ticks: dict[float, str] | None = None,
    ) -> None:
        for x, text in (x_ticks or {tick: figure(tick) for tick in _ticks(*self._x)}).items():
            self.line([(x, self._y[0]), (x, self._y[1])], "#e6e6e6", "grid")
            self._text(self.at(x, 0)[0], self._height - _BOTTOM + 13, text)
        for y, text in (y_ticks or {tick: figure(tick) for tick in _ticks(*self._y)}).items():
            self.line([(self._x[0], y), (self._x[1], y)], "#e6e6e6", "grid")
            self._text(self._left - 4, self.at(0, y)[1] + 3.5, text, "end")
        self._text((self._left + _WIDTH - _RIGHT) / 2, self._height - 6, labels[0])
        self._text(-(self._height - _BOTTOM + _TOP) / 2, 10, labels[1], extra=' transform="rotate(-90)"')

    def svg(self, label: str) -> Markup:
        frame = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>')
        return frame.format(_WIDTH, self._height, label, Markup("").join(self._marks))


def _branch_plot(panel: Panel) -> Plot:
    points = [point for path in (*panel.true, *panel.predicted) for point in path]
    x, y = (_span(values) for values in zip(*points, strict=True))
    if panel.axes[0] != "step":
        # One scale for both axes, so that directions look as they are.
        aspect = (_WIDTH - _LEFT - _RIGHT) / (_HEIGHT - _TOP - _BOTTOM)
        half = max((x[1] - x[0]) / aspect, y[1] - y[0]) / 2
        x, y = (
            (sum(x) / 2 - half * aspect, sum(x) / 2 + half * aspect),
            (sum(y) / 2 - half, sum(y) / 2 + half),
        )
    axes = _Axes(x, y)
    axes.grid(panel.axes)
    for paths, kind in ((panel.true, "true"), (panel.predicted, "predicted")):
        for index, path in enumerate(paths):
            colour = PALETTE[index % len(PALETTE)]
            axes.line(path, colour, kind)
            axes.dot(path[-1], colour, hollow=kind == "true")
    return Plot(panel.title, axes.svg(f"True and predicted branches of the {panel.title}"))


def example_plots(example: Example) -> list[Plot]:
    return [_branch_plot(panel) for panel in example.panels]


def _colour(content: ReportContent, model_id: str) -> str:
    return PALETTE[content.models.index(model_id) % len(PALETTE)]


def _curves(
    content: ReportContent, metric: str, x_label: str, series: dict[str, list[Point]], ticks: dict[float, str]
) -> Plot:
    points = [point for curve in series.values() for point in curve]
    axes = _Axes(_span(x for x, _ in points), _span([0.0, *(y for _, y in points)]))
    axes.grid((x_label, ""), dict(list(ticks.items())[:: -(-len(ticks) // 8)]))
    for model_id, curve in series.items():
        axes.line(curve, _colour(content, model_id), "curve")
        for point in curve:
            axes.dot(point, _colour(content, model_id))
    legend = [(model_id, _colour(content, model_id)) for model_id in series]
    return Plot(content.title_of(metric), axes.svg(f"{content.title_of(metric)} against {x_label}"), legend)


def horizon_plots(content: ReportContent) -> list[Plot]:
    plots = []
    for whole in ("state_fde", "effect_error", "branch_retrieval", "psnr"):
        metric = twin if (twin := f"{whole}_{WITHOUT_FLAGS}") in content.metrics else whole
        series: dict[str, list[Point]] = {}
        for entry in content.open_loop.by_step:
            if (value := entry.metrics.get(metric)) is not None:
                series.setdefault(entry.model_id, []).append((float(entry.at), value))
        steps = sorted({x for curve in series.values() for x, _ in curve})
        if len(steps) > 1:
            plots.append(_curves(content, metric, "steps ahead", series, {step: figure(step) for step in steps}))
    return plots


def budget_plots(content: ReportContent) -> list[Plot]:
    plots = []
    ticks = {math.log2(entry.candidates): str(entry.candidates) for entry in content.run.budget_sweep}
    for metric in ("closed_loop_success", "closed_loop_return", "optimism"):
        series: dict[str, list[Point]] = {}
        for entry in content.run.budget_sweep:
            if entry.metric == metric and entry.estimate is not None:
                series.setdefault(entry.model_id, []).append((math.log2(entry.candidates), entry.estimate))
        if series:
            plots.append(_curves(content, metric, "candidates per decision", series, ticks))
    return plots


def control_plots(content: ReportContent) -> list[Plot]:
    plots = []
    for metric in ("closed_loop_success", "closed_loop_return", "true_success", "imagined_success"):
        entries = [
            entry for entry in content.summary.intervals if entry.metric == metric and entry.estimate is not None
        ]
        if not entries:
            continue
        ends = [value for entry in entries for value in (entry.estimate, entry.lower, entry.upper) if value is not None]
        x = _span([0.0, 1.0] if metric != "closed_loop_return" else ends)
        axes = _Axes(x, (len(entries) - 0.4, -0.6), _TOP + _BOTTOM + 22 * len(entries), 112)
        names = (entry.model_id if len(entry.model_id) <= 19 else f"{entry.model_id[:18]}…" for entry in entries)
        axes.grid(("estimate and 95% interval", ""), None, {float(row): name for row, name in enumerate(names)})
        for row, entry in enumerate(entries):
            colour = _colour(content, entry.model_id)
            if entry.lower is not None and entry.upper is not None:
                axes.line([(entry.lower, row), (entry.upper, row)], colour, "true")
            axes.dot((entry.estimate or 0.0, row), colour)
        plots.append(Plot(content.title_of(metric), axes.svg(content.title_of(metric))))
    return plots

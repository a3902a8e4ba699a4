"""The report's plots as inline SVG: small, sharp at any width, and the same bytes everywhere."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from wamprobe_gym.records.profile import Panel
from wamprobe_gym.reports.charts import GREY, PALE, Curves, Span, legend_of
from wamprobe_gym.reports.framing import GHOST
from wamprobe_gym.reports.numbers import figure

_INK, _GHOST = "#1d232b", "#{:02x}{:02x}{:02x}".format(*GHOST)
_MOST_BRANCHES, _MOST_TICKS = 3, 8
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


def share_of(value: float, span: Span) -> float:
    return min(max((value - span[0]) / (span[1] - span[0]), 0.0), 1.0)


class _Axes:
    def __init__(self, x: Point, y: Point) -> None:
        self._x, self._y = x, y
        self._marks: list[Markup] = []

    def at(self, x: float, y: float) -> Point:
        """What lies beyond the axes is drawn at their edge."""
        across, up = share_of(x, self._x), share_of(y, self._y)
        bottom = _HEIGHT - _BOTTOM
        return round(_LEFT + across * (_WIDTH - _LEFT - _RIGHT), 1), round(bottom - up * (bottom - _TOP), 1)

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
        x_ticks: Mapping[float, str] | None = None,
    ) -> None:
        for x, text in (x_ticks or {tick: figure(tick) for tick in _ticks(*self._x)}).items():
            self.line([(x, self._y[0]), (x, self._y[1])], "#e6e6e6", "grid")
            self._text(self.at(x, 0)[0], _HEIGHT - _BOTTOM + 13, text)
        for y in _ticks(*self._y):
            self.line([(self._x[0], y), (self._x[1], y)], "#e6e6e6", "grid")
            self._text(_LEFT - 4, self.at(0, y)[1] + 3.5, figure(y), "end")
        self._text((_LEFT + _WIDTH - _RIGHT) / 2, _HEIGHT - 6, labels[0])
        self._text(-(_HEIGHT - _BOTTOM + _TOP) / 2, 10, labels[1], extra=' transform="rotate(-90)"')

    def svg(self, label: str) -> Markup:
        frame = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>')
        return frame.format(_WIDTH, _HEIGHT, label, Markup("").join(self._marks))


def panel_plot(panel: Panel) -> Plot:
    """Version 1 stored many branches, of which those that err most are shown."""
    pairs = sorted(zip(panel.true, panel.predicted, strict=True), key=lambda pair: -math.dist(pair[0][-1], pair[1][-1]))
    points = [point for pair in pairs[:_MOST_BRANCHES] for path in pair for point in path]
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
    for true, predicted in pairs[:_MOST_BRANCHES]:
        for path, colour, kind in ((true, _INK, "true"), (predicted, _GHOST, "curve")):
            axes.line(path, colour, kind)
            axes.dot(path[-1], colour, hollow=kind == "true")
    # As see-through as the style sheet makes a true line.
    legend = [("true", f"{_INK}4d"), ("predicted", _GHOST)]
    return Plot(panel.title, axes.svg(f"The true and the predicted path of the {panel.title}"), legend)


def curves_plot(chart: Curves) -> Plot:
    y = _span(chart.span)
    axes = _Axes(y if chart.diagonal else _span(x.estimate for each in chart.series for x, _ in each.points), y)
    ticks = list((chart.ticks or {}).items())
    axes.grid((chart.x_label, chart.y_label), dict(ticks[:: -(-len(ticks) // _MOST_TICKS) or 1]))
    if chart.diagonal:
        axes.line([(end, end) for end in y], _INK, "reference")
    elif chart.reference is not None:
        axes.line([(-math.inf, chart.reference), (math.inf, chart.reference)], _INK, "reference")
    for each in sorted(chart.series, key=lambda each: each.colour not in (GREY, PALE)):
        is_named = each.colour not in (GREY, PALE)
        axes.line([(a.estimate, b.estimate) for a, b in each.points], each.colour, "curve" if is_named else "faint")
        for across, up in each.points if is_named or chart.diagonal else ():
            axes.line([(across.estimate, up.lower), (across.estimate, up.upper)], each.colour, "faint")
            axes.line([(across.lower, up.estimate), (across.upper, up.estimate)], each.colour, "faint")
            axes.dot((across.estimate, up.estimate), each.colour, hollow=not y[0] <= up.estimate <= y[1])
    return Plot(chart.title, axes.svg(f"{chart.title}, against {chart.x_label}"), list(legend_of(chart).items()))

"""Charts as matplotlib figures."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wamprobe_gym.core.errors import MissingDependencyError
from wamprobe_gym.reports.charts import GREY, PALE, Chart, Curves, Rows, Span, legend_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INK = "#1d232b"
_PANEL_INCHES, _LABEL_CHARACTERS, _MOST_ACROSS = 2.7, 34, 3


def _plain(text: str) -> str:
    """Between dollar signs, matplotlib would read a formula."""
    return textwrap.fill(text, _LABEL_CHARACTERS, max_lines=3).replace("$", r"\$")


def _padded(span: Span) -> Span:
    margin = 0.06 * (span[1] - span[0])
    return span[0] - margin, span[1] + margin


def _row_labels(chart: Rows) -> list[str]:
    return ["your other models" if row.colour == PALE else row.label for row in chart.rows]


def _draw_rows(axes: Axes, chart: Rows, labels: list[str], *, named: bool) -> None:
    low, high = chart.span
    for label, (_, colour, value) in zip(_row_labels(chart), chart.rows, strict=True):
        place, shown = labels.index(label), min(max(value.estimate, low), high)
        if colour != PALE:
            axes.plot([value.lower, value.upper], [place, place], color=colour, linewidth=2)
        marker = ">" if value.estimate > high else "<" if value.estimate < low else "|" if colour == PALE else "o"
        axes.plot(shown, place, marker, color=colour, markersize=5)
        if shown != value.estimate and colour != PALE:
            axes.annotate(value.text, (shown, place), (0, 4), textcoords="offset points", ha="center", fontsize=7)
    if chart.reference is not None:
        axes.axvline(chart.reference, color=_INK, linewidth=0.7, linestyle="--", zorder=0)
    axes.set_yticks(range(len(labels)), [_plain(label) * named for label in labels])
    axes.set(xlim=_padded(chart.span), ylim=(len(labels) - 0.4, -0.6), xlabel=chart.hint)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color="#eceef1")


def _draw_curves(axes: Axes, chart: Curves) -> None:
    for _, colour, points in chart.series:
        (x, x_low, x_high), (y, low, high) = (zip(*side, strict=True) for side in zip(*points, strict=True))
        is_named = colour not in (GREY, PALE)
        if chart.diagonal:
            axes.plot([x_low, x_high], [y, y], [x, x], [low, high], color=colour, linewidth=1)
        elif is_named:
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        marker = "o" * (is_named or chart.diagonal)
        axes.plot(x, y, marker=marker, markersize=4, color=colour, linewidth=0.8 + 0.8 * is_named, zorder=2 + is_named)
    if chart.diagonal:
        axes.plot(*[_padded(chart.span)] * 2, color=_INK, linewidth=0.7, linestyle="--", zorder=0)
        axes.set(xlim=_padded(chart.span), aspect="equal")
    else:
        axes.locator_params(axis="x", integer=True)
    if chart.reference is not None:
        axes.axhline(chart.reference, color=_INK, linewidth=0.7, linestyle="--", zorder=0)
    axes.set(ylim=_padded(chart.span), xlabel=chart.x_label, ylabel=chart.y_label)


def _labels(chart: Chart) -> list[str]:
    return list(dict.fromkeys(_row_labels(chart))) if isinstance(chart, Rows) else []


def _bands(charts: Sequence[Chart]) -> list[list[Chart]]:
    """Panels side by side share their labels."""
    alike: dict[tuple[str, ...], list[Chart]] = {}
    for chart in charts:
        alike.setdefault(tuple(_labels(chart)), []).append(chart)
    return [own[first : first + _MOST_ACROSS] for own in alike.values() for first in range(0, len(own), _MOST_ACROSS)]


def _inches_high(chart: Chart) -> float:
    lines = sum(0.5 + 0.5 * len(_plain(label).splitlines()) for label in _labels(chart))
    return 0.26 * (lines + 0.5) if lines else 2.0


def figure_of(charts: Sequence[Chart]) -> Figure:
    try:
        from matplotlib import pyplot
        from matplotlib.lines import Line2D
    except ImportError as error:
        raise MissingDependencyError("figures need matplotlib: in the checkout, run pip install '.[plot]'") from error

    bands, legend = _bands(charts), dict[str, str]()
    across, heights = max(map(len, bands)), [_inches_high(band[0]) for band in bands]
    style: Any = {"font.size": 9, "axes.titlesize": 9.5, "axes.spines.top": False, "axes.spines.right": False}
    with pyplot.rc_context(style):
        figure = pyplot.figure(
            figsize=(across * _PANEL_INCHES + 2, sum(heights) + 0.8 * len(bands)), layout="constrained"
        )
        grid = figure.add_gridspec(len(bands), across, height_ratios=heights)
        for down, place, chart in ((down, *each) for down, band in enumerate(bands) for each in enumerate(band)):
            axes = figure.add_subplot(grid[down, place], title=_plain(chart.title), axisbelow=True)
            if isinstance(chart, Rows):
                _draw_rows(axes, chart, _labels(chart), named=not place)
            else:
                _draw_curves(axes, chart)
                legend |= legend_of(chart)
        if legend:
            handles = [Line2D([], [], color=colour, linewidth=2.5) for colour in legend.values()]
            # A label that begins with an underscore would be left out.
            names = [_plain(name).replace("_", " _", name.startswith("_")) for name in legend]
            figure.legend(handles, names, loc="outside right center", frameon=False)
    return figure

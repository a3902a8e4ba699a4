"""`Result.plot`: which charts each kind of figure has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from wamprobe_gym.core.errors import WamprobeError, as_list, require_choice
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.reports.charts import Chart, Charts
from wamprobe_gym.reports.content import MOST_SHOWN, ReportContent
from wamprobe_gym.reports.figures import figure_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NEEDS = {
    "profile": "metrics that are defined for these models",
    "horizon": "an open-loop profile of two steps or more, with by_step=True",
    "causes": "a diagnosis in which a model fell short",
    "methods": "metrics that all seeds of a method have",
    "robustness": "a result of evaluate_robustness",
    "imagined": "a result of rank_policies",
}


def plot(summary: RunSummary, kind: str, metrics: Any, models: Any, methods: Any) -> Figure:
    """`methods` is a table from `Result.across`."""
    require_choice("kind of plot", kind, _NEEDS)
    content, metrics, models = ReportContent(summary), as_list("metrics", metrics), as_list("models", models)
    for model in models:
        require_choice(content.row_name, model, content.models)
    for metric in metrics:
        require_choice("metric", metric, [*content.metrics, *content.headlines])
    if (kind == "methods") != (methods is not None) or (models and kind == "methods"):
        raise WamprobeError("the plot 'methods', and no other, takes methods= in place of models=")
    if metrics and kind in ("causes", "imagined"):
        raise WamprobeError(f"the plot {kind!r} has no metrics to choose")
    charts = Charts(content, models)
    makers: dict[str, Callable[[], Sequence[Chart]]] = {
        "profile": lambda: charts.profile(metrics),
        "horizon": lambda: charts.horizon(metrics),
        "causes": lambda: list(charts.causes(None).values())[: len(models) or MOST_SHOWN],
        "methods": lambda: charts.methods(methods, metrics),
        "robustness": lambda: charts.robustness(metrics),
        "imagined": charts.imagined,
    }
    if not (found := makers[kind]()):
        raise WamprobeError(f"there is nothing to plot: {kind!r} needs {_NEEDS[kind]}")
    return figure_of(found)

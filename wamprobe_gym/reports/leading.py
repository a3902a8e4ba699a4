"""The tables that a study of variations, of policies or of a LIBERO suite opens with."""

from collections.abc import Mapping

from wamprobe_gym.evaluators.catalog import OPEN_LOOP_METRICS
from wamprobe_gym.evaluators.metric import ORACLE
from wamprobe_gym.evaluators.statistics import wilson_interval
from wamprobe_gym.records.mending import MendingRecord
from wamprobe_gym.records.policies import Agreement
from wamprobe_gym.records.robustness import RobustnessRecord, VariationChange
from wamprobe_gym.reports.content import ReportContent
from wamprobe_gym.reports.mending_sentences import remedies_table
from wamprobe_gym.reports.numbers import with_interval
from wamprobe_gym.reports.tables import Cell, Table


def _with_interval(entry: VariationChange | Agreement, sign: str = "") -> Cell:
    if entry.estimate is None:
        return Cell("undefined")
    estimate, interval = with_interval(entry.estimate, entry.lower, entry.upper)
    return Cell(sign * (entry.estimate > 0) + estimate, interval)


def _share_of(share: float, episodes: int) -> Cell:
    lower, upper = wilson_interval(share * episodes, episodes)
    return Cell(f"{share * episodes:.0f} of {episodes}", f"{lower:.0%} to {upper:.0%}")


def change_in(content: ReportContent, variation: str, metric: str) -> VariationChange | None:
    key = variation, getattr(content.headline_entry(variation, metric), "metric", None)
    return next((each for each in content.changes if (each.variation, each.metric) == key), None)


def _changes(content: ReportContent, title: str, metrics: Mapping[str, str]) -> Table:
    def cell(name: str, metric: str) -> Cell:
        change = change_in(content, name, metric)
        return _with_interval(change, "+") if change and change.estimate is not None else Cell("–")

    varied = content.study.variations if isinstance(content.study, RobustnessRecord) else []
    columns = {
        name: metric for metric, name in metrics.items() if any(cell(each, metric).text != "–" for each in varied)
    }
    rows = [[Cell(each), *(cell(each, metric) for metric in columns.values())] for each in varied if columns]
    return Table(title, ["variation", *columns], rows)


def _successes(content: ReportContent) -> Table:
    cells = {
        (str(each.at), each.model_id): _share_of(each.metrics["closed_loop_success"] or 0.0, each.contexts)
        for each in content.summary.by_phase
        if content.study.PHASES_ARE_TASKS
    }
    tasks = sorted({task for task, _ in cells}, key=lambda task: (len(task), task))
    models = list(dict.fromkeys(model for _, model in cells))
    rows = [[Cell(task), *(cells[task, model] for model in models)] for task in tasks]
    return Table("Success in each task", ["task", *models], rows)


def leading_tables(content: ReportContent) -> list[Table]:
    control = {"closed_loop_success": "success", "closed_loop_return": "return"}
    control[f"closed_loop_success_{ORACLE}"] = "the oracle's success"
    profiled = {
        metric: name
        for metric, name in content.headlines.items()
        if content.column(metric).metric.id in OPEN_LOOP_METRICS
    }
    measures = [
        [
            Cell(f"{each.measure.replace('_', ' ')}, of {each.outcome}".replace("success, of success", "successes")),
            _with_interval(each),
        ]
        for each in content.agreement
    ]
    tables = [
        _changes(content, "The change in control, the most harmful first", control),
        _changes(content, "The change in the profile", profiled),
        Table("How well the model agrees with the truth", ["measure", "estimate"], measures),
        _successes(content),
        *([remedies_table(content.study)] if isinstance(content.study, MendingRecord) else []),
    ]
    return [table for table in tables if table.rows]

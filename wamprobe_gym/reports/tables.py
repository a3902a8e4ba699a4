"""Tables as text, and two that need no more than their own records."""

from collections.abc import Sequence
from typing import NamedTuple

from wamprobe_gym.evaluators.findings import DIVERGES
from wamprobe_gym.evaluators.rules import RULES
from wamprobe_gym.records.run import Latency
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.reports.numbers import figure


class Cell(NamedTuple):
    text: str
    detail: str = ""


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def findings_matrix(summary: RunSummary) -> Table:
    raised = {(entry.model_id, entry.finding) for entry in summary.findings}
    # The gallery has no faulty encoder, head or ensemble.
    others = ("blind_encoder", "wrong_reward", "wrong_termination", "overconfident")
    names = [*dict.fromkeys(r.finding for r in RULES if "states" in r.spaces and r.finding not in others), DIVERGES]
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

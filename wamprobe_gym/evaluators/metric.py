"""What a metric is, and how a function becomes one.

A metric is a few terms per context, and a reducer that turns their sums over any set of contexts into its value.
So one mechanism gives the table, the bootstrap and each breakdown, for mean and pooled metrics alike.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from wamprobe_gym.core.arrays import Array, side_by_side

Evidence = TypeVar("Evidence")
Outcome = TypeVar("Outcome")

MATTERS = "Does the action matter?"
CORRECT = "Is the response correct?"
USEFUL = "Is the future useful?"
VIDEO = "Video diagnostics"
CHUNKS = "Action chunks"
NO_FUTURES = "the model emits actions and predicts no futures"
QUESTIONS = (MATTERS, CORRECT, USEFUL)
SHARE, SIGNED_SHARE, SIZE = (0.0, 1.0), (-1.0, 1.0), (0.0, math.inf)
WITHOUT_FLAGS = "without_flags"
"""The group that is the whole state less its flags, which are in no unit that adds up with the rest."""
IN_CLOSED_LOOP = "closed_loop"
"""Marks a metric's closed-loop column in a table that has its open-loop one too."""
IN_RACE = "race"
ORACLE = "oracle"
"""Marks what the oracle did on the episodes of a row."""
PROBED, PROBE_FLOOR = "probed", "probe_floor"
"""Mark a state metric that is read through a linear probe: of predictions, and of the true futures' encodings."""
_PART_NAMES: dict[str | int, str] = {
    WITHOUT_FLAGS: "without flags",
    IN_CLOSED_LOOP: "in closed loop",
    PROBE_FLOOR: "the probe's own",
}


def ratio(numerator: Array, denominator: Array, floor: Array | float = 0.0) -> Array:
    """NaN where the denominator is at or below `floor`."""
    defined = denominator > floor
    return np.where(defined, numerator / np.where(defined, denominator, 1.0), np.nan)


def mean_terms(values: Array) -> Array:
    """The terms of a metric that is averaged over the contexts where `values` isn't NaN."""
    defined = ~np.isnan(values)
    return side_by_side([np.where(defined, values, 0.0), defined])


def pooled_terms(*terms: Array) -> Array:
    return side_by_side(np.broadcast_arrays(*terms)).astype(np.float64, copy=False)


def _quotient(sums: Array) -> Array:
    return ratio(sums[..., 0], sums[..., 1])


def root_of_quotient(sums: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(ratio(sums[..., 0], sums[..., 1]), 0.0)))


@dataclass(frozen=True)
class Metric:
    id: str
    question: str
    title: str
    ideal: str
    pooled: bool = False
    reduce: Callable[[Array], Array] = _quotient
    interval: Literal["bootstrap", "proportion", "counts", "none"] = "bootstrap"
    """`"counts"` is for one count over another: the bootstrap's interval, and never narrower than Wilson's."""
    bounds: tuple[float, float] = (-math.inf, math.inf)


class Column(str):
    """A metric's id in a table, which knows the group, output or prefix that it is restricted to."""

    metric: Metric
    group: str
    output: str
    prefix: int

    def __new__(cls, metric: Metric, group: str = "", output: str = "", prefix: int = 0) -> Self:
        column = super().__new__(cls, "_".join(str(part) for part in (metric.id, group, output, prefix) if part))
        column.metric, column.group, column.output, column.prefix = metric, group, output, prefix
        return column

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self.metric, self.group, self.output, self.prefix)

    @property
    def label(self) -> str:
        parts = ", ".join(str(_PART_NAMES.get(part, part)) for part in (self.group, self.output, self.prefix) if part)
        return f"{self.metric.title}: {parts}" if parts else self.metric.title

    def on(self, output: str) -> "Column":
        return Column(self.metric, self.group, output, self.prefix)


Terms: TypeAlias = dict[Column, Array]
"""Each column's terms, on the last axis. The last term is above 0 where the metric is defined."""


class Need(NamedTuple):
    met: Callable[[Any], Any]
    otherwise: str  # why the metric is skipped


class Measure(NamedTuple):
    """One way to compute a metric. It returns terms; or a dict of them by group or prefix, with "" for the whole."""

    function: Callable[[Any], Array | Mapping[Any, Array]]
    needs: Sequence[Need]


METRICS: dict[str, Metric] = {}
MEASURES: dict[str, dict[str, Measure]] = {}
"""For each metric, by the kind of evidence that it reads."""
Function = TypeVar("Function", bound=Callable[[Any], Any])


def measures(metric_id: str, *kinds: str, needs: Sequence[Need] = ()) -> Callable[[Function], Function]:
    """Compute a metric from these further kinds of evidence."""

    def register(function: Function) -> Function:
        MEASURES.setdefault(metric_id, {}).update(dict.fromkeys(kinds, Measure(function, needs)))
        return function

    return register


def metric(
    question: str, title: str, ideal: str, *kinds: str, needs: Sequence[Need] = (), **summed_up: Any
) -> Callable[[Function], Function]:
    """Make a function the metric of its name. It reads these `kinds` of evidence; `summed_up` is as in `Metric`."""

    def register(function: Function) -> Function:
        METRICS[function.__name__] = Metric(function.__name__, question, title, ideal, **summed_up)
        return measures(function.__name__, *kinds, needs=needs)(function)

    return register


def shared(function: Callable[[Evidence], Outcome]) -> Callable[[Evidence], Outcome]:
    """Work that several metrics need, done once for each piece of evidence."""

    def once(evidence: Evidence) -> Outcome:
        if function.__name__ not in vars(evidence):
            vars(evidence)[function.__name__] = function(evidence)
        outcome: Outcome = vars(evidence)[function.__name__]
        return outcome

    return once

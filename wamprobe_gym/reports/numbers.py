"""Numbers and lists as text, with no more digits than they can bear."""

import math
from collections.abc import Sequence

_MOST_NAMES = 6


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    if value != 0 and not 1e-4 <= abs(value) < 1e6:
        return f"{value:.1e}"
    return f"{value + 0.0:.{4 if abs(value) < 10 else 2}f}".rstrip("0").rstrip(".")


def rough(value: float | None) -> str:
    """For a value that has no interval of its own."""
    return figure(value and float(f"{value:.2g}" if abs(value) < 1 else f"{value:.3g}"))


def _to_within(width: float, values: Sequence[float]) -> list[str]:
    """To the place of the width's second digit, with four digits at most."""
    if not 1e-4 <= (size := max(map(abs, values))) < 1e6:
        return list(map(figure, values))
    places = max(1 - math.floor(math.log10(max(width, size / 100)) + 1e-9), 0)
    return [f"{round(value, places) + 0.0:.{places}f}" for value in values]


def with_interval(estimate: float | None, lower: float | None, upper: float | None) -> tuple[str, str]:
    """The estimate, and its interval unless that has no width."""
    if estimate is None or lower is None or upper is None or lower == upper:
        return figure(estimate), ""
    middle, low, high = _to_within(upper - lower, (estimate, lower, upper))
    return middle, f"{low} to {high}"


def apart(first: float, second: float) -> list[str]:
    """Two values, with two or three digits of the larger."""
    return _to_within(max(abs(first), abs(second)) / 3, (float(first), float(second)))


def percent(value: float) -> str:
    return f"{round(value, 2) + 0.0:.0%}"


def as_share(estimate: float, lower: float | None, upper: float | None) -> str:
    if lower is None or upper is None or math.isnan(lower) or percent(lower) == percent(upper):
        return percent(estimate)
    return f"{percent(estimate)} ({percent(lower)} to {percent(upper)})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def some_of(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names) if rest < 2 else f"{', '.join(names[:_MOST_NAMES])} and {rest} more"

"""An honest wait: one bar with named stages, the time that is left, and a bound on it."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias, cast

from wamprobe_gym.core.watch import OutOfTime, heartbeat, listener, set_to
from wamprobe_gym.harness.workers import progress

_REFRESH_SECONDS, _QUIET_SECONDS = 0.2, 15.0
Forecaster: TypeAlias = Callable[[str, float, int], float | None]
"""From the stage, its seconds so far and its steps of episodes: the seconds left, once that can be said."""


def spoken(seconds: float) -> str:
    if seconds < 100:
        return f"{max(round(seconds) if seconds < 20 else 5 * round(seconds / 5), 1)} s"
    return f"{round(seconds / 60)} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def say(is_shown: bool, text: str) -> None:
    if is_shown:
        print(f"wamprobe-gym: {text}", file=sys.stderr, flush=True)


class Wait:
    """On a terminal or in a notebook it draws a bar. Elsewhere it prints a line now and then, on stderr."""

    def __init__(self, began: float, minutes: float | None, forecaster: Forecaster, *, is_shown: bool) -> None:
        from rich.console import Console

        self._began, self._bound, self._forecaster = began, math.inf if minutes is None else 60 * minutes, forecaster
        self._console, self._is_shown, self._bar = Console(stderr=True), is_shown, cast(Any, None)
        self.stage, self._stage_began, self._steps = "", began, 0
        self._refreshed = self._spoke = -math.inf

    @contextmanager
    def watching(self) -> Iterator[None]:
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        with ExitStack() as stack:
            if self._is_shown and (sys.stderr.isatty() or self._console.is_jupyter):
                columns = "{task.description}", BarColumn(), TimeElapsedColumn(), "{task.fields[left]}"
                # With no thread of its own, which a copy of this process could find holding a lock.
                bar = Progress(*columns, console=self._console, transient=True, auto_refresh=False)
                self._bar = stack.enter_context(bar)
                self._bar.add_task("", total=None, left="")
                stack.callback(setattr, self, "_bar", None)
            stack.enter_context(set_to(progress, lambda done, total: heartbeat()))
            stack.enter_context(set_to(listener, self._listen))
            yield

    def say(self, text: str) -> None:
        if self._bar is not None:
            self._console.print(text, markup=False, highlight=False)
        else:
            say(self._is_shown, text)

    def begin(self, stage: str) -> None:
        self.stage, self._stage_began, self._steps = stage, time.monotonic(), 0
        self._listen(0)

    def _listen(self, steps: int) -> None:
        self._steps += steps
        if (now := time.monotonic()) - self._began > self._bound:
            raise OutOfTime
        if self._is_shown and now - self._refreshed > _REFRESH_SECONDS:
            self._refreshed = now
            self._show(now - self._began, self._forecaster(self.stage, now - self._stage_began, self._steps))

    def _show(self, spent: float, left: float | None) -> None:
        if left is None:
            return
        if self._spoke < 0:
            bound = f", and will stop after {spoken(self._bound)}" if spent + left > self._bound else ""
            self.say(f"This will take about {spoken(spent + left)}{bound}.")
            self._spoke = spent
        elif self._bar is None and spent - self._spoke > min(max(spent / 2, 2.0), _QUIET_SECONDS):
            self.say(f"{self.stage}: {spoken(spent)} spent, about {spoken(left)} left")
            self._spoke = spent
        if self._bar is not None:
            shown = {"description": self.stage, "completed": spent, "total": spent + left}
            self._bar.update(0, left=f"about {spoken(left)} left", refresh=True, **shown)

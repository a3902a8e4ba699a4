"""Variants of a controller on the study's episodes, each played only as far as is worth it."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import Outcomes
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import ModelError, WamprobeError
from wamprobe_gym.studies.closed_loop.tournament import Tournament, joined


@dataclass(eq=False)
class Trial:
    controller: Controller
    outcomes: Outcomes | None = None  # of the first episodes
    error: str = ""

    def __len__(self) -> int:
        return 0 if self.outcomes is None else len(self.outcomes.totals["returns"])

    def values(self, outcome: str, episodes: int | None = None) -> Array:
        assert self.outcomes is not None
        return np.nan_to_num(self.outcomes.totals[outcome][:episodes])


class _Forgiving(Tournament):
    """A model or a planner may refuse a change that it wasn't made for. That ends only its trial."""

    def __call__(self, piece: tuple[int, slice]) -> Outcomes | ModelError:
        try:
            return super().__call__(piece)
        except WamprobeError as error:
            return ModelError(str(error))


@dataclass(frozen=True)
class Bench:
    tournament: Tournament
    episodes: int
    executor: Executor | None

    @property
    def stages(self) -> list[int]:
        """After each of these numbers of episodes, a trial that shows no promise is given up."""
        return sorted({min(max(self.episodes // part, 3), self.episodes) for part in (4, 2, 1)})

    def extend(self, trials: Sequence[Trial], episodes: int) -> None:
        waiting = [each for each in dict.fromkeys(trials) if not each.error and len(each) < episodes]
        for played in sorted({len(each) for each in waiting}, reverse=True):
            alike, base = [each for each in waiting if len(each) == played], self.tournament
            tournament = _Forgiving(base.environment, base.plan, [each.controller for each in alike], base.cache)
            for trial, more in zip(alike, tournament.attempt(range(played, episodes), self.executor), strict=True):
                if isinstance(more, ModelError):
                    trial.error = str(more)
                else:
                    trial.outcomes = more if trial.outcomes is None else joined([trial.outcomes, more])

"""Variants of a controller on the study's episodes, each played only as far as is worth it."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodeLoop, Outcomes
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import ModelError, SnapshotError, WamprobeError
from wamprobe_gym.studies.closed_loop.tournament import Tournament, joined


@dataclass(eq=False)
class Trial:
    controller: Controller
    outcomes: Outcomes | None = None  # of the first episodes
    error: str = ""  # why the model or the planner doesn't take this change

    def __len__(self) -> int:
        return 0 if self.outcomes is None else len(self.outcomes.totals["returns"])

    def values(self, outcome: str, episodes: int | None = None) -> Array:
        assert self.outcomes is not None
        return np.nan_to_num(self.outcomes.totals[outcome][:episodes])


class _Outlasting(Tournament):
    """A planner's error, too, ends only its own controller's episodes."""

    def __call__(self, piece: tuple[int, slice]) -> Outcomes | ModelError:
        try:
            return super().__call__(piece)
        except SnapshotError:
            raise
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

    def _decide_once(self, controller: Controller) -> None:
        simulator, plan = self.tournament.environment.simulator, self.tournament.plan
        starts, seeds = plan.starts(simulator, np.arange(1), controller.history(plan.latest_start(simulator)))
        EpisodeLoop.begin(simulator, controller, starts, seeds, plan.steps, plan.is_random).decide()

    def _refusal(self, trial: Trial, error: WamprobeError) -> str:
        """A change is refused if the model still answers as usual, and fails again on the change's first question.

        Any other failure is raised, since what remains of the inquiry could name the wrong cause.
        """
        models = (each for each in self.tournament.controllers if each.model is trial.controller.model)
        usual = next(models, None)
        if usual is not None:
            self._decide_once(usual)
        try:
            self._decide_once(trial.controller)
        except WamprobeError:
            if not len(trial):
                return str(error)
        raise error

    def extend(self, trials: Sequence[Trial], episodes: int) -> None:
        waiting = [each for each in dict.fromkeys(trials) if not each.error and len(each) < episodes]
        for played in sorted({len(each) for each in waiting}, reverse=True):
            alike, base = [each for each in waiting if len(each) == played], self.tournament
            tournament = _Outlasting(base.environment, base.plan, [each.controller for each in alike], base.cache)
            for trial, more in zip(alike, tournament.attempt(range(played, episodes), self.executor), strict=True):
                if isinstance(more, ModelError):
                    trial.error = self._refusal(trial, more)
                else:
                    trial.outcomes = more if trial.outcomes is None else joined([trial.outcomes, more])

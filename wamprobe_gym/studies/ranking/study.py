"""A ranking: a race, and then fresh episodes for its winner."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.control.episodes import Outcomes
from wamprobe_gym.core.errors import ModelError, WamprobeError, require_count
from wamprobe_gym.core.run_summary import Standing
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.control import Totals
from wamprobe_gym.evaluators.metric import IN_RACE, Terms
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.reports.numbers import some_of
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.run import Run
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.closed_loop.study import MAX_EPISODES, ClosedLoopStudy, Played
from wamprobe_gym.studies.closed_loop.tournament import episode_terms, joined, judged_alike
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.options import StudyOptions
from wamprobe_gym.studies.ranking.race import FEWEST_EPISODES, Finish, race

_FRESH_SHARE = 8
_ENOUGH_FRESH = 100
_RACED = ("closed_loop_success", "closed_loop_return")


def _placed(terms: Terms, first: int, episodes: int) -> Terms:
    """In a table of so many episodes, from `first` on; undefined on the others."""
    return {name: np.pad(own, ((first, episodes - first - len(own)), (0, 0))) for name, own in terms.items()}


def _placed_repeats(firsts: list[int], first: int, episodes: int) -> list[int]:
    return [*range(first), *(first + each for each in firsts), *range(first + len(firsts), episodes)]


def _count(outcomes: Outcomes | None) -> int:
    return 0 if outcomes is None else len(outcomes.totals["returns"])


class Ranking:
    """Making one checks every argument."""

    def __init__(
        self, models: Any, environment: EnvHandle, budget: int, loop: LoopOptions, options: StudyOptions
    ) -> None:
        if not (listed := model_list(models)):
            raise WamprobeError("there are no models to rank")
        self._budget = require_count(
            "budget, at three episodes or more for each model,",
            budget,
            MAX_EPISODES,
            (FEWEST_EPISODES + 1) * len(listed),
        )
        self._loop = ClosedLoopStudy(listed, environment, replace(loop, controls=()), options)
        self._controllers, self._failures = self._loop.tournament.controllers, Failures(listed)
        self._raced: dict[int, Outcomes] = {}

    def _attempt(self, entrants: Sequence[int], episodes: range) -> dict[int, Outcomes]:
        tournament = replace(self._loop.tournament, controllers=[self._controllers[each] for each in entrants])
        finished = {}
        for entrant, outcomes in zip(entrants, tournament.attempt(episodes, self._loop.options.executor), strict=True):
            if isinstance(outcomes, ModelError):
                self._failures.add(self._controllers[entrant].model_id, outcomes)
            else:
                finished[entrant] = outcomes
        return finished

    def _play(self, entrants: Sequence[int], episodes: int) -> dict[int, Totals]:
        finished = self._attempt(entrants, range(_count(self._raced.get(entrants[0])), episodes))
        for entrant, more in finished.items():
            self._raced[entrant] = joined([self._raced[entrant], more]) if entrant in self._raced else more
        return {entrant: self._raced[entrant].totals for entrant in finished}

    def _summed_up(self, finish: Finish, first_fresh: int, fresh: Outcomes) -> Run:
        episodes, winner = first_fresh + _count(fresh), finish.order[0]
        outcomes = judged_alike([fresh if each == winner else self._raced[each] for each in finish.order])
        entrants = [(self._controllers[each], own) for each, own in zip(finish.order, outcomes, strict=True)]
        run = self._loop.summed_up(Played(entrants, []), self._failures, episodes)
        terms, counts = {}, {}
        for entrant, (controller, _) in zip(finish.order, entrants, strict=True):
            name, raced = controller.model_id, self._raced.get(entrant)
            terms[name] = _placed(run.terms[name], first_fresh * (entrant == winner), episodes)
            in_race = {} if raced is None else episode_terms(controller, raced)[0]
            terms[name] |= _placed(
                {column(c, output=IN_RACE): own for c, own in in_race.items() if c in _RACED}, 0, episodes
            )
            counts[name] = _count(raced) + _count(fresh) * (entrant == winner)
        repeats = {
            name: _placed_repeats(firsts, first_fresh * (name == entrants[0][0].model_id), episodes)
            for name, firsts in run.record.repeats.items()
        }
        run = replace(run, terms=terms).with_record(repeats=repeats)
        names = (self._controllers[each].model_id for each in finish.order[1:] if each not in finish.clear_losers)
        best, *rivals = leaders = [self._controllers[winner].model_id, *names]
        notes = [
            f"The winner is {best}. The race can't tell it from {some_of(rivals)}."
            if rivals
            else f"The winner is {best}."
        ]
        if len(terms) > 1:
            notes.append(
                f"Its figures rest on the last {_count(fresh)} of its episodes alone, which were fresh, so being "
                "chosen doesn't inflate them. The others' are from the race, which flatters those that lasted, and so "
                "a runner-up's may look better."
            )
        standings = [
            Standing(model_id=name, rank=rank, episodes=counts[name], leader=name in leaders)
            for rank, name in enumerate(terms, start=1)
        ]
        return run.with_record(
            kind="ranking",
            settings=run.record.settings | {"budget": self._budget},
            standings=standings,
            notes=[*notes, *run.record.notes],
        )

    def run(self) -> Result:
        reserved, count = max(self._budget // _FRESH_SHARE, 1), len(self._controllers)
        with closing(self._loop.tournament.environment):
            finish = race(self._play, count, self._budget - reserved)
            played = [_count(each) for each in self._raced.values()]
            first, left = max(played, default=0), self._budget - sum(played)
            fresh = range(first, first + min(left, max(reserved, _ENOUGH_FRESH)))
            # A winner that fails now gives way to the next.
            while finish.order and not (last := self._attempt(finish.order[:1], fresh)):
                del finish.order[0]
            if not finish.order:
                raise self._failures.first
            result = Result(self._summed_up(finish, first, last[finish.order[0]]))
        self._failures.raise_with(result)
        return result

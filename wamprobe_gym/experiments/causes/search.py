"""Playing the changes, and naming the most specific one that recovers most of a model's gap."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.control import ControlTotals, Totals, share_terms
from wamprobe_gym.evaluators.statistics import Estimate, is_ahead
from wamprobe_gym.evaluators.verdicts import ENOUGH
from wamprobe_gym.experiments.causes.changes import (
    Change,
    PossibleChanges,
    Unavailable,
    more_replanning,
    stronger_searches,
)
from wamprobe_gym.experiments.causes.refusals import play_unless_refused
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.episodes import Entrant, stages
from wamprobe_gym.records.diagnosis import CauseName, CauseSearch, Ending, TriedChange
from wamprobe_gym.records.run import Skip
from wamprobe_gym.reports.cause_sentences import detail_of
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import number

_MOST = 0.5
_SOUND_SUCCESS = 0.85
_OUTCOMES = ("success", "returns")
_MOST_SPECIFIC_FIRST: tuple[str, ...] = get_args(CauseName)


def shortfall(totals: Totals, controls: ControlTotals) -> str | None:
    """The outcome in which a controller falls short of the oracle; None if it doesn't."""
    assert controls.oracle is not None
    for outcome in filter(controls.has_lead, _OUTCOMES):
        kept, lead, _ = controls.kept(totals, outcome).sum(axis=0)
        return outcome if kept < ENOUGH * lead else None
    # A model can also do worse than an oracle that does no better than a blind control.
    return next(
        (each for each in _OUTCOMES if is_ahead(controls.oracle[each] - totals[each], controls.resolution)), None
    )


def stronger_oracle(loop: ClosedLoop, oracle: Entrant, usual: Controller, controls: ControlTotals) -> Change | None:
    """If the oracle fails under this planner too, a change to the planning under which it doesn't."""
    assert controls.oracle is not None
    success = float(controls.oracle["success"].mean())
    if success >= _SOUND_SUCCESS or (math.isnan(success) and controls.has_lead("returns")):
        return None
    changes, first = (
        [*stronger_searches(oracle.controller, usual), *more_replanning(oracle.controller)],
        stages(loop.count)[0],
    )
    play_unless_refused(loop, [each.after for each in changes], first)

    def merit(entrant: Entrant) -> tuple[float, float]:
        return float((entrant.values("success", first) == 1).mean()), float(entrant.values("returns", first).mean())

    best = max((each for each in changes if not each.after.error), key=lambda each: merit(each.after), default=None)
    if best is None or merit(best.after) <= merit(oracle):
        return None
    play_unless_refused(loop, [best.after], loop.count)
    if best.after.error:
        return None
    outcome = shortfall(controls.oracle, controls._replace(oracle=best.after.totals))
    return (
        best if outcome and is_ahead(best.after.values(outcome) - oracle.values(outcome), controls.resolution) else None
    )


@dataclass
class CauseFinder:
    """For one model. Its gap is how far it falls short of the `ceiling` in the `outcome`."""

    loop: ClosedLoop
    run: Run
    model: Entrant
    ceiling: Entrant
    outcome: str
    changes: list[Change] = field(default_factory=list)
    unavailable: list[Unavailable] = field(default_factory=list)

    def _episodes(self, change: Change) -> int:
        return min(entrant.played for entrant in self._entrants(change))

    def _entrants(self, change: Change) -> tuple[Entrant, Entrant]:
        return change.after, self.model if change.before is None else change.before

    def recovered(self, change: Change) -> Estimate:
        episodes, share = (
            self._episodes(change),
            column("success_lead_kept" if self.outcome == "success" else "return_lead_kept"),
        )
        after, before, best, own = (
            each.values(self.outcome, episodes) for each in (*self._entrants(change), self.ceiling, self.model)
        )
        resampler = self.run.resampler(slice(episodes), self.run.trials(self.model.controller.model_id))
        return resampler.estimates({0: {share: share_terms(after - before, best - own)}})[0][share]

    def _play(self, changes: list[Change], episodes: int) -> None:
        play_unless_refused(self.loop, [entrant for each in changes for entrant in self._entrants(each)], episodes)
        for change in list(self.changes):
            if error := next((entrant.error for entrant in self._entrants(change) if entrant.error), None):
                self.changes.remove(change)
                self.unavailable.append(Unavailable(change.cause, f"with {detail_of(change.what)}: {error}"))

    def _screen(self, found: Iterable[Change | Unavailable]) -> None:
        for each in found:
            self.changes.append(each) if isinstance(each, Change) else self.unavailable.append(each)
        self._play(self.changes, stages(self.loop.count)[0])

    def _is_promising(self, change: Change) -> bool:
        # It is undefined if the model has no gap in the episodes so far.
        return change in self.changes and not self.recovered(change).estimate < _MOST

    def _recovers(self, change: Change, share: float) -> bool:
        if change not in self.changes or self._episodes(change) < self.loop.count:
            return False
        found = self.recovered(change)
        return found.estimate >= share and found.estimate > _MOST and found.lower > 0

    def _specificity(self, change: Change) -> tuple[int, bool, float]:
        estimate = self.recovered(change).estimate
        return _MOST_SPECIFIC_FIRST.index(change.cause), change.is_broad, 0.0 if math.isnan(estimate) else -estimate

    def _likeliest(self, possible: PossibleChanges) -> Change | None:
        self._screen(possible.changes())
        if any(each.cause == "dynamics" and self._is_promising(each) for each in self.changes):
            self._screen(possible.places())
        ordered = sorted(self.changes, key=self._specificity)
        # True futures mend every fault of a prediction, and a partial repair may only offset some other fault.
        last_resorts = [each for each in ordered if each.cause == "dynamics" or each.is_partial]
        for candidates in ([each for each in ordered if each not in last_resorts], last_resorts):
            for change in candidates:
                for episodes in stages(self.loop.count)[1:]:
                    if self._is_promising(change):
                        self._play([change], episodes)
                if self._recovers(change, ENOUGH):
                    return change
            if recovering := [each for each in candidates if self._recovers(each, _MOST)]:
                return recovering[0]
        # Before nothing is named, the best of those that were given up on little evidence plays to the end.
        doubtful = [each for each in ordered if each in self.changes and self.recovered(each).upper >= ENOUGH]
        if (best := max(doubtful, key=lambda each: self.recovered(each).estimate, default=None)) is None:
            return None
        self._play([best], self.loop.count)
        return best if self._recovers(best, _MOST) else None

    def _tried(self, change: Change) -> TriedChange:
        estimate, lower, upper, episodes = self.recovered(change)
        return TriedChange(
            cause=change.cause,
            change=change.what,
            recovered=number(estimate),
            lower=number(lower),
            upper=number(upper),
            episodes=episodes,
            is_further=change.before is not None,
            helps=bool(estimate > _MOST and lower > 0),
        )

    def _ending(self, likeliest: Change | None) -> tuple[Ending, Change | None]:
        if likeliest is not None:
            return "confirmed", likeliest
        best = min(self.changes, key=lambda each: self._specificity(each)[-1], default=None)
        if best is not None and self.recovered(best).estimate > _MOST:
            return "hinted", best
        futures = next((each for each in self.changes if each.cause == "dynamics" and each.is_broad), None)
        if futures is not None and any(each.cause == "value" and each.explains for each in self.unavailable):
            return "value suspected", futures
        return "unexplained", None

    def search(self, possible: PossibleChanges) -> tuple[CauseSearch, list[Skip]]:
        """With the changes that couldn't be tried."""
        ending, decisive = self._ending(likeliest := self._likeliest(possible))
        ordered = sorted(self.changes, key=lambda each: (each is not likeliest, self._specificity(each)[-1]))
        found = CauseSearch(
            model_id=self.model.model_id,
            ending=ending,
            outcome="success" if self.outcome == "success" else "return",
            tried=list(map(self._tried, ordered)),
            decisive=decisive and self._tried(decisive),
            encoder_fails=possible.encoder_fails,
            obstacles=[each.reason for each in self.unavailable if each.explains],
        )
        return found, [
            Skip(model_id=found.model_id, metric=each.cause, reason=each.reason) for each in self.unavailable
        ]

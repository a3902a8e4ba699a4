"""Playing the changes, and naming the most specific one that recovers most of a model's gap."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import get_args

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.control import LEAD_KEPT, share_terms
from wamprobe_gym.evaluators.sequential import early_side
from wamprobe_gym.evaluators.statistics import Estimate
from wamprobe_gym.evaluators.verdicts import ENOUGH
from wamprobe_gym.experiments.causes.changes import (
    Change,
    PossibleChanges,
    Unavailable,
)
from wamprobe_gym.experiments.causes.refusals import play_unless_refused
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.episodes import Entrant, stages
from wamprobe_gym.records.diagnosis import CauseName, CauseSearch, Ending, TriedChange
from wamprobe_gym.records.run import Skip
from wamprobe_gym.reports.cause_sentences import detail_of
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import number

_SOME, _MOST = 0.25, 0.5
_MOST_SPECIFIC_FIRST: tuple[str, ...] = get_args(CauseName)


@dataclass
class CauseFinder:
    """For one model. Its gap is how far it falls short of the `ceiling` in the `outcome`."""

    loop: ClosedLoop
    run: Run
    model: Entrant
    ceiling: Entrant
    outcome: str
    stops_early: bool  # once a change surely recovers most of the gap
    changes: list[Change] = field(default_factory=list)
    unavailable: list[Unavailable] = field(default_factory=list)

    def _episodes(self, change: Change) -> int:
        return min(entrant.played for entrant in (*self._entrants(change), self.ceiling))

    def _entrants(self, change: Change) -> tuple[Entrant, Entrant]:
        return change.after, self.model if change.before is None else change.before

    def _gain_and_gap(self, change: Change) -> tuple[Array, Array]:
        everyone, episodes = (*self._entrants(change), self.ceiling, self.model), self._episodes(change)
        after, before, best, own = (each.values(self.outcome, episodes) for each in everyone)
        return after - before, best - own

    def recovered(self, change: Change) -> Estimate:
        share, trials = column(LEAD_KEPT[self.outcome]), self.run.trials(self.model.controller.model_id)
        resampler = self.run.resampler(slice(self._episodes(change)), trials)
        return resampler.estimates({0: {share: share_terms(*self._gain_and_gap(change))}})[0][share]

    def _is_settled(self, change: Change) -> bool:
        if self._episodes(change) >= self.loop.count:
            return True
        gain, gap = self._gain_and_gap(change)
        is_sure = early_side(gain, gap, _SOME, are_counts=self.outcome == "success") > 0
        return self.stops_early and is_sure and self.recovered(change).lower > _MOST

    def _play(self, changes: list[Change], episodes: int) -> None:
        everyone = [entrant for each in changes for entrant in self._entrants(each)]
        play_unless_refused(self.loop, [self.ceiling, *everyone], episodes)
        for change in list(self.changes):
            if error := next((entrant.error for entrant in self._entrants(change) if entrant.error), None):
                self.changes.remove(change)
                self.unavailable.append(Unavailable(change.cause, f"with {detail_of(change.what)}: {error}"))

    def screen(self, found: Iterable[Change | Unavailable]) -> None:
        for each in found:
            self.changes.append(each) if isinstance(each, Change) else self.unavailable.append(each)
        self._play(self.changes, stages(self.loop.count)[0])

    def is_promising(self, change: Change) -> bool:
        # It is undefined if the model has no gap in the episodes so far.
        return change in self.changes and not self.recovered(change).estimate < _MOST

    def _recovers(self, change: Change, share: float) -> bool:
        if change not in self.changes or not self._is_settled(change):
            return False
        found = self.recovered(change)
        return found.estimate >= share and found.estimate > _MOST and found.lower > 0

    def _follow_up(self, change: Change) -> None:
        for episodes in stages(self.loop.count)[1:]:
            if self.is_promising(change) and not self._is_settled(change):
                self._play([change], episodes)

    def mends(self, change: Change | Unavailable) -> bool:
        """Play one change for as long as it shows promise."""
        self.screen([] if change in self.changes else [change])
        if isinstance(change, Unavailable):
            return False
        self._follow_up(change)
        return self._recovers(change, _MOST)

    def _specificity(self, change: Change) -> tuple[int, bool, float]:
        estimate = self.recovered(change).estimate
        return _MOST_SPECIFIC_FIRST.index(change.cause), change.is_broad, 0.0 if math.isnan(estimate) else -estimate

    @property
    def _repair(self) -> Change | None:
        """One that is known to make its futures better, whatever it does for control."""
        return next((each for each in self.changes if each.what.values.get("on_futures")), None)

    def _displaces_true_futures(self, repair: Change, others: list[Change]) -> bool:
        """Whether a repair that falls short still does nearly all that true futures do."""
        if self.mends(repair) and self._recovers(repair, ENOUGH):
            return False  # it is named as it is, and true futures are slow
        # It holds in open loop, so a poor start doesn't rule it out.
        futures = [each for each in others if each.cause == "dynamics" and each.is_broad]
        self._play([repair, *futures], self.loop.count)
        return repair in self.changes and all(
            self.recovered(repair).estimate > max(ENOUGH * self.recovered(each).estimate, 0)
            for each in futures
            if each in self.changes
        )

    def _first_to_recover(self, candidates: list[Change]) -> Change | None:
        for change in candidates:
            self._follow_up(change)
            if self._recovers(change, ENOUGH):
                return change
        return next((each for each in candidates if self._recovers(each, _MOST)), None)

    def likeliest(self, possible: PossibleChanges) -> Change | None:
        self.screen(possible.changes())
        if any(each.cause == "dynamics" and self.is_promising(each) for each in self.changes):
            self.screen(possible.places())
        ordered = sorted(self.changes, key=self._specificity)
        # True futures mend every fault of a prediction, and a partial repair may only offset some other fault.
        last_resorts = [each for each in ordered if each.cause == "dynamics" or each.is_partial]
        if found := self._first_to_recover([each for each in ordered if each not in last_resorts]):
            return found
        if (repair := self._repair) and self._displaces_true_futures(repair, last_resorts):
            last_resorts, ordered = [repair], [each for each in ordered if each.cause != "dynamics"]
        if found := self._first_to_recover(last_resorts):
            return found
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
            part=change.part,
        )

    def _ending(self, likeliest: Change | None) -> tuple[Ending, Change | None]:
        if likeliest is not None:
            return "confirmed", likeliest
        if (repair := self._repair) and self.recovered(repair).estimate > 0:
            return "wiring suspected", repair
        best = min(self.changes, key=lambda each: self._specificity(each)[-1], default=None)
        if best is not None and self.recovered(best).estimate > _MOST:
            return "hinted", best
        futures = next((each for each in self.changes if each.cause == "dynamics" and each.is_broad), None)
        if futures is not None and any(each.cause == "value" and each.explains for each in self.unavailable):
            return "value suspected", futures
        return "unexplained", None

    def so_far(self) -> tuple[CauseSearch, list[Skip]]:
        self.changes = [each for each in self.changes if self._episodes(each)]
        return self.summed_up(None, "stopped")

    def summed_up(self, likeliest: Change | None, ending: Ending | None = None) -> tuple[CauseSearch, list[Skip]]:
        """With the changes that couldn't be tried. An `ending` is given where `likeliest` recovered nothing."""
        ending, decisive = self._ending(likeliest) if ending is None else (ending, likeliest)
        ordered = sorted(self.changes, key=lambda each: (each is not likeliest, self._specificity(each)[-1]))
        found = CauseSearch(
            model_id=self.model.model_id,
            ending=ending,
            outcome="success" if self.outcome == "success" else "return",
            tried=list(map(self._tried, ordered)),
            decisive=decisive and self._tried(decisive),
            obstacles=[each.reason for each in self.unavailable if each.explains],
        )
        return found, [
            Skip(model_id=found.model_id, metric=each.cause, reason=each.reason) for each in self.unavailable
        ]

"""Playing the changes, and naming the most specific one that recovers most of a model's gap."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import get_args

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.core.run_summary import Cause, CauseName, Remedy, Skip
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.control import Totals, Yardstick, share_terms
from wamprobe_gym.evaluators.statistics import Estimate, is_ahead
from wamprobe_gym.evaluators.verdicts import ENOUGH, as_share
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import number
from wamprobe_gym.studies.diagnosis.changes import Change, Suspect, Unavailable, more_replanning, stronger_searches
from wamprobe_gym.studies.diagnosis.trials import Bench, Trial

_MOST = 0.5
_SOUND_SUCCESS = 0.85
_MEND_BOTH = "Mend its rewards, scores or goal distance first, and then diagnose it again."
_OUTCOMES = {"success": "success", "returns": "return"}
_MOST_SPECIFIC_FIRST: tuple[str, ...] = get_args(CauseName)


def shortfall(totals: Totals, yardstick: Yardstick) -> str | None:
    """The outcome in which a controller falls short of the yardstick's oracle; None if it doesn't."""
    assert yardstick.oracle is not None
    for outcome in filter(yardstick.has_lead, _OUTCOMES):
        kept, lead, _ = yardstick.kept(totals, outcome).sum(axis=0)
        return outcome if kept < ENOUGH * lead else None
    # A model can also do worse than an oracle that does no better than a blind control.
    return next(
        (each for each in _OUTCOMES if is_ahead(yardstick.oracle[each] - totals[each], yardstick.resolution)), None
    )


def stronger_oracle(bench: Bench, oracle: Trial, usual: Controller, yardstick: Yardstick) -> Change | None:
    """If the oracle fails under this planner too, a change to the planning under which it doesn't."""
    assert yardstick.oracle is not None
    success = float(yardstick.oracle["success"].mean())
    if success >= _SOUND_SUCCESS or (math.isnan(success) and yardstick.has_lead("returns")):
        return None
    changes, first = (
        [*stronger_searches(oracle.controller, usual), *more_replanning(oracle.controller)],
        bench.stages[0],
    )
    bench.extend([each.after for each in changes], first)

    def merit(trial: Trial) -> tuple[float, float]:
        return float((trial.values("success", first) == 1).mean()), float(trial.values("returns", first).mean())

    best = max((each for each in changes if not each.after.error), key=lambda each: merit(each.after), default=None)
    if best is None or merit(best.after) <= merit(oracle):
        return None
    bench.extend([best.after], bench.episodes)
    if best.after.error or best.after.outcomes is None:
        return None
    outcome = shortfall(yardstick.oracle, yardstick._replace(oracle=best.after.outcomes.totals))
    return (
        best
        if outcome and is_ahead(best.after.values(outcome) - oracle.values(outcome), yardstick.resolution)
        else None
    )


@dataclass
class Inquiry:
    """Into one model. Its gap is how far it falls short of the `ceiling` in the `outcome`."""

    bench: Bench
    run: Run
    model: Trial
    ceiling: Trial
    outcome: str
    changes: list[Change] = field(default_factory=list)
    unavailable: list[Unavailable] = field(default_factory=list)

    def _episodes(self, change: Change) -> int:
        return min(len(trial) for trial in self._trials(change))

    def _trials(self, change: Change) -> tuple[Trial, Trial]:
        return change.after, self.model if change.before is None else change.before

    def recovered(self, change: Change) -> Estimate:
        episodes, share = (
            self._episodes(change),
            column("success_lead_kept" if self.outcome == "success" else "return_lead_kept"),
        )
        after, before, best, own = (
            each.values(self.outcome, episodes) for each in (*self._trials(change), self.ceiling, self.model)
        )
        resampler = self.run.resampler(slice(episodes), self.run.trials(self.model.controller.model_id))
        return resampler.estimates({0: {share: share_terms(after - before, best - own)}})[0][share]

    def _play(self, changes: list[Change], episodes: int) -> None:
        self.bench.extend([trial for each in changes for trial in self._trials(each)], episodes)
        for change in list(self.changes):
            if error := next((trial.error for trial in self._trials(change) if trial.error), ""):
                self.changes.remove(change)
                self.unavailable.append(Unavailable(change.cause, f"with {change.detail}: {error}"))

    def _screen(self, found: Iterable[Change | Unavailable]) -> None:
        for each in found:
            self.changes.append(each) if isinstance(each, Change) else self.unavailable.append(each)
        self._play(self.changes, self.bench.stages[0])

    def _is_promising(self, change: Change) -> bool:
        # It is undefined if the model has no gap in the episodes so far.
        return change in self.changes and not self.recovered(change).estimate < _MOST

    def _recovers(self, change: Change, share: float) -> bool:
        if change not in self.changes or self._episodes(change) < self.bench.episodes:
            return False
        found = self.recovered(change)
        return found.estimate >= share and found.estimate > _MOST and found.lower > 0

    def _specificity(self, change: Change) -> tuple[int, bool, float]:
        estimate = self.recovered(change).estimate
        return _MOST_SPECIFIC_FIRST.index(change.cause), change.is_broad, 0.0 if math.isnan(estimate) else -estimate

    def likeliest(self, suspect: Suspect) -> Change | None:
        self._screen(suspect.changes())
        if any(each.cause == "dynamics" and self._is_promising(each) for each in self.changes):
            self._screen(suspect.places())
        ordered = sorted(self.changes, key=self._specificity)
        # True futures mend every fault of a prediction, and a partial repair may only offset some other fault.
        last_resorts = [each for each in ordered if each.cause == "dynamics" or each.is_partial]
        for candidates in ([each for each in ordered if each not in last_resorts], last_resorts):
            for change in candidates:
                for episodes in self.bench.stages[1:]:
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
        self._play([best], self.bench.episodes)
        return best if self._recovers(best, _MOST) else None

    def _effect(self, change: Change) -> str:
        found, outcome = self.recovered(change), _OUTCOMES[self.outcome]
        if math.isnan(found.estimate):
            return f"With {change.detail}: the model has no gap in the {found.contexts} episodes that were tried."
        effect = f"{'a further ' * (change.before is not None)}{as_share(found)} of the gap in {outcome}"
        return f"{'If you' if change.cause == 'wiring' else 'With'} {change.detail}, it recovers {effect}."

    def _message(self, change: Change) -> str:
        found = self.recovered(change)
        advice = change.advice * (found.estimate > _MOST and found.lower > 0)
        return " ".join(filter(None, (self._effect(change), advice, change.evidence)))

    def _hint(self) -> Remedy | None:
        """What the changes point to, where none was confirmed."""
        best = min(self.changes, key=lambda each: self._specificity(each)[-1], default=None)
        if best is not None and self.recovered(best).estimate > _MOST:
            evidence = f"{self._effect(best)} These episodes are too few to confirm that."
            return Remedy(
                cause=best.cause,
                confirmed=False,
                evidence=evidence,
                advice=f"Diagnose it on more episodes. {best.advice}",
            )
        futures = next((each for each in self.changes if each.cause == "dynamics" and each.is_broad), None)
        if futures is None or not any(each.cause == "value" and each.explains for each in self.unavailable):
            return None
        evidence = f"{self._effect(futures)} That points to its value, though its futures are wrong in open loop too."
        return Remedy(cause="value", confirmed=False, evidence=evidence, advice=_MEND_BOTH)

    def remedy(self, likeliest: Change | None, preface: str) -> Remedy | None:
        if likeliest is None:
            return hint.model_copy(update={"evidence": preface + hint.evidence}) if (hint := self._hint()) else None
        advice = f"In your adapter, {likeliest.detail}." if likeliest.cause == "wiring" else likeliest.advice
        return Remedy(cause=likeliest.cause, evidence=preface + self._effect(likeliest), advice=advice)

    def causes(self, likeliest: Change | None) -> list[Cause]:
        """The likeliest first, and then by what they recover."""
        model_id = self.model.controller.model_id
        rows: list[Cause] = []
        for change in sorted(self.changes, key=lambda each: (each is not likeliest, self._specificity(each)[-1])):
            estimate, lower, upper, episodes = self.recovered(change)
            opening = "No single cause was confirmed. " * (likeliest is None and not rows)
            shares = {"recovered": number(estimate), "lower": number(lower), "upper": number(upper)}
            rows.append(
                Cause(
                    model_id=model_id,
                    cause=change.cause,
                    detail=change.detail,
                    message=opening + self._message(change),
                    episodes=episodes,
                    **shares,
                )
            )
        return rows

    def conclusion(self, likeliest: Change | None, rows: Sequence[Cause]) -> str:
        sentences = [rows[0].message if rows else "No single cause was found, since no change could be tried."]
        if likeliest is not None:
            sentences.insert(0, f"Likeliest cause: {likeliest.cause}.")
        elif hint := self._hint():
            sentences = [f"No single cause was confirmed, but it may be {hint.cause}.", hint.evidence, hint.advice]
        else:
            sentences += [f"Note that {each.reason}." for each in self.unavailable if each.explains]
        return " ".join(
            [
                *sentences,
                *(f"Its wiring looks wrong too. {each.message}" for each in rows[1:] if each.cause == "wiring"),
            ]
        )

    def skips(self) -> list[Skip]:
        model_id = self.model.controller.model_id
        return [Skip(model_id=model_id, metric=each.cause, reason=each.reason) for each in self.unavailable]

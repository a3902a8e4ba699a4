"""What a model's gap is measured to."""

import math
from typing import cast

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.evaluators.control import LEAD_KEPT, ControlTotals, Totals, on_shared_episodes
from wamprobe_gym.evaluators.statistics import is_ahead
from wamprobe_gym.evaluators.verdicts import ENOUGH, NEARLY_ALL
from wamprobe_gym.experiments.causes.changes import Change, more_replanning, stronger_searches
from wamprobe_gym.experiments.causes.refusals import play_unless_refused
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.episodes import Entrant, stages

_FIRST_LOOK = 2  # episodes of each stronger planner, where the env has to be stepped


def shortfall(totals: Totals, controls: ControlTotals) -> str | None:
    """The outcome in which a controller falls short of the best that is known; None if it doesn't."""
    if (outcome := controls.outcome) is not None:
        kept, lead, _ = controls.kept(totals, outcome).sum(axis=0)
        return outcome if kept < ENOUGH * lead else None
    # A model can also do worse than an oracle that does no better than a blind control.
    for outcome in LEAD_KEPT if controls.oracle is not None else ():
        if is_ahead(
            np.subtract(*on_shared_episodes(cast(Totals, controls.oracle)[outcome], totals[outcome])),
            controls.resolution,
        ):
            return outcome
    return None


def may_be_held_back(oracle: Entrant, controls: ControlTotals) -> bool:
    success = float(oracle.totals["success"].mean())
    return not (success >= NEARLY_ALL or (math.isnan(success) and controls.has_lead("returns")))


def stronger_planner(loop: ClosedLoop, usual: Controller, subject: Entrant, controls: ControlTotals) -> Change | None:
    """A change to the planning under which the oracle, or a model that is level with it, does much better."""
    changes = [*stronger_searches(subject.controller, usual), *more_replanning(subject.controller)]
    is_cheap = loop.environment.simulator.vectorised
    first = stages(loop.count)[0] if is_cheap else min(_FIRST_LOOK, loop.count)
    play_unless_refused(loop, [each.after for each in changes], first)

    def merit(entrant: Entrant) -> tuple[float, float]:
        return float((entrant.values("success", first) == 1).mean()), float(entrant.values("returns", first).mean())

    best = max((each for each in changes if not each.after.error), key=lambda each: merit(each.after), default=None)
    if best is None or merit(best.after) <= merit(subject):
        return None
    # One that is still no better than blind play would leave every model as undecided as before.
    if not is_cheap and not any(controls.leads(best.after.totals, each).mean() > 0 for each in LEAD_KEPT):
        return None
    play_unless_refused(loop, [subject, best.after], loop.count)
    if best.after.error:
        return None
    outcome = shortfall(subject.totals, controls._replace(oracle=best.after.totals))
    return (
        best
        if outcome and is_ahead(best.after.values(outcome) - subject.values(outcome), controls.resolution)
        else None
    )

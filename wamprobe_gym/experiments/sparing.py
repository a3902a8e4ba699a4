"""Playing the oracle only as far as a verdict needs it, where each of its steps is a step of the env."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from wamprobe_gym.evaluators.control import LEAD_KEPT, ControlTotals, Totals
from wamprobe_gym.evaluators.metric import ORACLE
from wamprobe_gym.evaluators.sequential import early_side, early_verdict
from wamprobe_gym.evaluators.statistics import is_ahead
from wamprobe_gym.evaluators.verdicts import ENOUGH
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.episodes import Entrant, stages
from wamprobe_gym.experiments.known_figures import PERFECT
from wamprobe_gym.experiments.measuring import clearly_controls
from wamprobe_gym.harness.failures import Failures

_FEWEST_TO_PASS = 8  # on fewer, the share that is reported would look surer than it is


def needs_oracle(loop: ClosedLoop, entrant: Entrant) -> bool:
    controls = loop.controls_for(entrant)
    if clearly_controls(entrant.totals, controls, loop.options.resamples, loop.options.seed):
        # An agent's other controller alone doesn't show what the task allows.
        return (
            not any(map(controls._replace(known=loop.controls.known).has_lead, LEAD_KEPT))
            and PERFECT not in controls.known
        )
    # For any other, the oracle also shows what the planner allows.
    is_judged_by_success = not np.isnan(entrant.totals["success"]).all()
    return loop.shares_planner(entrant) or not loop.controls.has_lead("success" if is_judged_by_success else "returns")


def _shows_no_lead(controls: ControlTotals) -> bool:
    """Whether the oracle has been behind the best blind control, or level with it, for long enough to be sure."""
    oracle = cast(Totals, controls.oracle)
    returns, success = (np.nan_to_num(controls.leads(oracle, each)) for each in ("returns", "success"))
    is_sure = len(returns) >= _FEWEST_TO_PASS or early_side(returns, returns, 0.0, are_counts=False) < 0
    return is_sure and bool((returns <= controls.resolution).all() and (success <= 0).all())


def _is_decided(entrant: Entrant, controls: ControlTotals) -> bool:
    """Whether it is sure by now on which side of the threshold the model's share of the oracle's lead lies."""
    if controls.oracle is not None and _shows_no_lead(controls):
        return True
    if (outcome := controls.outcome) is None or controls.oracle is None:
        return False
    ours, theirs = (controls.leads(each, outcome) for each in (entrant.totals, controls.oracle))
    side = early_verdict(ours, theirs[: len(ours)], ENOUGH, are_counts=outcome == "success")
    if side < 0:
        return is_ahead(theirs, controls.resolution)
    if len(theirs) < _FEWEST_TO_PASS and cast(tuple[str, Totals], controls.yardstick(outcome))[0] == ORACLE:
        return False
    # More episodes may yet give the oracle a lead in success.
    return side > 0 and (outcome == "success" or bool(np.isnan(entrant.totals["success"]).all()))


def play_oracle_as_needed(loop: ClosedLoop, failures: Failures) -> Iterator[list[Entrant]]:
    """Once the others have played. Yields the models whose verdicts are decided, as soon as they are."""
    waiting, is_cheap = [each for each in loop.finished if each in loop.entrants], loop.environment.simulator.vectorised
    for episodes in [loop.count] if is_cheap else [0, *stages(loop.count)]:
        if episodes and loop.oracle is not None and waiting:
            loop.play_oracle(episodes, failures)
        if episodes == loop.count or loop.oracle is None:
            decided = waiting
        else:
            decided = [
                each
                for each in waiting
                if (_is_decided(each, loop.controls_for(each)) if episodes else not needs_oracle(loop, each))
            ]
        waiting = [each for each in waiting if each not in decided]
        yield decided

"""Playing the oracle only as far as a verdict needs it, where each of its steps is a step of the env."""

import numpy as np

from wamprobe_gym.evaluators.control import LEAD_KEPT, ControlTotals, on_shared_episodes
from wamprobe_gym.evaluators.sequential import early_side
from wamprobe_gym.evaluators.statistics import is_ahead
from wamprobe_gym.evaluators.verdicts import ENOUGH
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.episodes import Entrant, stages
from wamprobe_gym.experiments.known_figures import PERFECT
from wamprobe_gym.experiments.measuring import clearly_controls
from wamprobe_gym.harness.failures import Failures


def _needs_oracle(loop: ClosedLoop, entrant: Entrant) -> bool:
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


def _is_decided(entrant: Entrant, controls: ControlTotals) -> bool:
    """Whether it is sure by now on which side of the threshold the model's share of the oracle's lead lies."""
    if (outcome := controls.outcome) is None or controls.oracle is None:
        return False
    ours, theirs = on_shared_episodes(*(controls.leads(each, outcome) for each in (entrant.totals, controls.oracle)))
    side = early_side(ours, theirs, ENOUGH, are_counts=outcome == "success")
    if side < 0:
        return is_ahead(theirs, controls.resolution)
    # More episodes may yet give the oracle a lead in success.
    return side > 0 and (outcome == "success" or bool(np.isnan(entrant.totals["success"]).all()))


def play_sparing_the_oracle(loop: ClosedLoop, failures: Failures) -> list[Entrant]:
    """As `loop.play`. The models go first, and the oracle stops once each of their verdicts is decided."""
    if loop.environment.simulator.vectorised:
        return loop.play(failures)
    loop.play(failures, spares_oracle=True)
    waiting = [each for each in loop.finished if each in loop.entrants and _needs_oracle(loop, each)]
    for episodes in stages(loop.count) if loop.oracle is not None else ():
        if not waiting:
            break
        loop.play_oracle(episodes, failures)
        waiting = [each for each in waiting if not _is_decided(each, loop.controls_for(each))]
    return loop.finished

"""From an entrant's episodes to its metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.control.blind import BLIND
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.catalog import column, measure
from wamprobe_gym.evaluators.control import LEAD_KEPT, ControlTotals, EpisodeEvidence, PlannerEvidence, Totals
from wamprobe_gym.evaluators.metric import ORACLE, Terms
from wamprobe_gym.evaluators.statistics import Resampler
from wamprobe_gym.evaluators.verdicts import ENOUGH
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.experiments.known_figures import Expert
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import is_baseline
from wamprobe_gym.records.run import Yardstick
from wamprobe_gym.results.rows import concatenate_terms, row_values
from wamprobe_gym.results.summary import number

if TYPE_CHECKING:
    import pandas as pd


def control_totals(entrants: Sequence[Entrant], figures: Mapping[str, Totals]) -> ControlTotals:
    oracle = next((each.totals for each in entrants if is_oracle(each.controller.model)), None)
    blind = [each.totals for each in entrants if isinstance(each.controller.model, BLIND)]
    experts = {each.model_id: each.totals for each in entrants if isinstance(each.controller.model, Expert)}
    return ControlTotals(oracle, blind, entrants[0].controller.task.resolution["returns"], {**experts, **figures})


def clearly_controls(totals: Totals, controls: ControlTotals, resamples: int, seed: int) -> bool:
    """As the verdict would have it."""
    if (outcome := controls.outcome) is None or (outcome == "returns" and not np.isnan(totals["success"]).all()):
        return False
    share, trials = column(LEAD_KEPT[outcome]), first_of_each(totals)
    found = Resampler(trials, trials, resamples, seed).estimates({0: {share: controls.kept(totals, outcome)}})[0][share]
    return found.lower >= ENOUGH


def yardstick_of(controls: ControlTotals, *, shares_planner: bool) -> Yardstick | None:
    if (outcome := controls.outcome) is None or (best := controls.yardstick(outcome)) is None:
        return None
    is_untested = shares_planner and controls.oracle is None
    return Yardstick(name=best[0], figure=number(best[1][outcome].mean()), planner_is_untested=is_untested)


def episode_terms(
    entrant: Entrant, controls: ControlTotals | None = None, *, shares_planner: bool = False
) -> tuple[Terms, dict[str, str]]:
    """A controller's metrics, and why it lacks the others."""
    controller = entrant.controller
    predicts_states, resolution = "states" in controller.model.capabilities.outputs, controller.task.resolution["state"]
    evidence = EpisodeEvidence(
        entrant.totals,
        controller.plans,
        controller.values_are_returns,
        predicts_states,
        resolution,
        controls := controls or ControlTotals(),
        not controller.plans and is_baseline(controller.model),
    )
    kinds: dict[str, Any] = {"episodes": evidence}
    if "fewest_steps" in entrant.totals:
        kinds["routes"] = evidence
    if "value" in controller.model.capabilities.heads:
        kinds["value head"] = entrant.totals
    best = yardstick_of(controls, shares_planner=shares_planner)
    if shares_planner and controls.oracle is not None and best is not None and best.name != ORACLE:
        kinds["planner"] = PlannerEvidence(entrant.totals, controls, controls.oracle, str(controls.outcome))
    terms, skipped = measure(kinds)
    return concatenate_terms([terms]), skipped


def finished_episodes(entrants: Sequence[Entrant]) -> pd.DataFrame:
    """For the error that ends a study."""
    import pandas as pd

    tables = [
        pd.DataFrame({"model_id": each.model_id, "episode": range(each.played), **row_values(episode_terms(each)[0])})
        for each in entrants
        if each.played
    ]
    return pd.concat(tables or [pd.DataFrame()], ignore_index=True)


def first_of_each(totals: Totals) -> Array:
    """For each episode, the first that is the same trial: the same start, and nothing random after it.

    If any two from one start differ, chance is at work, and each from there is a draw of its own.
    """
    _, first, start = np.unique(totals["start"], return_index=True, return_inverse=True)
    differs = ~np.isclose(totals["course"], totals["course"][first[start]], rtol=1e-7, atol=0)
    varies = np.bincount(start, differs, len(first)) > 0
    return np.where(varies[start], np.arange(len(start)), first[start])

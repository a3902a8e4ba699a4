"""From an entrant's episodes to its metrics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from wamprobe_gym.control.blind import BLIND
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.catalog import measure
from wamprobe_gym.evaluators.control import ControlTotals, EpisodeEvidence, Totals
from wamprobe_gym.evaluators.metric import Terms
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import is_baseline
from wamprobe_gym.results.rows import concatenate_terms, row_values

if TYPE_CHECKING:
    import pandas as pd


def control_totals(entrants: Sequence[Entrant]) -> ControlTotals:
    oracle = next((each.totals for each in entrants if is_oracle(each.controller.model)), None)
    blind = [each.totals for each in entrants if isinstance(each.controller.model, BLIND)]
    return ControlTotals(oracle, blind, entrants[0].controller.task.resolution["returns"])


def episode_terms(entrant: Entrant, controls: ControlTotals | None = None) -> tuple[Terms, dict[str, str]]:
    """A controller's metrics, and why it lacks the others."""
    controller = entrant.controller
    predicts_states, resolution = "states" in controller.model.capabilities.outputs, controller.task.resolution["state"]
    evidence = EpisodeEvidence(
        entrant.totals,
        controller.plans,
        controller.values_are_returns,
        predicts_states,
        resolution,
        controls or ControlTotals(),
        not controller.plans and is_baseline(controller.model),
    )
    terms, skipped = measure({"episodes": evidence})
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

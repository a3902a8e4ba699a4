"""Is the future useful? What came of steering by it. Terms are `[episodes, m]`."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.metric import (
    NO_FUTURES,
    SHARE,
    SIZE,
    USEFUL,
    Need,
    mean_terms,
    measures,
    metric,
    pooled_terms,
    ratio,
)
from wamprobe_gym.evaluators.ranking import SAME_SCALE
from wamprobe_gym.evaluators.statistics import is_ahead

NO_LEAD = "the oracle shows no lead over the best blind control"
NO_SUCCESS_TEST = "the task has no success test, and its info has no 'is_success' or 'success'"
Totals: TypeAlias = Mapping[str, Array]
"""For each episode, as `run_episodes` gives them."""


class ControlTotals(NamedTuple):
    """What the controls did on the same episodes."""

    oracle: Totals | None = None
    blind: Sequence[Totals] = ()
    resolution: float = 0.0  # of returns

    def best_blind(self, outcome: str) -> Array:
        """`outcome` is "success" or "returns"."""
        return max((each[outcome] for each in self.blind), key=lambda values: float(values.mean()))

    def has_lead(self, outcome: str) -> bool:
        if self.oracle is None or not self.blind:
            return False
        return is_ahead(self.oracle[outcome] - self.best_blind(outcome), self.resolution)

    def kept(self, totals: Totals, outcome: str) -> Array:
        """The terms of the share of the oracle's lead that a controller keeps."""
        assert self.oracle is not None
        blind = self.best_blind(outcome)
        return share_terms(totals[outcome] - blind, self.oracle[outcome] - blind)


def share_terms(part: Array, whole: Array) -> Array:
    """Every episode counts, even one that adds nothing to the whole."""
    return pooled_terms(part, whole, np.ones(1))


class EpisodeEvidence(NamedTuple):
    totals: Totals
    plans: bool
    same_scale: bool  # whether the model's values are returns
    predicts_states: bool
    resolution: float  # of the state
    controls: ControlTotals
    is_control: bool = False  # one of ours that acts with no model

    def unless_diverged(self, values: Array) -> Array:
        return mean_terms(np.where(self.totals["diverged"], np.nan, values))


_PLANS = Need(lambda episodes: episodes.plans, NO_FUTURES)
_PREDICTS_STATES = Need(lambda episodes: episodes.predicts_states, "the model doesn't predict states")
_HAS_ORACLE = Need(lambda episodes: episodes.controls.oracle is not None, "the oracle control was not run")
_HAS_BLIND = Need(lambda episodes: episodes.controls.blind, "no blind control was run")
_HAS_TEST = Need(
    lambda episodes: not np.isnan(episodes.totals["success"]).all(),
    NO_SUCCESS_TEST,
)


@metric(USEFUL, "Closed-loop return", "high", "episodes")
def closed_loop_return(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["returns"])


@metric(USEFUL, "Closed-loop success", "1", "episodes", needs=[_HAS_TEST], interval="proportion", bounds=SHARE)
def closed_loop_success(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["success"])


@metric(USEFUL, "Planning gap to the oracle", "0", "episodes", needs=[_HAS_ORACLE])
def planning_gap(episodes: EpisodeEvidence) -> Array:
    assert episodes.controls.oracle is not None
    return mean_terms(episodes.controls.oracle["returns"] - episodes.totals["returns"])


@metric(USEFUL, "Steps to first success", "low", "episodes", needs=[_HAS_TEST], bounds=(1, math.inf))
def steps_to_success(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["first_success"])


@metric(USEFUL, "Model calls per episode", "–", "episodes", bounds=SIZE)
def model_calls(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["calls"] * (not episodes.is_control))


@measures("optimism", "episodes", needs=[_PLANS, SAME_SCALE])
def _optimism_while_steering(episodes: EpisodeEvidence) -> Array:
    return episodes.unless_diverged(episodes.totals["optimism"] / episodes.totals["decisions"])


@metric(USEFUL, "Trace consistency", "1", "episodes", needs=[_PLANS, _PREDICTS_STATES], bounds=SHARE)
def trace_consistency(episodes: EpisodeEvidence) -> Array:
    """1 − the summed error of predicted positions over their summed true motion, on executed steps."""
    error, motion = episodes.totals["error"], episodes.totals["motion"]
    return episodes.unless_diverged(np.maximum(1 - ratio(error, motion, episodes.resolution), 0.0))


@measures("divergence", "episodes", needs=[_PLANS])
def _divergence_while_steering(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["diverged"])


def _lead_needs(outcome: str) -> list[Need]:
    return [_HAS_ORACLE, _HAS_BLIND, Need(lambda episodes: episodes.controls.has_lead(outcome), NO_LEAD)]


@metric(
    USEFUL,
    "Lead kept, in success",
    "1",
    "episodes",
    needs=[_PLANS, _HAS_TEST, *_lead_needs("success")],
    pooled=True,
    interval="counts",
)
def success_lead_kept(episodes: EpisodeEvidence) -> Array:
    """(model − best blind control) / (oracle − best blind control), each summed over the episodes."""
    return episodes.controls.kept(episodes.totals, "success")


@metric(USEFUL, "Lead kept, in return", "1", "episodes", needs=[_PLANS, *_lead_needs("returns")], pooled=True)
def return_lead_kept(episodes: EpisodeEvidence) -> Array:
    return episodes.controls.kept(episodes.totals, "returns")

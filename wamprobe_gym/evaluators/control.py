"""Is the future useful? What came of steering by it. Terms are `[episodes, m]`."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.metric import NO_FUTURES, SHARE, SIZE, USEFUL, Need, mean_terms, measures, metric, ratio
from wamprobe_gym.evaluators.ranking import SAME_SCALE


class EpisodeEvidence(NamedTuple):
    totals: Mapping[str, Array]  # as `run_episodes` gives them
    plans: bool
    same_scale: bool  # whether the model's values are returns
    predicts_states: bool
    resolution: float  # of the state
    oracle_returns: Array | None

    def unless_diverged(self, values: Array) -> Array:
        return mean_terms(np.where(self.totals["diverged"], np.nan, values))


_PLANS = Need(lambda episodes: episodes.plans, NO_FUTURES)
_PREDICTS_STATES = Need(lambda episodes: episodes.predicts_states, "the model doesn't predict states")
_HAS_ORACLE = Need(lambda episodes: episodes.oracle_returns is not None, "the oracle control was not run")
_HAS_TEST = Need(
    lambda episodes: not np.isnan(episodes.totals["success"]).all(),
    "the task has no success test, and its info has no 'is_success'",
)


@metric(USEFUL, "Closed-loop return", "high", "episodes")
def closed_loop_return(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["returns"])


@metric(USEFUL, "Closed-loop success", "1", "episodes", needs=[_HAS_TEST], interval="proportion", bounds=SHARE)
def closed_loop_success(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["success"])


@metric(USEFUL, "Planning gap to the oracle", "0", "episodes", needs=[_HAS_ORACLE])
def planning_gap(episodes: EpisodeEvidence) -> Array:
    return mean_terms(np.asarray(episodes.oracle_returns) - episodes.totals["returns"])


@metric(USEFUL, "Steps to first success", "low", "episodes", needs=[_HAS_TEST], bounds=(1, math.inf))
def steps_to_success(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["first_success"])


@metric(USEFUL, "Model calls per episode", "–", "episodes", bounds=SIZE)
def model_calls(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["calls"] * episodes.plans)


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

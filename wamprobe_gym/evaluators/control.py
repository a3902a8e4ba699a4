"""Is the future useful? What came of steering by it. Terms are `[episodes, m]`."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.metric import (
    NO_FUTURES,
    ORACLE,
    SHARE,
    SIGNED_SHARE,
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
LEAD_KEPT = {"success": "success_lead_kept", "returns": "return_lead_kept"}
Totals: TypeAlias = Mapping[str, Array]
"""For each episode, as `run_episodes` gives them."""


class ControlTotals(NamedTuple):
    """What the controls did on the same episodes. Any of them may have played only the first few."""

    oracle: Totals | None = None
    blind: Sequence[Totals] = ()
    resolution: float = 0.0  # of returns
    known: Mapping[str, Totals] = {}  # what else shows how well the task can be done, by the yardstick's name

    def best_blind(self, outcome: str) -> Array:
        """`outcome` is "success" or "returns"."""
        return max((each[outcome] for each in self.blind), key=lambda values: float(values.mean()))

    def leads(self, totals: Totals, outcome: str) -> Array:
        """Over the best blind control, on the episodes that both played."""
        ours, blind = on_shared_episodes(totals[outcome], self.best_blind(outcome))
        return np.asarray(ours - blind)

    def yardstick(self, outcome: str) -> tuple[str, Totals] | None:
        """The best that is known, among those that clearly lead."""
        everyone = {**({} if self.oracle is None else {ORACLE: self.oracle}), **self.known} if self.blind else {}
        leading = [each for each in everyone.items() if is_ahead(self.leads(each[1], outcome), self.resolution)]
        return max(leading, key=lambda each: float(self.leads(each[1], outcome).mean()), default=None)

    def has_lead(self, outcome: str) -> bool:
        return self.yardstick(outcome) is not None

    @property
    def outcome(self) -> str | None:
        """The one that a verdict goes by."""
        return next(filter(self.has_lead, ("success", "returns")), None)

    def kept(self, totals: Totals, outcome: str, of: Totals | None = None) -> Array:
        """The terms of the share of the yardstick's lead, or of another's, that a controller keeps."""
        best = of or cast(tuple[str, Totals], self.yardstick(outcome))[1]
        terms = share_terms(*on_shared_episodes(self.leads(totals, outcome), self.leads(best, outcome)))
        return np.pad(terms, [(0, len(totals[outcome]) - len(terms)), (0, 0)])


def on_shared_episodes(*values: Array) -> list[Array]:
    return [each[: min(map(len, values))] for each in values]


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


@metric(USEFUL, "Success weighted by path length (SPL)", "1", "routes", needs=[_HAS_TEST], bounds=SHARE)
def spl(episodes: EpisodeEvidence) -> Array:
    """Lengths are counted in actions."""
    fewest, taken = episodes.totals["fewest_steps"].clip(min=1), episodes.totals["first_success"]
    return mean_terms(episodes.totals["success"] * fewest / np.fmax(taken, fewest))


@metric(USEFUL, "Planning gap to the oracle", "0", "episodes", needs=[_HAS_ORACLE])
def planning_gap(episodes: EpisodeEvidence) -> Array:
    assert episodes.controls.oracle is not None
    gaps = np.subtract(*on_shared_episodes(episodes.controls.oracle["returns"], own := episodes.totals["returns"]))
    return mean_terms(np.pad(gaps, (0, len(own) - len(gaps)), constant_values=np.nan))


@metric(USEFUL, "Steps to first success", "low", "episodes", needs=[_HAS_TEST], bounds=(1, math.inf))
def steps_to_success(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["first_success"])


@metric(USEFUL, "Model calls per episode", "–", "episodes", bounds=SIZE)
def model_calls(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["calls"] * (not episodes.is_control))


@measures("optimism", "episodes", needs=[_PLANS, SAME_SCALE])
def _optimism_while_steering(episodes: EpisodeEvidence) -> Array:
    return episodes.unless_diverged(episodes.totals["optimism"] / episodes.totals["checks"].clip(min=1))


@metric(USEFUL, "Trace consistency", "1", "episodes", needs=[_PLANS, _PREDICTS_STATES], bounds=SHARE)
def trace_consistency(episodes: EpisodeEvidence) -> Array:
    """1 − the summed error of predicted positions over their summed true motion, on executed steps."""
    error, motion = episodes.totals["error"], episodes.totals["motion"]
    return episodes.unless_diverged(np.maximum(1 - ratio(error, motion, episodes.resolution), 0.0))


@measures("divergence", "episodes", needs=[_PLANS])
def _divergence_while_steering(episodes: EpisodeEvidence) -> Array:
    return mean_terms(episodes.totals["diverged"])


def _lead_needs(outcome: str) -> list[Need]:
    is_judged = Need(lambda episodes: episodes.plans or not episodes.is_control, "it is one of the controls")
    has_yardstick = _HAS_ORACLE._replace(met=lambda episodes: episodes.controls.known or _HAS_ORACLE.met(episodes))
    return [is_judged, has_yardstick, _HAS_BLIND, Need(lambda episodes: episodes.controls.has_lead(outcome), NO_LEAD)]


@metric(
    USEFUL,
    "Lead kept, in success",
    "1",
    "episodes",
    needs=[_HAS_TEST, *_lead_needs("success")],
    pooled=True,
    interval="counts",
)
def success_lead_kept(episodes: EpisodeEvidence) -> Array:
    """(model − best blind control) / (yardstick − best blind control), each summed over the episodes."""
    return episodes.controls.kept(episodes.totals, "success")


@metric(USEFUL, "Lead kept, in return", "1", "episodes", needs=_lead_needs("returns"), pooled=True)
def return_lead_kept(episodes: EpisodeEvidence) -> Array:
    return episodes.controls.kept(episodes.totals, "returns")


class PlannerEvidence(NamedTuple):
    """For a model that shares its planner with the oracle, where something else does better than the oracle."""

    totals: Totals
    controls: ControlTotals
    oracle: Totals
    outcome: str


_ORACLE_LEADS = Need(
    lambda each: is_ahead(each.controls.leads(each.oracle, each.outcome), each.controls.resolution), NO_LEAD
)


@metric(USEFUL, "Lead kept, of the oracle's", "1", "planner", needs=[_ORACLE_LEADS], pooled=True)
def oracle_lead_kept(planner: PlannerEvidence) -> Array:
    return planner.controls.kept(planner.totals, planner.outcome, planner.oracle)


@metric(USEFUL, "Lead kept by the oracle under this planner", "1", "planner", pooled=True)
def planner_lead_kept(planner: PlannerEvidence) -> Array:
    episodes = len(planner.totals[planner.outcome])
    terms = planner.controls.kept(planner.oracle, planner.outcome)[:episodes]
    return np.pad(terms, [(0, episodes - len(terms)), (0, 0)])


def _bias(sums: Array) -> Array:
    return ratio(sums[..., 0] - sums[..., 1], sums[..., -1])


def _correlation(sums: Array) -> Array:
    ours, true, our_square, true_square, product = (ratio(sums[..., place], sums[..., -1]) for place in range(5))
    spreads = np.maximum(our_square - ours**2, 0.0) * np.maximum(true_square - true**2, 0.0)
    return ratio(product - ours * true, np.sqrt(spreads), 1e-9 * np.sqrt(our_square * true_square))


@metric(USEFUL, "Value head less the return that follows", "0", "value head", pooled=True, reduce=_bias)
def value_bias(totals: Totals) -> Array:
    return totals["value_moments"]


@metric(
    USEFUL,
    "Value head's correlation with that return",
    "1",
    "value head",
    pooled=True,
    reduce=_correlation,
    bounds=SIGNED_SHARE,
)
def value_correlation(totals: Totals) -> Array:
    return totals["value_moments"]

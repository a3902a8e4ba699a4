"""The rules: for each finding, the metric and the threshold that raise it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wamprobe_gym.evaluators.metric import CORRECT, MATTERS, USEFUL
from wamprobe_gym.evaluators.statistics import Estimate

MIN_CONTEXTS = 10
Estimates = Mapping[Any, Estimate]
"""By `Column`, which its id finds too."""


@dataclass(frozen=True)
class Rule:
    """Raised when the whole interval of `metric` lies below `below` or above `above`."""

    finding: str
    question: str
    metric: str
    below: float = -math.inf
    above: float = math.inf
    per_part: bool = False
    per_group: bool = False  # on each group, whatever the model's space
    per_field: bool = False  # on each part of the state that is no group, and has a column
    spaces: Sequence[str] = ("states",)
    applies: Callable[[Estimates, str], bool] = lambda estimates, suffix: True
    applies_if_sampled: Callable[[Estimates, str], bool] = lambda estimates, suffix: True


def lies(estimates: Estimates, metric: str, *, below: float = -math.inf, above: float = math.inf) -> bool:
    found = estimates.get(metric)
    return found is not None and found.contexts >= MIN_CONTEXTS and (found.upper < below or found.lower > above)


def _not_reversed(estimates: Estimates, suffix: str) -> bool:
    return not lies(estimates, f"effect_gain{suffix}", below=-0.2)


def _not_hidden_by_spread(estimates: Estimates, suffix: str) -> bool:
    """Dependence drops what lies within the noise of one context's samples. Pooled over contexts, it may show."""
    if not lies(estimates, f"effect_gain{suffix}", below=math.inf):
        return not lies(estimates, f"branch_retrieval_skill{suffix}", above=0.05)
    return lies(estimates, f"effect_gain{suffix}", below=0.2) and lies(estimates, f"effect_gain{suffix}", above=-0.2)


def _responds(estimates: Estimates, suffix: str) -> bool:
    if "action_dependence" not in estimates:
        # A model that stands still has a cosine of 0, and nothing here tells it from one that goes sideways.
        return lies(estimates, "counterfactual_direction_accuracy", below=-0.2)
    ignores = lies(estimates, "action_dependence", below=0.2) and _not_hidden_by_spread(estimates, suffix)
    return _not_reversed(estimates, suffix) and not ignores


def _effector_follows(estimates: Estimates, suffix: str) -> bool:
    """Timing means something only where the response is roughly there."""
    return lies(estimates, "effect_gain_effector" if "effect_gain_effector" in estimates else "effect_gain", above=0.6)


def _turns_when_told(estimates: Estimates, suffix: str) -> bool:
    """A model that never changes course trails every turn, but lateness isn't its fault."""
    return _effector_follows(estimates, suffix) and not lies(estimates, "steering_response", below=0.4)


def _encodes_something(estimates: Estimates) -> bool:
    return not lies(estimates, "encoder_separation", below=0.5) and not lies(
        estimates, "encoder_separation_latents", below=0.5
    )


def _unread_by_probe(estimates: Estimates, suffix: str) -> bool:
    """A group may be held faithfully in latents of a small scale. The probe then follows it."""
    gain = estimates.get(f"probe_gain{suffix}")
    return gain is not None and gain.estimate < 0.5


def _only_probed(estimates: Estimates, suffix: str) -> bool:
    return _encodes_something(estimates) and not lies(estimates, f"encoder_sensitivity{suffix}", below=math.inf)


TRUSTED_ERROR = 0.25
POOR_RANKING = 0.75
_ANY_SPACE = ("states", "frames", "latents")
RULES = (
    Rule("collapsed", MATTERS, "encoder_separation", below=0.5, spaces=("latents",)),
    Rule(
        "blind_encoder",
        MATTERS,
        "encoder_sensitivity",
        below=0.1,
        per_group=True,
        spaces=("states", "latents"),
        applies=_unread_by_probe,
    ),
    Rule(
        "blind_encoder",
        MATTERS,
        "probe_error",
        above=0.9,
        per_group=True,
        spaces=("states", "latents"),
        applies=_only_probed,
    ),
    Rule(
        "ignores_action",
        MATTERS,
        "action_dependence",
        below=0.2,
        per_part=True,
        spaces=_ANY_SPACE,
        applies_if_sampled=_not_hidden_by_spread,
    ),
    Rule(
        "washed_out",
        CORRECT,
        "action_dependence",
        below=0.7,
        per_part=True,
        spaces=("frames",),
        applies=lambda estimates, suffix: not lies(estimates, f"action_dependence{suffix}", below=0.2),
    ),
    Rule("wrong_future", CORRECT, "branch_retrieval_skill", below=0.25, per_part=True, spaces=("frames", "latents")),
    Rule("reversed", CORRECT, "effect_gain", below=-0.2, per_part=True),
    Rule("wrong_direction", CORRECT, "counterfactual_direction_accuracy", below=0.5, applies=_responds),
    Rule("phantom_motion", CORRECT, "phantom_motion", above=0.1),
    Rule("missed_motion", CORRECT, "missed_motion", above=0.1, spaces=("states", "frames")),
    Rule("missed_motion", CORRECT, "missed_motion", above=0.5, per_field=True),
    Rule("lags", CORRECT, "response_lag", above=0.5, applies=_turns_when_told),
    Rule("ignores_later_actions", CORRECT, "steering_response", below=0.4, applies=_effector_follows),
    Rule("wrong_magnitude", CORRECT, "effect_gain", below=0.8, above=1.25, per_part=True, applies=_not_reversed),
    Rule("wrong_effect", CORRECT, "effect_error", above=TRUSTED_ERROR, per_part=True),
    Rule("drifts", CORRECT, "noop_stability", below=0.8, per_part=True),
    Rule("wrong_reward", CORRECT, "reward_error", above=0.5, spaces=(*_ANY_SPACE, "values")),
    Rule(
        "wrong_reward",
        CORRECT,
        "reward_effect_error",
        above=0.75,
        spaces=(*_ANY_SPACE, "values"),
        applies=lambda estimates, suffix: not lies(estimates, "reward_error", above=0.5),
    ),
    Rule("wrong_termination", CORRECT, "missed_termination", above=0.5, spaces=(*_ANY_SPACE, "values")),
    Rule("wrong_termination", CORRECT, "false_termination", above=0.1, spaces=(*_ANY_SPACE, "values")),
    Rule("overconfident", CORRECT, "coverage", below=0.7, per_part=True),
    Rule(
        "poor_ranking",
        USEFUL,
        "candidate_ranking_pairwise_accuracy",
        below=POOR_RANKING,
        spaces=(*_ANY_SPACE, "values"),
    ),
    Rule("optimistic", USEFUL, "relative_optimism", above=0.1, spaces=(*_ANY_SPACE, "values")),
)

"""Findings: general rules that turn intervals into sentences about what a model gets wrong."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from wamprobe_gym.evaluators.metric import CORRECT, MATTERS, USEFUL, WITHOUT_FLAGS
from wamprobe_gym.evaluators.statistics import Estimate

MIN_CONTEXTS = 10
_NAMED_CONTEXTS = 20
Estimates = Mapping[Any, Estimate]
"""By `Column`, which its id finds too."""


class Finding(NamedTuple):
    finding: str
    metric: str
    message: str


@dataclass(frozen=True)
class Rule:
    """Raised when the whole interval of `metric` lies below `below` or above `above`."""

    finding: str
    question: str
    metric: str
    sentence: str  # may use {part} and {value}
    below: float = -math.inf
    above: float = math.inf
    per_part: bool = False
    per_group: bool = False  # on each group, whatever the model's space
    spaces: Sequence[str] = ("states",)
    applies: Callable[[Estimates, str], bool] = lambda estimates, suffix: True
    applies_if_sampled: Callable[[Estimates, str], bool] = lambda estimates, suffix: True


def _lies(estimates: Estimates, metric: str, *, below: float = -math.inf, above: float = math.inf) -> bool:
    found = estimates.get(metric)
    return found is not None and found.contexts >= MIN_CONTEXTS and (found.upper < below or found.lower > above)


def _not_reversed(estimates: Estimates, suffix: str) -> bool:
    return not _lies(estimates, f"effect_gain{suffix}", below=-0.2)


def _not_hidden_by_spread(estimates: Estimates, suffix: str) -> bool:
    """Dependence drops what lies within the noise of one context's samples. Pooled over contexts, it may show."""
    if not _lies(estimates, f"effect_gain{suffix}", below=math.inf):
        return not _lies(estimates, f"branch_retrieval_skill{suffix}", above=0.05)
    return _lies(estimates, f"effect_gain{suffix}", below=0.2) and _lies(estimates, f"effect_gain{suffix}", above=-0.2)


def _responds(estimates: Estimates, suffix: str) -> bool:
    if "action_dependence" not in estimates:
        # A model that stands still has a cosine of 0, and nothing here tells it from one that goes sideways.
        return _lies(estimates, "counterfactual_direction_accuracy", below=-0.2)
    ignores = _lies(estimates, "action_dependence", below=0.2) and _not_hidden_by_spread(estimates, suffix)
    return _not_reversed(estimates, suffix) and not ignores


def _effector_follows(estimates: Estimates, suffix: str) -> bool:
    """Timing means something only where the response is roughly there."""
    return _lies(estimates, "effect_gain_effector" if "effect_gain_effector" in estimates else "effect_gain", above=0.6)


def _turns_when_told(estimates: Estimates, suffix: str) -> bool:
    """A model that never changes course trails every turn, but lateness isn't its fault."""
    return _effector_follows(estimates, suffix) and not _lies(estimates, "steering_response", below=0.4)


def _encodes_something(estimates: Estimates) -> bool:
    return not _lies(estimates, "encoder_separation", below=0.5) and not _lies(
        estimates, "encoder_separation_latents", below=0.5
    )


def _unread_by_probe(estimates: Estimates, suffix: str) -> bool:
    """A group may be held faithfully in latents of a small scale. The probe then follows it."""
    gain = estimates.get(f"probe_gain{suffix}")
    return gain is not None and gain.estimate < 0.5


def _only_probed(estimates: Estimates, suffix: str) -> bool:
    return _encodes_something(estimates) and not _lies(estimates, f"encoder_sensitivity{suffix}", below=math.inf)


TRUSTED_ERROR = 0.25
POOR_RANKING = 0.75
_ANY_SPACE = ("states", "frames", "latents")
RULES = (
    Rule(
        "collapsed",
        MATTERS,
        "encoder_separation",
        "Its encoder has collapsed: it tells apart only {value:.0%} of true futures that look different, so small "
        "latent errors prove nothing.",
        below=0.5,
        spaces=("latents",),
    ),
    Rule(
        "blind_encoder",
        MATTERS,
        "encoder_sensitivity",
        "Its encoder can't see {part}: when only that moves, the encoding changes {value:.0%} as fast as when the "
        "whole state does, and a linear probe can't follow it.",
        below=0.1,
        per_group=True,
        spaces=("states", "latents"),
        applies=_unread_by_probe,
    ),
    Rule(
        "blind_encoder",
        MATTERS,
        "probe_error",
        "A linear probe can't read {part} from its latents: it errs by {value:.0%} of what guessing does. The "
        "encoder has lost it, or holds it in a form that no linear probe finds in this many contexts.",
        above=0.9,
        per_group=True,
        spaces=("states", "latents"),
        applies=_only_probed,
    ),
    Rule(
        "ignores_action",
        MATTERS,
        "action_dependence",
        "It predicts nearly the same future for {part} whatever the action: its futures differ by {value:.0%} of "
        "what the true ones do.",
        below=0.2,
        per_part=True,
        spaces=_ANY_SPACE,
        applies_if_sampled=_not_hidden_by_spread,
    ),
    Rule(
        "washed_out",
        CORRECT,
        "action_dependence",
        "Its frames are blurred or faint where the action shows: they differ by {value:.0%} of what the true ones do.",
        below=0.7,
        per_part=True,
        spaces=("frames",),
        applies=lambda estimates, suffix: not _lies(estimates, f"action_dependence{suffix}", below=0.2),
    ),
    Rule(
        "wrong_future",
        CORRECT,
        "branch_retrieval_skill",
        "In {part}, an action's prediction is hardly nearer to its own true future than to other actions': matching "
        "them scores {value:.2f}, where 0 is chance and 1 is perfect.",
        below=0.25,
        per_part=True,
        spaces=("frames", "latents"),
    ),
    Rule(
        "reversed",
        CORRECT,
        "effect_gain",
        "It moves {part} the opposite way: predicted effects are {value:.2f} times the true ones.",
        below=-0.2,
        per_part=True,
    ),
    Rule(
        "wrong_direction",
        CORRECT,
        "counterfactual_direction_accuracy",
        "Its motion points the wrong way: the cosine with the true motion averages {value:.2f}, where 1 is right.",
        below=0.5,
        applies=_responds,
    ),
    Rule(
        "phantom_motion",
        CORRECT,
        "phantom_motion",
        "It moves the object in {value:.0%} of the branches where the action has no effect on it.",
        above=0.1,
    ),
    Rule(
        "missed_motion",
        CORRECT,
        "missed_motion",
        "It shows no effect on the object in {value:.0%} of the branches where the action does move it.",
        above=0.1,
        spaces=("states", "frames"),
    ),
    Rule(
        "lags",
        CORRECT,
        "response_lag",
        "It responds late: its predictions trail the true motion by {value:.1f} steps.",
        above=0.5,
        applies=_turns_when_told,
    ),
    Rule(
        "ignores_later_actions",
        CORRECT,
        "steering_response",
        "It carries on as it began: it shows {value:.0%} of the changes of course that later actions cause.",
        below=0.4,
        applies=_effector_follows,
    ),
    Rule(
        "wrong_magnitude",
        CORRECT,
        "effect_gain",
        "It gets the size of an action's effect on {part} wrong: {value:.2f} times the true effect.",
        below=0.8,
        above=1.25,
        per_part=True,
        applies=_not_reversed,
    ),
    Rule(
        "wrong_effect",
        CORRECT,
        "effect_error",
        "It mispredicts what actions do to {part}: the error is {value:.0%} of the true effect.",
        above=TRUSTED_ERROR,
        per_part=True,
    ),
    Rule(
        "drifts",
        CORRECT,
        "noop_stability",
        "When the agent does nothing, it puts {part} in the wrong place, by inventing motion or by missing it: "
        "no-op stability is {value:.2f}, where 1 is exact and 0 is off by a whole action's effect.",
        below=0.8,
        per_part=True,
    ),
    Rule(
        "wrong_reward",
        CORRECT,
        "reward_error",
        "It mispredicts rewards: the error is {value:.0%} of the spread of the true ones.",
        above=0.5,
        spaces=(*_ANY_SPACE, "values"),
    ),
    Rule(
        "wrong_reward",
        CORRECT,
        "reward_effect_error",
        "It mispredicts what actions do to the reward: the error is {value:.0%} of the true effect.",
        above=0.75,
        spaces=(*_ANY_SPACE, "values"),
        applies=lambda estimates, suffix: not _lies(estimates, "reward_error", above=0.5),
    ),
    Rule(
        "wrong_termination",
        CORRECT,
        "missed_termination",
        "It goes on in {value:.0%} of the branches that truly end.",
        above=0.5,
        spaces=(*_ANY_SPACE, "values"),
    ),
    Rule(
        "wrong_termination",
        CORRECT,
        "false_termination",
        "It ends {value:.0%} of the branches that truly go on.",
        above=0.1,
        spaces=(*_ANY_SPACE, "values"),
    ),
    Rule(
        "overconfident",
        CORRECT,
        "coverage",
        "It is too sure of {part}: its 90% intervals hold the truth {value:.0%} of the time.",
        below=0.7,
        per_part=True,
    ),
    Rule(
        "poor_ranking",
        USEFUL,
        "candidate_ranking_pairwise_accuracy",
        "It often can't tell the better of two actions: it orders {value:.0%} of pairs right, and guessing gets 50%.",
        below=POOR_RANKING,
        spaces=(*_ANY_SPACE, "values"),
    ),
    Rule(
        "optimistic",
        USEFUL,
        "relative_optimism",
        "It expects too much of the action that it picks: the outcome falls short by {value:.0%} of the gap between "
        "the best and the worst candidate.",
        above=0.1,
        spaces=(*_ANY_SPACE, "values"),
    ),
)
DIVERGES = "diverges"
QUESTION_OF = {rule.finding: rule.question for rule in RULES} | {DIVERGES: CORRECT}


class Subject(NamedTuple):
    """What the rules know of a model."""

    space: str  # what its unsuffixed metrics were computed on
    groups: Sequence[str]  # the task's groups of positions
    sampled: bool


def divergence_finding(diverged: Sequence[str], contexts: int) -> Finding:
    """Needs no interval: one blow-up is a fact."""
    named = ", ".join(sorted(diverged)[:_NAMED_CONTEXTS])
    rest = f" and {len(diverged) - _NAMED_CONTEXTS:,} more" if len(diverged) > _NAMED_CONTEXTS else ""
    others = (
        "The other findings leave them out; the tables include those that are finite."
        if contexts - len(diverged) >= MIN_CONTEXTS
        else "Too few are left to judge the size of its errors."
    )
    return Finding(
        DIVERGES,
        "divergence",
        f"{CORRECT} No. Its predictions blow up in {len(diverged):,} of {contexts:,} contexts: {named}{rest}. {others}",
    )


def _parts(rule: Rule, space: str, groups: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The metric suffixes that a rule looks at, each with its name in a sentence."""
    if space in rule.spaces and (rule.per_group or (rule.per_part and space == "states")):
        yield from ((f"_{group}", f"the {group}") for group in groups)
    if rule.per_group:
        yield from [("", "the state")] * (space in rule.spaces and not groups)
        return
    if space in rule.spaces:
        yield "", "the whole state" if space == "states" else f"the {space}"
    yield from ((f"_{other}", f"the {other}") for other in ("latents", "frames") if other in rule.spaces)


def _without_flags(estimates: Estimates) -> dict[str, str]:
    """For each whole-state metric that counts flags, its twin that doesn't."""
    return {each.metric.id: each for each in estimates if each.group == WITHOUT_FLAGS}


def _unflagged(estimates: Estimates) -> Estimates:
    return {**estimates, **{name: estimates[twin] for name, twin in _without_flags(estimates).items()}}


def _answer(rule: Rule, sentence: str) -> str:
    """Models with these faults in their choices often control all the same."""
    return (
        f"{sentence} That may or may not spoil control."
        if rule.question == USEFUL
        else f"{rule.question} No. {sentence}"
    )


def _cost_or_predictor(estimates: Estimates) -> str:
    if not _lies(estimates, "true_future_ranking", below=POOR_RANKING, above=POOR_RANKING):
        return ""
    share = estimates["true_future_ranking"].estimate
    blame = "so exact predictions wouldn't mend it" if share < POOR_RANKING else "so its predictions are at fault"
    return f" Its own cost orders {share:.0%} of pairs of true futures right, {blame}."


def findings_of(estimates: Estimates, subject: Subject) -> list[Finding]:
    twins, estimates = _without_flags(estimates), _unflagged(estimates)
    findings = []
    for rule in RULES:
        for suffix, part in _parts(rule, subject.space, subject.groups):
            metric = rule.metric + suffix
            if (
                _lies(estimates, metric, below=rule.below, above=rule.above)
                and rule.applies(estimates, suffix)
                and (not subject.sampled or rule.applies_if_sampled(estimates, suffix))
            ):
                sentence = rule.sentence.format(part=part, value=round(estimates[metric].estimate, 2) + 0.0)
                sentence += _cost_or_predictor(estimates) * (rule.finding == "poor_ranking")
                findings.append(Finding(rule.finding, twins.get(metric, metric), _answer(rule, sentence)))
    return findings


def doubts(estimates: Estimates, subject: Subject) -> list[Finding]:
    """The findings for which any part of an interval lies past the threshold."""
    # With its ends swapped, "the whole interval" in each rule reads "any of it".
    swapped = {name: found._replace(lower=found.upper, upper=found.lower) for name, found in estimates.items()}
    return findings_of(swapped, subject)


def tested_questions(estimates: Estimates, space: str) -> set[str]:
    """The questions for which some rule had enough contexts to be raised."""
    estimates = _unflagged(estimates)
    return {rule.question for rule in RULES if space in rule.spaces and _lies(estimates, rule.metric, below=math.inf)}

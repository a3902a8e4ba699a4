"""Findings: general rules that turn intervals into sentences about what a model gets wrong."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from wamprobe_gym.evaluators.metric import CORRECT, USEFUL, WITHOUT_FLAGS, Column
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS, POOR_RANKING, RULES, Estimates, Rule, lies

_NAMED_CONTEXTS = 20


class Finding(NamedTuple):
    finding: str
    metric: str
    message: str


DIVERGES = "diverges"
QUESTION_OF = {rule.finding: rule.question for rule in RULES} | {DIVERGES: CORRECT}


class Subject(NamedTuple):
    """What the rules know of a model."""

    space: str  # what its unsuffixed metrics were computed on
    groups: Sequence[str]  # the task's groups of positions
    sampled: bool
    untested: Mapping[str, int] = {}  # parts of the state, each with the few contexts that moved it
    saw_only_constant_actions: bool = False
    has_own_code: bool = False  # its imagined latents can't be held against its encodings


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


def _fields(rule: Rule, estimates: Estimates) -> list[tuple[str, str]]:
    groups = (each.group for each in estimates if isinstance(each, Column) and not each.output)
    return [(f"_{group}", group) for group in dict.fromkeys(groups) if group and f"{rule.metric}_{group}" in estimates]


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
    if not lies(estimates, "true_future_ranking", below=POOR_RANKING, above=POOR_RANKING):
        return ""
    share = estimates["true_future_ranking"].estimate
    blame = "so exact predictions wouldn't mend it" if share < POOR_RANKING else "so its predictions are at fault"
    return f" Its own cost orders {share:.0%} of pairs of true futures right, {blame}."


def findings_of(estimates: Estimates, subject: Subject) -> list[Finding]:
    twins, estimates = _without_flags(estimates), _unflagged(estimates)
    findings = []
    for rule in RULES:
        for suffix, part in _fields(rule, estimates) if rule.per_field else _parts(rule, subject.space, subject.groups):
            metric = rule.metric + suffix
            if (
                lies(estimates, metric, below=rule.below, above=rule.above)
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
    return {rule.question for rule in RULES if space in rule.spaces and lies(estimates, rule.metric, below=math.inf)}

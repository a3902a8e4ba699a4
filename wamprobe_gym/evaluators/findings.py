"""Findings: general rules that tell from intervals what a model gets wrong."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from wamprobe_gym.evaluators.metric import CORRECT, WITHOUT_FLAGS, Column
from wamprobe_gym.evaluators.rules import POOR_RANKING, RULES, Estimates, Rule, lies

DIVERGES = "diverges"


class Finding(NamedTuple):
    rule: Rule
    metric: str  # the column that raised it
    part: str  # of the state
    value: float
    is_probed: bool = False
    true_future_ranking: float | None = None  # where it tells whether the cost or the predictions rank poorly

    @property
    def finding(self) -> str:
        return self.rule.finding


class Divergence(NamedTuple):
    """It needs no interval: one blow-up is a fact."""

    context_ids: Sequence[str]
    contexts: int  # in all
    finding: str = DIVERGES
    metric: str = "divergence"


QUESTION_OF = {rule.finding: rule.question for rule in RULES} | {DIVERGES: CORRECT}


class JudgedModel(NamedTuple):
    """What the rules know of a model."""

    space: str  # what its unsuffixed metrics were computed on
    groups: Sequence[str]  # the task's groups of positions
    sampled: bool
    untested: Mapping[str, int] = {}  # parts of the state, each with the few contexts that moved it
    saw_only_constant_actions: bool = False
    has_own_code: bool = False  # its imagined latents can't be held against its encodings


def _parts(rule: Rule, space: str, groups: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The metric suffixes that a rule looks at, each with the name of its part."""
    if space in rule.spaces and (rule.per_group or (rule.per_part and space == "states")):
        yield from ((f"_{group}", group) for group in groups)
    if rule.per_group:
        yield from [("", "state")] * (space in rule.spaces and not groups)
        return
    if space in rule.spaces:
        yield "", "whole state" if space == "states" else space
    yield from ((f"_{other}", other) for other in ("latents", "frames") if other in rule.spaces)


def _fields(rule: Rule, estimates: Estimates) -> list[tuple[str, str]]:
    groups = (each.group for each in estimates if isinstance(each, Column) and not each.output)
    return [(f"_{group}", group) for group in dict.fromkeys(groups) if group and f"{rule.metric}_{group}" in estimates]


def _without_flags(estimates: Estimates) -> dict[str, str]:
    """For each whole-state metric that counts flags, its twin that doesn't."""
    return {each.metric.id: each for each in estimates if each.group == WITHOUT_FLAGS}


def _unflagged(estimates: Estimates) -> Estimates:
    return {**estimates, **{name: estimates[twin] for name, twin in _without_flags(estimates).items()}}


def _true_future_ranking(rule: Rule, estimates: Estimates) -> float | None:
    is_clear = lies(estimates, "true_future_ranking", below=POOR_RANKING, above=POOR_RANKING)
    return estimates["true_future_ranking"].estimate if rule.finding == "poor_ranking" and is_clear else None


def findings_of(estimates: Estimates, subject: JudgedModel) -> list[Finding]:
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
                found = Finding(rule, twins.get(metric, metric), part, estimates[metric].estimate)
                findings.append(found._replace(true_future_ranking=_true_future_ranking(rule, estimates)))
    return findings


def doubts(estimates: Estimates, subject: JudgedModel) -> list[Finding]:
    """The findings for which any part of an interval lies past the threshold."""
    # With its ends swapped, "the whole interval" in each rule reads "any of it".
    swapped = {name: found._replace(lower=found.upper, upper=found.lower) for name, found in estimates.items()}
    return findings_of(swapped, subject)


def tested_questions(estimates: Estimates, space: str) -> set[str]:
    """The questions for which some rule had enough contexts to be raised."""
    estimates = _unflagged(estimates)
    return {rule.question for rule in RULES if space in rule.spaces and lies(estimates, rule.metric, below=math.inf)}

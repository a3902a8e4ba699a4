"""A verdict on each question. Open-loop metrics describe a model; only closed loop says that it controls."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from wamprobe_gym.core.run_summary import Verdict
from wamprobe_gym.evaluators.control import NO_LEAD
from wamprobe_gym.evaluators.findings import QUESTION_OF, Finding, Subject, doubts, tested_questions
from wamprobe_gym.evaluators.metric import CORRECT, MATTERS, USEFUL
from wamprobe_gym.evaluators.probed import passes_when_probed
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS, Estimates, lies
from wamprobe_gym.evaluators.statistics import Estimate

ENOUGH = 0.7
"""The share of the oracle's lead that a model keeps if it controls."""
_NEAR_CHANCE, _MOST_NAMED = 0.6, 6
CANT_TELL = "This task or planner can't tell: in these episodes"
_PAIRWISE = "candidate_ranking_pairwise_accuracy"


class Answer(NamedTuple):
    verdict: Verdict
    reason: str = ""


def as_share(found: Estimate) -> str:
    estimate, lower, upper = (f"{round(value, 2) + 0.0:.0%}" for value in found[:3])
    return estimate if lower == upper or math.isnan(found.lower) else f"{estimate} ({lower} to {upper})"


def _named(parts: Sequence[str]) -> str:
    return ", ".join(parts[:_MOST_NAMED]) + f" and {len(parts) - _MOST_NAMED} more" * (len(parts) > _MOST_NAMED)


def _gaps(question: str, estimates: Estimates, subject: Subject) -> str:
    """What the run could not try."""
    never, seldom = (
        [name for name, count in subject.untested.items() if bool(count) == some] for some in (False, True)
    )
    gaps = [f"These were not tested, since no action moved them in any context: {_named(never)}."] * bool(never)
    gaps += [f"These were not tested, since under {MIN_CONTEXTS} contexts moved them: {_named(seldom)}."] * bool(seldom)
    if subject.saw_only_constant_actions and question == CORRECT:
        gaps.append("Changes of course were not tested, since each branch holds one action throughout.")
    if subject.has_own_code and (question == CORRECT or not lies(estimates, _PAIRWISE, above=0.5)):
        gaps.append("Its imagined latents are in another code than its encodings, so only its heads were judged.")
    return " ".join(gaps)


def _by_findings(question: str, estimates: Estimates, findings: Sequence[Finding], subject: Subject) -> Answer:
    if any(QUESTION_OF[each.finding] == question for each in findings):
        return Answer("fails")
    if open_ := dict.fromkeys(e.metric for e in doubts(estimates, subject) if QUESTION_OF[e.finding] == question):
        return Answer(
            "inconclusive", f"The interval spans a threshold for {', '.join(open_)}. More contexts may settle it."
        )
    gaps = _gaps(question, estimates, subject)
    if question not in tested_questions(estimates, subject.space):
        return Answer("not tested", gaps)
    if gaps:
        return Answer("partly tested", gaps)
    is_whole = question != CORRECT or subject.space == "states" or passes_when_probed(estimates, subject)
    return Answer("no fault found" if is_whole else "partly tested")


def _by_ranking(estimates: Estimates) -> Answer:
    found = estimates.get(_PAIRWISE)
    if found is None or found.contexts < MIN_CONTEXTS:
        return Answer("not tested")
    orders = f"It orders {as_share(found)} of pairs of actions right"
    if found.lower > 0.5:
        return Answer("partly tested", f"{orders}, which beats chance. Only closed loop can say whether it controls.")
    if found.upper < _NEAR_CHANCE:
        return Answer("fails", f"{orders}, which is no better than chance.")
    return Answer("inconclusive", f"{orders}: {_PAIRWISE} may be chance. More contexts may settle it.")


def open_loop_answers(estimates: Estimates, findings: Sequence[Finding], subject: Subject) -> dict[str, Answer]:
    answers = {question: _by_findings(question, estimates, findings, subject) for question in (MATTERS, CORRECT)}
    return answers | {USEFUL: _by_ranking(estimates)}


def closed_loop_answer(estimates: Estimates, skipped_because: Collection[str]) -> Answer | None:
    """By success, or by return where that has no test. None without the controls to judge by."""
    success = estimates.get("closed_loop_success")
    outcome = "success" if "success_lead_kept" in estimates else "return"
    if (found := estimates.get(metric := f"{outcome}_lead_kept")) is None:
        metrics = "closed_loop_success or in " * (success is not None) + "closed_loop_return"
        reason = f"{CANT_TELL} {NO_LEAD}, in {metrics}. More steps or a stronger planner may give it one."
        if (gap := estimates.get("planning_gap")) is not None and gap.lower > 0:
            reason += f" Even so, the model's return is below the oracle's, by {gap.estimate:.3g}."
        return Answer("inconclusive", reason) if NO_LEAD in skipped_because else None
    keeps = f"keeps {as_share(found)} of the oracle's lead in {outcome} over the best blind control"
    if math.isnan(found.lower):
        return Answer("inconclusive", f"It {keeps}, but its episodes are all the same trial.")
    if found.upper < ENOUGH:
        return Answer("fails", f"It {keeps}, which is short of {ENOUGH:.0%}.")
    if success is not None and outcome == "return":
        # A good return with no lead in success is no sign that the task gets done.
        return Answer(
            "inconclusive", f"{CANT_TELL} the oracle shows no lead in closed_loop_success. The model {keeps}."
        )
    if not found.lower >= ENOUGH:
        return Answer(
            "inconclusive",
            f"It {keeps}, so {metric} may lie on either side of {ENOUGH:.0%}. More episodes may settle it.",
        )
    if success is not None and success.estimate < ENOUGH:
        seldom = f"But it succeeds in only {success.estimate:.0%} of the episodes"
        return Answer("no fault found", f"It {keeps}. {seldom}, since the planner or the task limits the oracle too.")
    return Answer("no fault found", f"It controls: it {keeps}.")

"""A verdict on each question. Open-loop metrics describe a model; only closed loop says that it controls."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from wamprobe_gym.evaluators.findings import QUESTION_OF, JudgedModel, doubts, tested_questions
from wamprobe_gym.evaluators.metric import CORRECT, MATTERS, USEFUL
from wamprobe_gym.evaluators.probed import passes_when_probed
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS, Estimates, lies
from wamprobe_gym.records.parts import Fact, fact
from wamprobe_gym.records.run import Yardstick
from wamprobe_gym.records.summary import Verdict

ENOUGH = 0.7
"""The share of the yardstick's lead that a model keeps if it controls."""
NEARLY_ALL = 0.85
"""An oracle that succeeds less often, or keeps less of the best known lead, is held back by its planner."""
_NEAR_CHANCE = 0.6
PAIRWISE = "candidate_ranking_pairwise_accuracy"


class Answer(NamedTuple):
    verdict: Verdict
    grounds: Sequence[Fact] = ()  # where no finding explains it
    is_undecidable: bool = False  # on this task, under this planner


def _gaps(question: str, estimates: Estimates, subject: JudgedModel) -> Iterator[Fact]:
    """What the run could not try."""
    if never := [name for name, count in subject.untested.items() if not count]:
        yield fact("never moved", parts=never)
    if seldom := [name for name, count in subject.untested.items() if count]:
        yield fact("seldom moved", parts=seldom)
    if subject.saw_only_constant_actions and question == CORRECT:
        yield fact("constant actions")
    if subject.has_own_code and (question == CORRECT or not lies(estimates, PAIRWISE, above=0.5)):
        yield fact("own code")


def _by_findings(question: str, estimates: Estimates, raised: Collection[str], subject: JudgedModel) -> Answer:
    if any(QUESTION_OF[each] == question for each in raised):
        return Answer("fails")
    if open_ := dict.fromkeys(each.metric for each in doubts(estimates, subject) if each.rule.question == question):
        return Answer("inconclusive", [fact("spans a threshold", metrics=list(open_))])
    gaps = list(_gaps(question, estimates, subject))
    if question not in tested_questions(estimates, subject.space):
        return Answer("not tested", gaps)
    if gaps:
        return Answer("partly tested", gaps)
    is_whole = question != CORRECT or subject.space == "states" or passes_when_probed(estimates, subject)
    return Answer("no fault found" if is_whole else "partly tested")


def _by_ranking(estimates: Estimates) -> Answer:
    found = estimates.get(PAIRWISE)
    if found is None or found.contexts < MIN_CONTEXTS:
        return Answer("not tested")
    if found.lower > 0.5:
        return Answer("partly tested", [fact("beats chance", share=found)])
    if found.upper < _NEAR_CHANCE:
        return Answer("fails", [fact("is chance", share=found)])
    return Answer("inconclusive", [fact("may be chance", share=found)])


def open_loop_answers(estimates: Estimates, raised: Collection[str], subject: JudgedModel) -> dict[str, Answer]:
    """`raised` names the model's findings."""
    answers = {question: _by_findings(question, estimates, raised, subject) for question in (MATTERS, CORRECT)}
    return answers | {USEFUL: _by_ranking(estimates)}


def _without_a_lead(estimates: Estimates) -> Answer:
    grounds = [fact("no lead in success or return" if "closed_loop_success" in estimates else "no lead in return")]
    if (gap := estimates.get("planning_gap")) is not None and gap.lower > 0:
        grounds.append(fact("below the oracle", gap=gap.estimate))
    return Answer("inconclusive", grounds, is_undecidable=True)


def _limited_by_the_planner(estimates: Estimates) -> Fact | None:
    """If the oracle falls short under this planner too, and the model is not clearly worse than the oracle."""
    ceiling, of_oracle = estimates.get("planner_lead_kept"), estimates.get("oracle_lead_kept")
    if ceiling is None or ceiling.estimate >= NEARLY_ALL or (of_oracle is not None and of_oracle.upper < ENOUGH):
        return None
    return fact("planner is the limit", share=ceiling)


def closed_loop_answer(
    estimates: Estimates, *, held_to_controls: bool, yardstick: Yardstick | None = None
) -> Answer | None:
    """By success, or by return where that has no test. None without the controls to judge by."""
    success, best = estimates.get("closed_loop_success"), yardstick or Yardstick()
    outcome = "success" if "success_lead_kept" in estimates else "return"
    if (found := estimates.get(f"{outcome}_lead_kept")) is None:
        return _without_a_lead(estimates) if held_to_controls else None
    of_oracle = [fact("of the oracle", share=estimates[each]) for each in {"oracle_lead_kept"} & estimates.keys()]
    said = [fact("threshold", figure=best.figure)] * (best.name == "threshold") + of_oracle

    def answer(verdict: Verdict, name: str, *more: Fact, **values: float) -> Answer:
        return Answer(verdict, [fact(name, share=found, outcome=outcome, whose=best.name, **values), *said, *more])

    if math.isnan(found.lower):
        return answer("inconclusive", "one trial")
    if not found.lower >= ENOUGH and (limit := _limited_by_the_planner(estimates)):
        return answer("inconclusive", "keeps", limit)._replace(is_undecidable=True)
    if found.upper < ENOUGH and best.planner_is_untested:
        return answer("inconclusive", "falls short", fact("planner is untested"))._replace(is_undecidable=True)
    if found.upper < ENOUGH:
        return answer("fails", "falls short")
    if success is not None and outcome == "return":
        # A good return with no lead in success is no sign that the task gets done.
        return answer("inconclusive", "no lead in success")._replace(is_undecidable=True)
    if not found.lower >= ENOUGH:
        return answer("inconclusive", "may fall short")
    if success is not None and success.estimate < ENOUGH:
        return answer("no fault found", "seldom succeeds", success=success.estimate)
    return answer("no fault found", "controls")

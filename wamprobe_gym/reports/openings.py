"""The sentences that the reports of some studies open with."""

from itertools import product

from wamprobe_gym.evaluators.metric import ORACLE
from wamprobe_gym.records.closed_loop import LiberoSuiteRecord
from wamprobe_gym.records.mending import MendingRecord
from wamprobe_gym.records.parts import Interval
from wamprobe_gym.records.policies import Agreement, PoliciesRecord
from wamprobe_gym.records.ranking import RankingRecord
from wamprobe_gym.records.robustness import RobustnessRecord, VariationChange
from wamprobe_gym.reports.content import ReportContent
from wamprobe_gym.reports.mending_sentences import mending_opening
from wamprobe_gym.reports.numbers import rough, some_of, with_interval

_CONTROL = {"closed_loop_success": "success", "closed_loop_return": "return"}


def _stated(entry: Agreement | Interval | VariationChange) -> str:
    estimate, interval = with_interval(entry.estimate, entry.lower, entry.upper)
    return f"{estimate} ({interval})" if interval else estimate


def of_the_best(content: ReportContent) -> str:
    for metric, says in (("closed_loop_success", "a success rate"), ("closed_loop_return", "a return")):
        entries = [e for name in content.own_models if (e := content.intervals.get((name, metric)))]
        if entries := [each for each in entries if each.estimate is not None]:
            best = max(entries, key=lambda each: each.estimate or 0.0)
            most = f", the highest of {len(entries)}" if len(entries) > 1 else ""
            return f"{best.model_id} has {says} of {_stated(best)}{most}."
    return ""


def _of_ranking(study: RankingRecord) -> str:
    winner, *rivals = (each.model_id for each in study.standings if each.leader)
    return f"The winner is {winner}." + (f" The race can't tell it from {some_of(rivals)}." if rivals else "")


def _of_robustness(study: RobustnessRecord) -> str:
    changes = {(each.variation, each.metric): each for each in study.changes}
    of_control = (changes.get(key) for key in product(study.variations, _CONTROL))
    if (worst := next((each for each in of_control if each and (each.upper or 0.0) < 0), None)) is None:
        if any(each.metric == "closed_loop_success" and each.unchanged == 0 for each in study.changes):
            return "The model never succeeds on the unchanged env, so it has no control for a variation to hurt."
        return "No variation was seen to hurt control."
    sentences = [
        f"Of those that clearly hurt control, {worst.variation} hurts most: {_CONTROL[worst.metric]} goes from "
        f"{rough(worst.unchanged)} to {rough(worst.varied)}, a change of {_stated(worst)}."
    ]
    if by_oracle := changes.get((worst.variation, f"{worst.metric}_{ORACLE}")):
        sentences.append(f"The oracle's changes by {rough(by_oracle.estimate)}.")
    sentences.append(
        "The order depends on how far each factor was changed, and no interval is corrected for their number."
    )
    return " ".join(sentences)


def _of_policies(study: PoliciesRecord, policies: int) -> str:
    found = [each for each in study.agreement if each.measure == "spearman" and each.estimate is not None]
    if not found:
        return "The model's ranking of these policies can't be set against the true one."
    return (
        f"The model's ranking of {policies} policies by {found[0].outcome} has a correlation of "
        f"{_stated(found[0])} with the true one, where 1 is the same order."
    )


def study_opening(content: ReportContent) -> str:
    """Empty for a study whose report opens with its verdicts."""
    match study := content.study:
        case RankingRecord():
            return _of_ranking(study)
        case RobustnessRecord():
            return _of_robustness(study)
        case PoliciesRecord():
            return _of_policies(study, len(content.models))
        case MendingRecord():
            return mending_opening(study, content.intervals[study.model_id, f"closed_loop_{study.outcome}"])
        case LiberoSuiteRecord():
            return f"{of_the_best(content)} This follows the protocol of {content.run.settings['protocol']}."
    return ""

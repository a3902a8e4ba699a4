"""What a report opens with: does it control, what is the likeliest cause if not, and what to try."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple, get_args

from wamprobe_gym.core.run_summary import Agreement, CauseName, Example, Interval
from wamprobe_gym.evaluators.advice import ADVICE
from wamprobe_gym.evaluators.findings import QUESTION_OF
from wamprobe_gym.evaluators.metric import CORRECT, MATTERS, USEFUL
from wamprobe_gym.evaluators.verdicts import CANT_TELL
from wamprobe_gym.reports.content import ReportContent
from wamprobe_gym.reports.findings import ANSWERS, ModelFindings
from wamprobe_gym.reports.numbers import with_interval

_CONTROLS, _CAUSE, _FAULT, _TRY = "Does it control?", "Likeliest cause", "Main fault", "What to try"
_NOT_TESTED = "Not tested"
_MOODS = {"Yes": "good", "No": "bad", "Unlikely": "bad", "Inconclusive": "unsure"}
_GROUPS = {
    "Yes": ("controls", "control"),
    "No": ("doesn't control", "don't control"),
    "Unlikely": ("ranks actions no better than chance", "rank actions no better than chance"),
    "Inconclusive": ("may or may not control", "may or may not control"),
    _NOT_TESTED: ("wasn't held against the oracle", "weren't held against the oracle"),
}
_MOST_NAMED = 3


class Line(NamedTuple):
    question: str
    word: str  # the answer in short, if it has such a form
    text: str
    mood: str = "plain"


class Card(NamedTuple):
    model_id: str
    controls: Line
    cause: Line
    advice: Line
    example: Example | None

    @property
    def lines(self) -> list[Line]:
        return [self.controls, self.cause, self.advice]

    @property
    def fault(self) -> str:
        return self.cause.word * (self.cause.word in (*ADVICE, *get_args(CauseName)))


def _has_share_of_lead(content: ReportContent, model: ModelFindings) -> bool:
    return any((model.model_id, f"{outcome}_lead_kept") in content.intervals for outcome in ("success", "return"))


def _controls(content: ReportContent, model: ModelFindings) -> Line:
    verdict = model.verdicts[USEFUL]
    reason = content.summary.reasons.get(model.model_id, {}).get(USEFUL, "")
    if _has_share_of_lead(content, model) or reason.startswith(CANT_TELL):
        word = ANSWERS.get(verdict, _NOT_TESTED)
    else:
        word = "Unlikely" if verdict == "fails" else _NOT_TESTED
    fallback = "It wasn't held against the oracle." if content.steers else "Only closed loop can say."
    return Line(_CONTROLS, word, reason or fallback, _MOODS.get(word, "plain"))


def _main_fault(model: ModelFindings) -> Line:
    if not model.leading:
        asked = [model.verdicts[question] for question in (MATTERS, CORRECT)]
        if set(asked) == {"not tested"}:
            return Line(_FAULT, _NOT_TESTED, "Its predictions were judged on too few contexts, or on none.")
        unsure = next((model.reasons[question] for question in (MATTERS, CORRECT) if question in model.reasons), "")
        partly = "Some of the checks on its predictions couldn't be made." * (set(asked) != {"no fault found"})
        return Line(_FAULT, "None found", unsure or partly or "No rule fired on these contexts.")
    name = model.leading[0][0]
    sentence = next(text for each, text in model.findings if each == name)
    return Line(_FAULT, name, sentence.removeprefix(f"{QUESTION_OF.get(name)} No. "), "unsure")


def _cause_and_advice(content: ReportContent, model: ModelFindings, verdict: Line) -> tuple[Line, str]:
    run, fault, controls = content.run, _main_fault(model), verdict.word
    mend = ADVICE[fault.word].text if fault.word in ADVICE else ""
    if remedy := run.remedies.get(model.model_id):
        word, mood = (remedy.cause, "bad") if remedy.confirmed else (f"Perhaps {remedy.cause}", "unsure")
        also = f" Its main finding in open loop is {fault.word}." * bool(mend)
        return Line(_CAUSE, word, remedy.evidence + also, mood), remedy.advice
    if any(each.model_id == model.model_id for each in run.causes):
        in_profile = f"Start with its main finding, {fault.word}. {mend}"
        advice = in_profile if mend else "Look at the changes that help most, below, and diagnose it on more episodes."
        return Line(_CAUSE, "No single one", run.conclusions[model.model_id], "unsure"), advice
    if controls == "Yes":
        return (
            fault,
            "Nothing is needed for control here."
            + f" For better predictions, {mend[:1].lower()}{mend[1:]}" * bool(mend),
        )
    if controls == "Inconclusive":
        is_close = not verdict.text.startswith(CANT_TELL)
        return fault, "Play more episodes" + ("." if is_close else ", or longer ones, or use a stronger planner.")
    if run.kind == "diagnosis":
        return fault, mend or "Only a model that predicts futures can be diagnosed further."
    if content.steers and content.summary.profile is None:
        fault = Line(_CAUSE, "Not looked for", "Closed loop alone doesn't say why.")
    why = "why it fails" if controls in ("No", "Unlikely") else "whether it controls"
    return fault, f"{mend} Run diagnose to learn {why}.".strip()


def _example(content: ReportContent, model: ModelFindings, cause: str) -> Example | None:
    """Its worst choice where its values are at fault, and else its worst prediction."""
    kinds = ("choice", "worst") if cause.endswith("value") or QUESTION_OF.get(cause) == USEFUL else ("worst", "choice")
    own: dict[str, Example] = {
        each.kind: each for each in content.open_loop.examples if each.model_id == model.model_id
    }
    return next((own[kind] for kind in kinds if kind in own), None)


def _card(content: ReportContent, model: ModelFindings) -> Card:
    controls = _controls(content, model)
    cause, advice = _cause_and_advice(content, model, controls)
    return Card(model.model_id, controls, cause, Line(_TRY, "", advice.strip()), _example(content, model, cause.word))


def _stated(entry: Agreement | Interval) -> str:
    estimate, interval = with_interval(entry.estimate, entry.lower, entry.upper)
    return f"{estimate} ({interval})" if interval else estimate


def _counted(names: list[str], one: str, several: str) -> str:
    who = " and ".join(filter(None, (", ".join(names[:-1]), names[-1]))) if len(names) <= _MOST_NAMED else len(names)
    return f"{who} {one if len(names) == 1 else several}"


class Answers:
    def __init__(self, content: ReportContent) -> None:
        self._content, judged = content, {model.model_id: model for model in content.findings}
        self.cards = [_card(content, judged[name]) for name in content.own_models if name in judged]

    @cached_property
    def _faults(self) -> Counter[str]:
        failing = [card for card in self.cards if card.controls.word != "Yes"]
        return Counter(card.fault for card in failing if card.fault)

    @cached_property
    def featured(self) -> Card | None:
        """The one that stands for most of the failures; or, of variations, the most harmful."""
        if self._content.run.kind == "robustness":
            return next(iter(self.cards[1:]), None)
        return max(self.cards, key=self._gravity, default=None)

    def _gravity(self, card: Card) -> tuple[bool, bool, int, float]:
        gap = self._content.intervals.get((card.model_id, "planning_gap"))
        word, company = card.controls.word, max(self._faults[card.fault], 1 if gap else 0)
        return word == "No", word != "Yes", company, (gap.estimate or 0.0) if gap else 0.0

    def _of_several(self) -> str:
        content, count = self._content, len(self.cards)
        whose = "baselines" if all(model.baseline for model in content.run.models) else "models"
        if content.steers:
            groups = {word: [card.model_id for card in self.cards if card.controls.word == word] for word in _GROUPS}
            parts = [_counted(names, *_GROUPS[word]) for word, names in groups.items() if names]
        else:
            faulty = [card.model_id for card in self.cards if card.fault]
            parts = [_counted(faulty, "has a finding", "have findings") if faulty else "none has a finding"]
        sentence = f"Of {count} {whose}, {'; '.join(parts)}."
        for fault, times in self._faults.most_common(1):
            kind = "cause" if fault in get_args(CauseName) else "main fault"
            sentence += f" The commonest {kind} is {fault}, for {times} of them." * (times > 1)
        for metric in content.ordered_by[:1]:
            sentence += f" By {content.title_of(metric).lower()}, {self.cards[0].model_id} comes first."
        return sentence

    def _of_policies(self) -> str:
        found = [
            each for each in self._content.run.agreement if each.measure == "spearman" and each.estimate is not None
        ]
        if not found:
            return "The model's ranking of these policies can't be set against the true one."
        return (
            f"The model's ranking of {len(self._content.models)} policies by {found[0].outcome} has a correlation of "
            f"{_stated(found[0])} with the true one, where 1 is the same order."
        )

    def _of_the_best(self) -> str:
        content = self._content
        for metric, says in (("closed_loop_success", "a success rate"), ("closed_loop_return", "a return")):
            entries = [e for name in content.own_models if (e := content.intervals.get((name, metric)))]
            if entries := [each for each in entries if each.estimate is not None]:
                best = max(entries, key=lambda each: each.estimate or 0.0)
                most = f", the highest of {len(entries)}" * (len(entries) > 1)
                return f"{best.model_id} has {says} of {_stated(best)}{most}."
        return ""

    @cached_property
    def opening(self) -> str:
        """The whole run in a sentence or two. One model needs none."""
        run = self._content.run
        if run.kind in ("ranking", "robustness"):
            return run.notes[0]
        if run.kind == "policies":
            return self._of_policies()
        if not self.cards:
            return " ".join(filter(None, [self._of_the_best(), *run.notes[: run.kind == "libero_suite"]]))
        return self._of_several() if len(self.cards) > 1 else ""

    @property
    def caveats(self) -> list[str]:
        return [note for note in self._content.summary.notes if note not in self.opening]

    def alike(self) -> dict[tuple[str, str], list[str]]:
        """The models that share an answer and a cause, or a main fault."""
        found: dict[tuple[str, str], list[str]] = {}
        for card in self.cards:
            found.setdefault((card.controls.word, card.cause.word), []).append(card.model_id)
        return found

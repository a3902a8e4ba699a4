"""What a report opens with: does it control, what is the likeliest cause if not, and what to try."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, get_args

from wamprobe_gym.evaluators.findings import QUESTION_OF
from wamprobe_gym.evaluators.metric import CORRECT, MATTERS, USEFUL
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS
from wamprobe_gym.records.diagnosis import CauseName, DiagnosisRecord
from wamprobe_gym.records.mending import MendingRecord
from wamprobe_gym.records.profile import Example
from wamprobe_gym.reports.advice import ADVICE
from wamprobe_gym.reports.agent_sentences import on_the_agent
from wamprobe_gym.reports.content import ReportContent
from wamprobe_gym.reports.findings import ANSWERS, ModelFindings
from wamprobe_gym.reports.mending_sentences import cause_word
from wamprobe_gym.reports.openings import of_the_best, study_opening

_CONTROLS, _CAUSE, _FAULT, _TRY = "Does it control?", "Likeliest cause", "Main fault", "What to try"
_NOT_TESTED, TESTED_CAUSE = "Not tested", "Cause"
_MOODS = {"Yes": "good", "No": "bad", "Unlikely": "bad", "Inconclusive": "unsure"}
_GROUPS = {
    "Yes": ("controls", "control"),
    "No": ("doesn't control", "don't control"),
    "Unlikely": ("ranks actions no better than chance", "rank actions no better than chance"),
    "Inconclusive": ("may or may not control", "may or may not control"),
    _NOT_TESTED: ("wasn't held against the oracle", "weren't held against the oracle"),
}
_WITHOUT_A_FAULT = {
    frozenset(["no fault found"]): "No fault was found in the predictions of {}.",
    frozenset(["not tested"]): "The predictions of {} were not tested.",
}
_STILL_OPEN = "No fault was found in the predictions of {}, but some checks are still open."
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
    of_the_agent: Sequence[Line] = ()

    @property
    def lines(self) -> list[Line]:
        return [self.controls, *self.of_the_agent, self.cause, self.advice]

    @property
    def fault(self) -> str:
        return self.cause.word * (self.cause.word in (*ADVICE, *get_args(CauseName)))


def _has_share_of_lead(content: ReportContent, model: ModelFindings) -> bool:
    return any((model.model_id, f"{outcome}_lead_kept") in content.intervals for outcome in ("success", "return"))


def _controls(content: ReportContent, model: ModelFindings) -> Line:
    verdict = model.verdicts[USEFUL]
    reason = content.summary.reasons.get(model.model_id, {}).get(USEFUL, "")
    if _has_share_of_lead(content, model) or model.model_id in content.summary.undecidable:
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
    return Line(_FAULT, name, model.statements[name], "unsure")


def _cause_and_advice(content: ReportContent, model: ModelFindings, verdict: Line) -> tuple[Line, str]:
    diagnosis, fault, controls = content.diagnosis, _main_fault(model), verdict.word
    mend = ADVICE[fault.word].text if fault.word in ADVICE else ""
    if isinstance(study := content.study, MendingRecord):
        return Line(
            TESTED_CAUSE, cause_word(study), study.conclusion, "bad" if study.causes else "unsure"
        ), study.advice
    if remedy := diagnosis.remedies.get(model.model_id):
        word, mood = (remedy.cause, "bad") if remedy.confirmed else (f"Perhaps {remedy.cause}", "unsure")
        also = f" Its main finding in open loop is {fault.word}." * bool(mend)
        return Line(_CAUSE, word, remedy.evidence + also, mood), remedy.advice
    if any((each.model_id, each.ending) == (model.model_id, "planner is the limit") for each in diagnosis.searches):
        advice = "Give it a stronger planner, and diagnose it again."
        return Line(_CAUSE, "The planner", diagnosis.conclusions[model.model_id], "unsure"), advice
    if any(each.model_id == model.model_id for each in diagnosis.causes):
        in_profile = f"Start with its main finding, {fault.word}. {mend}"
        advice = in_profile if mend else "Look at the changes that help most, below, and diagnose it on more episodes."
        return Line(_CAUSE, "No single one", diagnosis.conclusions[model.model_id], "unsure"), advice
    if controls == "Yes":
        return (
            fault,
            "Nothing is needed for control here."
            + f" For better predictions, {mend[:1].lower()}{mend[1:]}" * bool(mend),
        )
    if controls == "Inconclusive":
        if (
            content.intervals.get((model.model_id, "planner_lead_kept"))
            and model.model_id in content.summary.undecidable
        ):
            return fault, "Give it a stronger planner, and diagnose it again."
        is_close = model.model_id not in content.summary.undecidable
        return fault, "Play more episodes" + ("." if is_close else ", or longer ones, or use a stronger planner.")
    if isinstance(content.study, DiagnosisRecord):
        return fault, mend or "Only a model that predicts futures can be diagnosed further."
    if content.steers and content.summary.profile is None:
        fault = Line(_CAUSE, "Not looked for", "Closed loop alone doesn't say why.")
    why = "why it fails" if controls in ("No", "Unlikely") else "whether it controls"
    return fault, f"{mend} Run diagnose to learn {why}.".strip()


def _example(content: ReportContent, model: ModelFindings, cause: str) -> Example | None:
    """Its worst choice where its values are at fault, and else its worst prediction."""
    remedy = content.diagnosis.remedies.get(model.model_id)
    blames_values = remedy.cause == "value" if remedy else QUESTION_OF.get(cause) == USEFUL
    kinds = ("choice", "worst") if blames_values else ("worst", "choice")
    own: dict[str, Example] = {
        each.kind: each for each in content.open_loop.examples if each.model_id == model.model_id
    }
    return next((own[kind] for kind in kinds if kind in own), None)


def _card(content: ReportContent, model: ModelFindings) -> Card:
    controls = _controls(content, model)
    cause, advice = _cause_and_advice(content, model, controls)
    example, more = (
        _example(content, model, cause.word),
        [Line(*each) for each in on_the_agent(content.summary, model.model_id)],
    )
    return Card(model.model_id, controls, cause, Line(_TRY, "", advice.strip()), example, more)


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
        if not self._content.study.ROWS_ARE_MODELS:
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
            none = (
                "none has a finding"
                if content.summary.contexts >= MIN_CONTEXTS
                else "none was judged on so few contexts"
            )
            parts = [_counted(faulty, "has a finding", "have findings") if faulty else none]
        sentence = f"Of {count} {whose}, {'; '.join(parts)}."
        for fault, times in self._faults.most_common(1):
            kind = "cause" if fault in get_args(CauseName) else "main fault"
            sentence += f" The commonest {kind} is {fault}, for {times} of them." * (times > 1)
        for metric in content.ordered_by[:1]:
            sentence += f" By {content.title_of(metric).lower()}, {self.cards[0].model_id} comes first."
        return sentence

    @cached_property
    def opening(self) -> str:
        """The whole run in a sentence or two. A report on one model needs none, since it opens with its card."""
        if sentence := study_opening(self._content):
            return sentence
        if (stop := self._content.run.stop) is not None:
            why = "The time was up" if stop.is_out_of_time else "It was interrupted"
            return f"{why} at the stage “{stop.stage}”, so this is what was known by then. Call it again to go on."
        if not self.cards:
            return of_the_best(self._content)
        return self._of_several() if len(self.cards) > 1 else ""

    @property
    def in_brief(self) -> str:
        """What a printed result opens with."""
        if self.opening or not self.cards:
            return self.opening
        (card,), content = self.cards, self._content
        sentences = []
        if content.steers or card.controls.word != _NOT_TESTED:
            sentences.append(f"{card.model_id} {_GROUPS[card.controls.word][0]}.")
        if card.model_id in content.diagnosis.remedies:
            sentences.append(f"{_CAUSE}: {card.cause.word.lower()}.")
        elif card.fault:
            sentences.append(f"The main fault of {card.model_id} is {card.fault}.")
        elif not content.steers:
            asked = {content.summary.verdicts[card.model_id][question] for question in (MATTERS, CORRECT)}
            sentences.append(_WITHOUT_A_FAULT.get(frozenset(asked), _STILL_OPEN).format(card.model_id))
        return " ".join(sentences)

    def alike(self) -> dict[tuple[str, str], list[str]]:
        """The models that share an answer and a cause, or a main fault."""
        found: dict[tuple[str, str], list[str]] = {}
        for card in self.cards:
            found.setdefault((card.controls.word, card.cause.word), []).append(card.model_id)
        return found

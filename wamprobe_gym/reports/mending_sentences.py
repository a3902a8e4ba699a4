"""What came of mending a model, in words and as a table."""

from typing import Any

from wamprobe_gym.records.diagnosis import Cause
from wamprobe_gym.records.mending import Fit, MendingRecord, RemedyGain, Round
from wamprobe_gym.records.parts import Interval, Number, OutcomeName
from wamprobe_gym.records.run import RunRecord
from wamprobe_gym.reports.numbers import as_share, counted, percent, rough, with_interval
from wamprobe_gym.reports.tables import Cell, Table

_PARTS = {"state": "the state", "frames": "its frames", "latents": "its latents", "rewards": "its rewards"}
_STOPPED = {
    "controls": "",
    "stalled": " It stopped, since two rounds in a row gained nothing.",
    "budget": " The budget ran out.",
    "failed": " Training failed after that.",
}
_CALL_AGAIN = "Call mend again, and it goes on from the last finished round."
_WORDS = {"data": "data", "capacity": "capacity", "training alone": "Too little training", "nothing to mend": "None"}


def _stated(outcome: str, estimate: Number, lower: Number = None, upper: Number = None) -> str:
    if estimate is None:
        return "undefined"
    if outcome == "success":
        return as_share(estimate, lower, upper)
    figure, interval = with_interval(estimate, lower, upper) if lower is not None else (rough(estimate), "")
    return figure + f" ({interval})" * bool(interval)


def round_line(entry: Round, name: OutcomeName) -> str:
    data = f"{entry.simulator_steps:,} simulator steps" if entry.round else "no new data"
    return f"Round {entry.round}, with {data}: {name} {_stated(name, entry.estimate, entry.lower, entry.upper)}."


def _gain(entry: RemedyGain) -> str:
    said = "+" * ((entry.gain or 0.0) > 0) + _stated(entry.outcome, entry.gain, entry.lower, entry.upper)
    return said.replace("%", " points", 1).replace("%", "")


def _part(fit: Fit) -> str:
    return _PARTS.get(fit.part, f"the {fit.part}")


def _where(fit: Fit) -> str:
    if fit.fall <= 0:
        return ""
    before, after = (percent(each or 0.0) for each in (fit.before, fit.after))
    fell = f" On that data, the error for {_part(fit)} fell from {before} to {after}"
    phase = f" Of the first model's error, {percent(fit.share_in_phase or 0.0)} lay in the phase {fit.phase!r}."
    return f"{fell} of the true change.{phase if fit.phase else ''}"


def _which_data(study: MendingRecord, random: RemedyGain) -> tuple[str, str]:
    """In short, and as a sentence."""
    said = f"As much random play gains {_gain(random)}"
    if study.beats_random_play:
        return "data from under its own control", f"{said}, which is clearly less."
    if study.beats_random_play is False:
        return "more varied data", f"{said}, which is clearly more."
    if (random.lower or 0.0) > 0 and (study.remedies[0].lower or 0.0) <= 0:
        return "more varied data", f"{said}."
    if (random.lower or 0.0) > 0:
        return "more data, of either kind", f"{said}, and these episodes can't tell the two apart."
    return "data from under its own control", f"{said}, and these episodes can't tell whether that is less."


def _detail_and_words(study: MendingRecord) -> tuple[str, str, str]:
    """With the conclusion, and the advice."""
    rows = {each.remedy: each for each in study.remedies}
    if study.finding == "nothing to mend" and len(study.rounds) == 1:
        return "", "The first model keeps nearly all of the lead, so no data was collected.", "Nothing is needed."
    if (own := rows.get("own control")) is None:
        return "", "No round was finished.", _CALL_AGAIN
    over = "training again with no new data" if "no new data" in rows else "the first model"
    data = f"{counted(own.transitions, 'transition')} from under its own control"
    gained = f"{data} gain {_gain(own)} in {own.outcome}, over {over}."
    use = f"Use the model of round {next(each.round for each in study.rounds if each.is_best)}, which is result.model."
    if study.finding == "data":
        detail, sentence = _which_data(study, rows["random play"])
        fit = next((each for each in study.fits if _where(each)), None)
        place = f", for {_part(fit)}" + f" in the phase {fit.phase!r}" * bool(fit.phase) if fit else ""
        advice = {
            "controls": f"{use} Keep such data in your training set.",
            "budget": f"{use} A larger budget may gain more.",
        }.get(study.stopping, f"{use} Diagnose it to learn what still holds it back.")
        if detail == "more varied data":
            advice = "Add random play to your training set. The best model of the rounds had none."
        return detail + place, f"{gained} {sentence}{_where(fit) if fit else ''}", advice
    if random := rows.get("random play"):
        gained += f" As much random play gains {_gain(random)}."
    if study.finding == "capacity":
        fit = study.fits[0]
        wrong = (
            f"It stays wrong on the very transitions that it was given: its error for {_part(fit)} is "
            f"{percent(fit.after or 0.0)} of the true change."
        )
        advice = (
            "Use a larger model or better features, or train it for longer. Check too that train learns from all of "
            "its new data."
        )
        return f"it can't fit {_part(fit)}", f"{wrong} {gained}", advice
    said, advice = {
        "training alone": ("Training again with no new data gains {again}.", "Train it for longer."),
        "unread": (
            "But train never looked into the experience that it was given.",
            "Train on extra.transitions() too.",
        ),
        "no controls": (
            "But train keeps state that can't be copied, so the controls couldn't be trained.",
            "Have train begin anew at each call.",
        ),
        "failed": ("Training failed before the controls were done, so no cause is named.", _CALL_AGAIN),
        "unproven": (
            "It now controls, but these episodes can't tell whether the data did that.",
            f"{use} More episodes may show why it is better.",
        ),
        "can't tell": (
            "These episodes can't tell whether it lacks data or capacity.",
            f"Give it {'a larger budget or ' * (study.stopping == 'budget')}more episodes, or run diagnose to look for "
            "another cause.",
        ),
    }[study.finding]
    return "", f"{gained} {said.format(again=_gain(rows.get('no new data', own)))}", advice


def cause_word(study: MendingRecord) -> str:
    return _WORDS.get(study.finding, "Can't tell")


def with_mending_in_words(record: RunRecord) -> RunRecord:
    if not isinstance(study := record.study, MendingRecord):
        return record
    (detail, conclusion, advice), causes = _detail_and_words(study), []
    if study.finding in ("data", "capacity"):
        own = next((each for each in study.remedies if (each.lower or 0.0) > 0), study.remedies[0])
        gap = study.gap if study.finding == "data" and (study.gap or 0.0) > 0 else None
        shares: dict[str, Any] = {
            name: gap and value and value / gap
            for name, value in (("recovered", own.gain), ("lower", own.lower), ("upper", own.upper))
        }
        said: dict[str, Any] = {"cause": study.finding, "detail": detail, "message": f"{conclusion} {advice}"}
        causes = [Cause(model_id=study.model_id, episodes=record.options["episodes"], **said, **shares)]
    worded = study.model_copy(update={"causes": causes, "conclusion": conclusion, "advice": advice})
    return record.model_copy(update={"study": worded})


def mending_opening(study: MendingRecord, after: Interval) -> str:
    best, before = next(each for each in study.rounds if each.is_best), _stated(study.outcome, study.before)
    cause = f" Cause: {study.finding}." * bool(study.causes)
    if len(study.rounds) == 1:
        return f"{study.model_id} has a {study.outcome} of {before}, and had no round of new data."
    if not best.round:
        return f"No round beat the first model, whose {study.outcome} is {before}.{_STOPPED[study.stopping]}{cause}"
    later = " Later rounds did no better." * (best is not study.rounds[-1])
    return (
        f"The {study.outcome} of {study.model_id} went from {before} to "
        f"{_stated(study.outcome, after.estimate, after.lower, after.upper)} on fresh starts, after "
        f"{best.simulator_steps:,} simulator steps.{later}{_STOPPED[study.stopping]}{cause}"
    )


def remedies_table(study: MendingRecord) -> Table:
    def cells(each: RemedyGain) -> list[Cell]:
        gain, _, interval = _gain(each).partition(" (")
        counts = (f"{count:,}" for count in (each.transitions, each.simulator_steps, each.trainings))
        return [
            Cell(each.remedy, "over the first model" * (each.remedy == "no new data")),
            Cell(_stated(each.outcome, each.estimate)),
            Cell(gain, interval.rstrip(")")),
            *map(Cell, counts),
        ]

    header = ["new data", study.outcome, "gain", "transitions", "simulator steps", "trainings"]
    return Table(
        "What each remedy gains over training with no new data",
        header,
        list(map(cells, study.remedies)),
    )

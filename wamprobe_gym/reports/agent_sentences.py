"""What is said of an agent beside its verdict: what search adds, and whether it does as it imagines."""

from wamprobe_gym.records.diagnosis import DiagnosisRecord
from wamprobe_gym.records.parts import Number
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.reports.numbers import apart, counted, percent, with_interval

SEARCH_ADDS, IMAGINED = "Does search help?", "Does it do as it imagines?"


def _stated(estimate: Number, lower: Number, upper: Number) -> str:
    middle, interval = with_interval(estimate, lower, upper)
    return f"{middle} ({interval})" if interval else middle


def on_search(summary: RunSummary, model_id: str) -> tuple[str, str] | None:
    """The answer in a word, and in a sentence."""
    if not (rows := [each for each in summary.run.controllers if each.model_id == model_id]):
        return None
    alone, searching = rows
    word = (
        "Yes"
        if (searching.gain_lower or 0.0) > 0
        else "It harms"
        if (searching.gain_upper or 0.0) < 0
        else "Not clearly"
    )
    returns = [_stated(each.estimate, each.lower, each.upper) for each in rows]
    text = f"Its return is {returns[0]} by the {alone.controller}, and {returns[1]} {searching.controller}."
    if alone.success is not None and searching.success is not None:
        text += f" They succeed in {percent(alone.success)} and {percent(searching.success)} of the episodes."
    return word, f"{text} Search adds {_stated(searching.gain, searching.gain_lower, searching.gain_upper)}."


def on_imagination(summary: RunSummary, model_id: str) -> tuple[str, str] | None:
    study = summary.run.study
    rows = study.imagined_returns if isinstance(study, DiagnosisRecord) else []
    if not (rows := [each for each in rows if each.model_id == model_id]):
        return None
    last = rows[-1]
    imagined, real = apart(last.imagined or 0.0, last.real or 0.0)
    text = f"Over {counted(last.step, 'step')} its actor earns {imagined} inside its model, and {real} in the env."
    if (parting := next((each for each in rows if each.is_apart), None)) is None:
        return "No clear gap", text
    return "No" if last.is_apart else "In the end", f"{text} The two part by step {parting.step}."


def on_the_agent(summary: RunSummary, model_id: str) -> list[tuple[str, str, str]]:
    """Questions, each with its answer in a word and in full."""
    answers = {SEARCH_ADDS: on_search(summary, model_id), IMAGINED: on_imagination(summary, model_id)}
    return [(question, *answer) for question, answer in answers.items() if answer]

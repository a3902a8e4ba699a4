"""A sheet to scores: settle its task, its names and its scale, and hold its summary against its episodes."""

import difflib
import re
from dataclasses import replace
from statistics import fmean
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.scorecard import names, numbers, partial
from wamprobe_gym.scorecard.episodes import Episodes
from wamprobe_gym.scorecard.records import Entry, Options, Reading, Score, Sheet, shown

_COUNTED = {names.AR: ("correct", "totalsize"), names.MANIP: ("numsuccess", "totalnumtasks")}
_SPELLINGS = [*names.TITLES, "accuracy", "success_rate", "mean_score", "mean_efficiency", "average"]
_UNKNOWN_LISTED = 50
_NO_REPEAT = re.compile("model|method|checkpoint|ckpt|epoch|variant|config|setting|split|^stat(istic)?s?$")


def interpret(sheet: Sheet, options: Options, reading: Reading) -> None:
    """Add the sheet's scores and notes to `reading`."""
    by_key: dict[str, list[Entry]] = {}
    for entry in sheet.entries:
        by_key.setdefault(names.key(entry.name), []).append(entry)
    episodes = Episodes(sheet)
    task = _task(sheet, options, set(by_key), episodes)
    _report_unknown([found[0] for name, found in by_key.items() if name not in names.KNOWN], reading)

    stated, rounding = _stated(sheet, task, options, reading)
    counts = {
        name: numbers.plain(by_key[name][0].value, by_key[name][0])
        for pair in _COUNTED.values()
        for name in pair
        if len(by_key.get(name, ())) == 1
    }
    scores = _from_counts(counts, sheet.source)
    # Each task numbers its episodes from 1, and the aggregator keeps one episode for each number.
    tasks = partial.manipulation_tasks(sheet, by_key, reading.notes)
    collided = tasks > 1 and 0 < len(episodes.rows) < (counts.get("totalnumtasks") or 0)
    if collided:
        reading.notes.append(
            f"{sheet.source}: its tasks share episode keys, so the details keep only {len(episodes.rows)} of "
            f"{counts['totalnumtasks']:g} episodes, and were not used."
        )
    elif episodes.has_outcomes():
        task = task or next((name for name, own in names.TASKS.items() if set(own) & set(stated)), None)
        if task is None:
            raise WamprobeError(
                f"{sheet.source}: the episodes' scores fit both AR and AEQA: pass --task AR or --task AEQA"
            )
        total = counts.get("totalsize") or counts.get("totalnumtasks") or len(episodes.rows)
        if total != len(episodes.rows):
            reading.notes.append(
                f"{sheet.source} counts {total:g} episodes but gives details of {len(episodes.rows)}, so the "
                "details were " + ("used as asked." if options.trust == "details" else "not used.")
            )
        if total == len(episodes.rows) or options.trust == "details":
            scores |= episodes.scores(task, reading)
    elif episodes.rows:
        reading.notes.append(f"{sheet.source}: the details hold no score, sr or task_success, and were not used.")

    for metric, score in stated.items():
        computed = scores.get(metric)
        scores[metric] = _checked(metric, score, rounding[metric], computed, options, reading)
    video = {name: _video_value(by_key[name]) for name in sorted(names.VIDEO & set(by_key))}
    if video and not scores:
        reading.notes.append(f"{sheet.source} has video metrics but no score that they could travel with.")
    for metric, score in scores.items():
        extra = ({"task": task} if task else {}) | ({"video_quality": video} if video else {})
        extra |= {"model_id": sheet.model} if sheet.model else {}
        reading.scores.append((metric, replace(score, components=score.components | extra)))
    if not collided:
        reading.episode_ids += sheet.episodes


def _task(sheet: Sheet, options: Options, present: set[str], episodes: Episodes) -> str | None:
    own = None if sheet.task is None else names.task_named(sheet.task)
    if sheet.task is not None and own is None and options.task is None:
        raise WamprobeError(
            f"{sheet.source} names the task {shown(sheet.task)}, which is none of {', '.join(names.TASKS)}: "
            "say which it is with --task"
        )
    own = own or names.task_shown_by(present)
    if own and options.task and own != options.task and "task" not in options.shared:
        raise WamprobeError(f"{sheet.source} holds {own} results, but --task says {options.task}")
    # One --task for several results is for those that don't show their own.
    if "task" in options.shared:
        return own or episodes.task() or ("IGNav" if {"sr", "spl"} <= present else options.task)
    return own or options.task or episodes.task()


def _report_unknown(entries: list[Entry], reading: Reading) -> None:
    for entry in entries[:_UNKNOWN_LISTED]:
        close = difflib.get_close_matches(entry.name.lower()[:100], _SPELLINGS, n=1, cutoff=0.75)
        hint = f" (did you mean {close[0]}?)" if close else ""
        reading.notes.append(f"{entry} is an unknown name{hint} and was left out.")
    if len(entries) > _UNKNOWN_LISTED:
        reading.notes.append(f"{len(entries) - _UNKNOWN_LISTED} more unknown names were left out.")


def _stated(
    sheet: Sheet, task: str | None, options: Options, reading: Reading
) -> tuple[dict[str, Score], dict[str, float]]:
    """The scores that the sheet spells out, and how far each may be off from rounding."""
    parsed = [(e, numbers.parse(e.value, e)) for e in sheet.entries if names.key(e.name) in names.SCORES]
    present = {names.key(entry.name) for entry, number in parsed if number}
    given, metrics = [], []
    for entry, number in parsed:
        metric = names.metric_named(names.key(entry.name), task, present)
        if number is None:
            reading.notes.append(f"{entry} has no value and was left out.")
            if metric:
                reading.reasons[metric] = f"{entry} has no value"
            continue
        if metric is None:
            raise WamprobeError(f"{entry} may be navigation or manipulation: pass --task IGNav or --task Manip")
        given.append((entry, number))
        metrics.append(metric)
    tops = numbers.full_marks(given, sheet, options, reading.notes)

    scores, rounding = {}, {}
    for metric in dict.fromkeys(metrics):
        own = [(*pair, top) for pair, top, other in zip(given, tops, metrics, strict=True) if other == metric]
        values = [abs(float(number.digits / top)) for _, number, top in own]
        entry, number, top = own[0]
        components: dict[str, Any] = {"from": "summary", "name": entry.name, "out_of": top}
        raw = float(number.digits)
        if len(own) > 1 and sheet.is_table:
            _require_repeats([entry for entry, _, _ in own], metric)
            components |= {"averaged": len(own), "out_of": 1}
            reading.notes.append(f"{sheet.source} gives {metric} {len(own)} times; the values were averaged.")
            raw = fmean(values)
        elif max(values) != min(values):
            spellings = " and ".join(shown(entry.name) for entry, _, _ in own)
            raise WamprobeError(f"{sheet.source} gives {metric} different values, as {spellings}: keep one")
        if names.key(entry.name) in names.SHARED and metric not in names.TASKS[task or "IGNav"]:
            reading.notes.append(f"{entry} was read as {metric}.")
        if top == 100 and 0 < number.digits <= 1 and not (entry.percent or number.percent):
            reading.notes.append(f"{entry} was read as {number.digits} out of 100.")
        scores[metric] = Score(fmean(values), raw, sheet.source, components)
        # Half a unit of the last digit, but never so much that a short 0.5 or 1 would match anything.
        rounding[metric] = min(0.5 * 10.0 ** min(int(number.digits.as_tuple().exponent), 0) / top, 0.005)
    return scores, rounding


def _require_repeats(entries: list[Entry], metric: str) -> None:
    """Seeds and runs can be averaged. Two checkpoints, or a mean and its deviation, can't."""
    first = entries[0].beside
    for entry in entries[1:]:
        for column, cell in entry.beside.items():
            if _NO_REPEAT.search(names.key(column)) and cell != first.get(column, cell):
                raise WamprobeError(
                    f"{entry.where} gives {metric} again, with another {shown(column)}: keep the rows of one, or "
                    "drop that column to have them averaged"
                )


def _from_counts(counts: dict[str, float | None], source: str) -> dict[str, Score]:
    scores = {}
    for metric, pair in _COUNTED.items():
        successes, total = map(counts.get, pair)
        if successes is None or total is None:
            continue
        if not total or successes > total or successes % 1 or total % 1:
            raise WamprobeError(f"{source} counts {successes:g} successes in {total:g} episodes, which can't be")
        rate = successes / total
        scores[metric] = Score(rate, rate, source, {"from": "counts", "episodes": int(total)})
    return scores


def _checked(
    metric: str, stated: Score, rounding: float, computed: Score | None, options: Options, reading: Reading
) -> Score:
    if computed is None:
        return stated
    if abs(stated.value - computed.value) > rounding + 1e-7:
        clash = (
            f"{stated.source} states {metric} as {stated.value:.6g}, but its {computed.components['from']} "
            f"give {computed.value:.6g}"
        )
        if options.trust is None:
            raise WamprobeError(f"{clash}: pass --trust summary or --trust details")
        reading.notes.append(f"{clash}; --trust {options.trust} decided.")
    elif options.trust != "details":
        return replace(stated, components=stated.components | {"episodes": computed.components["episodes"]})
    return computed if options.trust == "details" else stated


def _video_value(entries: list[Entry]) -> Any:
    """The number, or the mean of repeats. Upstream wraps it as `{"value": [...]}`, by clip length."""
    values = []
    for entry in entries:
        value = entry.value.get("value") if isinstance(entry.value, dict) else entry.value
        found = [_video_number(part, entry) for part in (value if isinstance(value, list) else [value])]
        if len(found) != 1:
            return found
        values += [number for number in found if number is not None]
    return sum(values) / len(values) if values else None


def _video_number(value: Any, entry: Entry) -> float | None:
    number = numbers.parse(value, entry, can_reach_thousands=names.key(entry.name) == "fvd")
    return None if number is None else float(number.digits / (100 if number.percent else 1))

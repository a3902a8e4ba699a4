"""Merge the scores of several results into one scorecard."""

import math
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from statistics import fmean

from wamprobe_gym.core.errors import WamprobeError, require_choice
from wamprobe_gym.results.result import Result
from wamprobe_gym.scorecard import names
from wamprobe_gym.scorecard.card import Scorecard
from wamprobe_gym.scorecard.records import Options, Reading, Score, shown
from wamprobe_gym.scorecard.sources import read_result
from wamprobe_gym.scorecard.videos import coverage
from wamprobe_gym.storage.atomic import StrPath


def scorecard(
    results: StrPath | Result | Iterable[StrPath | Result],
    *,
    task: str | Sequence[str] | None = None,
    scale: str | Sequence[str] | None = None,
    model: str | Sequence[str] | None = None,
    trust: str | None = None,
    videos: StrPath | None = None,
    prompts: StrPath | None = None,
) -> Scorecard:
    """Merge World-in-World results, or our closed-loop runs, into that benchmark's eight metrics.

    What the files leave open is refused, with the option that settles it.

    Args:
        results: One or more result files, folders that hold one, run folders or closed-loop `Result`s.
        task: `"AR"`, `"IGNav"`, `"AEQA"` or `"Manip"`, for results that don't show theirs. Give one for all,
            or one for each result, with `"auto"` where the file decides.
        scale: `"fraction"` or `"percent"`: what scores without a percent sign are. One, or one for each.
        model: The model to take from a run or table that holds several. One, or one for each.
        trust: `"summary"` or `"details"`: which to believe where a file contradicts itself.
        videos: A folder of videos named by prompt id. By default, the result folders.
        prompts: A file that lists the prompt ids. By default, the episodes in the results' details.
    """
    sources = [results] if isinstance(results, str | os.PathLike | Result) else list(results)
    if not sources:
        raise WamprobeError("a scorecard needs at least one result")
    if trust is not None:
        require_choice("--trust", trust, ("summary", "details"))
    tasks = [_choice("task", each, names.TASKS) for each in _for_each("task", task, len(sources))]
    scales = [_choice("scale", each, ("fraction", "percent")) for each in _for_each("scale", scale, len(sources))]
    models = [None if each == "auto" else each for each in _for_each("model", model, len(sources))]
    shared = frozenset(
        flag
        for flag, given in (("task", task), ("scale", scale), ("model", model))
        if len(sources) > 1 and given and (isinstance(given, str) or len(given) == 1)
    )
    readings = [
        read_result(source, Options(own_task, own_scale, own_model, trust, shared))
        for source, own_task, own_scale, own_model in zip(sources, tasks, scales, models, strict=True)
    ]
    notes = [note for reading in readings for note in reading.notes]
    notes += _require_one_model(readings, given=bool(model), each_named=bool(model) and "model" not in shared)
    scores = _merged(readings, notes)
    notes += _beyond_reach(scores)
    reasons = {metric: reason for reading in readings for metric, reason in reading.reasons.items()}

    folders = [Path(source) for source in sources if not isinstance(source, Result) and Path(source).is_dir()]
    episodes = {episode for reading in readings for episode in reading.episode_ids}
    matched = coverage(folders, episodes, videos, prompts, notes)
    return Scorecard(scores, reasons, matched, notes)


def _for_each(flag: str, given: str | Sequence[str] | None, count: int) -> list[str]:
    values = [given] if isinstance(given, str) else list(given or ["auto"])
    if len(values) not in (1, count):
        raise WamprobeError(f"give --{flag} once, or once for each of the {count} results, not {len(values)} times")
    return values * (count // len(values))


def _choice(flag: str, given: str, choices: Collection[str]) -> str | None:
    value = names.task_named(given) or str(given).lower()
    require_choice(f"--{flag}", value, (*choices, "auto"))
    return None if value == "auto" else value


def _require_one_model(readings: list[Reading], *, given: bool, each_named: bool) -> list[str]:
    written = (score.components.get("model_id") for reading in readings for _, score in reading.scores)
    models = list(map(shown, {names.folded(name): name for name in written if name}.values()))
    if len(models) > 1 and not each_named:
        raise WamprobeError(
            f"the results are of several models, {' and '.join(models[:5])}: if those are one, give --model once "
            "for each result, in order"
        )
    if given and not models:
        return ["No result names a model, so --model chose nothing."]
    return [f"{' and '.join(models)} were taken for one model."] if len(models) > 1 else []


def _beyond_reach(scores: dict[str, Score]) -> list[str]:
    pair = [scores[metric].value for metric in (names.NAV, names.NAV_SPL) if metric in scores]
    if len(pair) == 2 and pair[1] > pair[0]:
        return ["Navigation's SPL is above its success rate, which one set of episodes can't give: check both."]
    return []


def _merged(readings: list[Reading], notes: list[str]) -> dict[str, Score]:
    scores: dict[str, Score] = {}
    for reading in readings:
        for metric, score in reading.scores:
            if metric == names.AVERAGE and len(readings) > 1:
                notes.append(f"The average in {score.source} covers that file alone, and was left out.")
                continue
            first = scores.setdefault(metric, score)
            if not math.isclose(first.value, score.value, abs_tol=1e-12):
                raise WamprobeError(
                    f"{metric} is {first.value:.6g} in {first.source} and {score.value:.6g} in "
                    f"{score.source}: pass one result for each task, or give --task once for each result if "
                    "one was misfiled"
                )
    parts = {metric: scores[metric] for metric in names.TITLES if metric in scores and metric != names.AVERAGE}
    if not parts:
        if not scores:
            raise WamprobeError("the results hold only averages, which can't be merged")
        return scores
    mean = fmean(score.value for score in parts.values())
    if (given := scores.get(names.AVERAGE)) is None:
        comparable = all(score.comparable for score in parts.values())
        scores[names.AVERAGE] = Score(mean, mean, "mean of the scores present", {"of": list(parts)}, comparable)
    elif abs(given.value - mean) > 0.005:
        notes.append(
            f"The average is {given.value:.6g} as given under {shown(given.components['name'])}; the mean of "
            f"the scores present is {mean:.6g}."
        )
    return scores

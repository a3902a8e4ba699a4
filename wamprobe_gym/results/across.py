"""`Result.across`: which rows of which runs are the seeds of which method."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np

from wamprobe_gym.core.errors import WamprobeError, as_list, require_choice
from wamprobe_gym.evaluators.catalog import in_catalog_order
from wamprobe_gym.evaluators.methods import TRIMS, Method, Score, half_width, probability_of_improvement
from wamprobe_gym.evaluators.metric import Column
from wamprobe_gym.evaluators.statistics import shown, wilson_interval
from wamprobe_gym.results.comparison import method_differences
from wamprobe_gym.results.run import Run, joint_trials

ONE_SEED = "one seed can't speak for the method"
COLUMNS = ["method", "metric", "estimate", "lower", "upper", "seeds", "note"]
IMPROVEMENT = ["improvement", "improvement_lower", "improvement_upper"]
_TASK_SETTINGS = ("env", "suite", "goals", "horizon", "steps", "success judged")


def _task_of(run: Run) -> str:
    settings = run.record.settings
    made = [f"{name} {said}" for name, said in run.record.setup.items() if said and name in ("env", "task")]
    return ", ".join([*(f"{name} {settings[name]}" for name in _TASK_SETTINGS if name in settings), *made])


def _checked(methods: Any, runs: Sequence[Run]) -> dict[str, list[str]]:
    if not isinstance(methods, Mapping) or not methods:
        raise WamprobeError("methods must be a dict from each method's name to the model ids of its seeds")
    if len(kinds := {run.record.study.kind for run in runs}) > 1:
        raise WamprobeError(f"results of different kinds can't be pooled: {' and '.join(sorted(kinds))}")
    if not runs[0].record.study.ROWS_ARE_MODELS:
        raise WamprobeError(f"the rows of a {kinds.pop()} study are not models, and so can't be seeds")
    listed = {
        name: [ids] if isinstance(ids, str) else as_list(f"the seeds of {name!r}", ids) for name, ids in methods.items()
    }
    tasks, known = list(dict.fromkeys(map(_task_of, runs))), dict.fromkeys(name for run in runs for name in run.terms)
    for name, ids in listed.items():
        for model_id in ids:
            require_choice("model", model_id, known)
        found = Counter((_task_of(run), model_id) for run in runs for model_id in ids if model_id in run.terms)
        if twice := [key for key, count in found.items() if count > 1]:
            raise WamprobeError(
                f"{twice[0][1]!r} comes twice for {twice[0][0]}, which would make the intervals too narrow"
            )
        if missing := [task for task in tasks if not any((task, each) in found for each in ids)]:
            raise WamprobeError(f"method {name!r} has no seed for {missing[0]}")
        if len(found) not in (len(ids), len(ids) * len(tasks)):
            task, model_id = next((task, each) for task in tasks for each in ids if (task, each) not in found)
            raise WamprobeError(
                f"{model_id!r} is missing for {task}: a method has the same seeds in every task, or other seeds in each"
            )
    return listed


def _scores(runs: Sequence[Run], ids: Sequence[str], seeds: set[str]) -> dict[Column, list[Score]]:
    """Of the metrics that all these seeds have, on every task. `seeds` are those of all methods."""
    tasks, scores, count = list(dict.fromkeys(map(_task_of, runs))), dict[Column, list[Score]](), 0
    for place, run in enumerate(runs):
        own = [model_id for model_id in ids if model_id in run.terms]
        count += len(own)
        for half in filter(None, (run, run.profile)):
            contexts, trials = (
                half.fingerprint or str(place),
                [half.trials(each) for each in half.terms if each in seeds],
            )
            resampler = half.resampler(trials=reduce(joint_trials, trials) if half.record.repeats and trials else None)
            for model_id in own:
                for name, terms in half.terms.get(model_id, {}).items():
                    value, left_out = resampler.left_out(name.metric, terms)
                    score = Score(tasks.index(_task_of(run)), model_id, value, contexts, left_out)
                    scores.setdefault(name, []).append(score)
    return {name: own for name, own in scores.items() if len(own) == count and name.metric.interval != "none"}


def _row(name: Column, scores: list[Score], trim: float, rivals: list[Score] | None) -> list[Any]:
    (lowest, highest), method, against = (
        name.metric.bounds,
        Method(scores, trim),
        Method(rivals, trim) if rivals else None,
    )
    seeds, half, estimate = method.seeds, half_width(method, against), method.estimate
    if any(math.isnan(each.value) for each in [*scores, *(rivals or ())]):
        return [*[math.nan] * 3, seeds, "it is undefined for some seed", *[math.nan] * 3 * bool(against)]
    if half < 1e-12 and name.metric.interval == "proportion":
        # Every episode came out the same way, which makes nothing certain.
        half = wilson_interval(0, sum({each.contexts: len(each.left_out) for each in scores}.values()))[1]
    others: Sequence[float] = ()
    if against:
        seeds, estimate, (lowest, highest) = (
            min(seeds, against.seeds),
            estimate - against.estimate,
            (lowest - highest, highest - lowest),
        )
        others = probability_of_improvement(name.metric, method, against)
    ends = np.clip([estimate - half, estimate + half], lowest, highest)
    return [*shown(np.array([estimate, *ends])).tolist(), seeds, ONE_SEED * (seeds < 2), *others]


def method_rows(runs: Sequence[Run], methods: Any, against: str | None, aggregate: str) -> Iterator[list[Any]]:
    require_choice("aggregate", aggregate, TRIMS)
    listed = _checked(methods, runs)
    if against is not None:
        require_choice("method", against, listed)
        if shared := [
            each for name, ids in listed.items() if name != against for each in ids if each in listed[against]
        ]:
            raise WamprobeError(f"{shared[0]!r} is a seed of two methods, so their difference would mean nothing")
    seeds = [(run, each) for run in runs for ids in listed.values() for each in ids if each in run.terms]
    for first, second in combinations(seeds, 2):
        if _task_of(first[0]) == _task_of(second[0]) and (differences := method_differences(*first, *second)):
            raise WamprobeError(
                f"{first[1]!r} and {second[1]!r} were measured in different ways on one task: "
                f"{'; '.join(differences.values())}. Run them with the same settings"
            )
    scores = {name: _scores(runs, ids, {each for _, each in seeds}) for name, ids in listed.items()}
    rivals = None if against is None else scores.pop(against)
    for method, own in scores.items():
        for name in in_catalog_order(name for name in own if rivals is None or name in rivals):
            yield [
                method,
                str(name),
                *_row(name, own[name], TRIMS[aggregate], None if rivals is None else rivals[name]),
            ]

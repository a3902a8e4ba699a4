"""Paired comparisons, which are only fair on the same contexts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError, require_choice
from wamprobe_gym.evaluators.metric import Column
from wamprobe_gym.results.run import Run, joint_trials
from wamprobe_gym.storage.documents import Document

_CONTEXT_SETTINGS = ("env", "suite", "suite_seed", "horizon", "branches", "draws", "steps", "success judged")
_PLANNING = ("planner", "planning horizon", "proposals from", "guidance")
_OF_FRAMES = ("distance to the goal image", "frame distance", "frame encoder")
# What a run stands for where it doesn't name these.
_UNSAID = {"discount": 1.0, "terminal value": "", "frame encoder": "", "distance to the goal image": "Euclidean"}
_OF_VALUES = ("discount", "terminal value")
METHOD_SETTINGS = (*_PLANNING, *_OF_FRAMES, *_OF_VALUES, "executed prefix", "samples", "seeds", "env", "task")


class Comparison(Document):
    """What `compare` writes: the left model's value minus the right one's."""

    FORMAT: ClassVar[str] = "wamprobe-gym/comparison"

    metric: str
    left_model: str
    right_model: str
    left: float | None
    right: float | None
    estimate: float | None
    lower: float | None
    upper: float | None
    contexts: int
    paired_by: Literal["content", "ids alone"]

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Comparison":
        return cls.model_validate({name: None if value != value else value for name, value in values.items()})


def _settings(left: Run, right: Run, names: Sequence[str]) -> dict[str, tuple[Any, Any]]:
    return {name: (left.record.settings.get(name), right.record.settings.get(name)) for name in names}


def _unequal(pairs: Mapping[str, tuple[Any, Any]]) -> list[str]:
    return [f"{name} {a!r} against {b!r}" for name, (a, b) in pairs.items() if a != b and None not in (a, b)]


def _method_of(run: Run, model_id: str, *, with_setup: bool) -> dict[str, Any]:
    """The settings that a model's figures rest on."""
    entry = next(each for each in run.record.models if each.model_id == model_id)
    settings: dict[str, Any] = _UNSAID | run.record.settings
    settings["terminal value"] = settings["terminal value"] or ""
    idle = [*_PLANNING, *_OF_VALUES] * (not entry.plans) + ["samples"] * (not entry.stochastic)
    idle += ["frame distance", "frame encoder"] * (entry.judged_on != "frames")
    idle += ["distance to the goal image"] * (not entry.ranked_by_goal_image or entry.judged_on == "latents")
    # The contexts' digests tell the env's name, and the horizon is a setting of its own.
    settings |= {"env": "", "task": ""}
    settings |= {"planner": re.sub(r"(, )?horizon=\d+", "", settings["planner"])} if "planner" in settings else {}
    for name, more in run.record.setup.items() if with_setup else ():
        settings[name] = f"{settings.get(name, '')} {more}".strip() if more else settings.get(name)
    return {name: None if name in idle else settings.get(name) for name in METHOD_SETTINGS}


def method_differences(left: Run, left_model: str, right: Run, right_model: str) -> dict[str, str]:
    """Another planner explains a difference between two runs as well as another model does."""
    if left is right:
        return {}
    with_setup = bool(left.record.setup and right.record.setup)  # runs before version 3 have none
    ours, theirs = (_method_of(*side, with_setup=with_setup) for side in ((left, left_model), (right, right_model)))
    return {name: said for name in METHOD_SETTINGS for said in _unequal({name: (ours[name], theirs[name])})}


def _what_differs(left: Run, right: Run, column: str) -> str:
    ours, theirs = (getattr(side.contexts, column) for side in (left, right))
    pairs = _settings(left, right, _CONTEXT_SETTINGS)
    pairs |= {
        "kind of run": (left.record.study.kind, right.record.study.kind),
        "number of contexts": (len(ours), len(theirs)),
    }
    pairs |= {name: (version, right.record.libraries.get(name)) for name, version in left.record.libraries.items()}
    shared = f"{len(np.intersect1d(ours, theirs))} contexts have the same {'content' if column == 'digests' else 'id'}"
    return "; ".join([*_unequal(pairs), shared])


def _alignment(left: Run, right: Run) -> tuple[Array, str]:
    """For each of the left's rows, the right's row; and what the pairing rests on."""
    by_content = None not in (left.fingerprint, right.fingerprint)
    column = "digests" if by_content else "ids"
    ours, theirs = (np.lexsort((side.contexts.ids, getattr(side.contexts, column))) for side in (left, right))
    same = np.array_equal(getattr(left.contexts, column)[ours], getattr(right.contexts, column)[theirs])
    if not same or (not by_content and _unequal(_settings(left, right, _CONTEXT_SETTINGS))):
        raise WamprobeError(
            f"the runs have different contexts, so they can't be paired: {_what_differs(left, right, column)}"
        )
    return theirs[ours.argsort()], "content" if by_content else "ids alone"


def _terms_of(run: Run, model_id: str, metric: str) -> tuple[Column, Array]:
    require_choice("model", model_id, run.terms)
    require_choice(f"metric of model {model_id!r}:", metric, run.terms[model_id])
    return next(item for item in run.terms[model_id].items() if item[0] == metric)


def paired_comparison(
    left: Run, left_model: str, right: Run, right_model: str, metric: str, differing: Sequence[str] = ()
) -> dict[str, Any]:
    left, right = left.half_with(metric), right.half_with(metric)
    (found, ours), (_, theirs) = _terms_of(left, left_model, metric), _terms_of(right, right_model, metric)
    if found.metric.interval == "none":
        raise WamprobeError(f"{metric} is a test, not a size, so a difference in it means nothing")
    rows, basis = _alignment(left, right)
    for name in differing:
        require_choice("setting", name, METHOD_SETTINGS)
    found_unequal = method_differences(left, left_model, right, right_model)
    if unequal := {name: said for name, said in found_unequal.items() if name not in differing}:
        raise WamprobeError(
            f"the runs differ in more than their models: {'; '.join(unequal.values())}. Run both with the same "
            f"settings. To measure the effect of those, name them: differing={list(unequal)}, or --differing"
        )
    repeats = left_model in left.record.repeats and right_model in right.record.repeats
    trials = joint_trials(left.trials(left_model), right.trials(right_model)[rows]) if repeats else None
    left_value, right_value, difference = left.resampler(trials=trials).difference(ours, theirs[rows], found)
    sides = {"left_model": left_model, "right_model": right_model, "left": left_value, "right": right_value}
    return {"metric": metric, **difference._asdict(), **sides, "paired_by": basis}

"""Reading states from a model's latents: a bounded sample of the contexts is kept, and probed at the end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.task import TaskSpec, conceal
from wamprobe_gym.core.tensors import joined, rows_of
from wamprobe_gym.evaluators.catalog import measure, metrics_reading
from wamprobe_gym.evaluators.coverage import missed_parts, mostly_missed
from wamprobe_gym.evaluators.encoder import Encodings, Interventions, ProbeEvidence
from wamprobe_gym.evaluators.metric import PROBE_FLOOR, PROBED, Terms
from wamprobe_gym.evaluators.paths import BranchLayout, BranchPaths, StateEvidence, StateParts, held
from wamprobe_gym.evaluators.probe import Probe, features_of
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS
from wamprobe_gym.profiling.truth import TrueBranches

_MOST_CONTEXTS, _FEWEST_KEPT, _MOST_BYTES = 256, 32, 128 * 2**20
_FOLDS = 5
_OF_ENDPOINTS = (
    "action_dependence",
    "counterfactual_direction_accuracy",
    "noop_stability",
    "state_fde",
    "effect_error",
    "effect_gain",
    "phantom_motion",
    "missed_motion",
)
_OF_EVERY_STEP = ("state_ade", "response_lag", "steering_response")
_SHAPE = ("groups", "secondary", "angles", "quaternions", "resolution", "moving_parts")
TOO_FEW = dict.fromkeys(metrics_reading(["probe"]), f"a probe needs contexts from {MIN_CONTEXTS} episodes or more")


class _Setting(NamedTuple):
    """What the contexts of one probe share."""

    name: tuple[object, ...]
    task: TaskSpec  # without its functions, which may not pickle
    kept: Array  # the env's steps that are the model's, from 0
    wanted: Array
    groups: tuple[str, ...]  # that were intervened on


class ProbeSample(NamedTuple):
    """One context."""

    lot: int  # the lowest are kept, whatever the order in which they come
    setting: _Setting
    arrays: dict[str, Array]  # each with one row


def probe_samples(truth: TrueBranches, encodings: Encodings, usable: Array) -> list[ProbeSample]:
    log, layout, moved = truth.log, truth.layout, encodings.interventions
    arrays = {name: features_of(getattr(encodings, name)) for name in ("predicted", "true", "present")}
    arrays |= {"ids": log.ids, "episodes": log.episodes, "start": log.starts.state, "states": truth.states}
    arrays |= {
        "lengths": layout.lengths,
        "is_noop": layout.is_noop,
        "visible": conceal(log.task, truth.paths.mean) == truth.paths.mean,
    }
    if moved is not None:
        arrays |= {"moves": moved.moves, "before": features_of(moved.before), "after": features_of(moved.after)}
    shape = {name: getattr(log.task, name) for name in _SHAPE}
    groups = moved.groups if moved else ()
    name = log.origin.label, *log.task.fields, *groups, *arrays["true"].shape[1:]
    setting = _Setting(name, TaskSpec(log.task.fields, **shape), truth.kept, layout.steps, groups)
    lots = seeding.derive(seeding.text_keys(log.ids), "probe").tolist()
    return [ProbeSample(lots[row], setting, rows_of(arrays, np.array([row]))) for row in np.flatnonzero(usable)]


def _by_setting(samples: Sequence[ProbeSample]) -> list[list[ProbeSample]]:
    alike: dict[object, list[ProbeSample]] = {}
    for sample in sorted(samples, key=lambda sample: sample.lot):
        alike.setdefault(sample.setting.name, []).append(sample)
    return list(alike.values())


def thinned(samples: Sequence[ProbeSample]) -> list[ProbeSample]:
    kept = []
    for alike in _by_setting(samples):
        size = sum(array.nbytes for array in alike[0].arrays.values() if array.dtype.kind == "f")
        kept += alike[: min(max(_MOST_BYTES // size, _FEWEST_KEPT), _MOST_CONTEXTS)]
    return kept


def _readings(task: TaskSpec, arrays: dict[str, Array]) -> dict[str, Array]:
    """The states that each context's encodings show, by a probe that never saw its episode."""
    folds = np.unique(seeding.text_keys(arrays["episodes"]), return_inverse=True)[1] % _FOLDS
    # It learns from the present and the endpoints, which are encoded whatever `by_step` is.
    features, states = (
        np.concatenate([arrays[first][:, None], held(paths, arrays["lengths"])[:, :, -1]], axis=1)
        for first, paths in (("present", arrays["true"]), ("start", arrays["states"][:, 0]))
    )
    names = [name for name in ("predicted", "true", "present", "before", "after") if name in arrays]
    readings: dict[str, Array] = {name: np.empty((*arrays[name].shape[:-1], len(task.fields))) for name in names}
    readings["guess"] = np.empty_like(arrays["start"])
    for fold in range(_FOLDS):
        learns = np.broadcast_to(folds[:, None], states.shape[:2]) != fold
        validates = np.broadcast_to(folds[:, None], states.shape[:2])[learns] == (fold + 1) % _FOLDS
        probe = Probe.fitted(task, features[learns], states[learns], validates)
        readings["guess"][folds == fold] = probe.read(probe.centre)
        for name in names:
            readings[name][folds == fold] = probe.read(arrays[name][folds == fold])
    return readings


class Probed(NamedTuple):
    ids: Array
    episodes: Array
    kept: Array
    terms: Terms
    skipped: dict[str, str]


def _probed(setting: _Setting, arrays: dict[str, Array], *, with_state_metrics: bool) -> Probed:
    task, start, readings = setting.task, arrays["start"], _readings(setting.task, arrays)
    layout, parts = BranchLayout(arrays["lengths"], arrays["is_noop"], setting.wanted), StateParts(task)
    true, moved = BranchPaths(arrays["states"], start, layout, parts), None
    errors, deviations = (
        (difference(task, true.mean, side) * arrays["visible"])[:, :, setting.wanted]
        for side in (held(readings["true"], layout.lengths), readings["guess"][:, None, None])
    )
    if setting.groups:
        changes = difference(task, readings["after"], readings["before"][:, None])
        moved = Interventions(setting.groups, arrays["moves"], np.zeros_like(start), changes)
    terms, skipped = measure({"probe": ProbeEvidence(parts, errors, deviations, moved)})
    names = _OF_ENDPOINTS + _OF_EVERY_STEP * (len(setting.wanted) == len(setting.kept))
    missed: dict[str, Terms] = {}
    for output, side in {PROBED: "predicted", PROBE_FLOOR: "true"}.items() if with_state_metrics else ():
        # As changes from the present, so that what the probe misreads in a whole scene cancels.
        paths = start[:, None, None] + difference(task, readings[side], readings["present"][:, None, None])
        evidence = StateEvidence(BranchPaths(paths[:, None], start, layout, parts), true)
        terms |= {name.on(output): own for name, own in measure({"states": evidence}, "states", names)[0].items()}
        missed[output] = missed_parts(evidence)
    for name in dict.fromkeys(name for own in missed.values() for name in mostly_missed(own)):
        terms |= {name.on(output): own[name][:, None] for output, own in missed.items()}
    return Probed(arrays["ids"], arrays["episodes"], setting.kept, terms, skipped)


def probed(samples: Sequence[ProbeSample], *, with_state_metrics: bool) -> Iterator[Probed]:
    for alike in _by_setting(samples):
        arrays = dict(joined([sample.arrays for sample in alike]))
        if len(np.unique(arrays["episodes"])) >= MIN_CONTEXTS:
            yield _probed(alike[0].setting, arrays, with_state_metrics=with_state_metrics)

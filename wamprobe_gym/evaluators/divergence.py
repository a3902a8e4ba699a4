"""Has a prediction blown up? Each test looks at one context alone, and gives flags `[N, last steps]`."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.choice import blown_up
from wamprobe_gym.core.task import whole_state
from wamprobe_gym.evaluators.appearance import AppearanceEvidence
from wamprobe_gym.evaluators.metric import CORRECT, SHARE, mean_terms, metric
from wamprobe_gym.evaluators.paths import StateEvidence
from wamprobe_gym.evaluators.ranking import ValueEvidence

# A reversed model is off by twice the true motion, and one with too much gain by a few times.
_TIMES_THE_MOTION = 20
_LARGEST_SCORE = 1e15


def _states_diverge(states: StateEvidence) -> Array:
    """Where nearly nothing moves, the size of the state itself keeps an ordinary error from counting."""
    parts, sides = states.parts, (states.errors, states.true.move_sizes)
    error, motion = (np.maximum.accumulate(sizes[..., parts.unflagged].max(axis=1), axis=1) for sizes in sides)
    size = length(states.true.start[:, None, list(whole_state(parts.task, flags=False))])
    limit = np.maximum(_TIMES_THE_MOTION * np.maximum(motion, parts.resolution[0]), size)
    return np.asarray(error > limit)[:, states.layout.steps[0] :]


def _latents_diverge(latents: AppearanceEvidence, *, may_have_own_code: bool) -> Array:
    ours, size = (
        length(side.ends[:, :, side.layout.steps[0] :]).max(axis=1) for side in (latents.predicted, latents.true)
    )
    if may_have_own_code:
        size = np.maximum(size, length(latents.predicted.mean[:, :, :1]).max(axis=1))
    return np.asarray((ours > _TIMES_THE_MOTION * size) & (size > 0))


def _values_diverge(values: ValueEvidence) -> Array:
    """Only the favourite counts, since a veto of some candidates is no fault."""
    best = values.predicted.max(axis=-1)
    return blown_up(best, np.abs(values.draws[0]).max(axis=-1)) if values.same_scale else np.abs(best) > _LARGEST_SCORE


class PredictionEvidence(NamedTuple):
    by_kind: Mapping[str, Any]  # the other evidence of one prediction
    non_finite: Array  # [N, wanted steps]
    may_have_own_code: bool = False  # so its first imagined latents set their scale


@metric(CORRECT, "Share that diverges", "0", "prediction", bounds=SHARE)
def divergence(prediction: PredictionEvidence) -> Array:
    diverged = prediction.non_finite * 1.0
    of_latents = partial(_latents_diverge, may_have_own_code=prediction.may_have_own_code)
    tests: dict[str, Any] = {"states": _states_diverge, "latents": of_latents, "values": _values_diverge}
    for kind, test in tests.items():
        if not isinstance(evidence := prediction.by_kind[kind], str | None):
            flags = test(evidence)
            diverged[:, -flags.shape[1] :][flags] = 1.0
    return mean_terms(diverged)

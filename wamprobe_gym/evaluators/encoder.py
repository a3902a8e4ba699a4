"""What an encoder keeps of the state, and how far predictions lie from its encodings of the truth."""

from typing import NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.evaluators.metric import CORRECT, MATTERS, SIZE, Need, metric, pooled_terms, ratio, root_of_quotient
from wamprobe_gym.evaluators.paths import BranchLayout, StateParts, held

NO_INTERVENTIONS = "it needs a group of the state, and an env that can show states which never came about"


class Interventions(NamedTuple):
    """For each of G groups: the present, with that group alone moved to where a branch took it."""

    groups: tuple[str, ...]
    moves: Array  # [N, G, D]; 0 where the model's inputs don't show the move
    before: Array  # [N, F] the encoding with nothing moved
    after: Array  # [N, G, F]


class Encodings(NamedTuple):
    predicted: Array  # [N, K, H, F], the mean over samples
    true: Array  # [N, K, H, F]
    present: Array  # [N, F]
    layout: BranchLayout
    resolution: Array  # [N] on distances between encodings
    interventions: Interventions | None = None
    of_whole_state: Interventions | None = None  # with the rest of the state moved too


@metric(CORRECT, "Latent error over standing still", "0", "encodings", pooled=True, bounds=SIZE)
def latent_error(encodings: Encodings) -> Array:
    """Σ |prediction − encoded truth| over Σ |encoded present − encoded truth|."""
    layout, true, floor = encodings.layout, encodings.true, encodings.resolution[:, None, None, None]
    gaps = np.stack([length(side - true) for side in (encodings.predicted, encodings.present[:, None, None])], -1)
    return np.asarray(held(gaps * (gaps > floor), layout.lengths)[:, :, layout.steps].sum(axis=1))


def _sensitivity(sums: Array) -> Array:
    whole_change, whole_move, change, move = np.moveaxis(sums, -1, 0)
    return ratio(ratio(change, move), ratio(whole_change, whole_move))


_CAN_INTERVENE = Need(lambda evidence: evidence.interventions is not None, NO_INTERVENTIONS)


@metric(
    MATTERS,
    "Encoder sensitivity",
    "1",
    "encodings",
    needs=[_CAN_INTERVENE],
    pooled=True,
    reduce=_sensitivity,
    bounds=SIZE,
)
def encoder_sensitivity(encodings: Encodings) -> dict[str, Array]:
    """How far the encoding goes for each unit that one group moves, over the same when the whole state does."""
    terms = []
    for side in filter(None, (encodings.of_whole_state, encodings.interventions)):
        moves, changes = length(side.moves), length(side.after - side.before[:, None])
        terms += [changes * (changes > encodings.resolution[:, None]) * (moves > 0), moves]
    return dict(zip(side.groups, pooled_terms(*terms).swapaxes(0, 1)[:, :, None], strict=True))


class ProbeEvidence(NamedTuple):
    """What a probe that was fitted on other episodes reads from the encodings of true states."""

    parts: StateParts
    errors: Array  # [N, K, wanted steps, D]
    deviations: Array  # the errors of guessing the mean state
    interventions: Interventions | None  # with readings in place of encodings, and 0 as `before`


@metric(MATTERS, "Probe error", "0", "probe", pooled=True, reduce=root_of_quotient, bounds=SIZE)
def probe_error(probe: ProbeEvidence) -> dict[str, Array]:
    sides = (each * (np.abs(each) > probe.parts.field_resolution) for each in (probe.errors, probe.deviations))
    return probe.parts.split(pooled_terms(*(probe.parts.total(each * each).sum(axis=1) for each in sides)))


@metric(MATTERS, "Probe gain", "1", "probe", needs=[_CAN_INTERVENE], pooled=True)
def probe_gain(probe: ProbeEvidence) -> dict[str, Array]:
    """The share of one group's move that the probe reads. It doesn't depend on the scale of the latents."""
    moved = probe.interventions
    assert moved is not None
    terms = pooled_terms(np.vecdot(moved.after, moved.moves), np.vecdot(moved.moves, moved.moves))
    return dict(zip(moved.groups, terms.swapaxes(0, 1)[:, :, None], strict=True))

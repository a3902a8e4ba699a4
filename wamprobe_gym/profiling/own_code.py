"""Are a model's imagined latents predictions of its encodings?

Nothing makes them so in a model such as MuZero, which is trained only through its heads. Holding the two against each
other, or reading the one with a probe that was fitted on the other, would then find faults that it doesn't have.
"""

from collections.abc import Sequence

import numpy as np

from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import PROBE_FLOOR, PROBED, Column, Terms
from wamprobe_gym.profiling.probing import ProbeSample
from wamprobe_gym.results.rows import judged_on

OWN_CODE = "its imagined latents are in another code than its encodings"
_ACROSS_CODES = ("action_dependence", "branch_retrieval", "branch_retrieval_chance", "branch_retrieval_skill")
_SHARE_OF_SPREAD, _RANKS_WELL, _CHANCE = 0.25, 0.85, 0.55


def may_have_own_code(declared: ModelCapabilities) -> bool:
    """A model that measures the way to an encoded goal needs one code, and one with no head has nothing else."""
    outputs = set(declared.outputs)
    needs_one = declared.goal_distance or "goal_image" in declared.inputs
    return "latents" in outputs and bool(outputs & {"scores", "rewards", "states", "frames"}) and not needs_one


def _value(terms: Terms, name: Column) -> float:
    return float(name.metric.reduce(terms[name].sum(axis=0))) if name in terms else np.nan


def _lies_apart(samples: Sequence[ProbeSample]) -> bool:
    """After one step and over all branches, even wrong dynamics stay nearer to the encodings than two scenes are."""
    alike = [each.arrays for each in samples if each.setting.name == samples[0].setting.name]
    ours, present = (np.concatenate([each[name] for each in alike]) for name in ("predicted", "present"))
    ends = np.concatenate([each["true"][:, :, -1] for each in alike])
    spread = np.concatenate([present[:, None], ends], axis=1).var(axis=(0, 1)).sum()
    # How far the truth goes in a step, so that a quick env isn't taken for another code.
    step = np.square(ends.mean(axis=1) - present).sum(axis=1).mean() / ours.shape[2] ** 2
    return bool(
        np.square(ours[:, :, 0].mean(axis=1) - present).sum(axis=1).mean() > _SHARE_OF_SPREAD * spread + 4 * step
    )


def has_own_code(declared: ModelCapabilities, samples: Sequence[ProbeSample], terms: Terms) -> bool:
    if not (may_have_own_code(declared) and samples):
        return False
    output = "" if judged_on(declared) == "latents" else "latents"
    matches = _value(terms, column("branch_retrieval_skill", output=output)) > 0.5
    # Heads that rank well from latents that seem to go nowhere near the truth read something that we can't.
    ranks = _value(terms, column("candidate_ranking_pairwise_accuracy")) > _RANKS_WELL
    is_lost = _value(terms, column("branch_retrieval_skill", output=output)) < 0.25
    gain = _value(terms, column("effect_gain", output=PROBED))
    return not matches and (_lies_apart(samples) or (ranks and is_lost and not gain > 0.3))


def across_codes(declared: ModelCapabilities, terms: Terms) -> list[Column]:
    """The columns that hold imagined latents against encodings."""
    output = "" if judged_on(declared) == "latents" else "latents"
    found = [name for name in terms if name.output in (PROBED, PROBE_FLOOR)]
    found += [column(name, output=output) for name in _ACROSS_CODES] + [
        column("latent_error"),
        column("true_future_ranking"),
    ]
    # Latents that never differ ignore the action in any code.
    dependence = column("action_dependence", output=output)
    is_deaf = (
        _value(terms, dependence) < 1e-3 and not _value(terms, column("candidate_ranking_pairwise_accuracy")) > _CHANCE
    )
    return [name for name in found if name in terms and not (is_deaf and name == dependence)]

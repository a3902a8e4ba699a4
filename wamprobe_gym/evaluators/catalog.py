"""Every metric: which of them apply to some evidence, why the others don't, and their order in a table."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.evaluators import (
    chunks,
    control,
    correctness,
    dependence,
    divergence,
    encoder,
    heads,
    policies,
    ranking,
    uncertainty,
    video,
)
from wamprobe_gym.evaluators.metric import (
    CHUNKS,
    MEASURES,
    METRICS,
    PROBE_FLOOR,
    PROBED,
    VIDEO,
    WITHOUT_FLAGS,
    Column,
    Metric,
    Terms,
)
from wamprobe_gym.records.summary import ColumnEntry

FAMILIES = (dependence, correctness, ranking, control, video, chunks, divergence, encoder, heads, uncertainty, policies)
SPACES = ("states", "latents", "frames")

# Released columns keep their places. A new metric needs no entry here, and goes after them.
_RELEASED = """
    action_dependence action_dependence_permutation_effect action_dependence_permutation_p_value
    action_alignment_p_value branch_retrieval branch_retrieval_chance branch_retrieval_skill encoder_separation
    counterfactual_direction_accuracy noop_stability state_ade state_fde effect_error effect_gain phantom_motion
    missed_motion response_lag steering_response energy_score sample_spread candidate_ranking_spearman
    candidate_ranking_kendall_tau candidate_ranking_pairwise_accuracy candidate_ranking_ndcg top1_regret
    closed_loop_return closed_loop_success planning_gap steps_to_success model_calls optimism relative_optimism
    trace_consistency psnr action_psnr global_ssim ssim action_size action_roughness seed_sensitivity
    setting_sensitivity prefix_success prefix_score prefix_displacement divergence
""".split()  # noqa: SIM905
_PLACES = {name: place for place, name in enumerate(dict.fromkeys([*_RELEASED, *METRICS]))}


@cache
def column(metric: str, group: str = "", output: str = "", prefix: int = 0) -> Column:
    # Another tool's run may hold metrics of its own.
    found = Column(METRICS.get(metric) or Metric(metric, "Other metrics", metric, "–"), group, output, prefix)
    if group and found in METRICS:
        raise WamprobeError(f"rename the group {group!r}: {found} is the id of another metric")
    return found


def stored_column(name: str, described: Mapping[str, ColumnEntry]) -> Column:
    """A column of a stored run. Where the file doesn't say what an id stands for, as in version 1, the id has to."""
    return column(**vars(described[name])) if name in described else _column_from_id(name)


@cache
def _column_from_id(name: str) -> Column:
    metric = max((each for each in METRICS if f"{name}_".startswith(f"{each}_")), key=len, default=name)
    if (part := name[len(metric) + 1 :]) in SPACES:
        return column(metric, output=part)
    return column(metric, prefix=int(part)) if part and METRICS[metric].question == CHUNKS else column(metric, part)


def in_catalog_order(columns: Iterable[Column]) -> list[Column]:
    def place(each: Column) -> tuple[Any, ...]:
        position = _PLACES.get(each.metric.id, len(_PLACES))
        is_probed, is_new = each.output in (PROBED, PROBE_FLOOR), position >= len(_RELEASED)
        return is_probed, is_new, each.group == WITHOUT_FLAGS, position, each.prefix, each

    return sorted(set(columns), key=place)


def metrics_reading(kinds: Iterable[str]) -> list[str]:
    return [name for name in _PLACES if MEASURES[name].keys() & set(kinds)]


def measure(evidence: Mapping[str, Any], main: str = "", only: Sequence[str] = ()) -> tuple[Terms, dict[str, str]]:
    """The terms of each metric that the evidence allows, and the reason for each that it doesn't.

    In place of evidence, a kind has a sentence on why there is none, or None for an output that the model lacks.
    Metrics on a space other than the `main` one get its name.
    """
    terms, skipped = {}, {}
    for name in only or metrics_reading(evidence):
        ways = {kind: way for kind, way in MEASURES[name].items() if kind in evidence}
        reasons = {
            kind: found if isinstance(found, str) else next((n.otherwise for n in way.needs if not n.met(found)), "")
            for kind, way in ways.items()
            if (found := evidence[kind]) is not None
        }
        if all(reasons.values()):
            lacking = f"the model doesn't predict {' or '.join(sorted(ways, reverse=True))}"
            skipped[name] = next(iter(reasons.values()), lacking)
        for kind in (kind for kind, reason in reasons.items() if not reason):
            output = kind if kind in SPACES and kind != main and METRICS[name].question != VIDEO else ""
            values = ways[kind].function(evidence[kind])
            for part, own in values.items() if isinstance(values, Mapping) else [("", values)]:
                terms[column(name, prefix=part) if isinstance(part, int) else column(name, part, output)] = own
    return terms, skipped


OPEN_LOOP_METRICS, CLOSED_LOOP_METRICS = (
    metrics_reading(
        [*SPACES, "values", "prediction", "encodings", "probe", "true_values", "rewards", "termination", "samples"]
    ),
    metrics_reading(["episodes"]),
)

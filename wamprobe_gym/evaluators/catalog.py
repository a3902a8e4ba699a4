"""Every metric's id, question and way of being summed up.

A metric is a few terms per context, and a reducer that turns their sums over any set of contexts into its value.
So one mechanism gives the table, the bootstrap and each breakdown, for mean and pooled metrics alike.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from wamprobe_gym.core.arrays import Array

Terms: TypeAlias = dict[str, Array]
"""Metric id to its terms on the last axis. The last term is above 0 where the metric is defined."""

MATTERS = "Does the action matter?"
CORRECT = "Is the response correct?"
USEFUL = "Is the future useful?"
VIDEO = "Video diagnostics"
CHUNKS = "Action chunks"
QUESTIONS = (MATTERS, CORRECT, USEFUL)
SMALLEST_P_VALUE = 1e-4
SHARE, SIGNED_SHARE, SIZE = (0.0, 1.0), (-1.0, 1.0), (0.0, math.inf)
WITHOUT_FLAGS = "without_flags"
"""The suffix for the whole state less its flags, which are in no unit that adds up with the rest."""


def ratio(numerator: Array, denominator: Array, floor: Array | float = 0.0) -> Array:
    """NaN where the denominator is at or below `floor`."""
    defined = denominator > floor
    return np.where(defined, numerator / np.where(defined, denominator, 1.0), np.nan)


def mean_terms(values: Array) -> Array:
    """The terms of a metric that is averaged over the contexts where `values` isn't NaN."""
    defined = ~np.isnan(values)
    return np.stack([np.where(defined, values, 0.0), defined], axis=-1)


def pooled_terms(*terms: Array) -> Array:
    return np.stack(np.broadcast_arrays(*terms), axis=-1, dtype=np.float64)


def _quotient(sums: Array) -> Array:
    return ratio(sums[..., 0], sums[..., 1])


def _alignment_p_value(sums: Array) -> Array:
    """The upper tail of a Pearson type III distribution with the relabelling distribution's exact moments."""
    statistic, variance, third_moment, contexts = np.moveaxis(sums, -1, 0)
    deviation = np.sqrt(variance)
    with np.errstate(all="ignore"):
        z, skew = statistic / deviation, third_moment / deviation**3
        # Wilson and Hilferty's cube root makes a gamma variable nearly normal.
        z = np.where(np.abs(skew) > 1e-6, 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6, z)
    z = np.where(variance > 0, z, -np.inf)
    tail = np.frompyfunc(math.erfc, 1, 1)(z / math.sqrt(2))
    return np.where(contexts > 0, np.maximum(np.asarray(tail, dtype=float) / 2, SMALLEST_P_VALUE), np.nan)


def _lag(sums: Array) -> Array:
    """Fit predicted effects as a × the true effect now + b × the true effect a step ago; the lag is b / (a + b)."""
    with_now, with_before, cross, before, now = np.moveaxis(sums, -1, 0)
    determinant = now * before - cross**2
    a = ratio(with_now * before - with_before * cross, determinant, 1e-9 * now * before)
    b = ratio(with_before * now - with_now * cross, determinant, 1e-9 * now * before)
    return ratio(b, a + b, 0.2)


@dataclass(frozen=True)
class Metric:
    id: str
    question: str
    title: str
    ideal: str
    pooled: bool = False
    reduce: Callable[[Array], Array] = _quotient
    interval: Literal["bootstrap", "proportion", "none"] = "bootstrap"
    bounds: tuple[float, float] = (-math.inf, math.inf)


_METRICS = (
    Metric("action_dependence", MATTERS, "Action dependence", "1", bounds=SHARE),
    Metric("action_dependence_permutation_effect", MATTERS, "Permutation effect", "high"),
    Metric(
        "action_dependence_permutation_p_value", MATTERS, "Mean permutation p (descriptive only)", "low", bounds=SHARE
    ),
    Metric("action_alignment_p_value", MATTERS, "Alignment p-value", "low", True, _alignment_p_value, "none"),
    Metric("branch_retrieval", MATTERS, "Branch retrieval", "1", bounds=SHARE),
    Metric("branch_retrieval_chance", MATTERS, "Branch retrieval by chance", "–", bounds=SHARE),
    Metric("branch_retrieval_skill", MATTERS, "Branch retrieval above chance", "1", bounds=SIGNED_SHARE),
    Metric("encoder_separation", MATTERS, "Encoder separation", "1", bounds=SHARE),
    Metric("counterfactual_direction_accuracy", CORRECT, "Direction accuracy", "1", bounds=SIGNED_SHARE),
    Metric("noop_stability", CORRECT, "No-op stability", "1", bounds=SHARE),
    Metric("state_ade", CORRECT, "Mean state error", "0", bounds=SIZE),
    Metric("state_fde", CORRECT, "Final state error", "0", bounds=SIZE),
    Metric("effect_error", CORRECT, "Effect error", "0", True, bounds=SIZE),
    Metric("effect_gain", CORRECT, "Effect gain", "1", True),
    Metric("phantom_motion", CORRECT, "Phantom motion", "0", True, bounds=SHARE),
    Metric("missed_motion", CORRECT, "Missed motion", "0", True, bounds=SHARE),
    Metric("response_lag", CORRECT, "Response lag, in steps", "0", True, _lag),
    Metric("steering_response", CORRECT, "Steering response", "1", True, bounds=SIZE),
    Metric("energy_score", CORRECT, "Energy score", "low"),
    Metric("sample_spread", CORRECT, "Spread across seeds", "–", bounds=SIZE),
    Metric("candidate_ranking_spearman", USEFUL, "Spearman correlation", "1", bounds=SIGNED_SHARE),
    Metric("candidate_ranking_kendall_tau", USEFUL, "Kendall's tau-b", "1", bounds=SIGNED_SHARE),
    Metric("candidate_ranking_pairwise_accuracy", USEFUL, "Pairwise accuracy", "1", bounds=SHARE),
    Metric("candidate_ranking_ndcg", USEFUL, "NDCG", "1", bounds=SHARE),
    Metric("top1_regret", USEFUL, "Regret of the choice", "0", bounds=SIZE),
    Metric("closed_loop_return", USEFUL, "Closed-loop return", "high"),
    Metric("closed_loop_success", USEFUL, "Closed-loop success", "1", interval="proportion", bounds=SHARE),
    Metric("planning_gap", USEFUL, "Planning gap to the oracle", "0"),
    Metric("steps_to_success", USEFUL, "Steps to first success", "low", bounds=(1, math.inf)),
    Metric("model_calls", USEFUL, "Model calls per episode", "–", bounds=SIZE),
    Metric("optimism", USEFUL, "Optimism", "0"),
    Metric("relative_optimism", USEFUL, "Optimism over the spread of returns", "0", True),
    Metric("trace_consistency", USEFUL, "Trace consistency", "1", bounds=SHARE),
    Metric("psnr", VIDEO, "PSNR, in dB", "100", bounds=(0, 100)),
    Metric("action_psnr", VIDEO, "PSNR where the action shows, in dB", "100", bounds=(0, 100)),
    Metric("global_ssim", VIDEO, "Whole-frame SSIM", "1", bounds=SIGNED_SHARE),
    Metric("ssim", VIDEO, "SSIM", "1", bounds=SIGNED_SHARE),
    Metric("action_size", CHUNKS, "Action size", "–", bounds=SIZE),
    Metric("action_roughness", CHUNKS, "Change between consecutive actions", "low", bounds=SIZE),
    Metric("seed_sensitivity", CHUNKS, "Sensitivity to the seed", "–", bounds=SIZE),
    Metric("setting_sensitivity", CHUNKS, "Sensitivity to the setting", "–", bounds=SIZE),
    Metric("prefix_success", CHUNKS, "Success", "1", interval="proportion", bounds=SHARE),
    Metric("prefix_score", CHUNKS, "Score", "high"),
    Metric("prefix_displacement", CHUNKS, "Displacement", "–", bounds=SIZE),
    Metric("divergence", CORRECT, "Share that diverges", "0", bounds=SHARE),
)
METRICS = {metric.id: metric for metric in _METRICS}


@cache
def split_id(metric_id: str) -> tuple[Metric, str]:
    """A column's metric, and the group or output that it is restricted to, if any."""
    bases = [base for base in METRICS if metric_id == base or metric_id.startswith(f"{base}_")]
    if not bases:
        # Another tool's run may hold metrics of its own.
        return Metric(metric_id, "Other metrics", metric_id, "–"), ""
    base = max(bases, key=len)
    return METRICS[base], metric_id[len(base) + 1 :]


def title_of(metric_id: str) -> str:
    metric, part = split_id(metric_id)
    return f"{metric.title}: {'without flags' if part == WITHOUT_FLAGS else part}" if part else metric.title


def in_catalog_order(metric_ids: Iterable[str]) -> list[str]:
    position = {base: index for index, base in enumerate(METRICS)}

    def place(name: str) -> tuple[bool, int, int, str]:
        metric, part = split_id(name)
        # Shorter first puts prefix 8 before prefix 16.
        digits = len(part) if part.isdigit() else 0
        return part == WITHOUT_FLAGS, position.get(metric.id, len(position)), digits, name

    return sorted(set(metric_ids), key=place)

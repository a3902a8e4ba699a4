"""A report's caveats: what its numbers don't show."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wamprobe_gym.core.run_summary import FIRST_SUCCESS, NO_PROTOCOL, FindingEntry, RunRecord
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.control import NO_SUCCESS_TEST
from wamprobe_gym.evaluators.metric import IN_CLOSED_LOOP
from wamprobe_gym.evaluators.probed import readable_groups
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS, Estimates
from wamprobe_gym.models.repeating import unrepeatable_warning
from wamprobe_gym.reports.numbers import listed, some_of
from wamprobe_gym.results.rows import ContextTable

_NOTABLE_TIE_PENALTY = 0.05


def run_caveats(run: RunRecord, contexts: ContextTable, fingerprint: str | None) -> Iterator[str]:
    if fingerprint is None:
        yield "These values are WAMProbe 0.1's own, by its definitions; no findings are drawn from them."
    if run.settings.get("suite") == "reference":
        yield (
            "The reference suite is a calibration with only a few distinct situations, so its intervals are narrow "
            "and a model with wrong physics can pass it. Judge a learned model on the challenge suite."
        )
    if goals := run.settings.get("goals"):
        yield f"Goals are later states of the same episode: {goals}."
    if run.kind == "open_loop" and len(spaces := {model.judged_on for model in run.models} - {"values"}) > 1:
        others = some_of([f"{m.model_id} on {m.judged_on}" for m in run.models if m.judged_on in spaces - {"states"}])
        yield f"Dependence and retrieval are not on one scale: they judge {others}, and other rows on states."
    if run.kind != "ranking" and str(run.settings.get("planner")).startswith("PolicyProposals"):
        yield (
            "A world model here chooses among a policy's proposals, and any of those may solve the task. It helps "
            "only as far as it beats policy-alone; beating the blind controls shows nothing."
        )
    if run.settings.get("protocol") == NO_PROTOCOL:
        yield "This follows no published LIBERO protocol. For figures to set beside a paper's, use libero-suite."
    if run.settings.get("success judged") == FIRST_SUCCESS:
        untested = any(skip.reason == NO_SUCCESS_TEST for skip in run.skipped)
        yield (
            "Episodes were to stop at success, but this task has no test for it."
            if untested
            else "Episodes stopped at their first success, which is more lenient than judging them at the end."
        )
    if 0 < (compared := max((c.models for c in run.offline_correlation if c.spearman is not None), default=0)) < 10:
        yield f"The correlations with offline metrics rest on {compared} models, and say little with fewer than ten."
    profiled = run.settings.get("offline env")
    if profiled is not None and profiled != run.settings["env"]:
        yield f"The offline metrics are from {listed(profiled)}, and the returns from {run.settings['env']}."
    by_goal_image = [model.model_id for model in run.models if model.ranked_by_goal_image]
    if by_goal_image and run.kind == "open_loop":
        yield (
            f"For {some_of(by_goal_image)}, branches are valued by their distance to the goal image. "
            "true_future_ranking says how well that distance ranks exact predictions."
        )
    if run.kind == "open_loop" and len(contexts.ids) < MIN_CONTEXTS:
        yield f"A finding needs at least {MIN_CONTEXTS} contexts, and this run has {len(contexts.ids)}."
    elif (episodes := len(np.unique(contexts.episodes))) < MIN_CONTEXTS:
        yield f"Intervals from fewer than {MIN_CONTEXTS} episodes are rough, and this run has {episodes}."


def _splits_true_ties(estimates: Estimates) -> bool:
    """Tau-b falls short of twice the pairwise accuracy less one only if the model has fewer ties than the truth."""
    tau, pairwise = (estimates.get(f"candidate_ranking_{name}") for name in ("kendall_tau", "pairwise_accuracy"))
    if tau is None or pairwise is None:
        return False
    return 0 < tau.estimate < 2 * pairwise.estimate - 1 - _NOTABLE_TIE_PENALTY


def _unread(run: RunRecord, estimates: Mapping[str, Estimates]) -> Iterator[str]:
    """Where sizes and directions go unjudged."""
    unprobed, unread = [], {}
    judged = [each for each in run.models if each.judged_on not in each.unused and not each.has_own_code]
    for name in (model.model_id for model in judged if model.judged_on in ("frames", "latents")):
        if not (readable := readable_groups(estimates.get(name, {}))):
            unprobed.append(name)
        elif groups := [
            group or "whole state" for group in run.position_groups or [""] if not readable.get(group, True)
        ]:
            unread[name] = f"the {' or the '.join(groups)} of {name}"
    if unprobed:
        yield (
            f"On frames and latents, correctness is only partly tested without a probe, as for {some_of(unprobed)}: "
            "a response that is missing or matches the wrong future is caught, but one of the wrong size is not."
        ) + " Frames need a frame_encoder for a probe." * any(
            e.model_id in unprobed and e.judged_on == "frames" for e in judged
        )
    if unread:
        yield (
            f"The probe misreads even the true effects on {'; on '.join(unread.values())}. Those probed figures say "
            "little, and raise no finding."
        )


def _unused(run: RunRecord) -> Iterator[str]:
    models: dict[str, list[str]] = {}
    for model in (each for each in run.models if each.unused and not each.baseline):
        models.setdefault(" or ".join(model.unused), []).append(model.model_id)
    for outputs, names in models.items():
        whose = f"the {outputs} of {some_of(names)}"
        if run.kind == "open_loop":
            needs = ["actions need closed loop"] * ("actions" in outputs)
            needs += ["frames and latents are judged only in a deterministic env"] * (outputs != "actions")
            yield f"No metric judges {whose}, since {', and '.join(needs)}."
        else:
            yield (
                f"No choice in closed loop rests on {whose}: values come from the first that it has of scores, "
                "goal distance, states under the task's score, and rewards."
            )


def model_caveats(
    run: RunRecord,
    estimates: Mapping[str, Estimates],
    findings: Sequence[FindingEntry],
) -> Iterator[str]:
    own = [model.model_id for model in run.models if not model.baseline]
    yield from _unread(run, estimates) if run.kind == "open_loop" else ()
    yield from _unused(run)
    for name in (model.model_id for model in run.models if model.unrepeatable):
        yield f"The {unrepeatable_warning(name)}."
    divergence = column("divergence", output=IN_CLOSED_LOOP * (run.kind in ("diagnosis", "robustness")))
    blow_ups = {name: estimates.get(name, {}).get(divergence) for name in own if run.kind != "open_loop"}
    if diverging := [name for name, found in blow_ups.items() if found is not None and found.estimate > 0]:
        yield f"The predictions of {some_of(diverging)} blow up in some episodes: see the metric {divergence}."
    if splitting := [name for name in own if _splits_true_ties(estimates.get(name, {}))]:
        yield (
            f"For {some_of(splitting)}, Spearman's and Kendall's correlations are lowered by candidates that truly "
            "tie and are valued apart, however slightly. Compare models on pairwise accuracy, which leaves those out."
        )
    ignoring = {entry.model_id for entry in findings if entry.finding == "ignores_action"}
    sampled = (model.model_id for model in run.models if model.stochastic and model.model_id not in ignoring)
    dependence = {name: estimates.get(name, {}).get("action_dependence") for name in sampled}
    if wide := [name for name, found in dependence.items() if found is not None and found.estimate < 0.2]:
        yield (
            f"For {some_of(wide)}, action dependence is low because the samples spread widely, and it counts only "
            "what stands out from them. That is no sign of ignoring the action; more samples= raise it."
        )
    faulted = dict.fromkeys(entry.model_id for entry in findings if entry.finding in ("drifts", "wrong_effect"))
    spreads = {name: estimates[name].get("sample_spread") for name in faulted}
    if noisy := [name for name, spread in spreads.items() if spread is not None and spread.estimate > 0]:
        yield (
            f"For {some_of(noisy)}, errors are those of a mean over samples, whose noise counts against the model. "
            "To tell noise from bias, raise samples= in wp.evaluate."
        )

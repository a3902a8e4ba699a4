"""A report's caveats: what its numbers don't show."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import IN_CLOSED_LOOP
from wamprobe_gym.evaluators.policies import NO_JUDGE, NO_RETURN
from wamprobe_gym.evaluators.probed import readable_groups
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS, Estimates
from wamprobe_gym.models.repeating import unrepeatable_warning
from wamprobe_gym.records.closed_loop import ClosedLoopRecord
from wamprobe_gym.records.parts import Fact
from wamprobe_gym.records.profile import ProfileRecord
from wamprobe_gym.records.ranking import RankingRecord
from wamprobe_gym.records.run import FIRST_SUCCESS, NO_PROTOCOL, RunRecord
from wamprobe_gym.records.summary import FindingEntry, RunSummary
from wamprobe_gym.reports.numbers import counted, listed, some_of

_NOTABLE_TIE_PENALTY = 0.05
_STUDY_NOTES = {
    "as worded": "{text}",
    "one start": (
        "The {episodes} episodes all have the same start, as far as the state shows. Identical ones count once in an "
        "interval."
    ),
    "few starts": (
        "The {episodes} episodes have only {starts} distinct starts, as far as the state shows. Identical ones count "
        "once in an interval."
    ),
    "no other starts": "This env has no starts but those that the gain is measured on, so the new data is from them.",
    "stopped": "The env has no time limit, so episodes were stopped after {steps:,} steps. Give steps for others.",
    "oracle stopped": (
        "The oracle played only the first {played} of the {episodes} episodes. Shares of its lead and gaps to it are "
        "of those alone, and its own figures can't be set beside the others'."
    ),
    "no guidance": (
        "The task's guidance is a function of predicted states, and not every model here is valued by those. So all "
        "plan without it, and so does the oracle."
    ),
    "short chunks": "{model_id} acts on chunks of {length}, as its policy gives them.",
    "fresh episodes": (
        "The winner's figures rest on the last {episodes} of its episodes alone, which were fresh, so being chosen "
        "doesn't inflate them. The others' are from the race, which flatters those that lasted, and so a runner-up's "
        "may look better."
    ),
    "no oracle": (
        "The oracle was not run for {variations}. Where physics changed, a loss of control there may be the task's."
    ),
    "no imagined success": f"There is no imagined success, since {NO_JUDGE}.",
    "no imagined return": f"There is no imagined return, since {NO_RETURN}.",
    "held actions": (
        "The model's frame skip is {skip}, so in both worlds a policy looks only at the model's steps. A policy's "
        "last action is held in between, which may lower its true figures."
    ),
    "imagined blow-ups": (
        "Under {policy}, {episodes} imagined episodes stopped being finite. Each ended there, as a failure."
    ),
    "these policies": (
        "The intervals cover the episodes, for these {policies} policies. Others may be ranked less well."
    ),
}


class Note(NamedTuple):
    text: str
    metric: str = ""  # where it is about one, and means nothing to a reader who isn't shown that


def _study_note(note: Fact) -> Note:
    values = {name: listed(each) if isinstance(each, list) else each for name, each in note.values.items()}
    return Note(_STUDY_NOTES[note.name].format(**values, length=counted(note.values.get("steps", 0), "step")))


def _on_the_method(run: RunRecord, estimates: Mapping[str, Estimates], fingerprint: str | None) -> Iterator[Note]:
    settings, spaces = run.settings, {model.judged_on for model in run.models} - {"values"}
    if fingerprint is None:
        yield Note("These values are WAMProbe 0.1's own, by its definitions; no findings are drawn from them.")
    if settings.get("suite") == "reference":
        yield Note(
            "The reference suite is a calibration with only a few distinct situations, so its intervals are narrow "
            "and a model with wrong physics can pass it. Judge a learned model on the challenge suite."
        )
    if goals := settings.get("goals"):
        yield Note(f"Goals are later states of the same episode: {goals}.")
    if _is_profile(run) and len(spaces) > 1:
        others = some_of([f"{m.model_id} on {m.judged_on}" for m in run.models if m.judged_on in spaces - {"states"}])
        text = f"Dependence and retrieval are not on one scale: they judge {others}, and other rows on states."
        yield Note(text, "action_dependence")
    if "proposals from" in settings and not isinstance(run.study, RankingRecord):
        yield Note(
            "A world model here chooses among a policy's proposals, and any of those may solve the task. It helps "
            "only as far as it beats policy-alone; beating the blind controls shows nothing."
        )
    if settings.get("protocol") == NO_PROTOCOL:
        yield Note("This follows no published LIBERO protocol. For figures to set beside a paper's, use libero-suite.")
    if settings.get("success judged") == FIRST_SUCCESS:
        yield Note(
            "Episodes stopped at their first success, which is more lenient than judging them at the end."
            if any({"closed_loop_success", "true_success"} & own.keys() for own in estimates.values())
            else "Episodes were to stop at success, but this task has no test for it."
        )


def _on_the_evidence(run: RunRecord, episodes: Array) -> Iterator[Note]:
    correlations = run.study.offline_correlation if isinstance(run.study, ClosedLoopRecord) else []
    if 0 < (compared := max((each.models for each in correlations if each.spearman is not None), default=0)) < 10:
        text = f"The correlations with offline metrics rest on {compared} models, and say little with fewer than ten."
        yield Note(text, "offline_correlation")
    if (profiled := run.settings.get("offline env")) is not None and profiled != run.settings["env"]:
        text = f"The offline metrics are from {listed(profiled)}, and the returns from {run.settings['env']}."
        yield Note(text, "offline_correlation")
    if _is_profile(run) and (by_goal_image := [each.model_id for each in run.models if each.ranked_by_goal_image]):
        yield Note(
            f"For {some_of(by_goal_image)}, branches are valued by their distance to the goal image. "
            "true_future_ranking says how well that distance ranks exact predictions.",
            "true_future_ranking",
        )
    if _is_profile(run) and len(episodes) < MIN_CONTEXTS:
        yield Note(f"A finding needs at least {MIN_CONTEXTS} contexts, and this run has {len(episodes)}.")
    elif (distinct := len(np.unique(episodes))) < MIN_CONTEXTS:
        yield Note(f"Intervals from fewer than {MIN_CONTEXTS} episodes are rough, and this run has {distinct}.")


def _is_profile(run: RunRecord) -> bool:
    return isinstance(run.study, ProfileRecord)


def _splits_true_ties(estimates: Estimates) -> bool:
    """Tau-b falls short of twice the pairwise accuracy less one only if the model has fewer ties than the truth."""
    tau, pairwise = (estimates.get(f"candidate_ranking_{name}") for name in ("kendall_tau", "pairwise_accuracy"))
    if tau is None or pairwise is None:
        return False
    return 0 < tau.estimate < 2 * pairwise.estimate - 1 - _NOTABLE_TIE_PENALTY


def _unread(run: RunRecord, groups: Sequence[str], estimates: Mapping[str, Estimates]) -> Iterator[str]:
    """Where sizes and directions go unjudged."""
    unprobed, unread = [], {}
    judged = [each for each in run.models if each.judged_on not in each.unused and not each.has_own_code]
    for name in (model.model_id for model in judged if model.judged_on in ("frames", "latents")):
        if not (readable := readable_groups(estimates.get(name, {}))):
            unprobed.append(name)
        elif misread := [group or "whole state" for group in groups or [""] if not readable.get(group, True)]:
            unread[name] = f"the {' or the '.join(misread)} of {name}"
    if unprobed:
        has_frames = any(each.model_id in unprobed and each.judged_on == "frames" for each in judged)
        yield (
            f"On frames and latents, correctness is only partly tested without a probe, as for {some_of(unprobed)}: "
            "a response that is missing or matches the wrong future is caught, but one of the wrong size is not."
        ) + (" Frames need a frame_encoder for a probe." if has_frames else "")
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
        if _is_profile(run):
            needs = ["actions need closed loop"] * ("actions" in outputs)
            needs += ["frames and latents are judged only in a deterministic env"] * (outputs != "actions")
            yield f"No metric judges {whose}, since {', and '.join(needs)}."
        else:
            yield (
                f"No choice in closed loop rests on {whose}: values come from the first that it has of scores, "
                "goal distance, states under the task's score, and rewards."
            )


def _on_the_models(
    run: RunRecord, estimates: Mapping[str, Estimates], findings: Sequence[FindingEntry]
) -> Iterator[Note]:
    own = {model.model_id: estimates.get(model.model_id, {}) for model in run.models if not model.baseline}
    if isinstance(run.study, ProfileRecord):
        yield from map(Note, _unread(run, run.study.position_groups, estimates))
    yield from map(Note, _unused(run))
    yield from (Note(f"The {unrepeatable_warning(each.model_id)}.") for each in run.models if each.unrepeatable)
    for metric in (column("divergence"), column("divergence", output=IN_CLOSED_LOOP)) if run.study.STEERS else ():
        if diverging := [name for name, found in own.items() if metric in found and found[metric].estimate > 0]:
            yield Note(f"The predictions of {some_of(diverging)} blow up in some episodes: see the metric {metric}.")
    if splitting := [name for name, found in own.items() if _splits_true_ties(found)]:
        yield Note(
            f"For {some_of(splitting)}, Spearman's and Kendall's correlations are lowered by candidates that truly "
            "tie and are valued apart, however slightly. Compare models on pairwise accuracy, which leaves those out.",
            "candidate_ranking_kendall_tau",
        )
    ignoring = {entry.model_id for entry in findings if entry.finding == "ignores_action"}
    sampled = (model.model_id for model in run.models if model.stochastic and model.model_id not in ignoring)
    dependence = {name: estimates.get(name, {}).get("action_dependence") for name in sampled}
    if wide := [name for name, found in dependence.items() if found is not None and found.estimate < 0.2]:
        yield Note(
            f"For {some_of(wide)}, action dependence is low because the samples spread widely, and it counts only "
            "what stands out from them. That is no sign of ignoring the action; more samples= raise it.",
            "action_dependence",
        )
    faulted = dict.fromkeys(entry.model_id for entry in findings if entry.finding in ("drifts", "wrong_effect"))
    spreads = {name: estimates[name].get("sample_spread") for name in faulted}
    if noisy := [name for name, spread in spreads.items() if spread is not None and spread.estimate > 0]:
        yield Note(
            f"For {some_of(noisy)}, errors are those of a mean over samples, whose noise counts against the model. "
            "To tell noise from bias, raise samples= in wp.evaluate."
        )


def notes_on(
    run: RunRecord,
    episodes: Array,
    fingerprint: str | None,
    estimates: Mapping[str, Estimates],
    findings: Sequence[FindingEntry],
) -> list[Note]:
    return [
        *map(_study_note, run.notes),
        *_on_the_method(run, estimates, fingerprint),
        *_on_the_evidence(run, episodes),
        *_on_the_models(run, estimates, findings),
    ]


def with_profile_notes(summary: RunSummary, profile: RunSummary) -> dict[str, list[str]]:
    """The two fields of a summary, with what its profile adds."""
    added = [each for each in zip(profile.notes, profile.note_metrics, strict=True) if each[0] not in summary.notes]
    return {
        "notes": [*summary.notes, *(f"On the profile: {text}" for text, _ in added)],
        "note_metrics": [*summary.note_metrics, *(metric for _, metric in added)],
    }

"""What the state metrics say when they are read through a probe, which has errors of its own."""

import math
from collections.abc import Iterator

from wamprobe_gym.evaluators.findings import Finding, JudgedModel, doubts, findings_of
from wamprobe_gym.evaluators.metric import PROBE_FLOOR, PROBED, WITHOUT_FLAGS, Column
from wamprobe_gym.evaluators.rules import MIN_CONTEXTS, Estimates
from wamprobe_gym.evaluators.statistics import Estimate

# A probe that misreads true effects by more than this share says nothing of predicted ones.
_WORST_FLOOR = 0.5
_GROUP_BEHIND = {
    "phantom_motion": "object",
    "missed_motion": "object",
    "response_lag": "effector",
    "steering_response": "effector",
}


def readable_groups(estimates: Estimates) -> dict[str, bool]:
    """For each group on which actions have an effect; "" is the whole state."""
    floors = {
        each.group: found.estimate < _WORST_FLOOR
        for each, found in estimates.items()
        if (each.metric.id, each.output) == ("effect_error", PROBE_FLOOR) and found.contexts >= MIN_CONTEXTS
    }
    return floors | {"": floors[WITHOUT_FLAGS]} if WITHOUT_FLAGS in floors else floors


def widened(column: Column, found: Estimate, floor: Estimate) -> Estimate:
    """By as much as the same figure for the true futures may be off its ideal."""
    ideal = float(column.metric.ideal)
    margin = max(abs(floor.lower - ideal), abs(floor.upper - ideal))
    return found._replace(lower=found.lower - margin, upper=found.upper + margin)


def _as_state_metrics(estimates: Estimates) -> Iterator[tuple[Column, Estimate]]:
    readable = readable_groups(estimates)
    for each, found in estimates.items():
        group = _GROUP_BEHIND.get(each.metric.id, each.group)
        # A part has no effect error to be read by. One that the probe misses too is left in doubt by the widening.
        is_part = each.metric.id == "missed_motion" and bool(each.group)
        if each.output == PROBED and (is_part or readable.get(group, group != each.group and readable.get(""))):
            floor = estimates[each.on(PROBE_FLOOR)]
            if not math.isnan(floor.lower):
                yield each.on(""), widened(each, found, floor)


def probed_findings(estimates: Estimates, subject: JudgedModel) -> list[Finding]:
    found = findings_of(dict(_as_state_metrics(estimates)), subject._replace(space="states"))
    return [each._replace(metric=f"{each.metric}_{PROBED}", is_probed=True) for each in found]


def passes_when_probed(estimates: Estimates, subject: JudgedModel) -> bool:
    """Whether the probe reads every group, and no fault could hide within its error."""
    readable = readable_groups(estimates)
    return (
        readable.get("", False)
        and all(readable.get(group, True) for group in subject.groups)
        and not doubts(dict(_as_state_metrics(estimates)), subject._replace(space="states"))
    )

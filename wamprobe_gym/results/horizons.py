"""Metrics along the horizon, and for how many steps a model can be trusted."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import PROBE_FLOOR, PROBED, WITHOUT_FLAGS, Column
from wamprobe_gym.evaluators.probed import readable_groups
from wamprobe_gym.evaluators.rules import TRUSTED_ERROR, Estimates
from wamprobe_gym.records.parts import Interval, Number, Slice
from wamprobe_gym.records.profile import ProfileRecord
from wamprobe_gym.records.summary import TrustHorizon

Steps = dict[int, tuple[float, float, float]]
"""At each step: an estimate, and its interval."""


def _floats(*values: Number) -> tuple[float, float, float]:
    estimate, lower, upper = (math.nan if value is None else value for value in values)
    return estimate, lower, upper


def step_rows(
    slices: Sequence[Slice], intervals: Sequence[Interval], beginning: str | tuple[str, ...] = ""
) -> Iterator[tuple[str, int, str, float, float, float]]:
    """At the horizon a metric is the one in the table, so it keeps the interval that it has there."""
    final = {(each.model_id, each.metric): each for each in intervals}
    horizons = {each.model_id: each.at for each in slices}
    for each in slices:
        for metric, estimate in (item for item in each.metrics.items() if item[0].startswith(beginning)):
            ends, whole = each.intervals.get(metric, (None, None)), final.get((each.model_id, metric))
            if (
                whole
                and each.at == horizons[each.model_id]
                and math.isclose(*_floats(estimate, whole.estimate, 0)[:2], abs_tol=1e-9)
            ):
                ends = whole.lower, whole.upper
            yield each.model_id, int(each.at), metric, *_floats(estimate, *ends)


def _last_trusted(errors: Iterable[tuple[int, float]]) -> float:
    """A step at which actions have no true effect yet tells nothing either way."""
    last = 0
    for step, error in errors:
        if error > TRUSTED_ERROR:
            break
        last = last if math.isnan(error) else step
    return last


def _beyond_floor(errors: Steps, floors: Steps) -> Steps:
    """The estimate takes the probe's error to be independent of the model's. The interval assumes nothing."""
    return {
        step: (
            math.sqrt(max(estimate**2 - floors[step][0] ** 2, 0.0)),
            lower - floors[step][2],
            upper + floors[step][2],
        )
        for step, (estimate, lower, upper) in errors.items()
    }


def _horizon(model_id: str, group: str, errors: Column, along: Mapping[str, Steps], *, readable: bool) -> TrustHorizon:
    steps = _beyond_floor(along[errors], along[errors.on(PROBE_FLOOR)]) if errors.output else along[errors]
    # A prediction that isn't finite adds nothing to the errors.
    blown = {step for step, (share, _, _) in along.get("divergence", {}).items() if share > 0}
    found: list[Number] = [None] * 3
    if readable and (blown or not all(math.isnan(each[0]) for each in steps.values())):
        # Where an estimate has no interval, the step may or may not be trusted.
        unsure = (math.nan, 0.0, math.inf)
        sides = (
            [
                (
                    step,
                    math.inf
                    if step in blown
                    else unsure[side]
                    if math.isnan(each[side]) and not math.isnan(each[0])
                    else each[side],
                )
                for step, each in steps.items()
            ]
            for side in (0, 2, 1)
        )
        found = list(map(_last_trusted, sides))
    estimate, lower, upper = found
    return TrustHorizon(
        model_id=model_id,
        group=group,
        steps=estimate,
        lower=lower,
        upper=upper,
        horizon=max(steps),
        probed=bool(errors.output),
    )


def trust_horizons(
    record: ProfileRecord, intervals: Sequence[Interval], estimates: Mapping[str, Estimates]
) -> Iterator[TrustHorizon]:
    paths: dict[str, dict[str, Steps]] = {}
    for model_id, step, metric, estimate, lower, upper in step_rows(
        record.by_step, intervals, ("effect_error", "divergence")
    ):
        paths.setdefault(model_id, {}).setdefault(metric, {})[step] = estimate, lower, upper
    for model_id, along in paths.items():
        output, readable = "" if "effect_error" in along else PROBED, readable_groups(estimates.get(model_id, {}))
        whole = WITHOUT_FLAGS * (column("effect_error", WITHOUT_FLAGS, output) in along)
        for name, group in [*((each, each) for each in record.position_groups), ("state", whole)]:
            if (errors := column("effect_error", group, output)) in along:
                yield _horizon(model_id, name, errors, along, readable=not output or readable.get(group, False))

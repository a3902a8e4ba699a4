"""`rank_policies`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import reduce
from typing import get_args

import numpy as np

from wamprobe_gym.control.imagination import SuccessJudge
from wamprobe_gym.core.defaults import rounded_up
from wamprobe_gym.core.errors import WamprobeError, as_list
from wamprobe_gym.core.model import Model, ModelCapabilities, Policy, WAMAdapter
from wamprobe_gym.core.policies import FunctionPolicy
from wamprobe_gym.evaluators.catalog import column, measure
from wamprobe_gym.evaluators.control import Totals
from wamprobe_gym.evaluators.metric import mean_terms
from wamprobe_gym.evaluators.policies import agreement
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.experiments.imagined import ImaginedEpisodes, as_policy
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.models.checks import capabilities_of
from wamprobe_gym.models.weights import weights_digest
from wamprobe_gym.records.parts import Fact, OutcomeName, fact
from wamprobe_gym.records.policies import Agreement, PoliciesRecord
from wamprobe_gym.records.run import Skip
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.rows import concatenate_terms
from wamprobe_gym.results.run import Run, joint_trials
from wamprobe_gym.results.summary import number
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.cache import cache_key

_ALWAYS = ("true_success", "imagined_success")


def _on_the_models_steps(loop: ClosedLoop, model: ModelCapabilities) -> None:
    """Between the model's steps a policy would see nothing new, and the model would be blamed for its mistakes."""
    skip, plan = model.frame_skip, loop.episodes.plan
    if loop.options.steps is None:
        plan = replace(plan, steps=max(plan.steps // skip, 1) * skip)
    for name, steps in (("steps", plan.steps), ("execute_prefix", loop.options.execute_prefix or skip)):
        if steps % skip:
            raise WamprobeError(
                f"model {model.model_id!r} has frame skip {skip}, which doesn't divide {name}={steps}: give "
                f"{name}={max(steps - steps % skip, skip)}"
            )
    loop.episodes = replace(loop.episodes, plan=plan)
    for each in loop.entrants:
        prefix = skip if isinstance(each.controller.model, FunctionPolicy) else rounded_up(each.controller.prefix, skip)
        each.controller = replace(each.controller, prefix=prefix, holds=skip)


def _imagined(loop: ClosedLoop, model: Model, success: SuccessJudge | None) -> ImaginedEpisodes:
    real, options, own, cache = loop.episodes, loop.options, None, None
    # A judge can't be asked again, so its verdicts are kept only for a command to resume by.
    if real.cache and (success is None or real.cache.folder.is_temporary):
        own = options.cache_of(model, ["imagined", real.cache.setting])
        if own is not None:
            cache = replace(real.cache, setting=cache_key(real.cache.setting, own.key, weights_digest(success)))
    history = max(each.controller.history() for each in loop.entrants)
    inside = ImaginedEpisodes(
        real.environment, real.plan, cache, real.executor, model, history, success, options.allow_non_finite, own
    )
    for each in loop.entrants:
        inside.require_enough(each.controller.model)
    return inside


def _both_sides(true: Totals, seen: Totals, model: ModelCapabilities) -> Totals:
    """Both returns are scores if the model's states can be scored, and else summed rewards."""
    returns = true["returns"], seen.get("score", np.full(len(seen["success"]), np.nan))
    if "score" not in seen and "rewards" in model.outputs:
        returns = np.nansum(true["rewards"], axis=1), seen["rewards"]
    names = ("true_success", "imagined_success", "true_return", "imagined_return", "diverged")
    return dict(zip(names, (true["success"], seen["success"], *returns, seen["diverged"]), strict=True))


def _agreement(run: Run, totals: Collection[Totals]) -> Iterator[Agreement]:
    trials = reduce(joint_trials, map(run.trials, run.terms))
    distinct = np.sort(np.unique(trials, return_index=True)[1])
    for outcome in get_args(OutcomeName):
        true, imagined = (np.stack([own[f"{side}_{outcome}"] for own in totals]) for side in ("true", "imagined"))
        if np.isnan(true).any() or np.isnan(imagined).any():
            continue
        measures = agreement(true[:, distinct], imagined[:, distinct], run.record.resamples, run.record.bootstrap_seed)
        if outcome == "success":
            false = {column("false_success"): mean_terms((imagined * (1 - true)).mean(axis=0))}
            (found,) = run.resampler(trials=trials if run.record.repeats else None).estimates({0: false})[0].values()
            measures["false_success"] = np.array(found[:3])
        for name, values in measures.items():
            estimate, lower, upper = map(number, values)
            yield Agreement(outcome=outcome, measure=name, estimate=estimate, lower=lower, upper=upper)


def _notes(totals: Mapping[str, Totals], model: ModelCapabilities) -> Iterator[Fact]:
    for outcome in get_args(OutcomeName):
        if any(np.isnan(own[f"imagined_{outcome}"]).all() for own in totals.values()):
            yield fact(f"no imagined {outcome}")
    if model.frame_skip > 1:
        yield fact("held actions", skip=model.frame_skip)
    for name, own in totals.items():
        if lost := int(own["diverged"].sum()):
            yield fact("imagined blow-ups", policy=name, episodes=lost)
    yield fact("these policies", policies=len(totals))


def _summed_up(real: Run, totals: Mapping[str, Totals], model: ModelCapabilities, failures: Failures) -> Run:
    terms, skipped = {}, list(failures.skips(["true_return"]))
    for name, own in totals.items():
        measured, lacking = measure({"policy": own})
        terms[name] = concatenate_terms([{column(each): mean_terms(own[each]) for each in _ALWAYS} | measured])
        skipped += [Skip(model_id=name, metric=metric, reason=why) for metric, why in lacking.items()]
    return replace(real, terms=terms).with_record(
        study=PoliciesRecord(model_id=model.model_id, agreement=list(_agreement(real, totals.values()))),
        settings=real.record.settings | {"world model": model.model_id, "its revision": model.revision},
        skipped=skipped,
        notes=[*_notes(totals, model), *real.record.notes],
    )


@study(
    Topic.EPISODES | Topic.STATISTICS,
    positional=("episodes", "seed"),
    without=["suite"],  # an imagined episode begins at a reset
    says={
        "non_finite": "`diverge` ends an imagined episode as a failure where a prediction holds NaN or infinity.",
        "keep_trajectories": "Keep every step in the real env, for `result.trajectories` and `result.replay`.",
    },
)
def rank_policies(
    policies: Iterable[Policy] | Mapping[str, Policy],
    model: WAMAdapter,
    env: str | Env,
    *,
    success: SuccessJudge | None = None,
    options: Options,
) -> Result:
    """Run each policy in the real env and inside a model, from the same starts, and see whether the two agree.

    `result.table` has a row for each policy, and `result.agreement` the measures over all of them.

    Args:
        policies: `ActionPredictorAdapter`s, or functions from one observation to an action. A dict gives them names.
            Episodes run side by side, so a function can't keep memory between its calls.
        model: A `WAMAdapter`, as in `imagine`.
        env: An id, or an env with its wrappers.
        success: As in `imagine`. Without it, a model of frames has no imagined success.

    Raises:
        ModelError: If the model fails. Its `result` attribute then has the real episodes.
    """
    named = (
        policies.items() if isinstance(policies, Mapping) else [(None, each) for each in as_list("policies", policies)]
    )
    declared = capabilities_of(model)
    if len(listed := [as_policy(name, each, declared.frame_skip) for name, each in named]) < 2:
        raise WamprobeError("it takes two policies or more to rank them")
    # The true rewards are read from the trajectories.
    loop = ClosedLoop(listed, options.environment(env), replace(options, controls=(), keep_trajectories=True))
    _on_the_models_steps(loop, declared)
    inside, failures, totals = _imagined(loop, model, success), Failures(listed), {}
    with closing(loop.environment):
        run = loop.summed_up(played := loop.play(failures), failures)
        inside.extend(imagined := [Entrant(each.controller) for each in played], loop.count)
    for true, seen in zip(played, imagined, strict=True):
        if (error := seen.error) is not None:
            error.args, error.result = (f"inside the model, under policy {seen.model_id!r}: {error}",), Result(run)
            raise error
        totals[true.model_id] = _both_sides(true.totals, seen.totals, declared)
    run = replace(run, trajectories=run.trajectories if options.keep_trajectories else None).with_record(
        options=run.record.options | {"keep_trajectories": options.keep_trajectories},
        settings=run.record.settings | {"executed prefix": list(dict.fromkeys(e.controller.prefix for e in played))},
    )
    failures.raise_with(result := Result(_summed_up(run, totals, declared, failures)))
    return result

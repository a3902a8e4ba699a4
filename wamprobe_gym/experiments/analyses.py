"""Two analyses of closed loop: the planning budget, and whether offline metrics predict return."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.control.planner_choice import budget_field, with_budget
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.correlation import spearman_test
from wamprobe_gym.evaluators.metric import Terms
from wamprobe_gym.evaluators.statistics import shown
from wamprobe_gym.experiments.episodes import Entrant, Episodes, judge_alike
from wamprobe_gym.experiments.measuring import episode_terms, first_of_each
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.records.closed_loop import BudgetInterval, Correlation
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import interval_fields, number


def with_budgets(planner: Any, budgets: Sequence[int]) -> dict[int, Any]:
    if budgets and budget_field(planner) is None:
        raise WamprobeError(f"budgets need a planner with a `samples` field, which {type(planner).__name__} lacks")
    return {candidates: with_budget(planner, candidates) for candidates in budgets}


def budget_sweep(
    episodes: Episodes, played: Sequence[Entrant], budgets: Sequence[int], run: Run, failures: Failures
) -> Iterator[BudgetInterval]:
    candidates_of = {
        Entrant(replace(each.controller, planner=planner)): candidates
        for each in played
        if each.controller.plans and not each.controller.acts_by_policy_head
        for candidates, planner in with_budgets(each.controller.planner, budgets).items()
    }
    episodes.extend(list(candidates_of), played[0].played, failures.add)
    judge_alike(finished := [each for each in candidates_of if each.model_id not in failures.errors])
    for each in finished:
        trials = None if episodes.plan.is_random else run.contexts.episodes[first_of_each(each.totals)]
        estimates = run.resampler(trials=trials).estimates({0: episode_terms(each)[0]})[0]
        for metric in map(column, ("closed_loop_success", "closed_loop_return", "optimism")):
            if metric in estimates:
                fields = interval_fields(estimates[metric])
                yield BudgetInterval(model_id=each.model_id, candidates=candidates_of[each], metric=metric, **fields)


def offline_settings(offline: Run | None) -> dict[str, Any]:
    """Which open-loop run the correlations rest on."""
    if offline is None:
        return {}
    settings = {f"offline {name}": offline.record.settings.get(name) for name in ("env", "suite")}
    return settings | {"offline fingerprint": offline.fingerprint}


def offline_correlation(offline: Run, terms: Mapping[str, Terms]) -> Iterator[Correlation]:
    for metric in offline.columns:
        reduce = metric.metric.reduce
        found = {name: shown(reduce(own[metric].sum(axis=0))) for name, own in offline.terms.items() if metric in own}
        models = [name for name, value in found.items() if name in terms and not np.isnan(value)]
        returns = shown(np.array([terms[model_id][column("closed_loop_return")][:, 0].mean() for model_id in models]))
        spearman, p_value = spearman_test(np.array([found[name] for name in models]), returns)
        yield Correlation(metric=metric, spearman=number(spearman), p_value=number(p_value), models=len(models))

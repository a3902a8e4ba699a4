"""Two analyses of closed loop: the planning budget, and whether offline metrics predict return."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from wamprobe_gym.core.errors import WamprobeError, as_list, require_count
from wamprobe_gym.core.run_summary import BudgetInterval, Correlation
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.correlation import spearman_test
from wamprobe_gym.evaluators.metric import Terms
from wamprobe_gym.evaluators.rules import Estimates
from wamprobe_gym.evaluators.statistics import shown
from wamprobe_gym.planners.sampling import MAX_SAMPLES
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import interval_fields, number
from wamprobe_gym.studies.closed_loop.repeats import first_of_each
from wamprobe_gym.studies.closed_loop.tournament import Tournament, episode_terms
from wamprobe_gym.studies.failures import Failures


def with_budgets(planner: Any, budgets: Sequence[int]) -> dict[int, Any]:
    counts = sorted(require_count("each of budgets", budget, MAX_SAMPLES) for budget in as_list("budgets", budgets))
    if counts and not (is_dataclass(planner) and hasattr(planner, "samples")):
        raise WamprobeError(f"budgets need a planner with a `samples` field, which {type(planner).__name__} lacks")
    return {budget: replace(planner, samples=budget) for budget in counts}


def budget_sweep(
    tournament: Tournament,
    planners: Mapping[int, Any],
    run: Run,
    episodes: int,
    executor: Executor | None,
    failures: Failures,
) -> Iterator[BudgetInterval]:
    entrants = [
        (budget, replace(each, planner=planner))
        for each in tournament.controllers
        if each.plans and each.model_id not in failures.errors
        for budget, planner in planners.items()
    ]
    if not entrants:
        return
    outcomes = replace(tournament, controllers=[controller for _, controller in entrants]).play(
        episodes, executor, failures
    )
    estimates: dict[int, Estimates] = {}
    for index, outcome in outcomes.items():
        trials = None if tournament.plan.is_random else run.contexts.episodes[first_of_each(outcome.totals)]
        estimates |= run.resampler(trials=trials).estimates({index: episode_terms(entrants[index][1], outcome)[0]})
    for index, (budget, controller) in enumerate(entrants):
        for metric in map(column, ("closed_loop_success", "closed_loop_return", "optimism")):
            if metric in estimates.get(index, ()):
                fields = interval_fields(estimates[index][metric])
                yield BudgetInterval(model_id=controller.model_id, candidates=budget, metric=metric, **fields)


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

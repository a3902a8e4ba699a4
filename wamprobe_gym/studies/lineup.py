"""The controls that closed loop sets beside the user's models."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import as_list, require_choice
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.run_format import Skip
from wamprobe_gym.models.baselines import SimulatingModel, true_futures
from wamprobe_gym.models.controls import FixedAction, RandomActions, fixed_action_choices
from wamprobe_gym.studies.baselines import environment_baselines
from wamprobe_gym.studies.skipping import CLOSED_LOOP_METRICS
from wamprobe_gym.studies.tournament import Tournament
from wamprobe_gym.wrappers.controller import NO_POLICY, Controller, lacks_policy, proposal_policy

CONTROLS = ("oracle", "no-op", "random", "best-fixed-action", "policy-alone")
_TUNING_EPISODES, _COSTLY_TUNING_EPISODES = 24, 1
# Simulated steps that take some minutes on the quickest envs of each kind.
_SLOW_STEPS, _SLOW_COSTLY_STEPS = 20_000_000, 200_000


def is_oracle(model: Any) -> bool:
    return isinstance(model, SimulatingModel) and model.futures is true_futures


@dataclass(frozen=True)
class _PolicyAlone:
    policy: Any
    is_baseline = True

    @property
    def capabilities(self) -> ModelCapabilities:
        own: ModelCapabilities = self.policy.capabilities
        return replace(
            own,
            model_id="policy-alone",
            outputs=("actions",),
            settings={**own.settings, "policy": own.model_id},
        )

    def predict_action(self, context: Context, *, seeds: Array) -> Any:
        return self.policy.predict_action(context, seeds=seeds)


def _best_fixed_action(tournament: Tournament, like: Controller, executor: Executor | None) -> FixedAction:
    """Chosen on episodes of its own, so that no episode's result depends on which others are played."""
    simulator, steps = tournament.environment.simulator, tournament.plan.steps
    choices = [
        FixedAction("best-fixed-action", action, steps)
        for action in fixed_action_choices(simulator.action_space, like.task.noop)
    ]
    tuning = replace(
        tournament,
        plan=replace(tournament.plan, seed=tournament.plan.seed ^ 2**40),
        controllers=[replace(like, model=choice, prefix=steps) for choice in choices],
    )
    outcomes = tuning.play(_COSTLY_TUNING_EPISODES if like.task.costly else _TUNING_EPISODES, executor)
    merits = [round(float(each.metrics["closed_loop_return"].mean()), 9) for each in outcomes.values()]
    return choices[merits.index(max(merits))]


def checked_controls(given: Sequence[str] | None) -> Sequence[str]:
    wanted = CONTROLS if given is None else as_list("controls", given)
    for name in wanted:
        require_choice("control", name, CONTROLS)
    return wanted


def _warn_if_slow(oracle: Controller, tournament: Tournament, episodes: int) -> None:
    rounds = getattr(oracle.planner, "samples", 1) * getattr(oracle.planner, "iterations", 1)
    steps = episodes * -(-tournament.plan.steps // oracle.prefix) * rounds * oracle.horizon
    limit = _SLOW_COSTLY_STEPS if oracle.task.costly else _SLOW_STEPS
    if steps > limit and not tournament.environment.simulator.vectorised:
        warnings.warn(
            f"the oracle control will simulate up to {steps:,} steps, one at a time, which can take hours: play "
            "fewer episodes, or leave it out of the controls",
            stacklevel=4,
        )


def control_lineup(
    wanted: Sequence[str], tournament: Tournament, like: Controller, episodes: int, executor: Executor | None
) -> tuple[list[Controller], list[Skip]]:
    """The controls to add to the tournament's controllers, set up `like` the given one; and those left out."""
    simulator, task, steps = tournament.environment.simulator, like.task, tournament.plan.steps
    oracle = environment_baselines(tournament.environment, tournament.plan.is_random)[0]
    policy = proposal_policy(like.planner, task)
    absent = {name: "it was left out of the controls" for name in CONTROLS if name not in wanted}
    if lacks_policy(like.planner, task):
        absent.setdefault("oracle", NO_POLICY)
    if task.noop is None:
        absent["no-op"] = "the task has no no-op"
    irrelevant = {
        "policy-alone": policy is None,
        "oracle": any(is_oracle(each.model) for each in tournament.controllers),
    }

    # Controls that look at nothing decide once for the whole episode.
    makers = {
        "oracle": lambda: Controller.of(oracle, task, like.planner, like.horizon, like.prefix),
        "no-op": lambda: replace(like, model=FixedAction("no-op", task.noop, steps), prefix=steps),
        "random": lambda: replace(like, model=RandomActions(simulator.action_space, steps), prefix=steps),
        "best-fixed-action": lambda: replace(like, model=_best_fixed_action(tournament, like, executor), prefix=steps),
        "policy-alone": lambda: replace(like, model=_PolicyAlone(policy)),
    }
    relevant = [name for name in CONTROLS if not irrelevant.get(name)]
    if "oracle" in relevant and "oracle" not in absent:
        _warn_if_slow(like, tournament, episodes)
    skipped = [
        Skip(
            model_id=oracle.capabilities.model_id if name == "oracle" else name,
            metric=metric,
            reason=absent[name],
        )
        for name in relevant
        if name in absent
        for metric in CLOSED_LOOP_METRICS[:2]
    ]
    return [makers[name]() for name in relevant if name not in absent], skipped

"""The controls that closed loop sets beside the user's models."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

from wamprobe_gym.control.blind import FixedAction, PolicyAlone, RandomActions, fixed_action_choices
from wamprobe_gym.control.controller import NO_POLICY, Controller, lacks_policy, proposal_policy
from wamprobe_gym.core.actions import has_noop
from wamprobe_gym.core.errors import as_list, require_choice
from wamprobe_gym.core.run_summary import Skip
from wamprobe_gym.evaluators.catalog import CLOSED_LOOP_METRICS
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.studies.baselines import environment_baselines
from wamprobe_gym.studies.closed_loop.tournament import Tournament

CONTROLS = ("oracle", "no-op", "random", "best-fixed-action", "policy-alone")
_TUNING_EPISODES, _COSTLY_TUNING_EPISODES = 24, 1
# Simulated steps that take some minutes on the quickest envs of each kind.
_SLOW_STEPS, _SLOW_COSTLY_STEPS = 20_000_000, 200_000


def _best_fixed_action(tournament: Tournament, template: Controller, executor: Executor | None) -> FixedAction:
    """Chosen on episodes of its own, so that no episode's result depends on which others are played."""
    simulator, steps = tournament.environment.simulator, tournament.plan.steps
    choices = [
        FixedAction("best-fixed-action", action, steps)
        for action in fixed_action_choices(simulator.action_space, template.task.noop)
    ]
    tuning = replace(
        tournament,
        plan=replace(tournament.plan, seed=tournament.plan.seed ^ 2**40, keeps_trajectories=False),
        controllers=[replace(template, model=choice, prefix=steps) for choice in choices],
    )
    outcomes = tuning.play(_COSTLY_TUNING_EPISODES if template.task.costly else _TUNING_EPISODES, executor)
    merits = [round(float(each.totals["returns"].mean()), 9) for each in outcomes.values()]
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
    wanted: Sequence[str], tournament: Tournament, template: Controller, episodes: int, executor: Executor | None
) -> tuple[list[Controller], list[Skip]]:
    """The controls to add to the tournament's controllers, set up like the `template`; and those left out."""
    simulator, task, steps = tournament.environment.simulator, template.task, tournament.plan.steps
    oracle = environment_baselines(tournament.environment, tournament.plan.is_random)[0]
    policy = proposal_policy(template.planner, task)
    absent = {name: "it was left out of the controls" for name in CONTROLS if name not in wanted}
    if lacks_policy(template.planner, task):
        absent.setdefault("oracle", NO_POLICY)
    if not has_noop(task):
        absent["no-op"] = "the task has no no-op"
    if policy is None:
        absent["policy-alone"] = "the planner has no policy that proposes chunks"
    irrelevant = {
        "policy-alone": policy is None and (wanted is CONTROLS or "policy-alone" not in wanted),
        "oracle": any(is_oracle(each.model) for each in tournament.controllers),
    }

    # Controls that look at nothing decide once for the whole episode.
    makers = {
        "oracle": lambda: replace(template, model=oracle),
        "no-op": lambda: replace(template, model=FixedAction("no-op", task.noop, steps, task), prefix=steps),
        "random": lambda: replace(template, model=RandomActions(simulator.action_space, steps), prefix=steps),
        "best-fixed-action": lambda: replace(
            template, model=_best_fixed_action(tournament, template, executor), prefix=steps
        ),
        "policy-alone": lambda: replace(template, model=PolicyAlone(policy)),
    }
    relevant = [name for name in CONTROLS if not irrelevant.get(name)]
    if "oracle" in relevant and "oracle" not in absent:
        _warn_if_slow(template, tournament, episodes)
    ids = {name: oracle.capabilities.model_id if name == "oracle" else name for name in relevant if name in absent}
    skipped = [
        Skip(model_id=ids[name], metric=metric, reason=absent[name])
        for name in ids
        for metric in CLOSED_LOOP_METRICS[:2]
    ]
    return [makers[name]() for name in relevant if name not in absent], skipped

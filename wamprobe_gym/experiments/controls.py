"""The controls that closed loop sets beside the user's models."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from wamprobe_gym.control.blind import FixedAction, PolicyAlone, RandomActions, fixed_action_choices
from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.planner_choice import NO_POLICY, lacks_policy, proposal_policy
from wamprobe_gym.core.actions import has_noop
from wamprobe_gym.core.model import ActionPredictorAdapter
from wamprobe_gym.evaluators.catalog import CLOSED_LOOP_METRICS
from wamprobe_gym.experiments.episodes import Entrant, Episodes
from wamprobe_gym.harness.env_handle import environment_baselines
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.options import CONTROLS
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.records.run import Skip

# The episodes that each fixed action plays, and how many of the best then go on.
_ROUNDS, _ROUNDS_AS_ARRAYS, _COSTLY_ROUNDS = [(2, 4), (6, 2), (16, 1)], [(24, 1)], [(1, 1)]
# Simulated steps that take some minutes on the quickest envs of each kind.
_SLOW_STEPS, _SLOW_COSTLY_STEPS = 20_000_000, 200_000


def _best_fixed_action(episodes: Episodes, template: Controller) -> FixedAction:
    """Chosen on episodes of its own, so that no episode's result depends on which others are played."""
    space, plan = episodes.environment.simulator.action_space, episodes.plan
    choices = [
        FixedAction("best-fixed-action", each, plan.steps) for each in fixed_action_choices(space, template.task.noop)
    ]
    entrants = [Entrant(replace(template, model=choice, prefix=plan.steps)) for choice in choices]
    tuning = replace(episodes, plan=replace(plan, seed=plan.seed ^ 2**40, keeps_trajectories=False))
    simulator = episodes.environment.simulator
    rounds = _COSTLY_ROUNDS if template.task.costly else _ROUNDS_AS_ARRAYS if simulator.vectorised else _ROUNDS
    for count, kept in rounds:
        tuning.extend(entrants, count, Failures(()).add)
        entrants = sorted(entrants, key=lambda each: -round(float(each.totals["returns"].mean()), 9))[:kept]
    return cast(FixedAction, entrants[0].controller.model)


def random_control(template: Controller, episodes: Episodes) -> Controller:
    steps = episodes.plan.steps
    return replace(template, model=RandomActions(episodes.environment.simulator.action_space, steps), prefix=steps)


def warn_if_slow(oracle: Controller, episodes: Episodes, count: int) -> None:
    rounds = getattr(oracle.planner, "samples", 1) * getattr(oracle.planner, "iterations", 1)
    steps = count * -(-episodes.plan.steps // oracle.prefix) * rounds * oracle.horizon
    limit = _SLOW_COSTLY_STEPS if oracle.task.costly else _SLOW_STEPS
    if steps > limit and not episodes.environment.simulator.vectorised:
        warnings.warn(
            f"the oracle control will simulate up to {steps:,} steps, one at a time, which can take hours: play "
            "fewer episodes, or leave it out of the controls",
            stacklevel=4,
        )


def control_lineup(
    wanted: Sequence[str], own: Sequence[Entrant], episodes: Episodes, template: Controller
) -> tuple[list[Controller], list[Skip]]:
    """The controls to set beside the user's `own`, set up like the `template`; and those left out."""
    task, steps = template.task, episodes.plan.steps
    oracle = environment_baselines(episodes.environment, episodes.plan.is_random)[0]
    policy = proposal_policy(template.planner, task)
    absent = {name: "it was left out of the controls" for name in CONTROLS if name not in wanted}
    if lacks_policy(template.planner, task):
        absent.setdefault("oracle", NO_POLICY)
    if not has_noop(task):
        absent["no-op"] = "the task has no no-op"
    if policy is None:
        absent["policy-alone"] = "the planner has no policy that proposes chunks"
    has_heads = any("policy" in each.controller.model.capabilities.heads for each in own)
    irrelevant = {
        "policy-alone": policy is None and (wanted is CONTROLS or "policy-alone" not in wanted or has_heads),
        "oracle": any(is_oracle(each.controller.model) for each in own),
    }

    # Controls that look at nothing decide once for the whole episode.
    makers = {
        "oracle": lambda: replace(template, model=oracle),
        "no-op": lambda: replace(template, model=FixedAction("no-op", task.noop, steps, task), prefix=steps),
        "random": lambda: random_control(template, episodes),
        "best-fixed-action": lambda: replace(template, model=_best_fixed_action(episodes, template), prefix=steps),
        "policy-alone": lambda: replace(template, model=PolicyAlone(cast(ActionPredictorAdapter, policy))),
    }
    relevant = [name for name in CONTROLS if not irrelevant.get(name)]
    ids = {name: oracle.capabilities.model_id if name == "oracle" else name for name in relevant if name in absent}
    skipped = [
        Skip(model_id=ids[name], metric=metric, reason=absent[name])
        for name in ids
        for metric in CLOSED_LOOP_METRICS[:2]
    ]
    return [makers[name]() for name in relevant if name not in absent], skipped

"""What search adds to a policy: an agent under the controller that it doesn't act by."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.planner_choice import lighter, search_for
from wamprobe_gym.core.actions import ActionSpace
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.control import LEAD_KEPT, on_shared_episodes
from wamprobe_gym.evaluators.metric import mean_terms
from wamprobe_gym.evaluators.statistics import is_ahead
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.models.valuation import can_value_plans
from wamprobe_gym.planners.actor import Actor
from wamprobe_gym.records.run import ControllerEntry
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import number


def other_controller(own: Controller, usual: Controller, space: ActionSpace) -> Controller | None:
    """Its policy head alone; or, for an agent that acts by that, a search of modest size."""
    declared = own.model.capabilities
    if "policy" not in declared.heads:
        return None
    if not own.acts_by_policy_head:
        return replace(own, planner=Actor(), horizon=1, prefix=1)
    if not can_value_plans(declared, own.task):
        return None
    if (search := search_for(declared, own.task, space)) is None:
        return replace(own, planner=usual.planner, horizon=usual.horizon, prefix=1)
    return replace(own, planner=lighter(search), horizon=int(cast(Any, search).horizon), prefix=1)


def controller_entries(run: Run, own: Entrant, other: Entrant) -> Iterator[ControllerEntry]:
    """`other` is the agent's other controller, or the policy whose proposals the model chose among."""
    alone, searching = (own, other) if own.controller.acts_by_policy_head else (other, own)
    episodes, metric = min(own.played, other.played), column("closed_loop_return")
    resampler = run.resampler(slice(episodes), run.trials(own.model_id))
    terms = {each: mean_terms(each.totals["returns"][:episodes]) for each in (alone, searching)}
    names = {
        alone: "policy head alone (Actor)" if alone.controller.plans else "policy alone",
        searching: f"with search ({type(searching.controller.planner).__name__})",
    }
    for each, name in names.items():
        found = resampler.estimates({0: {metric: terms[each]}})[0][metric]
        gain = resampler.difference(terms[each], terms[alone], metric)[2][:3] if each is searching else [math.nan] * 3
        figures = dict(
            zip(
                ("estimate", "lower", "upper", "gain", "gain_lower", "gain_upper"),
                map(number, [*found[:3], *gain]),
                strict=True,
            )
        )
        success = number(each.totals["success"][:episodes].mean())
        yield ControllerEntry(model_id=own.model_id, controller=name, success=success, is_own=each is own, **figures)


def is_better(rival: Entrant, own: Entrant) -> bool:
    gains = (np.subtract(*on_shared_episodes(rival.values(each), own.values(each))) for each in LEAD_KEPT)
    return bool(rival.played) and any(is_ahead(each, own.controller.task.resolution["returns"]) for each in gains)

"""Which planner a model gets, and whether it can plan with it."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from gymnasium import spaces

from wamprobe_gym.core.actions import ActionSpace
from wamprobe_gym.core.model import ActionPredictorAdapter, Model, ModelCapabilities
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.models.checks import predicts_futures
from wamprobe_gym.models.staged import is_recurrent
from wamprobe_gym.models.valuation import can_value_plans, is_valued_by_steps, missing_basis
from wamprobe_gym.planners import BUILT_IN
from wamprobe_gym.planners.actor import Actor
from wamprobe_gym.planners.choosing import PolicyProposals
from wamprobe_gym.planners.gradient import Gradient
from wamprobe_gym.planners.plain_mppi import PlainMPPI
from wamprobe_gym.planners.protocol import Planner
from wamprobe_gym.planners.tree_search import MCTS
from wamprobe_gym.storage.errors import WamprobeError

NO_POLICY = "this task has no policy of its own, so name one to propose chunks, or another planner"
_LIGHT_MPPI = PlainMPPI(samples=64, elites=8, policy_samples=4, iterations=2)


def works_in_chunks(task: TaskSpec) -> bool:
    return task.costly or task.policy is not None


def lacks_policy(planner: Planner, task: TaskSpec) -> bool:
    return isinstance(planner, PolicyProposals) and proposal_policy(planner, task) is None


def proposal_policy(planner: Planner, task: TaskSpec) -> ActionPredictorAdapter | None:
    return (planner.policy or task.policy) if isinstance(planner, PolicyProposals) else None


def _has_step_rewards(declared: ModelCapabilities, task: TaskSpec) -> bool:
    has_score = "states" in declared.outputs and task.score is not None
    return has_score or "rewards" in declared.outputs or "value" in declared.heads


def search_for(declared: ModelCapabilities, task: TaskSpec, space: ActionSpace) -> Planner | None:
    """The search that goes with an agent's heads, as MuZero's or TD-MPC2's does; None where none does."""
    if "value" not in declared.heads or not is_valued_by_steps(declared, task):
        return None
    if isinstance(space, spaces.Discrete):
        return MCTS()
    return PlainMPPI() if type(space) is spaces.Box and "policy" in declared.heads else None


def lighter(planner: Planner) -> Planner:
    """TD-MPC2's search, cut down to what a simulator can answer. Any other stays as it is."""
    if not isinstance(planner, PlainMPPI) or planner.samples <= 2 * _LIGHT_MPPI.samples:
        return planner
    sizes = {name: getattr(_LIGHT_MPPI, name) for name in ("samples", "elites", "policy_samples", "iterations")}
    return replace(planner, **sizes)


def own_planner(model: Model, task: TaskSpec, space: ActionSpace) -> Planner | None:
    """The one that its heads choose."""
    search = search_for(declared := model.capabilities, task, space)
    return Actor() if "policy" in declared.heads and (search is None or is_recurrent(model)) else search


def require_suited(planner: Planner, declared: ModelCapabilities, task: TaskSpec, space: ActionSpace) -> None:
    name, kind = f"model {declared.model_id!r}", type(planner).__name__
    if isinstance(planner, Actor):
        if "policy" not in declared.heads:
            raise WamprobeError(f"Actor needs a policy head, which {name} lacks: give it one with policy=")
        return
    if not can_value_plans(declared, task) and (not declared.heads or type(planner) in BUILT_IN.values()):
        raise WamprobeError(f"{name} can't plan: {missing_basis(declared)}")
    if lacks_policy(planner, task) and "policy" not in declared.heads:
        raise WamprobeError(f"{name} has nothing to choose among: {NO_POLICY}")
    if isinstance(planner, PlainMPPI | Gradient) and type(space) is not spaces.Box:
        raise WamprobeError(f"{kind} needs a Box of real numbers, and this env's actions are {space}: try MCTS or CEM")
    if isinstance(planner, MCTS) and not isinstance(space, spaces.Discrete):
        raise WamprobeError(f"MCTS needs Discrete actions, and this env's are {space}: try PlainMPPI or CEM")
    if isinstance(planner, MCTS) and not _has_step_rewards(declared, task):
        raise WamprobeError(f"MCTS needs rewards, a value head or states that the task scores, and {name} has none")


def budget_field(planner: Any) -> str | None:
    """The name of the field that says how much it searches."""
    names = [each.name for each in fields(planner)] if is_dataclass(planner) else []
    return next((name for name in ("samples", "simulations") if name in names), None)


def budget_of(planner: Any) -> int | None:
    return None if (name := budget_field(planner)) is None else int(getattr(planner, name))


def with_budget(planner: Any, budget: int) -> Any:
    return replace(planner, **{str(budget_field(planner)): budget})


def is_for_agents(planner: Planner | None, models: Sequence[Model]) -> bool:
    """Whether the oracle, which has no heads and no gradient, needs another."""
    planning = [each.capabilities for each in models if predicts_futures(each.capabilities)]
    return isinstance(planner, Gradient | Actor) or (bool(planning) and all(each.heads for each in planning))

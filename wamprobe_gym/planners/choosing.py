"""Planners that let the model choose among given candidates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wamprobe_gym.core.actions import default_candidates
from wamprobe_gym.core.arrays import leaves
from wamprobe_gym.core.errors import WamprobeError, require_count
from wamprobe_gym.core.policies import as_adapter
from wamprobe_gym.planners.actor import varied_policy_plans
from wamprobe_gym.planners.protocol import Plan, PlanningProblem

_SPARE_DRAWS = 5


@dataclass(frozen=True, eq=False)
class FixedCandidates:
    """The same candidates at every decision.

    Args:
        actions: `[K, H, A]`, `[K, H]` for Discrete actions, or K lists of the env's own.
            None takes the task's candidates.
    """

    actions: Any = None

    @property
    def horizon(self) -> int | None:
        first: Any = next(leaves(self.actions), (None, None))[1] if isinstance(self.actions, Mapping) else self.actions
        try:
            return len(first[0])
        except (TypeError, LookupError):
            return None

    def plan(self, problem: PlanningProblem) -> Plan:
        if self.actions is None:
            actions = default_candidates(problem.task, problem.action_space, problem.horizon)
        else:
            actions = problem.flat_actions(self.actions, "KH")[:, : problem.horizon]
        return Plan(np.repeat(actions[None], len(problem.seeds), axis=0))


@dataclass(frozen=True)
class PolicyProposals:
    """A policy proposes, the model imagines each proposal, and the best is taken, as in World-in-World.

    Args:
        policy: An `ActionPredictorAdapter`, or a function from one observation to an action. None takes the model's
            policy head, or else the task's own policy. A policy of single steps acts on the states that the model
            predicts, and if it always acts alike, all proposals but the first get some noise.
        samples: The number of proposals.
        horizon: None takes the task's.
    """

    policy: Any = None
    samples: int = 4
    horizon: int | None = None

    def __post_init__(self) -> None:
        require_count("samples", self.samples, 10_000)
        object.__setattr__(self, "policy", as_adapter(self.policy))

    def plan(self, problem: PlanningProblem) -> Plan:
        if self.policy is None and "policy" in problem.heads:
            return Plan(varied_policy_plans(problem, self.samples))
        if (policy := self.policy or problem.task.policy) is None:
            raise WamprobeError("this task has no policy of its own: pass one to PolicyProposals")
        return Plan(problem.propose(policy, self.samples))


@dataclass(frozen=True)
class DistinctProposals(PolicyProposals):
    """As `PolicyProposals`, but a proposal that repeats an earlier one is drawn again, up to a few times."""

    def plan(self, problem: PlanningProblem) -> Plan:
        drawn = PolicyProposals(self.policy, _SPARE_DRAWS + self.samples).plan(problem).candidates
        flat = drawn.reshape(*drawn.shape[:2], -1)
        is_repeat = np.tril((flat[:, :, None] == flat[:, None]).all(axis=-1), -1).any(axis=-1)
        return Plan(drawn[np.arange(len(drawn))[:, None], is_repeat.argsort(axis=1, kind="stable")[:, : self.samples]])

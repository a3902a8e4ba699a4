"""Acting by a policy head alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import action_shape
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.core.errors import require_count
from wamprobe_gym.core.limits import MAX_HORIZON
from wamprobe_gym.planners.protocol import Plan, PlanningProblem


def policy_noise(problem: PlanningProblem, generators: Sequence[np.random.Generator], count: int) -> Array:
    """For `policy_plans`, which then samples the policy."""
    space = problem.action_space
    if isinstance(space, spaces.Discrete):
        return np.stack([each.gumbel(size=(count, problem.horizon, int(space.n))) for each in generators])
    return np.stack([each.standard_normal((count, problem.horizon, *action_shape(space))) for each in generators])


def varied_policy_plans(problem: PlanningProblem, count: int) -> Array:
    """`[B, count, H, A]`: what the policy head would do, and then samples of it."""
    noise = policy_noise(problem, [np.random.default_rng([seed, 1]) for seed in problem.seeds.tolist()], count)
    noise[:, 0] = 0.0
    return problem.policy_plans(noise)


@dataclass(frozen=True, kw_only=True)
class Actor:
    """The model's policy head, with no search, as a Dreamer acts. Any actions.

    Args:
        greedy: Take its likeliest action. Otherwise its actions are sampled.
        horizon: Above 1, it acts on imagined situations until the next decision.
    """

    greedy: bool = True
    horizon: int = Suggested(1)

    def __post_init__(self) -> None:
        require_count("horizon", self.horizon, MAX_HORIZON)

    def plan(self, problem: PlanningProblem) -> Plan:
        plans = varied_policy_plans(problem, 1 if self.greedy else 2)[:, -1:]
        return Plan(plans, np.zeros(len(plans), dtype=int))

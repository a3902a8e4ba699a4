"""MPPI as TD-MPC2 runs it."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import bounds
from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.core.errors import require_count
from wamprobe_gym.core.limits import MAX_HORIZON
from wamprobe_gym.planners.actor import policy_noise
from wamprobe_gym.planners.protocol import Plan, PlanningProblem
from wamprobe_gym.planners.sampling import MAX_SAMPLES
from wamprobe_gym.storage.errors import WamprobeError


@dataclass(frozen=True, kw_only=True)
class PlainMPPI:
    """TD-MPC2's planner, with its defaults. A Box of real numbers.

    Some candidates come from the policy head. A plan is worth its discounted rewards and the value of where it ends.
    One of the last elites is drawn by its weight, and its first action is executed.

    Args:
        samples: Candidates in each iteration.
        horizon: Their length.
        iterations: Rounds of refitting.
        elites: How many of the best candidates the next round is fitted to.
        policy_samples: How many candidates come from the policy head.
        temperature: An elite's weight is the exponential of this times its value.
        deviations: The least and the most spread, as shares of half the action range.
    """

    samples: int = 512
    horizon: int = Suggested(3)
    iterations: int = 6
    elites: int = 64
    policy_samples: int = 24
    temperature: float = 0.5
    deviations: tuple[float, float] = (0.05, 2.0)

    def __post_init__(self) -> None:
        require_count("samples", self.samples, MAX_SAMPLES, 3)
        require_count("horizon", self.horizon, MAX_HORIZON)
        require_count("iterations", self.iterations, 1000)
        require_count("elites", self.elites, MAX_SAMPLES)
        require_count("policy_samples", self.policy_samples, MAX_SAMPLES, 0)
        if not (0 < self.temperature < np.inf and 0 <= self.deviations[0] <= self.deviations[1] < np.inf):
            raise WamprobeError("temperature must be a positive number, and deviations the least and the most")

    def plan(self, problem: PlanningProblem) -> Plan:
        (low, high), shape = bounds(cast(spaces.Box, problem.action_space)), problem.previous.shape
        generators = [np.random.default_rng(seed) for seed in problem.seeds.tolist()]
        least, most = (share * (high - low) / 2 for share in self.deviations)
        mean, deviation, rows = np.full(shape, (low + high) / 2), np.full(shape, most), np.arange(shape[0])[:, None]
        mean[:, : problem.carried] = problem.previous[:, : problem.carried]
        guided = min(self.policy_samples, self.samples // 2) * ("policy" in problem.heads)
        given = [problem.policy_plans(policy_noise(problem, generators, guided))] if guided else []
        for _ in range(self.iterations):
            drawn = mean[:, None] + deviation[:, None] * policy_noise(problem, generators, self.samples - guided)
            scores = problem.score(candidates := np.concatenate([*given, drawn.clip(low, high)], axis=1))
            best = np.argsort(-scores, axis=1, kind="stable")[:, : self.elites]
            elites, values = candidates[rows, best], scores[rows, best]
            weights = np.exp(self.temperature * (values - values[:, :1]))
            weights /= weights.sum(axis=1, keepdims=True)
            mean = np.einsum("be,beha->bha", weights, elites)
            deviation = np.sqrt(np.einsum("be,beha->bha", weights, (elites - mean[:, None]) ** 2)).clip(least, most)
        lots = np.log(weights + 1e-300) + [each.gumbel(size=weights.shape[1]) for each in generators]
        # The rest of the plan is the mean, from which the next decision starts.
        plans = np.concatenate([elites[rows, lots.argmax(axis=1)[:, None], :1], mean[:, None, 1:]], axis=2)
        return Plan(plans, np.zeros(len(plans), dtype=int))

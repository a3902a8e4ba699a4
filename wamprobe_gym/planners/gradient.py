"""Planning by gradient ascent through the model."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import bounds, wandering
from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.core.errors import require_count
from wamprobe_gym.core.limits import MAX_HORIZON
from wamprobe_gym.planners.actor import varied_policy_plans
from wamprobe_gym.planners.protocol import Plan, PlanningProblem
from wamprobe_gym.planners.sampling import CEM, MAX_SAMPLES
from wamprobe_gym.storage.errors import WamprobeError

_MOMENTUM, _MEMORY = 0.9, 0.999


@dataclass(frozen=True, kw_only=True)
class Gradient:
    """Adam on the actions, through a torch model. A Box of real numbers.

    The simulator has no gradient. Wherever it stands in for the model, `CEM` plans in this one's place.

    Args:
        samples: The plans that it starts from: the last decision's, the policy head's, and random ones.
        horizon: Their length.
        iterations: Steps of Adam.
        step_size: Adam's first, as a share of half the action range. It falls evenly to 0.
    """

    samples: int = 8
    horizon: int = Suggested(12)
    iterations: int = 20
    step_size: float = 0.3

    def __post_init__(self) -> None:
        require_count("samples", self.samples, MAX_SAMPLES)
        require_count("horizon", self.horizon, MAX_HORIZON)
        require_count("iterations", self.iterations, 10_000)
        if not 0 < self.step_size < np.inf:
            raise WamprobeError(f"step_size must be a positive number, not {self.step_size!r}")

    def plan(self, problem: PlanningProblem) -> Plan:
        space = cast(spaces.Box, problem.action_space)
        (low, high), starts = bounds(space), wandering(space, problem.seeds, self.samples, problem.horizon)
        starts[:, 0] = problem.previous
        if "policy" in problem.heads:
            starts[:, -1:] = varied_policy_plans(problem, 1)
        plans, pace, spread = starts, np.zeros_like(starts), np.zeros_like(starts)
        for step in range(1, self.iterations + 1):
            if (slopes := problem.gradient(plans)) is None:
                return CEM(samples=32, iterations=2, horizon=self.horizon).plan(problem)
            pace, spread = _MOMENTUM * pace + (1 - _MOMENTUM) * slopes, _MEMORY * spread + (1 - _MEMORY) * slopes**2
            direction = pace / (1 - _MOMENTUM**step) / (np.sqrt(spread / (1 - _MEMORY**step)) + 1e-12)
            size = self.step_size * (1 - (step - 1) / self.iterations) * (high - low) / 2
            plans = (plans + size * direction).clip(low, high)
        # Adam can overshoot, so where it began stays a candidate.
        candidates = np.concatenate([plans, starts], axis=1)
        return Plan(candidates, problem.best(candidates, problem.score(candidates, guided=True)))

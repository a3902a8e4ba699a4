"""The cross-entropy method as the JEPA papers run it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import bounds, clipped
from wamprobe_gym.core.arrays import Array, seal
from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.planners.protocol import Plan, PlanningProblem
from wamprobe_gym.planners.sampling import CEM


@dataclass(frozen=True, kw_only=True)
class PlainCEM(CEM):
    """stable-worldmodel's CEM. Other actions than a Box of real numbers get `CEM`.

    Its noise is independent at each step and may shrink to nothing. The model is asked about candidates as they are
    drawn, even outside the action space. The mean of the last elites is executed.

    Args:
        samples: Candidates in each iteration.
        horizon: Their length.
        iterations: Rounds of refitting; one more model call values the result.
        elite_share: The share of the candidates that the next iteration is fitted to.
        mean: Where the search begins, for each number of an action: the mean of the training data's actions.
        deviation: Its first spread: their standard deviation. A study takes both from a `StableWorldModel`'s scaler,
            or else from the episodes of its goals. Failing those, they are the middle and half the range.
    """

    samples: int = 300
    horizon: int = Suggested(25)
    iterations: int = 30
    mean: Sequence[float] | float | None = None
    deviation: Sequence[float] | float | None = None

    def plan(self, problem: PlanningProblem) -> Plan:
        if type(space := problem.action_space) is not spaces.Box:
            return super().plan(problem)
        (low, high), shape = bounds(space), problem.previous.shape
        try:
            mean = np.full(shape, (low + high) / 2 if self.mean is None else self.mean, dtype=np.float64)
            deviation = np.full(shape, (high - low) / 2 if self.deviation is None else self.deviation, dtype=np.float64)
        except ValueError:
            raise WamprobeError(f"PlainCEM's mean and deviation must each be one number, or {shape[-1]}") from None
        mean[:, : problem.carried] = problem.previous[:, : problem.carried]
        generators = [np.random.default_rng(seed) for seed in problem.seeds.tolist()]
        rows, keep = np.arange(len(generators))[:, None], max(round(self.elite_share * self.samples), 2)

        def drawn() -> Array:
            noise = np.stack([each.standard_normal((self.samples, *shape[1:])) for each in generators])
            noise[:, 0] = 0.0
            return np.asarray(mean[:, None] + deviation[:, None] * noise)

        for _ in range(self.iterations):
            order = np.argsort(-problem.score(candidates := seal(drawn())), axis=1, kind="stable")
            elites = candidates[rows, order[:, :keep]]
            mean, deviation = elites.mean(axis=1), elites.std(axis=1, ddof=1)
        return Plan(clipped(drawn(), space), np.zeros(len(generators), dtype=int))

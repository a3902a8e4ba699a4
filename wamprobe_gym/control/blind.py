"""Controllers that use no model: what a planner must beat."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from wamprobe_gym import __version__
from wamprobe_gym.core.actions import ActionSpace, MixedBox, bounds, constant_actions, holding_actions, random_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import ActionPredictorAdapter, ModelCapabilities
from wamprobe_gym.core.seeding import derive
from wamprobe_gym.core.task import TaskSpec

_MOST_CHOICES = 128


@dataclass(frozen=True)
class FixedAction:
    model_id: str
    action: Array | None  # None for the no-op of a task where that depends on the state
    steps: int
    task: TaskSpec | None = None
    is_baseline = True

    @property
    def capabilities(self) -> ModelCapabilities:
        settings = {"action": None if self.action is None else self.action.tolist()}
        return ModelCapabilities(self.model_id, ("actions",), history=1, revision=__version__, settings=settings)

    def predict_action(self, context: Context, *, seeds: Array) -> Array:
        if self.action is None:
            assert self.task is not None
            return holding_actions(self.task, context.state)[:, None].repeat(self.steps, axis=1)
        return np.broadcast_to(self.action, (len(context), self.steps, *self.action.shape))


@dataclass(frozen=True)
class RandomActions:
    space: ActionSpace
    steps: int
    is_baseline = True
    capabilities = ModelCapabilities("random", ("actions",), history=1, stochastic=True, revision=__version__)

    def predict_action(self, context: Context, *, seeds: Array) -> Array:
        return random_actions(self.space, derive(seeds, "random control"), self.steps)


def fixed_action_choices(space: ActionSpace, noop: Array | None) -> Array:
    """Every mix of lowest, middle and highest for up to three numbers; beyond that, one axis at a time."""
    if not isinstance(space, spaces.Box) or isinstance(space, MixedBox) or space.shape[0] > 3:
        choices = constant_actions(space, noop)
        return choices[:: -(-len(choices) // _MOST_CHOICES)]
    return np.array(list(product(*([(low + high) / 2, low, high] for low, high in zip(*bounds(space), strict=True)))))


@dataclass(frozen=True)
class PolicyAlone:
    policy: ActionPredictorAdapter
    is_baseline = True

    @property
    def capabilities(self) -> ModelCapabilities:
        own: ModelCapabilities = self.policy.capabilities
        return replace(
            own, model_id="policy-alone", outputs=("actions",), settings={**own.settings, "policy": own.model_id}
        )

    def predict_action(self, context: Context, *, seeds: Array) -> Any:
        return self.policy.predict_action(context, seeds=seeds)


BLIND = (FixedAction, RandomActions, PolicyAlone)

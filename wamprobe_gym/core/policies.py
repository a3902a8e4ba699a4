"""Any policy that a user brings, as an `ActionPredictorAdapter`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wamprobe_gym.core.arrays import Array, map_nest
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.tensors import as_numpy, map_parts


@dataclass(frozen=True)
class FunctionPolicy:
    """A function of one observation, as a policy that holds each action for `steps`."""

    capabilities: ModelCapabilities
    act: Callable[[Any], Any]
    steps: int

    def predict_action(self, context: Context, *, seeds: Array) -> Any:
        seen = (map_nest(lambda rows, row=row: rows[row].copy(), context.observation) for row in range(len(context)))
        return [[map_parts(lambda part: as_numpy(part).copy(), self.act(each))] * self.steps for each in seen]


def as_adapter(policy: Any, name: str | None = None, steps: int = 1) -> Any:
    """Anything but a plain function stays as it is."""
    if hasattr(policy, "capabilities") or not callable(policy):
        return policy
    name = name or getattr(policy, "__name__", "policy")
    return FunctionPolicy(ModelCapabilities(name, ("actions",), history=1), policy, steps)

"""World-in-World's heuristic proposals."""

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.envs.navigation.layout import FORWARD, LEFT, RIGHT

_MOST_EQUAL_TURNS, CHUNK = 4, 5


def wandering(past: Array, uniform: Array) -> Array:
    """`[B, H]` moves that follow `past[B, 4]`. None undoes a turn at once, or is the fifth equal turn in a row."""
    for draw in uniform.T:
        last, recent = past[:, -1:], past[:, -_MOST_EQUAL_TURNS:]
        is_spinning = (recent == last).all(axis=1, keepdims=True)
        turns = (last != [RIGHT, LEFT]) & ~(is_spinning & (last == [LEFT, RIGHT]))
        allowed = np.c_[np.ones(len(past)), turns].cumsum(axis=1)
        past = np.c_[past, (allowed <= draw[:, None] * allowed[:, -1:]).sum(axis=1)]
    return past[:, _MOST_EQUAL_TURNS:]


def from_rest(uniform: Array) -> Array:
    return wandering(np.full((len(uniform), _MOST_EQUAL_TURNS), FORWARD), uniform)


class Wanderer:
    """It sees nothing but its own last moves."""

    capabilities = ModelCapabilities(
        "wanderer", ("actions",), history=_MOST_EQUAL_TURNS + 1, stochastic=True, revision="1"
    )

    def predict_action(self, context: Context, *, seeds: Array) -> Array:
        return wandering(context.actions, seeding.uniform(seeding.derive(np.asarray(seeds), "wanderer"), CHUNK))

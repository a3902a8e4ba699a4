"""Running adapters that were written for WAMProbe 0.1."""

import sys
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import ModelCapabilities, Prediction, WAMAdapter

# For each task, by the sizes of its state and action: the move per step, and its names for the candidates.
_COMPASS = {(0, 0): "noop", (1, 0): "right", (-1, 0): "left", (0, 1): "up", (0, -1): "down"}
_TASKS: dict[tuple[int, int], tuple[float, dict[Any, str]]] = {
    (2, 2): (0.25, _COMPASS),
    (7, 2): (0.06, {action: f"push-{name}" if any(action) else name for action, name in _COMPASS.items()}),
    (7, 3): (
        0.04,
        {(0, 0, 0): "noop", (-1, 0, 1): "catch-left", (0, 0, 1): "catch-stay", (1, 0, 1): "catch-right"},
    ),
}


def is_wamprobe_adapter(model: Any) -> bool:
    return isinstance(
        getattr(model, "capabilities", None),
        getattr(sys.modules.get("wamprobe.api.capabilities"), "ModelCapabilities", ()),
    )


def _question(context_id: str, state: list[float], goal: list[float], action: list[float]) -> tuple[Any, Any]:
    from wamprobe.api import manipulation, types

    if (len(state), len(action)) not in _TASKS:
        raise WamprobeError("WAMProbe 0.1's adapters know only PointMass, BlockPush and GripperCatch")
    speed, names = _TASKS[len(state), len(action)]
    name, move = names.get(tuple(action), "other"), types.Vec2(speed * action[0], speed * action[1])
    if len(state) == 2:
        return types.Context2D(context_id, types.Vec2(*state), types.Vec2(*goal)), types.Action2D(name, move)
    flags = [flag > 0.5 for flag in state[4:]]
    start = manipulation.ManipulationState(types.Vec2(*state[:2]), types.Vec2(*state[2:4]), *flags)
    return (
        manipulation.ManipulationContext(context_id, start, types.Vec2(*goal)),
        manipulation.ManipulationAction(name, move, len(action) > 2 and action[2] > 0),
    )


def _numbers(state: Any) -> list[float]:
    if not hasattr(state, "effector_position"):
        return [state.x, state.y]
    positions = [*_numbers(state.effector_position), *_numbers(state.object_position)]
    return [*positions, state.gripper_closed, state.object_attached, state.in_contact]


class _Bridge:
    def __init__(self, adapter: Any, revision: str | None) -> None:
        self._adapter = adapter
        theirs = adapter.capabilities
        self.capabilities = ModelCapabilities(
            theirs.model_id, history=1, stochastic=theirs.stochastic, revision=revision
        )

    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        if (actions != actions[:, :, :1]).any():
            raise WamprobeError("WAMProbe 0.1's adapters take one constant action, so use the reference suite")
        states = []
        for row, branch in np.ndindex(actions.shape[:2]):
            situation = str(context.ids[row]), context.state[row].tolist(), context.goal[row].tolist()
            question = _question(*situation, actions[row, branch, 0].tolist())
            trajectory = self._adapter.predict_future(*question, horizon=actions.shape[2], seed=int(seeds[row]))
            states.append([_numbers(state) for state in trajectory.states])
        return Prediction(states=np.reshape(states, (*actions.shape[:2], *np.shape(states)[1:])))


def from_wamprobe(adapter: Any, *, revision: str | None = None) -> WAMAdapter:
    """Wrap a WAMProbe 0.1 adapter, for the `reference` suite of PointMass, BlockPush or GripperCatch."""
    if not is_wamprobe_adapter(adapter):
        raise WamprobeError(f"a {type(adapter).__name__} is not a WAMProbe 0.1 adapter")
    return _Bridge(adapter, revision)

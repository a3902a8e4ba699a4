"""A world model from a one-step function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import ModelCapabilities, Prediction, WAMAdapter

_STEP_OUTPUTS = ("states", "rewards", "terminated")


@dataclass(frozen=True)
class _StepModel:
    step: Callable[..., Any]
    capabilities: ModelCapabilities

    def _outputs(self, returned: Any, state: Array) -> list[Array]:
        names = tuple(self.capabilities.outputs)
        parts = returned if isinstance(returned, tuple) else (returned,)
        if len(parts) != len(names):
            raise WamprobeError(
                f"its step function returned {len(parts)} values, but the outputs {names} are declared; "
                f"pass outputs={_STEP_OUTPUTS[: len(parts)]} to from_step"
            )
        arrays = [np.asarray(part, dtype=np.float64) for part in parts]
        for index, (name, array) in enumerate(zip(names, arrays, strict=True)):
            expected = state.shape[:1] if index else state.shape
            if array.shape not in (expected, (*expected, 1) if index else expected):
                raise WamprobeError(
                    f"its step function returned {name} of shape {list(array.shape)}; expected {list(expected)}"
                )
        return arrays

    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        actions = np.asarray(actions)
        contexts, branches, horizon = actions.shape[:3]
        state = np.repeat(context.state, branches, axis=0)
        paths = [np.empty((horizon, contexts * branches, size)) for size in (state.shape[1], 1, 1)]
        for step in range(horizon):
            # Fresh copies, so that a function which works in place harms nothing.
            arguments = [state, np.array(actions[:, :, step]).reshape(len(state), *actions.shape[3:])]
            if self.capabilities.stochastic:
                arguments.append(np.repeat((np.asarray(seeds) * 1_000_003 + step) % 2**31, branches))
            outputs = self._outputs(self.step(*arguments), state)
            for path, output in zip(paths, outputs, strict=False):
                path[step] = output.reshape(len(state), -1)
            state = paths[0][step].copy()
        states, *others = (path.reshape(horizon, contexts, branches, -1).transpose(1, 2, 0, 3) for path in paths)
        extras = zip(tuple(self.capabilities.outputs)[1:], others, strict=False)
        return Prediction(states=states, **{name: values[..., 0] for name, values in extras})


def from_step(
    step: Callable[..., Any],
    model_id: str = "model",
    *,
    outputs: tuple[str, ...] | None = None,
    stochastic: bool = False,
    batch_size: int | None = None,
    revision: str | None = None,
) -> WAMAdapter:
    """Make a model that rolls `step` forward on its own predictions.

    Args:
        step: `step(states[M, D], actions[M, A]) -> next_states[M, D]`; Discrete actions come as integers `[M]`.
        model_id: The model's name in tables.
        outputs: `("states", "rewards")` or `("states", "rewards", "terminated")` if `step` returns such a
            tuple, the extra arrays being `[M]`.
        stochastic: If true, `step` takes a third argument `seeds[M]`, and each row's noise must depend on its
            seed alone. The branches of a context share their seeds.
        batch_size: The most contexts in one call; M is that times the number of branches.
        revision: Set it, and change it with the weights, to have predictions cached.
    """
    if not callable(step):
        raise WamprobeError(f"from_step needs a function, not a {type(step).__name__}")
    outputs = tuple(outputs or _STEP_OUTPUTS[:1])
    if outputs != _STEP_OUTPUTS[: len(outputs)]:
        raise WamprobeError(f"outputs must be the first one, two or three of {_STEP_OUTPUTS}, not {outputs}")
    capabilities = ModelCapabilities(
        model_id, outputs, history=1, stochastic=stochastic, batch_size=batch_size, revision=revision
    )
    return _StepModel(step, capabilities)

"""A world model from a one-step function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import ModelCapabilities, Prediction, WAMAdapter
from wamprobe_gym.core.tensors import as_numpy
from wamprobe_gym.models.adapters.functions import Function, declared_by, heads_among, named_functions, step_seeds
from wamprobe_gym.models.adapters.latent_model import LatentModel
from wamprobe_gym.models.adapters.placement import Placement, modules_behind

_STEP_OUTPUTS = ("states", "rewards", "terminated")


@dataclass(frozen=True)
class _StepModel:
    """On NumPy arrays."""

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
        arrays = [as_numpy(part).astype(np.float64, copy=False) for part in parts]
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
                arguments.append(np.repeat(step_seeds(np.asarray(seeds), step), branches))
            outputs = self._outputs(self.step(*arguments), state)
            for path, output in zip(paths, outputs, strict=False):
                path[step] = output.reshape(len(state), -1)
            state = paths[0][step].copy()
        states, *others = (path.reshape(horizon, contexts, branches, -1).transpose(1, 2, 0, 3) for path in paths)
        extras = zip(tuple(self.capabilities.outputs)[1:], others, strict=False)
        return Prediction(states=states, **{name: values[..., 0] for name, values in extras})


class _ModuleModel:
    """A torch module gets tensors, unless it was written for NumPy arrays. Its first call shows which."""

    def __init__(self, on_arrays: _StepModel, on_tensors: WAMAdapter) -> None:
        self.capabilities, self.on_tensors, self._ways = on_arrays.capabilities, on_tensors, [on_arrays, on_tensors]

    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        first, *others = self._ways
        try:
            prediction, self._ways = first.predict_future(context, actions, seeds=seeds), [first]
        except Exception:
            if not others:
                raise
            prediction, self._ways = others[0].predict_future(context, actions, seeds=seeds), others
        return prediction


def _as_they_are(states: Any) -> Any:
    return states


def from_step(
    step: Callable[..., Any],
    model_id: str = "model",
    *,
    outputs: tuple[str, ...] | None = None,
    stochastic: bool = False,
    batch_size: int | None = None,
    revision: str | None = None,
    device: Any = None,
    policy: Function | None = None,
    value: Function | None = None,
    discount: float = 1.0,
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
        revision: A label for its version.
        device: A torch device, or a module whose device and precision to take. Arguments then come as tensors, and
            stay there for the whole horizon. It isn't needed where `step` is a module, or a method of one.
        policy: As in `from_latent`, of states. With a parameter `goal`, it gets the task's goal vectors too.
        value: Likewise.
        discount: For each step, of its rewards and its value.
    """
    if not callable(step):
        raise WamprobeError(f"from_step needs a function, not a {type(step).__name__}")
    outputs = tuple(outputs or _STEP_OUTPUTS[:1])
    if outputs != _STEP_OUTPUTS[: len(outputs)]:
        raise WamprobeError(f"outputs must be the first one, two or three of {_STEP_OUTPUTS}, not {outputs}")
    given = {"step": step} | named_functions(policy=policy, value=value)
    declared = {"history": 1, "stochastic": stochastic, "batch_size": batch_size, "revision": revision}
    capabilities = declared_by(model_id, "states", outputs, given, declared | {"discount": discount})[0]
    on_arrays, placement = _StepModel(step, capabilities), Placement.of(device, modules_behind(given.values()))
    if not (placement.takes_tensors or capabilities.heads):
        return on_arrays
    shared = capabilities, ("states",), outputs, placement, None, heads_among(given)
    staged = LatentModel(*shared, _as_they_are, step, rolls_out=False, has_time_axis=False)
    return staged if device is not None or capabilities.heads else _ModuleModel(on_arrays, staged)

"""Holding models, and what they return, to the protocol."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.choice import UNUSABLE
from wamprobe_gym.core.errors import ModelError, WamprobeError, one_line
from wamprobe_gym.core.model import FUTURE_OUTPUTS, Model, ModelCapabilities, Models, Prediction
from wamprobe_gym.core.tensors import as_numpy
from wamprobe_gym.models.frames import frame_shape, from_model, range_problem
from wamprobe_gym.models.staged import is_staged

T = TypeVar("T")
# Past this, squares and cubes in the metrics would overflow.
_LARGEST = 1e40
NON_FINITE = "non_finite"
"""Among a model's outputs, where those are allowed: which branches held such a value. Their numbers read 0."""
ENDING_ODDS = "ending_odds"
"""Beside `terminated`: the probabilities that it was made from."""


def capabilities_of(model: object, loaded_from: str = "FILE.py:NAME") -> ModelCapabilities:
    capabilities = getattr(model, "capabilities", None)
    if capabilities is None and hasattr(model, "infer"):
        server = Path(__file__).parent / "remote" / "server.py"
        raise WamprobeError(
            f"a {type(model).__name__} has `infer` but no `capabilities`. If it is an openpi policy for LIBERO, serve "
            f"it with `python {server} {loaded_from}`, and give ws://127.0.0.1:8000 to --model or `connect`"
        )
    if not isinstance(capabilities, ModelCapabilities):
        raise WamprobeError(
            f"a {type(model).__name__} is not a model: it needs a `capabilities` attribute that is a "
            "ModelCapabilities; wp.from_step makes a model of a step function, and a policy needs a small "
            'class with predict_action: see "Action-chunk models" in the manual'
        )
    if isinstance(model, type):
        raise WamprobeError(f"{model.__name__} is a class: pass an instance, as in {model.__name__}()")
    needs = {
        "predict_future": predicts_futures(capabilities),
        "predict_action": "actions" in capabilities.outputs,
    }
    for method, needed in (needs | {"encode": "latents" in capabilities.outputs}).items():
        if needed and not callable(getattr(model, method, None)):
            raise WamprobeError(
                f"model {capabilities.model_id!r} declares the outputs {list(capabilities.outputs)}, "
                f"but has no {method} method"
            )
    for head in () if is_staged(cast(Model, model)) else capabilities.heads:
        if not callable(getattr(model, head, None)):
            raise WamprobeError(
                f"model {capabilities.model_id!r} declares a {head} head, but has no {head} method. A server passes on "
                "only the heads of a class"
            )
    return capabilities


def is_baseline(model: Model) -> bool:
    """Whether it is one of ours: an oracle, a planted fault or a blind control."""
    return bool(getattr(model, "is_baseline", False))


def predicts_futures(capabilities: ModelCapabilities) -> bool:
    return any(output in FUTURE_OUTPUTS for output in capabilities.outputs)


def model_list(models: Models) -> list[Model]:
    """One model or several, checked, as a list."""
    is_one = hasattr(models, "capabilities") or isinstance(models, str) or not hasattr(models, "__iter__")
    given: Any = models
    listed = [given] if is_one else list(given)
    require_distinct([capabilities_of(model).model_id for model in listed])
    return listed


def require_distinct(ids: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise WamprobeError(f"duplicate model id {repeated[0]!r}: each model in a run needs its own")


def common_stride(models: Sequence[Model]) -> int:
    """The fewest steps that are a whole number of each world model's own."""
    return math.lcm(*(each.frame_skip for each in map(capabilities_of, models) if predicts_futures(each)))


def require_divisible(capabilities: ModelCapabilities, horizon: int) -> None:
    if horizon % capabilities.frame_skip:
        raise WamprobeError(
            f"model {capabilities.model_id!r} has frame skip {capabilities.frame_skip}, which doesn't divide the "
            f"horizon {horizon}; choose a horizon that is a multiple of it"
        )


def _unusable(array: Array) -> Array | None:
    """Where an array isn't finite, or is too large to compute with; None if nowhere."""
    if array.dtype.kind != "f" or -_LARGEST < float(array.min()) <= float(array.max()) < _LARGEST:
        return None
    return np.asarray(~(np.abs(array.astype(np.float64)) < _LARGEST))


class CheckedCall:
    """One call of a model on the contexts `ids`. Whatever goes wrong names both."""

    def __init__(self, capabilities: ModelCapabilities, ids: Array) -> None:
        self._capabilities, self._ids = capabilities, ids

    def error(self, problem: str, row: int | None = None) -> ModelError:
        others = f" and {len(self._ids) - 1} more" if row is None and len(self._ids) > 1 else ""
        return ModelError(f"model {self._capabilities.model_id!r}, on context {self._ids[row or 0]}{others}, {problem}")

    def call(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        try:
            return function(*args, **kwargs)
        except (Exception, SystemExit) as error:
            cause = f"failed: {error}" if isinstance(error, WamprobeError) else f"raised {one_line(error)}"
            raise self.error(cause) from error

    def shaped(self, name: str, value: Any, shape: tuple[int | None, ...], *, open_ended: bool = False) -> Array:
        """`value` as numbers of `shape`, in which None is any size; with `open_ended`, more axes may follow."""
        sizes = ["any" if size is None else str(size) for size in shape] + ["..."] * open_ended
        expected = f"[{', '.join(sizes)}]"
        if value is None:
            raise self.error(f"declares {name} but returned none; expected shape {expected}")
        try:
            array = as_numpy(value)
            if array.dtype.kind not in "biuf":
                raise TypeError(f"the dtype is {array.dtype}")
        except Exception as error:
            raise self.error(f"returned {name} that aren't numbers of shape {expected} ({one_line(error)})") from error
        found = array.shape[: len(shape)] if open_ended else array.shape
        if (
            len(found) != len(shape)
            or not array.size
            or any(s not in (None, f) for s, f in zip(shape, found, strict=True))
        ):
            hint = "; declare its image_size and frame_format" if name == "frames" else ""
            raise self.error(f"returned {name} of shape {list(array.shape)}; expected {expected}{hint}")
        return array

    def array(self, name: str, value: Any, shape: tuple[int | None, ...], *, open_ended: bool = False) -> Array:
        array = self.shaped(name, value, shape, open_ended=open_ended)
        self._require_finite(name, array)
        return array

    def _require_finite(self, name: str, array: Array) -> None:
        if (unusable := _unusable(array)) is not None:
            where = np.argwhere(unusable)[0].tolist()
            remedy = "; to count that as divergence, set non_finite to 'diverge'" * (name in FUTURE_OUTPUTS)
            raise self.error(
                f"returned {name} with the non-finite or huge value {array[tuple(where)]} at {where[1:]}; "
                f"expected finite numbers of shape {list(array.shape)}{remedy}",
                where[0] * len(self._ids) // len(array),
            )

    def prediction(
        self, prediction: Any, branches: int, steps: int, state_size: int, *, allow_non_finite: bool = False
    ) -> dict[str, Array]:
        """The declared outputs, copied, since a model may reuse its buffers."""
        if not isinstance(prediction, Prediction):
            raise self.error(f"returned a {type(prediction).__name__}; expected a Prediction")
        capabilities, lead = self._capabilities, (len(self._ids), branches, steps)
        shapes = {
            "states": (*lead, state_size),
            "frames": (*lead, *frame_shape(capabilities)),
            "scores": lead[:2],
        }
        outputs = {NON_FINITE: np.zeros(lead[:2], dtype=bool)} if allow_non_finite else {}
        for name in (name for name in capabilities.outputs if name in FUTURE_OUTPUTS):
            array = self.shaped(name, getattr(prediction, name), shapes.get(name, lead), open_ended=name == "latents")
            if name == "scores":
                # Minus infinity is the usual way to veto a candidate.
                array = np.maximum(array, UNUSABLE, dtype=np.float64)
            if not allow_non_finite:
                self._require_finite(name, array)
            elif (unusable := _unusable(array)) is not None:
                lost = unusable.reshape(*lead[:2], -1).any(axis=-1)
                outputs[NON_FINITE] |= lost
                array = np.where(lost.reshape(*lost.shape, *[1] * (array.ndim - 2)), 0, array)
            if name == "frames":
                if problem := range_problem(array, capabilities.frame_format):
                    raise self.error(f"returned {problem}")
                outputs[name] = np.array(from_model(array, capabilities.frame_format))
            elif name == "terminated":
                if array.dtype.kind == "f" and np.abs(array - 0.5).max() > 1:
                    warnings.warn(
                        f"model {capabilities.model_id!r} gives `terminated` far outside 0 to 1, and it is read as a "
                        "probability: if those are logits, apply a sigmoid",
                        stacklevel=1,
                    )
                outputs[name] = np.logical_or.accumulate(array >= 0.5, axis=-1)
                outputs[ENDING_ODDS] = array.astype(np.float64).clip(0, 1)
            else:
                outputs[name] = array.astype(np.float64)
        if "latents" in outputs:
            outputs["latents"] = outputs["latents"].reshape(*lead, -1)
        return outputs

"""Models from stable-worldmodel, which give a cost for each candidate and nothing else."""

import secrets
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import MissingDependencyError, ModelError
from wamprobe_gym.core.model import ModelCapabilities, Prediction

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])[:, None, None]
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])[:, None, None]


class StableWorldModel:
    """Scores branches by minus the `get_cost` of a stable-worldmodel model, from frames and the goal image.

    The scores only rank: they are not returns. A torch module is put in evaluation mode, and runs on the
    device and in the precision of its parameters.

    Args:
        model: Has `get_cost(info, actions[B, S, T, A × action_block]) -> [B, S]`, lower is better.
        model_id: The model's name in tables.
        action_scaler: The scaler that it was trained with: `transform(actions[M, A])`, or such a function.
            It has no default, since a wrong scale fails silently. None passes the actions as they are.
        action_block: How many env steps make one step of the model.
        history: How many frames it sees.
        image_size: The (height, width) that it was trained on.
        cameras: Which cameras to draw; empty for the task's main view.
        extras: `context -> {name: array[B, T, ...]}`, further entries of `info` such as `proprio` and
            `goal_proprio`, scaled as in training.
        separate_history: Pass past actions as `info["action_history"]`, as source later than release 0.1.1
            expects, and not at the start of each candidate.
        revision: Change it whenever the answers may change. Without one, nothing is cached.
    """

    def __init__(
        self,
        model: Any,
        model_id: str,
        *,
        action_scaler: Any,
        action_block: int = 1,
        history: int = 1,
        image_size: tuple[int, int] = (224, 224),
        cameras: tuple[str, ...] = (),
        extras: Callable[[Context], Mapping[str, Any]] | None = None,
        separate_history: bool = False,
        revision: str | None = None,
    ) -> None:
        self.capabilities = ModelCapabilities(
            model_id,
            ("scores",),
            inputs=("frames", "goal_image"),
            history=history,
            frame_skip=action_block,
            batch_size=16,
            revision=revision,
            image_size=image_size,
            cameras=cameras,
            settings={"separate_history": separate_history},
        )
        if not callable(getattr(model, "get_cost", None)):
            raise ModelError(f"model {model_id!r} has no get_cost: pass the part of the checkpoint that does")
        self._scale = getattr(action_scaler, "transform", action_scaler)
        if self._scale is not None and not callable(self._scale):
            raise ModelError(f"the action_scaler of model {model_id!r} must have transform, or be a function")
        if hasattr(model, "eval"):
            model.eval()
        self._model, self._extras, self._separate = model, extras, separate_history

    def predict_future(self, context: Context, actions: Array, *, seeds: Array) -> Prediction:
        """`scores[B, K]`."""
        model_id, block = self.capabilities.model_id, self.capabilities.frame_skip
        if context.frames is None or context.goal_image is None:
            raise ModelError(f"model {model_id!r} needs frames and a goal image")
        if actions.ndim != 4 or actions.shape[2] % block:
            raise ModelError(
                f"model {model_id!r} needs continuous actions [B, K, H, A] with H a multiple of its "
                f"action_block {block}, not {list(actions.shape)}"
            )
        past, future = self._in_blocks(context.actions), self._in_blocks(actions)
        extras = dict(self._extras(context)) if self._extras else {}
        scores = []
        # One context a call: LeWM and PLDM line a batch of goals up with the candidates' axis.
        for row in range(len(context)):
            whole = np.concatenate([np.broadcast_to(past[row], (len(future[row]), *past[row].shape)), future[row]], 1)
            info = {
                "pixels": _normalised(context.frames[row]),
                "goal": _normalised(context.goal_image[row, None]),
                "action": whole[0, : context.frames.shape[1]],
                # PreJEPA reuses its last embeddings when these two repeat.
                "id": np.array([secrets.randbits(62)]),
                "step_idx": np.array([context.elapsed[row]]),
            }
            if self._separate and past.shape[1]:
                info["action_history"] = past[row]
            info |= {name: np.asarray(values)[row] for name, values in extras.items()}
            scores.append(-self._cost(info, future[row] if self._separate else whole))
        return Prediction(scores=np.stack(scores))

    def _in_blocks(self, actions: Array) -> Array:
        """Scaled, and from `[..., H, A]` to `[..., H / block, block × A]`."""
        *leading, steps, size = actions.shape
        block = self.capabilities.frame_skip
        flat = np.array(actions, dtype=np.float64).reshape(-1, size)
        scaled = np.asarray(self._scale(flat), dtype=np.float64) if self._scale and len(flat) else flat
        if scaled.shape != flat.shape:
            raise ModelError(
                f"the action_scaler of model {self.capabilities.model_id!r} turned shape {list(flat.shape)} "
                f"into {list(scaled.shape)}"
            )
        return scaled.reshape(*leading, steps // block, block * size)

    def _cost(self, info: Mapping[str, Array], candidates: Array) -> Array:
        try:
            torch = import_module("torch")
        except ImportError as error:
            raise MissingDependencyError("stable-worldmodel's models need torch, which is missing") from error
        weight = next(iter(self._model.parameters()), None) if hasattr(self._model, "parameters") else None
        device, dtype = ("cpu", torch.float32) if weight is None else (weight.device, weight.dtype)

        def tensor(array: Array) -> Any:
            return torch.from_numpy(np.array(array[None])).to(device, dtype if array.dtype.kind == "f" else None)

        count = len(candidates)
        # A new dict each time, since models leave their embeddings in it.
        fresh = {name: tensor(array[None]).expand(1, count, *array.shape) for name, array in info.items()}
        with torch.no_grad():
            cost = self._model.get_cost(fresh, tensor(candidates))
        if tuple(cost.shape) != (1, count):
            raise ModelError(
                f"get_cost of model {self.capabilities.model_id!r} gave shape {list(cost.shape)}, not [1, {count}]"
            )
        return np.asarray(cost.cpu().double().numpy()[0])


def _normalised(frames: Array) -> Array:
    """`[T, height, width, 3]` bytes to `[T, 3, height, width]`, on ImageNet's scale."""
    return np.asarray((frames.transpose(0, 3, 1, 2) / 255.0 - _IMAGENET_MEAN) / _IMAGENET_STD)

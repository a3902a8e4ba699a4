"""Models from stable-worldmodel. Their own `get_cost` does the work, and the latents are read as it runs."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib import import_module
from itertools import count
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, batches
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import MissingDependencyError, ModelError
from wamprobe_gym.core.model import ModelCapabilities, Prediction
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.situations import Memory
from wamprobe_gym.core.tensors import Native, as_numpy, joined, stacked
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.staged import ModelInputs, StagedModel

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])[:, None, None]
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])[:, None, None]
_FRAMES_AT_ONCE = 32


def _with_cost(model: Any, model_id: str) -> Any:
    """After release 0.1.1, the cost stands apart from the model."""
    if callable(getattr(model, "get_cost", None)):
        return model
    if hasattr(model, "rollout") and hasattr(model, "action_encoder"):
        with suppress(ImportError):
            planning = import_module("stable_worldmodel.planning")
            return planning.ShootingCostEvaluator(model, planning.GoalMSE())
    raise ModelError(
        f"model {model_id!r} has no get_cost: pass the part of the checkpoint that does, or a ShootingCostEvaluator"
    )


def _torch() -> Any:
    try:
        return import_module("torch")
    except ImportError as error:
        raise MissingDependencyError("stable-worldmodel's models need torch, which is missing") from error


def _remembering(forward: Callable[..., Any], known: dict[Any, Any]) -> Callable[..., Any]:
    """Each round of a planner has the same frames encoded, in the same order."""
    calls = count()

    def encoded(pixels: Any, *arguments: Any, **options: Any) -> Any:
        if (key := (next(calls), tuple(pixels.shape), float(pixels.sum()))) not in known:
            known[key] = forward(pixels, *arguments, **options)
        return known[key]

    return encoded


class StableWorldModel(StagedModel):
    """Scores branches by minus the `get_cost` of a stable-worldmodel model, from frames and the goal image.

    A LeWM, a PLDM or a PreJEPA gives its latents too. The scores only rank: they are not returns. A torch module is
    put in evaluation mode, and runs on the device and in the precision of its parameters.

    Args:
        model: Has `get_cost(info, actions[B, S, T, A × action_block]) -> [B, S]`, lower is better. From source
            later than release 0.1.1: a `ShootingCostEvaluator`, or a LeWM or PLDM, which gets the cost `GoalMSE`.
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
            expects, and not at the start of each candidate. It is always so for a `ShootingCostEvaluator`.
        revision: A label for its version.
    """

    reads = ("frames",)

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
        model = _with_cost(model, model_id)
        is_evaluator = hasattr(model, "objective") and hasattr(model, "model")
        self._world = world = model.model if is_evaluator else model
        self._has_patches = hasattr(world, "extra_encoders")
        parts = ("backbone",) if self._has_patches else ("encoder", "action_encoder")
        self.has_stages = all(hasattr(world, part) for part in (*parts, "predictor", "rollout"))
        # The true future of a further input, such as proprioception, isn't at hand.
        self.can_follow = not set(getattr(world, "extra_encoders", ())) - {"action"}
        separate_history = separate_history or is_evaluator
        self.capabilities = ModelCapabilities(
            model_id,
            ("scores", *["latents"] * self.has_stages),
            inputs=("frames", "goal_image"),
            history=history,
            frame_skip=action_block,
            batch_size=16,
            revision=revision,
            image_size=image_size,
            cameras=cameras,
            settings={"separate_history": separate_history},
        )
        self._scale = getattr(action_scaler, "transform", action_scaler)
        if self._scale is not None and not callable(self._scale):
            raise ModelError(f"the action_scaler of model {model_id!r} must have transform, or be a function")
        if hasattr(model, "eval"):
            model.eval()
        self._model, self._extras, self._separate = model, extras, separate_history

    def action_statistics(self, size: int) -> tuple[Array, Array] | None:
        """The mean and the deviation that its scaler takes out of actions of that size."""
        if self._scale is None:
            return None
        at_zero, at_one = (as_numpy(self._scale(np.full((1, size), each))).ravel() for each in (0.0, 1.0))
        return -at_zero / (at_one - at_zero), 1 / np.abs(at_one - at_zero)

    def encode_inputs(self, shown: ModelInputs) -> Native:
        options: dict[str, list[str]] = {"emb_keys": []} if self._has_patches else {}
        name = "pixels_emb" if self._has_patches else "emb"
        parts = (
            self._tensor(_normalised(shown["frames"][rows]))[:, None]
            for rows in batches(len(shown["frames"]), _FRAMES_AT_ONCE)
        )
        with _torch().no_grad():
            return joined([self._world.encode({"pixels": pixels}, **options)[name][:, 0] for pixels in parts])

    @cached_property
    def _width(self) -> int:
        return as_numpy(self.encode_inputs({"frames": np.zeros((1, *view_of(self.capabilities).shape), np.uint8)})).size

    def step_size(self, present: Native) -> int:
        return self._width

    def take_in(self, context: Context, earlier: Native = None) -> Native:
        """For each context, a place for what its image encoder gives."""
        return np.array([{} for _ in range(len(context))])

    def predict_from(self, memory: Memory, context: Context, actions: Array, seeds: Array) -> Prediction:
        return self.follow(memory, context, actions, seeds, {})

    def follow(self, memory: Memory, context: Context, actions: Array, seeds: Array, truth: ModelInputs) -> Prediction:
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
        answers = []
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
            with ExitStack() as stack:
                frames, steps = truth["frames"][row] if truth else None, future.shape[2]
                latents = self._watched(stack, memory.present[row], frames, steps) if self.has_stages else {}
                answers.append({"scores": -self._cost(info, future[row] if self._separate else whole)} | latents)
        return Prediction(**stacked(answers, 0))

    def _watched(self, stack: ExitStack, known: dict[Any, Any], frames: Array | None, steps: int) -> dict[str, Any]:
        """Gets the latents of the next rollout. With `frames[K, steps]`, their encodings replace the predictions."""
        world, rollout, found = self._world, self._world.rollout, {}
        true = None if frames is None else self.encode_inputs({"frames": frames.reshape(-1, *frames.shape[2:])})

        def watched(*arguments: Any, **options: Any) -> Any:
            info = rollout(*arguments, **options)
            found["latents"] = info["predicted_pixels_emb" if self._has_patches else "predicted_emb"][0, :, -steps:]
            if true is not None:
                found["latents"][:] = true.reshape(found["latents"].shape)
            return info

        encoder = world.backbone if self._has_patches else world.encoder
        stack.enter_context(shadowed(encoder, forward=_remembering(encoder.forward, known)))
        stack.enter_context(shadowed(world, rollout=watched))
        return found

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

    def _tensor(self, array: Array) -> Any:
        weight = next(iter(self._model.parameters()), None) if hasattr(self._model, "parameters") else None
        device, dtype = ("cpu", _torch().float32) if weight is None else (weight.device, weight.dtype)
        return _torch().from_numpy(np.array(array)).to(device, dtype if array.dtype.kind == "f" else None)

    def _cost(self, info: Mapping[str, Array], candidates: Array) -> Array:
        branches = len(candidates)
        # A new dict each time, since models leave their embeddings in it.
        fresh = {name: self._tensor(each[None, None]).expand(1, branches, *each.shape) for name, each in info.items()}
        with _torch().no_grad():
            cost = self._model.get_cost(fresh, self._tensor(candidates[None]))
        if tuple(cost.shape) != (1, branches):
            raise ModelError(
                f"get_cost of model {self.capabilities.model_id!r} gave shape {list(cost.shape)}, not [1, {branches}]"
            )
        return np.asarray(cost.cpu().double().numpy()[0])


def _normalised(frames: Array) -> Array:
    """`[T, height, width, 3]` bytes to `[T, 3, height, width]`, on ImageNet's scale."""
    return np.asarray((frames.transpose(0, 3, 1, 2) / 255.0 - _IMAGENET_MEAN) / _IMAGENET_STD)

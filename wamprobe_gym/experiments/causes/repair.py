"""A repair of what a model is fed, and a way of asking the model through it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.models.checks import NON_FINITE
from wamprobe_gym.models.runner import ModelRunner, Outputs

# Axes of frames that are split into [height, cameras, width, channels].
FRAME_FLIPS = {"channel order reversed": -1, "upside down": -4, "mirrored left to right": -2}


@dataclass(frozen=True)
class Repair:
    """The model gets `actions[..., order] * scale + offset`; or, for Discrete actions, `order[action]`."""

    order: tuple[int, ...]
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    first_label: int | None = None  # of Discrete actions
    shift: int = 0  # 1 if its predictions come a step late, and -1 if it skips the first action
    flips_in: tuple[str, ...] = ()
    flips_out: tuple[str, ...] = ()

    @classmethod
    def none(cls, size: int, first_label: int | None) -> "Repair":
        return cls(tuple(range(size)), (1.0,) * size, (0.0,) * size, first_label)

    @property
    def only_relabels(self) -> bool:
        return set(self.scale) <= {1, -1} and not any(self.offset)

    @property
    def parts(self) -> int:
        changes = list(self.order) != sorted(self.order), set(self.scale) != {1}, any(self.offset), self.shift != 0
        return sum(changes) + len(self.flips_in) + len(self.flips_out)

    def actions(self, actions: Array) -> Array:
        if self.first_label is not None:
            return np.asarray(self.first_label + np.array(self.order)[actions - self.first_label])
        return np.asarray(actions[..., list(self.order)] * self.scale + self.offset, dtype=actions.dtype)


class Repaired(ModelRunner):
    def __init__(self, model: Model, situations: Situations, *, repair: Repair, **options: Any) -> None:
        super().__init__(model, situations, **options)
        self._repair = repair

    def _flipped(self, frames: Array, flips: tuple[str, ...]) -> Array:
        split = frames.reshape(*frames.shape[:-2], -1, self.capabilities.image_size[1], 3)
        return np.flip(split, tuple(FRAME_FLIPS[name] for name in flips)).reshape(frames.shape)

    def as_input(self, frames: Array) -> Array:
        return super().as_input(self._flipped(frames, self._repair.flips_in))

    def as_fed(self, actions: Array) -> Array:
        return self._repair.actions(actions)

    @cached_property
    def context(self) -> Context:
        context = super().context
        return replace(context, actions=self._repair.actions(context.actions))

    def predict(self, actions: Array, seeds: Array) -> Outputs:
        repair, skip = self._repair, self.capabilities.frame_skip
        if repair.shift:
            still = self.situations.resting_actions[:, None, None].astype(actions.dtype)
            extra = np.broadcast_to(still, (*actions.shape[:2], skip, *actions.shape[3:]))
            actions = np.concatenate([actions, extra][:: repair.shift], axis=2)
        outputs = super().predict(repair.actions(actions), seeds)
        kept = {0: slice(None), 1: slice(1, None), -1: slice(-1)}[repair.shift]
        outputs = {
            name: each if name in ("scores", NON_FINITE) else each[:, :, :, kept] for name, each in outputs.items()
        }
        if "frames" in outputs:
            outputs["frames"] = self._flipped(outputs["frames"], repair.flips_out)
        return outputs

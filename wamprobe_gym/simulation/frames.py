"""Frames for models are drawn by the base env, so a wrapper that alters pixels would be silently passed by."""

from typing import Any

import numpy as np
from gymnasium import wrappers

from wamprobe_gym.core.arrays import Array, Nest, leaves
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.snapshots.layers import Env, is_transparent, layers_of

_SMALLEST_SIDE = 8
# What a model's `image_size`, `history` and `frame_format` ask of its frames anyway.
_LAYOUT_ONLY = (wrappers.ResizeObservation, wrappers.FrameStackObservation, wrappers.FilterObservation)


def images_in(observation: Nest) -> list[Array]:
    arrays = (np.asarray(leaf) for _, leaf in leaves(observation))
    return [array for array in arrays if sum(side >= _SMALLEST_SIDE for side in array.shape) >= 2]


def _shows(seen: Array, image: Array) -> bool:
    """Whether `seen` ends with the image, in any of the frame formats."""
    levels = seen * 255.0 if seen.dtype.kind == "f" and seen.max() <= 1 else seen
    newest = np.rint(levels.ravel()[-image.size :])
    return any(np.array_equal(newest, each.ravel()) for each in (image, np.moveaxis(image, -1, 0)))


def require_unchanged_pixels(env: Env, seen: list[Array]) -> None:
    """`seen` are the images in the wrapped env's present observation."""
    base: Any = env.unwrapped
    suspects = [layer for layer in layers_of(env)[1:] if not (is_transparent(layer) or type(layer) in _LAYOUT_ONLY)]
    if not suspects or not hasattr(base, "observe"):
        return
    drawn = images_in(base.observe()) + (images_in(base.render()) if base.render_mode == "rgb_array" else [])
    if drawn and not all(any(_shows(array, image) for image in drawn) for array in seen):
        raise WamprobeError(
            f"{' or '.join(type(layer).__name__ for layer in suspects)} changes the env's pixels, but a model's frames "
            "are drawn beneath it: have the model read context.observations, or make that change inside the model"
        )

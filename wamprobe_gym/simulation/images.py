"""Finding the images in an observation, and bringing any image to the layout of a frame."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces, wrappers

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.snapshots.layers import Env, layers_of

Place = tuple[Any, ...]
"""The keys and indices that lead to a part of an observation."""


def parts_of(space: spaces.Space[Any], place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from parts_of(child, (*place, key))
    else:
        yield place, space


def part_at(observation: Any, place: Place) -> Any:
    return reduce(getitem, place, observation)


def _is_image(space: spaces.Box, stacks: int) -> bool:
    shape = space.shape[stacks:]
    if len(shape) not in (2, 3) or sorted(shape)[-2] < (8 if space.dtype == np.uint8 else 16):
        return False
    has_levels = space.low.min() == 0 and space.high.max() in (1, 255)
    return bool(space.dtype == np.uint8 or has_levels or (len(shape) == 3 and min(shape) in (1, 3)))


def image_places(env: Env) -> list[Place]:
    """Where the wrapped env's observation has images. Of stacked ones, the newest."""
    base, stacks = env.unwrapped, sum(isinstance(layer, wrappers.FrameStackObservation) for layer in layers_of(env))
    return [
        (*place, *[-1] * stacks)
        for place, space in parts_of(env.observation_space)
        if isinstance(space, spaces.Box) and _is_image(space, stacks) and family_of(base).is_picture(base, space)
    ]


def as_rgb(image: Any) -> Array:
    """`[height, width, 3]` uint8, from grey or colour, with channels first or last, in levels up to 1 or 255."""
    image = np.asarray(image)
    if image.ndim == 3:
        if image.shape[0] < min(image.shape[1:]):
            image = np.moveaxis(image, 0, -1)
        elif image.shape[-1] == 4:
            image = image[..., :3]
        # Frames may be joined along the channels, the newest last.
        image = image[..., -3:] if image.shape[-1] % 3 == 0 else image[..., -1]
    if image.ndim not in (2, 3):
        raise WamprobeError(f"an array of shape {list(image.shape)} is not an image")
    if image.dtype != np.uint8:
        if not 0 <= image.min() <= image.max() <= 255:
            raise WamprobeError(
                f"the env's images hold values from {image.min():g} to {image.max():g}, which frames can't: have the "
                "model read context.observations, or normalise inside the model"
            )
        image = np.rint(image * (255.0 if image.max() <= 1 else 1.0)).astype(np.uint8)
    return np.asarray(image if image.ndim == 3 else image[..., None].repeat(3, axis=-1))


def as_frame(image: Any, size: tuple[int, int]) -> Array:
    if (rgb := as_rgb(image)).shape[:2] == tuple(size):
        return np.array(rgb)
    from PIL import Image

    return np.array(Image.fromarray(np.ascontiguousarray(rgb)).resize(size[::-1], Image.Resampling.BILINEAR))

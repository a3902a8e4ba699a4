"""What policies trained on LIBERO's demonstrations expect, from what our env gives."""

import numpy as np
from PIL import Image

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.model import ModelCapabilities

CAMERAS = ("agentview", "wrist")
RENDERED = (256, 256)
POLICY_SIZE = (224, 224)
ACTION_SIZE = 7
CAPABILITIES = ModelCapabilities(
    "policy", ("actions",), inputs=("frames",), history=1, stochastic=True, image_size=RENDERED, cameras=CAMERAS
)


def mirrored(image: Array, size: tuple[int, int]) -> Array:
    """The demonstrations hold the raw render turned by 180°, which is the mirror image of upright."""
    picture = Image.fromarray(np.ascontiguousarray(image[:, ::-1]))
    return np.asarray(picture.resize(size[::-1], Image.Resampling.BILINEAR))


def proprioception(state: Array) -> Array:
    """Position (3), axis-angle (3) and finger joints (2), from the first nine fields of the state.

    The angle runs to 2π, as in robosuite: the hand points down, near π, where wrapping would flip its sign.
    """
    w = np.clip(state[6], -1.0, 1.0)
    sine = np.sqrt(1.0 - w * w)
    rotation = state[3:6] * (2.0 * np.arccos(w) / sine) if sine else np.zeros(3)
    return np.concatenate([state[:3], rotation, state[7:9]])


def policy_inputs(context: Context, row: int, model_id: str) -> tuple[Array, Array, Array, str]:
    """The present agent view, wrist view, proprioception and instruction of one context."""
    expected = (RENDERED[0], RENDERED[1] * len(CAMERAS), 3)
    frames = context.frames
    if frames is None or frames.shape[2:] != expected or frames.dtype != np.uint8 or context.state.shape[1] < 9:
        raise ModelError(
            f"model {model_id!r} is a LIBERO policy: it needs that env's state, and both its cameras as "
            f"uint8 frames [B, T, {expected[0]}, {expected[1]}, 3]"
        )
    agent, wrist = (mirrored(view, POLICY_SIZE) for view in np.split(frames[row, -1], 2, axis=1))
    return agent, wrist, proprioception(context.state[row]), str(context.instruction[row])

"""The server, with this package's types and errors."""

import itertools
from typing import Any

import numpy as np

from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model
from wamprobe_gym.models.adapters import libero_inputs
from wamprobe_gym.models.remote.server import Server, require_key


def require_safe_host(host: str) -> None:
    try:
        require_key(host, None)
    except ValueError as error:
        raise WamprobeError(str(error)) from error


def bind(model: Model, host: str, port: int, **options: Any) -> Server:
    if _is_libero_policy(model):
        model = _AlsoOpenpi(model)
    try:
        return Server(model, host, port, context_type=Context, **options)
    except OSError as error:
        raise WamprobeError(f"can't listen on {host!r}, port {port}: {error.strerror or error}") from error
    except ValueError as error:
        raise WamprobeError(f"can't serve the model: {error}") from error


def _is_libero_policy(model: Model) -> bool:
    declared = getattr(model, "capabilities", None)
    return (
        hasattr(model, "predict_action")
        and not hasattr(model, "infer")
        and getattr(declared, "cameras", None) == libero_inputs.CAMERAS
        and getattr(declared, "frame_format", None) == "hwc_uint8"
        and getattr(declared, "history", None) in (None, 1)
        and "goal_image" not in getattr(declared, "inputs", ())
    )


class _AlsoOpenpi:
    """Lets a LIBERO policy answer openpi's own observations too, by undoing `policy_inputs`."""

    def __init__(self, policy: Any) -> None:
        self._policy, self._requests = policy, itertools.count()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

    def infer(self, observation: dict[str, Any]) -> dict[str, Any]:
        views = [np.asarray(observation[f"observation/{name}"]) for name in ("image", "wrist_image")]
        proprio = np.asarray(observation["observation/state"], dtype=float)
        if proprio.shape != (8,) or any(view.dtype != np.uint8 or view.shape[2:] != (3,) for view in views):
            raise ValueError("a LIBERO observation has two uint8 images [height, width, 3] and a state of 8")
        angle = np.linalg.norm(proprio[3:6])
        quaternion = [*proprio[3:6] * np.sinc(angle / (2 * np.pi)) / 2, np.cos(angle / 2)]
        state = np.array([[[*proprio[:3], *quaternion, *proprio[6:]]]])
        frame = np.hstack([libero_inputs.mirrored(view, self._policy.capabilities.image_size) for view in views])
        number = next(self._requests)
        context = Context(
            ids=np.array([f"request-{number}"]),
            states=state,
            observations=state,
            actions=np.zeros((1, 0, libero_inputs.ACTION_SIZE)),
            elapsed=np.zeros(1, dtype=np.int64),
            goal=np.zeros((1, 0)),
            instruction=np.array([str(observation.get("prompt", ""))]),
            frames=frame[None, None],
        )
        return {"actions": np.asarray(self._policy.predict_action(context, seeds=np.array([number])))[0]}

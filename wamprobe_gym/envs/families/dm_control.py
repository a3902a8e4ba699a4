"""dm_control, through shimmy."""

import math
import sys
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.task import DEFAULT_RESOLUTION, TaskSpec
from wamprobe_gym.envs.families.family import Family, Package, is_subclass
from wamprobe_gym.envs.families.mujoco_physics import Physics, is_live_view, physics_of
from wamprobe_gym.envs.families.parts import laid_out, numbered

_PLAIN: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
_NUMBERS = (bool, int, float, np.generic, np.ndarray, type(None))


def _physics(env: Any, inner: Any) -> Physics:
    return physics_of(env, inner.physics.model.ptr, inner.physics.data.ptr)


def save(env: Any, inner: Any) -> dict[str, Any]:
    """`inner` is the `control.Environment` beneath `env`."""
    own = {
        name: each
        for name, each in vars(inner.task).items()
        if isinstance(each, _NUMBERS) and not is_live_view(name, each)
    }
    return _physics(env, inner).save() | {"task": own, "clock": [inner._step_count, inner._reset_next_step]}


def load(env: Any, inner: Any, saved: dict[str, Any]) -> None:
    _physics(env, inner).load(saved)
    vars(inner.task).update(saved["task"])
    inner._step_count, inner._reset_next_step = saved["clock"]


def step_limit(inner: Any, repeat: int = 1) -> int | None:
    return math.ceil(inner._step_limit / repeat) if math.isfinite(inner._step_limit) else None


def lift_time_limit(inner: Any) -> None:
    inner._step_count, inner._reset_next_step = -sys.maxsize, False


def from_camera(physics: Any, size: tuple[int, int], camera: str, **others: Any) -> Any:
    chosen = int(camera) if camera.lstrip("-").isdigit() else camera
    return physics.render(**others | {"height": size[0], "width": size[1], "camera_id": chosen})


def _is_plain(env: Any) -> bool:
    """Composer's tasks, dm_env wrappers and terrain that is drawn at each reset are left to replay."""
    if env not in _PLAIN:
        inner = env._env
        _PLAIN[env] = is_subclass(type(inner), "dm_control.rl.control:Environment") and not inner.physics.model.nhfield
    return _PLAIN[env]


def _observe(env: Any) -> Any:
    inner = env._env
    observation = inner.task.get_observation(inner.physics)
    if inner._flat_observation:
        observation = sys.modules["dm_control.rl.control"].flatten_observation(observation)
    return {name: np.asarray(values) for name, values in observation.items()}


def _task(env: Any) -> TaskSpec:
    parts = [(name, numbered(name, spaces.flatdim(space))) for name, space in env.observation_space.items()]
    judged = [name for name, _ in parts if "vel" not in name] or list(env.observation_space)
    return laid_out(parts, judged, DEFAULT_RESOLUTION, noop=np.zeros(env.action_space.shape).clip(env.action_space.low))


def _state(env: Any) -> Any:
    observation = _observe(env)
    return np.concatenate([observation[name].ravel() for name in env.observation_space])


def _cameras(env: Any, size: tuple[int, int], camera: str) -> Any:
    return from_camera(env._env.physics, size, camera, **env.render_kwargs)


REPLAYED = Family(
    ("shimmy.dm_control_compatibility:DmControlCompatibilityV0",),
    ("dm-control", "shimmy", "mujoco"),
    variant=lambda env: env.spec.id if env.spec else type(env._env.task).__name__,
    render=lambda env, size: _cameras(env, size, str(env.render_kwargs.get("camera_id", -1))),
    cameras=_cameras,
)
SUITE = replace(
    REPLAYED,
    fits=_is_plain,
    task=_task,
    state=_state,
    save=lambda env: save(env, env._env),
    load=lambda env, saved: load(env, env._env, saved),
    skips=lambda name, value: name in ("_env", "env_type", "render_kwargs"),
    observe=_observe,
    time_limit=lambda env: step_limit(env._env),
    lift_time_limit=lambda env: lift_time_limit(env._env),
)
PACKAGE = Package("dm_control/", "shimmy.dm_control_compatibility", "dm-control", (SUITE, REPLAYED))

"""dm_control, through shimmy."""

import math
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.task import DEFAULT_RESOLUTION, TaskSpec
from wamprobe_gym.envs.families.family import Family, Package, among, is_subclass
from wamprobe_gym.envs.families.mujoco_physics import Physics, has_position_servos, is_live_view, physics_of
from wamprobe_gym.envs.families.parts import laid_out, numbered

_SUITE = "dm_control.rl.control:Environment"
_NUMBERS = (bool, int, float, np.generic, np.ndarray, type(None))


def _physics(env: Any, inner: Any) -> Physics:
    return physics_of(env, inner.physics.model.ptr, inner.physics.data.ptr, with_terrain=False)


def save(env: Any, inner: Any) -> dict[str, Any]:
    """`inner` is the `control.Environment` beneath `env`."""
    own = {
        name: each for name, each in vars(inner.task).items() if isinstance(each, _NUMBERS) and not is_live_view(each)
    }
    return _physics(env, inner).save() | {"task": own, "clock": [inner._step_count, inner._reset_next_step]}


def load(env: Any, inner: Any, saved: dict[str, Any]) -> None:
    _physics(env, inner).load(saved)
    vars(inner.task).update(saved["task"])
    inner._step_count, inner._reset_next_step = saved["clock"]


def step_limit(inner: Any, repeat: int = 1) -> int | None:
    return math.ceil(inner._step_limit / repeat) if math.isfinite(inner._step_limit) else None


def unlimited(inner: Any) -> AbstractContextManager[None]:
    inner._reset_next_step = False
    return shadowed(inner, _step_limit=math.inf)


def from_camera(physics: Any, size: tuple[int, int], camera: str, **others: Any) -> Any:
    chosen = int(camera) if camera.lstrip("-").isdigit() else camera
    return physics.render(**others | {"height": size[0], "width": size[1], "camera_id": chosen})


@cache
def _is_plain(inner: Any, task: Any) -> bool:
    """Composer's tasks, dm_env wrappers and terrain that is drawn at each reset are left to replay."""
    return is_subclass(inner, _SUITE) and not is_subclass(task, "dm_control.suite.quadruped:Escape")


def _is_of_the_suite(env: Any) -> bool:
    return is_subclass(type(env._env), _SUITE)


def _time_limit(env: Any) -> int | None:
    inner = env._env
    if _is_of_the_suite(env):
        return step_limit(inner)
    seconds = getattr(inner, "_time_limit", math.inf)
    # Composer compares seconds, whose rounding may take one step more.
    return math.ceil(seconds / inner.control_timestep()) + 1 if math.isfinite(seconds) else None


def _unlimited(env: Any) -> AbstractContextManager[None]:
    if _is_of_the_suite(env):
        return unlimited(env._env)
    env._env._reset_next_step = False
    return shadowed(env._env, _time_limit=math.inf)


def _seeding(env_id: str, kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    """lqr draws the stiffness of its springs when it is made."""
    return (
        {**kwargs, "task_kwargs": {"random": 0, **(kwargs.get("task_kwargs") or {})}} if "/lqr-" in env_id else kwargs
    )


def _observe(env: Any) -> Any:
    inner = env._env
    observation = inner.task.get_observation(inner.physics)
    if inner._flat_observation:
        observation = sys.modules["dm_control.rl.control"].flatten_observation(observation)
    return {name: np.asarray(values) for name, values in observation.items()}


def _zero_holds_still(env: Any) -> bool:
    return not has_position_servos(env._env.physics.model)


def _task(env: Any) -> TaskSpec:
    parts = [(name, numbered(name, spaces.flatdim(space))) for name, space in env.observation_space.items()]
    judged = [name for name, _ in parts if "vel" not in name] or list(env.observation_space)
    noop = np.zeros(env.action_space.shape).clip(env.action_space.low) if _zero_holds_still(env) else None
    # The JEPA papers' test of a goal pose: 0.05 radians for each joint.
    is_reacher = is_subclass(type(env._env.task), "dm_control.suite.reacher:Reacher") and "position" in judged
    tolerance = dict.fromkeys(numbered("position", 2), 0.05) if is_reacher else {}
    task = laid_out(parts, judged, DEFAULT_RESOLUTION, noop=noop, tolerance=tolerance)
    # Some groups hold an object's pose beside the arm's, so their fields count one by one.
    mixed, aims = {"position", "object_pos", "box_pos"} & {*judged}, ("target_pos", "target_position")
    whole = [task.groups[name] for name in judged if name in task.groups and name not in (*mixed, *aims)]
    return replace(task, moving_parts=[*whole, *((at,) for name in sorted(mixed) for at in task.groups[name])])


def _state_in(env: Any, observation: Any) -> Any:
    return np.concatenate([np.ravel(observation[name]) for name in env.observation_space.spaces])


def _cameras(env: Any, size: tuple[int, int], camera: str) -> Any:
    return from_camera(env._env.physics, size, camera, **env.render_kwargs)


REPLAYED = Family(
    ("shimmy.dm_control_compatibility:DmControlCompatibilityV0",),
    ("dm-control", "shimmy", "mujoco"),
    variant=lambda env: env.spec.id if env.spec else type(env._env.task).__name__,
    zero_holds_still=_zero_holds_still,
    replays=True,
    time_limit=_time_limit,
    unlimited=_unlimited,
    render=lambda env, size: _cameras(env, size, str(env.render_kwargs.get("camera_id", -1))),
    cameras=_cameras,
)
SUITE = replace(
    REPLAYED,
    fits=lambda env: _is_plain(env._env.__class__, getattr(env._env, "_task", env).__class__),
    replays=False,
    task=_task,
    state=lambda env: _state_in(env, _observe(env)),
    state_in=_state_in,
    save=lambda env: save(env, env._env),
    load=lambda env, saved: load(env, env._env, saved),
    skips=among("_env", "env_type", "render_kwargs", "viewer"),
    observe=_observe,
)
PACKAGE = Package("dm_control/", "shimmy.dm_control_compatibility", "dm-control", (SUITE, REPLAYED), _seeding)

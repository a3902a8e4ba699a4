"""Gymnasium's MuJoCo envs, and others that derive from its class."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.envs.families.family import Family, among
from wamprobe_gym.envs.families.mujoco_physics import has_position_servos, load_physics, save_physics, settle_contacts


def render(env: Any, size: tuple[int, int]) -> Any:
    # With two envs in a process, Gymnasium draws in the GL context of whichever opened its own last.
    if (viewer := env.mujoco_renderer.viewer) is not None:
        viewer.make_context_current()
    with shadowed(env, render_mode="rgb_array"):
        return env.render()


def _fixed(env: Any) -> Sequence[int]:
    """Targets, and the inertias and forces that follow the positions and velocities."""
    beyond = range(
        env.model.nq + env.model.nv - 2, env.observation_space.shape[0] if env.observation_space.shape else 0
    )
    known: dict[str, Sequence[int]] = {
        "ReacherEnv": (4, 5, 10),
        "PusherEnv": range(19, 23),
        "InvertedDoublePendulumEnv": (8, 9, 10),
        **dict.fromkeys(("AntEnv", "HumanoidEnv", "HumanoidStandupEnv"), beyond),
    }
    return known.get(type(env).__name__, ()) if type(env).__module__.startswith("gymnasium.") else ()


@contextmanager
def _without_warnings(env: Any) -> Iterator[None]:
    """MuJoCo has printed them for the first env already."""
    mujoco = import_module("mujoco")
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


MUJOCO = Family(
    ("gymnasium.envs.mujoco.mujoco_env:MujocoEnv",),
    ("mujoco",),
    is_gymnasiums=True,
    fixed=_fixed,
    save=save_physics,
    load=load_physics,
    settle=settle_contacts,
    skips=among("fullpath", "model", "data", "mujoco_renderer", "_model_names", "_mujoco", "_utils"),
    zero_holds_still=lambda env: not has_position_servos(env.model),
    render=render,
    quiet=_without_warnings,
)

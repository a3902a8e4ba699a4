"""Gymnasium's MuJoCo envs, and others that derive from its class."""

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


MUJOCO = Family(
    ("gymnasium.envs.mujoco.mujoco_env:MujocoEnv",),
    ("mujoco",),
    is_gymnasiums=True,
    save=save_physics,
    load=load_physics,
    settle=settle_contacts,
    skips=among("fullpath", "model", "data", "mujoco_renderer", "_model_names", "_mujoco", "_utils"),
    zero_holds_still=lambda env: not has_position_servos(env.model),
    render=render,
)

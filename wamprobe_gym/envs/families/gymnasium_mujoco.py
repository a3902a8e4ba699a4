"""Gymnasium's MuJoCo envs, and others that derive from its class."""

from typing import Any

from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.envs.families.family import Family
from wamprobe_gym.envs.families.mujoco_physics import is_live_view, load_physics, save_physics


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
    skips=lambda name, value: name in ("fullpath", "model", "data", "mujoco_renderer") or is_live_view(name, value),
    render=render,
)

"""Gymnasium's MuJoCo envs."""

from typing import Any

import numpy as np

from wamprobe_gym.envs.families.family import Family
from wamprobe_gym.envs.families.mujoco_edits import edits_of

# These lag `qpos` by one physics step, and envs such as Ant and Humanoid read them before they step.
_DERIVED = (
    *("xpos", "xquat", "xmat", "xipos", "ximat", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat"),
    *("subtree_com", "cinert", "cvel", "cfrc_ext", "qfrc_actuator", "qfrc_constraint", "sensordata"),
    *("ten_length", "ten_velocity"),
)


def _save(env: Any) -> dict[str, Any]:
    import mujoco

    model, data, everything = env.model, env.data, mujoco.mjtState.mjSTATE_INTEGRATION
    state = np.empty(mujoco.mj_stateSize(model, everything))
    mujoco.mj_getState(model, data, state, everything)
    return {
        "integration": state,
        "model": edits_of(env).save(),
        **{name: np.array(getattr(data, name)) for name in _DERIVED},
    }


def _load(env: Any, saved: dict[str, Any]) -> None:
    import mujoco

    model, data, everything = env.model, env.data, mujoco.mjtState.mjSTATE_INTEGRATION
    # Snapshots of 0.1.0 leave the model as it is.
    if "model" in saved:
        edits_of(env).load(saved["model"])
    mujoco.mj_setState(model, data, saved["integration"], everything)
    mujoco.mj_forward(model, data)
    # The forward pass changed the solver's warm start.
    mujoco.mj_setState(model, data, saved["integration"], everything)
    for name in _DERIVED:
        getattr(data, name)[...] = saved[name]


MUJOCO = Family(
    ("gymnasium.envs.mujoco.mujoco_env:MujocoEnv",), ("mujoco",), lambda name: name == "fullpath", _save, _load
)

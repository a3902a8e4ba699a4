"""Meta-World. Its success tests read more than the state, so success comes from its `info`."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.core.reach import Reach, Target, with_approach
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families.family import Package
from wamprobe_gym.envs.families.gymnasium_mujoco import MUJOCO
from wamprobe_gym.envs.families.parts import along, laid_out, numbered

# The part that must come to the target, where that isn't the first object.
_AIMED = {
    **dict.fromkeys(("SawyerReachEnvV3", "SawyerReachWallEnvV3"), "effector"),
    "SawyerHammerEnvV3": "second_object",
}
# Here success is measured at a point that the state doesn't hold, so a distance would mislead. Rewards are the score.
_UNSCORED = {
    f"Sawyer{name}EnvV3"
    for name in (
        "NutAssembly",
        "NutDisassemble",
        "DialTurn",
        "PegInsertionSide",
        "StickPull",
        "StickPush",
        "WindowClose",
        "WindowOpen",
    )
}


def _task(env: Any) -> TaskSpec:
    parts = [("effector", along("hand")), ("gripper", ["opening"])]
    for name in ("object", "second_object"):
        parts += [(name, along(name)), ("turn", numbered(f"{name}_q", 4))]
    parts += [("previous", numbered("previous", 18)), ("target", along("target"))]
    kinds = [kind.__name__ for kind in type(env).__mro__]
    aimed = next((_AIMED[kind] for kind in kinds if kind in _AIMED), "object")
    tolerance = {"effector": 0.05, aimed: 0.05}
    task = laid_out(parts, ("effector", "object", aimed), 1e-4, noop=np.zeros(4), tolerance=tolerance)
    if _UNSCORED.intersection(kinds):
        return task
    task = replace(task, score=Reach.of(task, [Target(tuple(task.groups[aimed]), (0, 1, 2), 0.05)]).score)
    return task if aimed == "effector" else with_approach(task)


def _observe(env: Any) -> Any:
    """`_get_obs` would shift the previous frame out."""
    if env.curr_path_length:
        return env._last_stable_obs
    return np.hstack([env._prev_obs, env._prev_obs, np.zeros(3) if env._partially_observable else env._get_pos_goal()])


def _seeded(env: Any, seed: int) -> AbstractContextManager[None]:
    env.seed(seed)
    return nullcontext()


def _lift_time_limit(env: Any) -> None:
    env._last_stable_obs, env.curr_path_length = _observe(env), -sys.maxsize


SAWYER = replace(
    MUJOCO,
    classes=("metaworld.sawyer_xyz_env:SawyerXYZEnv",),
    libraries=("metaworld", "mujoco"),
    is_gymnasiums=False,
    task=_task,
    state=_observe,
    goal=lambda env: env._target_pos,
    observe=_observe,
    seeded=_seeded,
    time_limit=lambda env: int(env.max_path_length),
    lift_time_limit=_lift_time_limit,
)
# Its 50 layouts of a task are drawn when the env is made.
PACKAGE = Package("Meta-World/", "metaworld", "metaworld", (SAWYER,), kwargs={"seed": 0})

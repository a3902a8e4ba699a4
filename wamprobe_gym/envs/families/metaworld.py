"""Meta-World. Its success tests read more than the state, so success comes from its `info`."""

import sys
import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.reach import Reach, Target, with_approach
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.task import StateFunction, TaskSpec
from wamprobe_gym.envs.families.family import Family, Package, among
from wamprobe_gym.envs.families.gymnasium_mujoco import MUJOCO
from wamprobe_gym.envs.families.parts import along, laid_out, numbered


class _Rule(NamedTuple):
    """How a task measures the way to its target, read from its source."""

    within: float = 0.07  # of success
    axes: str | None = "xyz"  # None where the state lacks the point that it measures; rewards then score
    aimed: str = "object"


_TASKS = {
    ("Reach", "ReachWall"): _Rule(0.05, aimed="effector"),
    ("BinPicking", "HandInsert", "Push", "Sweep"): _Rule(0.05),
    ("BoxClose", "DoorClose", "HandlePullSide"): _Rule(0.08),
    ("ButtonPressTopdown", "ButtonPressTopdownWall"): _Rule(0.024, "z"),
    ("ButtonPress", "CoffeeButton"): _Rule(0.02, "y"),
    ("DoorLock", "HandlePress", "HandlePressSide"): _Rule(0.02, "z"),
    ("ButtonPressWall",): _Rule(0.03, "y"),
    ("Door",): _Rule(0.08, "x"),
    ("DoorUnlock",): _Rule(0.02, "x"),
    ("DrawerClose",): _Rule(0.065),
    ("DrawerOpen",): _Rule(0.03),
    ("Hammer",): _Rule(0.01, "y", "second_object"),
    ("HandlePull",): _Rule(0.05, "z"),
    ("LeverPull",): _Rule(0.026),  # the chord of 7.5 degrees on its arm of 20 cm
    ("SweepIntoGoal",): _Rule(0.05, "xy"),
    ("WindowClose", "WindowOpen"): _Rule(0.05, "x"),
    ("Basketball",): _Rule(0.08, None),
    ("FaucetOpen", "PegInsertionSide"): _Rule(0.07, None),
    ("NutAssembly", "NutDisassemble"): _Rule(0.05, None),
    ("StickPull", "StickPush"): _Rule(0.12, None, "second_object"),
}
_RULES = {f"Sawyer{name}EnvV3": rule for names, rule in _TASKS.items() for name in names}
_WRIST_TO_FINGERTIPS = np.array([0.0, 0.002, -0.045])  # the hand always points down


def fingertips_to_goal(states: Array, goal: Array) -> Array:
    return -length(states[..., :3] + _WRIST_TO_FINGERTIPS - goal)


def _task(env: Any) -> TaskSpec:
    parts = [("effector", along("hand")), ("gripper", ["opening"])]
    for name in ("object", "second_object"):
        parts += [(name, along(name)), ("turn", numbered(f"{name}_q", 4))]
    parts += [("previous", numbered("previous", 18)), ("target", along("target"))]
    within, axes, aimed = next(
        (_RULES[kind.__name__] for kind in type(env).__mro__ if kind.__name__ in _RULES), _Rule()
    )
    tolerance = {"effector": 0.05, aimed: within}
    task = laid_out(parts, ("effector", "object", aimed), 1e-4, noop=np.zeros(4), tolerance=tolerance)
    if axes is None or aimed == "effector":
        return task if axes is None else replace(task, score=fingertips_to_goal)
    places = tuple(map("xyz".index, axes))
    target = Target(tuple(task.groups[aimed][place] for place in places), places, within)
    return with_approach(replace(task, score=Reach.of(task, [target]).score))


def _expert(env: Any) -> StateFunction | None:
    """Meta-World's own scripted policy. It reads the target, which some envs hide."""
    kinds = import_module("metaworld.env_dict").ALL_V3_ENVIRONMENTS
    if (name := next((name for name, kind in kinds.items() if isinstance(env, kind)), None)) is None:
        return None
    script = import_module("metaworld.policies").ENV_POLICY_MAP[name]()

    def act(state: Array, goal: Array) -> Array:
        with warnings.catch_warnings(action="ignore"):  # that it asks for more than the range
            return np.asarray(np.clip(script.get_action(np.r_[state[:-3], goal]), -1, 1))

    return act


def _observe(env: Any) -> Any:
    """`_get_obs` would shift the previous frame out."""
    if env.curr_path_length:
        return env._last_stable_obs
    return np.hstack([env._prev_obs, env._prev_obs, np.zeros(3) if env._partially_observable else env._get_pos_goal()])


def _seeded(env: Any, seed: int) -> AbstractContextManager[None]:
    env.seed(seed)
    return nullcontext()


SAWYER = replace(
    MUJOCO,
    classes=("metaworld.sawyer_xyz_env:SawyerXYZEnv",),
    libraries=("metaworld", "mujoco"),
    is_gymnasiums=False,
    task=_task,
    state=_observe,
    goal=lambda env: env._target_pos,
    expert=_expert,
    any_step_counts=lambda env: True,
    skips=lambda name: MUJOCO.skips(name) or name.endswith("_space"),
    observe=_observe,
    seeded=_seeded,
    time_limit=lambda env: int(env.max_path_length),
    unlimited=lambda env: shadowed(env, max_path_length=sys.maxsize),
)
LAYOUTS = Family(("metaworld.wrappers:RandomTaskSelectWrapper",), skips=among("tasks"))
# Its 50 layouts of a task are drawn when the env is made.
PACKAGE = Package(
    "Meta-World/",
    "metaworld",
    "metaworld",
    (SAWYER, LAYOUTS),
    lambda env_id, kwargs: {"seed": 0, **kwargs},
    {"score": fingertips_to_goal},
)

"""Gymnasium-Robotics: Fetch, the Shadow hand and the mazes. Adroit is a MuJoCo env, and the kitchen is replayed."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.core.reach import reaching_a_place, with_approach
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families import gymnasium_mujoco
from wamprobe_gym.envs.families.family import Family, Package, among
from wamprobe_gym.envs.families.mujoco_physics import load_physics, save_physics
from wamprobe_gym.envs.families.parts import along, laid_out, numbered

_ENVS, _LIBRARIES = "gymnasium_robotics.envs", ("gymnasium-robotics", "mujoco")
_MAZE_GOAL_RADIUS = 0.45


def _flattened(observation: dict[str, Any]) -> Any:
    return np.concatenate([observation[name] for name in ("achieved_goal", "desired_goal", "observation")])


def _fetch_task(env: Any) -> TaskSpec:
    aimed, fingers = "object" if env.has_object else "effector", ("gripper", numbered("finger", 2))
    parts = [(aimed, along(aimed)), ("target", along("target"))]
    if env.has_object:
        parts += [("effector", along("effector")), ("derived", along("object_again") + along("object_from_effector"))]
        parts += [fingers, ("turn", along("object_angle")), ("velocities", numbered("velocity", 11))]
    else:
        parts += [("derived", along("effector_again")), fingers, ("velocities", numbered("velocity", 5))]
    tolerance = dict.fromkeys(("effector", aimed), env.distance_threshold)
    task = laid_out(parts, ("effector", "object"), 1e-4, noop=np.zeros(4), tolerance=tolerance)
    task = reaching_a_place(replace(task, angles=task.groups.get("turn", ())), aimed, env.distance_threshold)
    return with_approach(task) if env.has_object else task


def _render_robot(env: Any, size: tuple[int, int]) -> Any:
    """To place the goal's marker it runs the physics forward, which would change what follows."""
    saved = save_physics(env)
    try:
        return gymnasium_mujoco.render(env, size)
    finally:
        load_physics(env, saved)


def _forgetting(env: Any, seed: int) -> AbstractContextManager[None]:
    """The hand's reset settles from the last episode's controls."""
    env._mujoco.mj_resetData(env.model, env.data)
    return nullcontext()


ROBOTS = Family(
    (f"{_ENVS}.robot_env:MujocoRobotEnv",),
    _LIBRARIES,
    save=save_physics,
    load=load_physics,
    skips=gymnasium_mujoco.MUJOCO.skips,
    observe=lambda env: env._get_obs(),
    render=_render_robot,
)
HANDS = replace(
    ROBOTS,
    classes=(f"{_ENVS}.shadow_dexterous_hand.hand_env:MujocoHandEnv",),
    zero_holds_still=lambda env: env.relative_control,
    seeded=_forgetting,
)
FETCH = replace(
    ROBOTS,
    classes=(f"{_ENVS}.fetch.fetch_env:MujocoFetchEnv",),
    task=_fetch_task,
    state=lambda env: _flattened(env._get_obs()),
    goal=lambda env: env.goal,
)


def _body(env: Any) -> Any:
    parts = vars(env)
    return parts.get("point_env") or parts.get("ant_env") or env.robot_env


def _observe_maze(env: Any) -> Any:
    own = _body(env)._get_obs()
    return env._get_obs(own[0] if isinstance(own, tuple) else own)


def _maze_task(env: Any) -> TaskSpec:
    body = numbered("body", env.observation_space["observation"].shape[0])
    parts = [("effector", along("agent", "xy")), ("target", along("target", "xy")), ("body", body)]
    task = laid_out(parts, ["effector"], 1e-4, noop=np.zeros(env.action_space.shape))
    return reaching_a_place(task, "effector", _MAZE_GOAL_RADIUS)


def _load_maze(env: Any, saved: dict[str, Any]) -> None:
    load_physics(_body(env), saved)
    _body(env).np_random.bit_generator.state = saved["generator"]


REPLAYED = Family(
    (f"{_ENVS}.maze.maze_v4:MazeEnv",),
    _LIBRARIES,
    # The goal moves on once it is reached, so the last step would almost never be a success.
    any_step_counts=lambda env: env.reset_target and env.continuing_task,
    replays=True,
    render=lambda env, size: gymnasium_mujoco.render(_body(env), size),
)
KITCHEN = replace(
    REPLAYED,
    classes=(f"{_ENVS}.franka_kitchen.kitchen_env:KitchenEnv",),
    success=lambda env, outcome: len(env.episode_task_completions) == len(env.goal),
    any_step_counts=lambda env: False,
    generators=lambda env: [env.robot_env.np_random],
)
MAZES = replace(
    REPLAYED,
    replays=False,
    # A goal that moves on once it is reached is no part of a context.
    fits=lambda env: not env.reset_target,
    task=_maze_task,
    state=lambda env: _flattened(_observe_maze(env)),
    goal=lambda env: env.goal,
    ends_only_at_its_goal=True,
    save=lambda env: save_physics(_body(env)) | {"generator": _body(env).np_random.bit_generator.state},
    load=_load_maze,
    skips=among("tmp_xml_file_path", "maze", "point_env", "ant_env", "_model_names", "reward_type"),
    observe=_observe_maze,
)
_IDS = "Fetch|Hand(Reach|Manipulate)|(Point|Ant)Maze_|Adroit|FrankaKitchen"
PACKAGE = Package(_IDS, "gymnasium_robotics", "robotics", (FETCH, HANDS, ROBOTS, MAZES, REPLAYED, KITCHEN))

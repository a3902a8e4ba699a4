"""OGBench's mazes, and its cube, scene and puzzle tasks."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.core.reach import Target, reaching, reaching_a_place, with_approach
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families.family import Family, Package, among
from wamprobe_gym.envs.families.gymnasium_mujoco import MUJOCO
from wamprobe_gym.envs.families.parts import along, laid_out, numbered

# Tables, renderers and parts of the model; and what each step works out afresh before it uses it.
_is_left_out = among(
    *("task_infos", "maze_map", "custom_renderer", "custom_camera", "_renderer", "_scene_option", "_camera"),
    *("fullpath", "model", "data", "mujoco_renderer", "_mjcf_model", "_model", "_data", "_dirty", "_never_compiled"),
    *("_desc_dir", "_effector_down_rotation", "_T_pa", "_arm_jnts", "_arm_acts", "_gripper_jnts", "_gripper_acts"),
    *("_cube_geoms_list", "_cube_target_geoms_list", "_button_geoms_list", "_passive_viewer_handle"),
    *("_ik", "_target_effector_pose", "_prev_ob_info", "variation_space"),
)
_LIBRARIES = ("ogbench", "mujoco")
# Observations hold positions from this point and times these factors; a task is solved within 4 cm.
_CENTRE, _SCALE, _SLIDERS, _WITHIN = np.array([0.425, 0.0, 0.0]), 10.0, {"drawer": 18.0, "window": 15.0}, 0.04


def _maze_task(env: Any) -> TaskSpec:
    size = len(env.get_ob("states"))
    parts = [("effector", along("agent", "xy")), ("body", numbered("body", size - 2))]
    if has_ball := hasattr(env, "get_agent_ball_xy"):
        ball = env.model.nq - 7
        parts[1:] = [
            ("body", numbered("body", ball - 2)),
            ("object", along("ball", "xy")),
            ("rest", numbered("rest", size - ball - 2)),
        ]
    task = laid_out(
        parts, ("effector", "object"), 1e-4, noop=np.zeros(env.action_space.shape), instruction="reach the goal"
    )
    task = reaching_a_place(task, "object" if has_ball else "effector", env._goal_tol)
    return with_approach(task) if has_ball else task


def _seeded_maze(env: Any, seed: int) -> AbstractContextManager[None]:
    """A reset takes a few steps of `action_space.sample()`."""
    env.action_space.seed(seed)
    return nullcontext()


def _beside_the_ball(env: Any) -> AbstractContextManager[None]:
    """Only a trained ant walks as far as its ball. So a reset puts the ball a leg's length away, and clear of walls."""
    if (place := getattr(env, "set_agent_ball_xy", None)) is None:
        return nullcontext()

    def place_both(agent: Any, ball: Any) -> None:
        inward = np.subtract(env.ij_to_xy(env.xy_to_ij(agent)), agent) + 1e-3
        place(agent, agent + 0.8 * inward / np.linalg.norm(inward))

    return shadowed(env, set_agent_ball_xy=place_both)


def _has_sliders(env: Any) -> bool:
    return hasattr(env, "_target_drawer_pos")


def _wanted(env: Any) -> list[tuple[list[str], Any, float]]:
    """For each thing to be placed: its fields, the values that they should take, and within what."""
    cubes = [env.data.mocap_pos[place] for place in getattr(env, "_cube_target_mocap_ids", ())]
    wanted = [(along(f"cube_{i}"), (at - _CENTRE) * _SCALE, _WITHIN * _SCALE) for i, at in enumerate(cubes)]
    for i, state in enumerate(getattr(env, "_target_button_states", ())):
        wanted.append((numbered(f"button_{i}_is", env._num_button_states), np.eye(env._num_button_states)[state], 0.5))
    for name, scale in _SLIDERS.items() if _has_sliders(env) else ():
        wanted.append(([name], [getattr(env, f"_target_{name}_pos") * scale], _WITHIN * scale))
    return wanted


def _manipulation_task(env: Any) -> TaskSpec:
    _ = env.observation_space  # which compiles the model, if no reset has
    parts = [
        ("joints", numbered("joint", 6)),
        ("velocities", numbered("joint_velocity", 6)),
        ("effector", along("effector")),
    ]
    parts += [("gripper", ["yaw_cos", "yaw_sin", "opening", "contact"])]
    for i in range(getattr(env, "_num_cubes", 0)):
        parts += [
            ("object", along(f"cube_{i}")),
            ("turn", [*along(f"cube_{i}_q", "wxyz"), f"cube_{i}_yaw_cos", f"cube_{i}_yaw_sin"]),
        ]
    for i in range(getattr(env, "_num_buttons", 0)):
        parts += [("buttons", numbered(f"button_{i}_is", env._num_button_states)), ("joints", [f"button_{i}_depth"])]
        parts += [("velocities", [f"button_{i}_velocity"])]
    for name in _SLIDERS if _has_sliders(env) else ():
        parts += [("sliders", [name]), ("velocities", [f"{name}_velocity"])]
    task = laid_out(parts, ("effector", "object", "buttons", "sliders"), 1e-3, noop=np.zeros(5))
    place, targets, end = task.fields.index, [], 0
    for names, _, within in _wanted(env):
        targets.append(Target(tuple(map(place, names)), tuple(range(end, end := end + len(names))), within))
    quaternions = [range(index, index + 4) for index, name in enumerate(task.fields) if name.endswith("_q_w")]
    tolerance = {"+".join(names): within for names, _, within in _wanted(env)}
    task = reaching(replace(task, quaternions=quaternions, tolerance=tolerance), targets)
    if env._mode != "task":
        # Collecting data, it aims at one thing at a time, and only its own `info` knows which.
        return replace(task, score=None, success=None)
    return with_approach(task) if len(targets) == 1 else task


def _manipulation_state(env: Any) -> Any:
    with shadowed(env, _ob_type="states"):
        return env.compute_observation()


def seeded_manipulation(env: Any, seed: int) -> AbstractContextManager[None]:
    """A reset takes a few steps of `action_space.sample()`, and that space is made anew each time, with no seed."""
    step, generator = env.step, np.random.default_rng(seed)
    return shadowed(env, step=lambda action: step(generator.uniform(-1, 1, 5).astype(np.float32)))


MAZES = replace(
    MUJOCO,
    classes=tuple(f"ogbench.locomaze.{name.lower()}:{name}Env" for name in ("Point", "Ant", "Humanoid")),
    libraries=_LIBRARIES,
    fits=lambda env: hasattr(env, "cur_goal_xy"),
    is_gymnasiums=False,
    task=_maze_task,
    state=lambda env: env.get_ob("states"),
    goal=lambda env: env.cur_goal_xy,
    ends_only_at_its_goal=True,
    skips=_is_left_out,
    observe=lambda env: env.get_ob(),
    seeded=_seeded_maze,
    near_its_object=_beside_the_ball,
    render=lambda env, size: env.render(),
)
MANIPULATION = Family(
    ("ogbench.manipspace.envs.manipspace_env:ManipSpaceEnv",),
    _LIBRARIES,
    task=_manipulation_task,
    state=_manipulation_state,
    goal=lambda env: np.concatenate([values for _, values, _ in _wanted(env)]),
    ends_only_at_its_goal=True,
    save=MUJOCO.save,
    load=MUJOCO.load,
    skips=_is_left_out,
    observe=lambda env: env.compute_observation(),
    seeded=seeded_manipulation,
    render=lambda env, size: env.render(),
    cameras=lambda env, size, camera: env.render(camera),
)
_IDS = r"(visual-)?((point|ant|humanoid)maze|antsoccer|cube|scene|puzzle)-"
PACKAGE = Package(_IDS, "ogbench", "ogbench", (MAZES, MANIPULATION))

"""stable-worldmodel's PushT, TwoRoom, cube and dm_control tasks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.reach import Target, reaching, reaching_a_place
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families import dm_control, gym_pusht, ogbench
from wamprobe_gym.envs.families.family import Family, Package, among, by_ending
from wamprobe_gym.envs.families.mujoco_physics import has_position_servos
from wamprobe_gym.envs.families.parts import along, laid_out, numbered

_NAME, _ENVS = "stable-worldmodel", "stable_worldmodel.envs"


def _seeded_variations(env: Any, seed: int) -> AbstractContextManager[None]:
    """A reset that passes no seed on to them has them seeded by the operating system."""
    seed_variations = env.variation_space.seed
    return shadowed(env.variation_space, seed=lambda _: seed_variations(seed))


def _pusht_task(env: Any) -> TaskSpec:
    """The state is its observation: "proprio", which repeats four numbers, and then "state"."""
    parts = [
        ("proprio", numbered("proprio", 4)),
        *gym_pusht.PUSHER_AND_BLOCK,
        ("velocities", along("agent_velocity", "xy")),
    ]
    still: dict[str, Any] = {"noop": np.zeros(2)} if env.relative else {"holding": (4, 5)}
    task = laid_out(parts, ("effector", "object", "turn"), 0.01, angles=[8], tolerance=gym_pusht.TOLERANCE, **still)
    near, aligned = gym_pusht.TOLERANCE.values()
    return reaching(task, [Target((4, 5, 6, 7), (0, 1, 2, 3), near), Target((8,), (4,), aligned)])


PUSHT = Family(
    (f"{_ENVS}.pusht.env:PushT",),
    (_NAME, "pymunk"),
    task=lambda env: _pusht_task(env) if isinstance(env.action_space, spaces.Box) else None,
    state=lambda env: env._get_obs()[[0, 1, 5, 6, *range(7)]],
    goal=lambda env: env.goal_state,
    ends_only_at_its_goal=True,
    success=by_ending,
    replays=True,
    muted=lambda env: shadowed(env, _get_info=dict, eval_state=lambda goal, state: (False, 0.0)),
    seeded=_seeded_variations,
    goal_image=lambda env: env._goal,
)

_TENSORS = ("agent_position", "target_position", "door_positions", "door_sizes")


def _variations(space: Any) -> list[Any]:
    return (
        [leaf for part in space.spaces.values() for leaf in _variations(part)]
        if isinstance(space, spaces.Dict)
        else [space]
    )


def _save_rooms(env: Any) -> dict[str, Any]:
    values = [each._value for each in _variations(env.variation_space)]
    return {name: getattr(env, name).numpy() for name in _TENSORS} | {"variations": values}


def _load_rooms(env: Any, saved: dict[str, Any]) -> None:
    vars(env).update({name: env.agent_position.new_tensor(saved[name]) for name in _TENSORS})
    for each, value in zip(_variations(env.variation_space), saved["variations"], strict=True):
        each._value = value


def _rooms_task(env: Any) -> TaskSpec:
    parts = [("effector", along("agent", "xy")), ("scene", along("target", "xy") + numbered("door", 2 * env.MAX_DOOR))]
    return reaching_a_place(laid_out(parts, ["effector"], 0.01, noop=np.zeros(2)), "effector", 16.0)


TWO_ROOM = Family(
    (f"{_ENVS}.two_room.env:TwoRoomEnv",),
    (_NAME, "torch"),
    task=_rooms_task,
    state=lambda env: env._get_obs().numpy(),
    goal=lambda env: env.target_position.numpy(),
    ends_only_at_its_goal=True,
    save=_save_rooms,
    load=_load_rooms,
    success=by_ending,
    skips=among(*_TENSORS, "grid_x", "grid_y", "_target_img", "variation_space"),
    observe=lambda env: env._get_obs(),
    goal_image=lambda env: env._render_frame(agent_pos=env.target_position).numpy(),
)


@contextmanager
def _seeded_cube(env: Any, seed: int) -> Iterator[None]:
    """Its reset drops the seed."""
    env.np_random, _ = seeding.np_random(seed)
    with _seeded_variations(env, seed), ogbench.seeded_manipulation(env, seed):
        yield


CUBE = replace(
    ogbench.MANIPULATION,
    classes=(f"{_ENVS}.ogbench.cube_env:CubeEnv", f"{_ENVS}.ogbench.scene_env:SceneEnv"),
    libraries=(_NAME, "ogbench", "mujoco"),
    seeded=_seeded_cube,
)


def _inner(env: Any) -> Any:
    inner = env.env
    while hasattr(inner, "_env"):
        inner = inner._env
    return inner


def _observe(env: Any) -> Any:
    return env._obs_to_array(env.env.task.get_observation(env.env.physics))


def nearness_to_the_pose(states: Array, goal: Array) -> Array:
    """Minus the larger miss of the two joints. Until a reset names a pose, there is nothing to be near."""
    return np.asarray(-np.abs(states[..., : goal.shape[-1]] - goal).max(axis=-1, initial=0.0))


def _reacher_task(env: Any) -> TaskSpec:
    parts = [
        ("joints", ["shoulder", "wrist"]),
        ("effector", along("to_target", "xy")),
        ("velocities", numbered("velocity", 2)),
    ]
    # Its own test of a goal pose is 0.05 radians for each joint.
    tolerance = {"shoulder": 0.05, "wrist": 0.05}
    task = laid_out(parts, ("joints", "effector"), 1e-4, angles=[0, 1], noop=np.zeros(2), tolerance=tolerance)
    if env._task_name == "qpos_match":
        return replace(task, score=nearness_to_the_pose)
    finger = float(env.env.physics.named.model.geom_size["finger", 0])
    return reaching(task, [Target((2, 3), (), env._target_size + finger)])


CONTROL = Family(
    (f"{_ENVS}.dmcontrol.dmcontrol:DMControlWrapper",),
    (_NAME, "dm-control", "mujoco"),
    save=lambda env: dm_control.save(env, _inner(env)),
    load=lambda env, saved: dm_control.load(env, _inner(env), saved),
    skips=among("env", "_mjcf_model", "_mjcf_tempdir", "_dirty", "action_spec_dtype", "variation_space"),
    zero_holds_still=lambda env: not has_position_servos(env.env.physics.model),
    observe=_observe,
    time_limit=lambda env: dm_control.step_limit(_inner(env), env.action_repeat),
    has_run_out=lambda env: bool(_inner(env)._reset_next_step),
    unlimited=lambda env: dm_control.unlimited(_inner(env)),
    render=lambda env, size: env.render(size[1], size[0]),
    cameras=lambda env, size, camera: dm_control.from_camera(env.env.physics, size, camera),
)
REACHER = replace(
    CONTROL, classes=(f"{_ENVS}.dmcontrol.reacher:ReacherDMControlWrapper",), task=_reacher_task, state=_observe
)
POSED_REACHER = replace(
    REACHER,
    fits=lambda env: env._task_name == "qpos_match",
    goal=lambda env: _inner(env).task.target_qpos,
    success=by_ending,
    ends_only_at_its_goal=True,
)
SMALL = Family(
    (f"{_ENVS}.simple_point_maze:SimplePointMazeEnv", f"{_ENVS}.piecewise.piecewise_env:PiecewiseEnv"),
    (_NAME,),
    success=by_ending,
    ends_only_at_its_goal=True,
    skips=among("_fig", "_ax"),
)
_FAMILIES = (PUSHT, TWO_ROOM, CUBE, POSED_REACHER, REACHER, CONTROL, SMALL)
PACKAGE = Package("swm/", _ENVS, "stable-worldmodel", _FAMILIES, functions={"score": nearness_to_the_pose})

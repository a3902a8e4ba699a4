"""gym-pusht. It is restored by replay, since pymunk's contact caches can't be read or set."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.reach import Reach, Target, with_approach
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families.family import Family, Package
from wamprobe_gym.envs.families.parts import Parts, along, laid_out

PUSHER_AND_BLOCK: Parts = (
    ("effector", along("agent", "xy")),
    ("object", along("block", "xy")),
    ("turn", ["block_angle"]),
)
# The JEPA papers' test, in pixels and radians.
TOLERANCE = {"effector+object": 20.0, "turn": np.pi / 9}
_TEE = np.array([[(-60, 0), (60, 0), (60, 30), (-60, 30)], [(-15, 30), (15, 30), (15, 120), (-15, 120)]], dtype=float)
_COVERAGE, _TOO_FAR_TO_COVER = 0.95, 30.0


def _has_keypoints(env: Any) -> bool:
    return bool(env.obs_type == "environment_state_agent_pos")


def _placed(points: Array, pose: Array) -> Array:
    cosine, sine = np.cos(pose[2]), np.sin(pose[2])
    return np.asarray(points @ [[cosine, sine], [-sine, cosine]] + pose[:2])


def covers_the_goal(states: Array, goal: Array) -> Array:
    """The env's own test: the block covers 95% of its outline at the goal."""
    from shapely import MultiPolygon, Polygon

    poses, goals = np.broadcast_arrays(states[..., 2:5], goal)
    covers = np.zeros(poses.shape[:-1], dtype=bool)
    for at in map(tuple, np.argwhere(length(poses[..., :2] - goals[..., :2]) < _TOO_FAR_TO_COVER)):
        block, wanted = (MultiPolygon(list(map(Polygon, _placed(_TEE, pose[at])))) for pose in (poses, goals))
        covers[at] = wanted.intersection(block).area > _COVERAGE * wanted.area
    return covers


def _task(env: Any) -> TaskSpec:
    shared: dict[str, Any] = {"holding": (0, 1), "instruction": "push the T onto its outline"}
    if _has_keypoints(env):
        corners = [name for corner in range(8) for name in along(f"corner_{corner}", "xy")]
        task = laid_out([PUSHER_AND_BLOCK[0], ("object", corners)], ("effector", "object"), 0.01, **shared)
        reach = Reach.of(task, [Target(tuple(task.groups["object"]), tuple(range(16)), 1.0)])
        return with_approach(replace(task, score=reach.score))
    task = laid_out(PUSHER_AND_BLOCK, ("effector", "object", "turn"), 0.01, angles=[4], tolerance=TOLERANCE, **shared)
    reach = Reach.of(
        task, [Target((2, 3), (0, 1), TOLERANCE["effector+object"]), Target((4,), (2,), TOLERANCE["turn"])]
    )
    return with_approach(replace(task, score=reach.score, success=covers_the_goal))


def _state(env: Any) -> Any:
    if _has_keypoints(env):
        return [*env.agent.position, *env.get_keypoints(env._block_shapes).ravel()]
    return [*env.agent.position, *env.block.position, env.block.angle % (2 * np.pi)]


def _goal(env: Any) -> Any:
    if _has_keypoints(env):
        return _placed(np.concatenate([shape.get_vertices() for shape in env._block_shapes]), env.goal_pose)
    return env.goal_pose


def _muted(env: Any) -> AbstractContextManager[None]:
    """Its arithmetic on the action gives the same bits with pymunk's vectors as with NumPy's, in half the time."""
    step, vector = env.step, type(env.agent.position)
    hushed = {"_get_coverage": float, "get_obs": tuple, "_get_info": dict}
    return shadowed(env, step=lambda action: step(vector(float(action[0]), float(action[1]))), **hushed)


PUSHT = Family(
    ("gym_pusht.envs.pusht:PushTEnv",),
    ("gym-pusht", "pymunk"),
    task=_task,
    state=_state,
    goal=_goal,
    ends_only_at_its_goal=True,
    replays=True,
    muted=_muted,
    # As its pixel observations are drawn. `render` would add a mark for the last action.
    render=lambda env, size: env._get_img(env._draw(), size[1], size[0]),
)
PACKAGE = Package("gym_pusht/", "gym_pusht", "pusht", (PUSHT,), functions={"success": covers_the_goal})

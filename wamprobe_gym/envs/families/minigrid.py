"""MiniGrid and BabyAI."""

from typing import Any

import numpy as np

from wamprobe_gym.core.reach import reaching_a_place
from wamprobe_gym.core.task import DEFAULT_RESOLUTION, TaskSpec
from wamprobe_gym.envs.families.family import Family, Package, among, is_subclass
from wamprobe_gym.envs.families.parts import along, laid_out

_DONE = 6
_MOST_VISITS = 8  # in a sequence of two pairs of orders to put one thing beside another
_ENDED_BY_DONE = ("minigrid.envs:GoToDoorEnv", "minigrid.envs:GoToObjectEnv")
_CODES = ("type", "colour", "state")


def _task(env: Any) -> TaskSpec:
    cells = [f"cell_{x}_{y}_{code}" for x in range(env.width) for y in range(env.height) for code in _CODES]
    parts = [
        ("effector", along("agent", "xy")),
        ("heading", ["heading"]),
        ("carried", [f"carried_{code}" for code in _CODES]),
    ]
    can_wait = env.action_space.n > _DONE and not any(is_subclass(type(env), named) for named in _ENDED_BY_DONE)
    judged = ("effector", "heading", "carried", "grid")
    others: dict[str, Any] = {
        "angles": [2],
        "noop": _DONE if can_wait else None,
        "tolerance": dict.fromkeys(judged, 0.5),
    }
    task = laid_out([*parts, ("grid", cells)], judged, DEFAULT_RESOLUTION, **others)
    return reaching_a_place(task, "effector", 0.5) if "goal" in env.mission else task


def _state(env: Any) -> Any:
    carried = (0, 0, 0) if env.carrying is None else env.carrying.encode()
    return np.concatenate([env.agent_pos, [env.agent_dir * np.pi / 2], carried, env.grid.encode().ravel()])


def _goal(env: Any) -> Any:
    places = (
        divmod(index, env.width)[::-1] for index, cell in enumerate(env.grid.grid) if cell and cell.type == "goal"
    )
    return next(places, None)


def _is_picture(env: Any, space: Any) -> bool:
    """Its own "image" has three codes for each cell. Only a wrapper draws a real one, with many pixels for each."""
    return bool(max(space.shape[-3:-1]) > max(env.width, env.height, env.agent_view_size))


def _time_limit(env: Any) -> int:
    """BabyAI sets one for each mission, by the number of places to visit."""
    if getattr(env, "fixed_max_steps", True):
        return int(env.max_steps)
    return int(_MOST_VISITS * env.room_size**2 * env.num_rows * env.num_cols)


MINIGRID = Family(
    ("minigrid.minigrid_env:MiniGridEnv",),
    ("minigrid",),
    task=_task,
    state=_state,
    goal=_goal,
    is_picture=_is_picture,
    success=lambda env, outcome: outcome[1] > 0,
    instruction=lambda env: env.mission,
    skips=among("actions", "window", "clock"),
    observe=lambda env: env.gen_obs(),
    time_limit=_time_limit,
)
PACKAGE = Package("MiniGrid-|BabyAI-", "minigrid", "minigrid", (MINIGRID,))

"""MiniGrid. It is restored by replay."""

from typing import Any

from wamprobe_gym.envs.families.family import Family


def _is_picture(env: Any, space: Any) -> bool:
    """Its own "image" has three codes for each cell. Only a wrapper draws a real one, with many pixels for each."""
    return bool(max(space.shape[:2]) > max(env.width, env.height, env.agent_view_size))


MINIGRID = Family(("minigrid.minigrid_env:MiniGridEnv",), ("minigrid",), is_picture=_is_picture)

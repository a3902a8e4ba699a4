"""Gymnasium's classic control and toy text envs, whose whole state is in their attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wamprobe_gym.envs.families.family import Family

_TABLES = frozenset({"P", "desc", "initial_state_distrib", "_cliff"})


def _is_table_or_sprite(name: str) -> bool:
    return (
        name in _TABLES
        or name in ("screen", "surf", "clock", "window_surface", "img")
        or name.endswith(("_img", "_imgs", "_images", "_horiz", "_vert"))
    )


def _family(module: str, names: tuple[str, ...], observe: Callable[[Any], Any]) -> Family:
    return Family(
        tuple(f"gymnasium.envs.{module}:{name}Env" for name in names),
        is_gymnasiums=True,
        skips=_is_table_or_sprite,
        observe=lambda env: None if hasattr(env, "_get_obs") or hasattr(env, "_get_ob") else observe(env),
    )


CLASSIC_CONTROL = _family(
    "classic_control",
    ("Acrobot", "CartPole", "Continuous_MountainCar", "MountainCar", "Pendulum"),
    lambda env: np.array(env.state, dtype=np.float32),
)
TOY_TEXT = _family("toy_text", ("Blackjack", "CliffWalking", "FrozenLake", "Taxi"), lambda env: int(env.s))

"""Gymnasium's classic control and toy text envs, whose whole state is in their attributes."""

import numpy as np

from wamprobe_gym.envs.families.family import Family

_TABLES = frozenset({"P", "desc", "initial_state_distrib", "_cliff"})


def _is_table_or_sprite(name: str) -> bool:
    return name in _TABLES or name.endswith(("_img", "_imgs", "_images", "_horiz", "_vert"))


CLASSIC_CONTROL = Family(
    tuple(
        f"gymnasium.envs.classic_control:{name}Env"
        for name in ("Acrobot", "CartPole", "Continuous_MountainCar", "MountainCar", "Pendulum")
    ),
    is_fixed=_is_table_or_sprite,
    observe=lambda env: np.array(env.state, dtype=np.float32),
)
TOY_TEXT = Family(
    tuple(f"gymnasium.envs.toy_text:{name}Env" for name in ("Blackjack", "CliffWalking", "FrozenLake", "Taxi")),
    is_fixed=_is_table_or_sprite,
    observe=lambda env: int(env.s),
)

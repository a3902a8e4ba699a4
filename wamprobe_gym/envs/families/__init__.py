"""Other people's environments, a file for each family. An env's family is found by its type."""

from typing import Any

from wamprobe_gym.envs.families.atari import ATARI
from wamprobe_gym.envs.families.family import Family, is_instance
from wamprobe_gym.envs.families.gymnasium_mujoco import MUJOCO
from wamprobe_gym.envs.families.gymnasium_small import CLASSIC_CONTROL, TOY_TEXT
from wamprobe_gym.envs.families.minigrid import MINIGRID
from wamprobe_gym.envs.registry import ENTRIES, EnvEntry

FAMILIES = (CLASSIC_CONTROL, TOY_TEXT, MUJOCO, ATARI, MINIGRID)
_UNKNOWN = Family(())


def family_of(env: Any) -> Family:
    return next((each for each in FAMILIES if any(is_instance(env, path) for path in each.classes)), _UNKNOWN)


def entry_of(env: Any) -> EnvEntry | None:
    """The registry's entry for one of our envs, or for a subclass of one."""
    return next((entry for entry in ENTRIES if is_instance(env, entry.entry_point)), None)


def libraries_of(env: Any) -> tuple[str, ...]:
    return (entry_of(env) or family_of(env)).libraries

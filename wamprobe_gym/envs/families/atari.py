"""Atari games, through ale-py. They are restored by replay."""

from typing import Any

from wamprobe_gym.envs.families.family import Family


def _sticky_actions(env: Any) -> str:
    chance = env.ale.getFloat("repeat_action_probability")
    return (
        f"the emulator repeats the last action with probability {chance:g} (repeat_action_probability)"
        if chance
        else ""
    )


ATARI = Family(("ale_py.env:AtariEnv",), ("ale-py",), fixed_noise=_sticky_actions)

"""Stepping an env so that nothing outside the snapshot keeps a trace."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gymnasium import wrappers

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.snapshots.layers import FILMING, Env, layers_of


def require_unrecorded(env: Env, remedy: str = "pass the env without it") -> None:
    """Refuse wrappers whose output no restore can take back. `remedy` may use {name}."""
    for layer in layers_of(env):
        # Stable-Baselines3's Monitor has a `results_writer` when it writes a file.
        if isinstance(layer, FILMING) or vars(layer).get("results_writer") is not None:
            name = type(layer).__name__
            raise WamprobeError(f"{name} would record forked steps: {remedy.format(name=name)}")


def lift_time_limit(env: Env) -> None:
    """Let a branch run past the episode's time limit. The next restore or reset brings the limit back."""
    family_of(env.unwrapped).lift_time_limit(env.unwrapped)
    for layer in layers_of(env):
        if isinstance(layer, wrappers.TimeLimit):
            vars(layer)["_elapsed_steps"] = -sys.maxsize
        elif isinstance(layer, wrappers.Autoreset):
            layer.autoreset = False


@contextmanager
def off_screen(env: Env) -> Iterator[None]:
    """Keep an env in `human` mode from drawing each step."""
    base = env.unwrapped
    mode = base.render_mode
    if mode == "human":
        base.render_mode = None
    try:
        yield
    finally:
        if mode == "human":
            base.render_mode = mode

"""Where a log came from."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import wrappers

from wamprobe_gym.core.task import TaskSpec, in_units
from wamprobe_gym.core.versions import library_versions
from wamprobe_gym.envs.families import libraries_of, package_of
from wamprobe_gym.envs.registry import entry_for_id
from wamprobe_gym.envs.variation import variation_of
from wamprobe_gym.simulation.description import time_limit_of
from wamprobe_gym.simulation.forking import runs_as_arrays
from wamprobe_gym.snapshots.journal import Journal
from wamprobe_gym.snapshots.layers import FROM_MAKE, Env, describe, is_setting, layers_of, stateful_layers
from wamprobe_gym.storage.documents import DocumentPart


class Origin(DocumentPart):
    """The env, suite and library versions behind a log."""

    env_id: str | None
    env_kwargs: dict[str, Any]
    time_limit: int | None
    layers: list[str]
    remakeable: bool  # whether `gym.make` on the id and arguments gives an equal env
    suite: str
    seed: int | None
    libraries: dict[str, str]
    goals: str | None = None  # how the pairs of the suite "goals" were chosen, and how many were dropped
    variation: str = ""  # its changed physics and looks
    # How its actions were played; both are false up to version 2.
    own_dtype: bool = False
    keeps_to_mask: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """What a run says of its env."""
        quality = self.env_kwargs.get("render_quality", "stock")
        return {"env": self.label} | ({} if quality == "stock" else {"frames": quality})

    @property
    def label(self) -> str:
        details = [str(self.env_kwargs["task"])] if "task" in self.env_kwargs else []
        details += [self.variation] * bool(self.variation and self.env_id)
        return (self.env_id or self.layers[0]) + (f" ({', '.join(details)})" if details else "")


def completed_task(stored: TaskSpec, origin: Origin) -> TaskSpec:
    """Give a task read from a file its functions back, if it is one of ours.

    The file only picks among the registry's ids; it can't name code to import.
    """
    if package := package_of(origin.env_id):
        functions: Any = package.functions
        return in_units(replace(stored, **functions))
    entry = entry_for_id(origin.env_id)
    return stored if entry is None else entry.env_type()._complete_task(stored, **origin.env_kwargs)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(part) for key, part in value.items())
    return is_setting(value)


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unpacked(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_unpacked, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def origin_of(env: Env, suite: str, seed: int | None) -> Origin:
    base, *stack = layers_of(env)
    spec = base.spec
    kwargs = {} if spec is None else {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    if variation := variation_of(base):
        kwargs = _unpacked(kwargs)
    is_plain = _is_plain(kwargs)
    # Wrappers beneath the first that `gym.make` adds came with the id.
    made = [isinstance(layer, (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing)) for layer in stack]
    stack = stack[made.index(True) :] if any(made) and spec and package_of(spec.id) else stack
    limits = [layer._max_episode_steps for layer in stack if isinstance(layer, wrappers.TimeLimit)]
    is_patched = any(callable(value) and hasattr(type(base), name) for name, value in vars(base).items())
    as_made = not is_patched and all(type(layer) in (*FROM_MAKE, Journal) for layer in stack)
    return Origin(
        env_id=None if spec is None else spec.id,
        env_kwargs=json.loads(json.dumps(kwargs)) if is_plain else {},
        time_limit=min(limits, default=None) if as_made else time_limit_of(env),
        layers=list(map(describe, stateful_layers(env))),
        remakeable=spec is not None and is_plain and (as_made or runs_as_arrays(env)),
        suite=suite,
        seed=seed,
        libraries=library_versions(libraries_of(base)),
        variation=variation.text if variation else "",
        own_dtype=True,
        keeps_to_mask=True,
    )

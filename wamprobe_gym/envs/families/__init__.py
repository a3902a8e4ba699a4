"""Other people's environments, a file for each family. An env's family is found by its type."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

import gymnasium as gym

from wamprobe_gym.core.errors import MissingDependencyError, WamprobeError, as_list, one_line
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families import (
    atari,
    dm_control,
    gym_pusht,
    gymnasium_robotics,
    metaworld,
    minigrid,
    ogbench,
    stable_worldmodel,
)
from wamprobe_gym.envs.families.family import Family, Package, is_subclass
from wamprobe_gym.envs.families.gymnasium_mujoco import MUJOCO
from wamprobe_gym.envs.families.gymnasium_small import CLASSIC_CONTROL, TOY_TEXT
from wamprobe_gym.envs.registry import ENTRIES, EnvEntry

# The first that fits an env is its family, so those that build on others come first.
PACKAGES = tuple(
    each.PACKAGE
    for each in (stable_worldmodel, gym_pusht, dm_control, ogbench, metaworld, gymnasium_robotics, atari, minigrid)
)
FAMILIES = (*(family for each in PACKAGES for family in each.families), CLASSIC_CONTROL, TOY_TEXT, MUJOCO)
UNKNOWN = Family(())
_REGISTERED: dict[tuple[type | str, ...], Family] = {}


@lru_cache(256)
def _of_class(kind: type) -> tuple[list[Family], EnvEntry | None]:
    # The user's come first, and among those the nearest base class.
    registered = [_REGISTERED[base,] for base in kind.__mro__ if (base,) in _REGISTERED]
    ours = [each for each in FAMILIES if any(is_subclass(kind, named) for named in each.classes)]
    return registered + ours, next((entry for entry in ENTRIES if is_subclass(kind, entry.entry_point)), None)


def family_of(env: Any) -> Family:
    for family in _of_class(env.__class__)[0]:
        if family.fits is None or family.fits(env):
            return family
    return UNKNOWN


def entry_of(env: Any) -> EnvEntry | None:
    """The registry's entry for one of our envs, or for a subclass of one."""
    return _of_class(env.__class__)[1]


def libraries_of(env: Any) -> tuple[str, ...]:
    return (entry_of(env) or family_of(env)).libraries


def package_of(env_id: str | None) -> Package | None:
    name = (env_id or "").rpartition(":")[2]
    return next((each for each in PACKAGES if re.match(each.ids, name)), None)


def import_package_of(env_id: str | None) -> None:
    """Have Gymnasium know the id, if it is of a package in the list. The id only picks among those."""
    if env_id not in gym.registry and (package := package_of(env_id)):
        try:
            import_module(package.module)
        except ImportError as error:
            raise MissingDependencyError(
                f"the env {env_id!r} needs {package.module} ({one_line(error)}): {how_to_install(package, error)}"
            ) from error


def how_to_install(package: Package, error: BaseException) -> str:
    if sys.version_info >= (3, 13) and getattr(error, "name", None) in ("dm_control", "labmaze", "ogbench"):
        return "that needs Python 3.11 or 3.12, since labmaze has no build for a later one"
    return f"pip install 'wamprobe-gym[{package.extra}]'" + " && pip install --no-deps gym-pusht" * (
        package.extra == "pusht"
    )


def registered_families() -> list[Family]:
    return list(_REGISTERED.values())


def adopt(families: Iterable[Family]) -> None:
    _REGISTERED.update({each.classes: each for each in families})
    _of_class.cache_clear()


def register_family(
    env_type: type,
    *,
    task: TaskSpec | Callable[[Any], TaskSpec] | None = None,
    state: Callable[[Any], Any] | None = None,
    goal: Callable[[Any], Any] | None = None,
    save: Callable[[Any], Any] | None = None,
    load: Callable[[Any, Any], None] | None = None,
    render: Callable[[Any, tuple[int, int]], Any] | None = None,
    goal_image: Callable[[Any], Any] | None = None,
    libraries: Sequence[str] = (),
) -> None:
    """Describe a class of env that you can't or won't edit. It holds for subclasses too, and reaches workers.

    Each function takes the unwrapped env first. A later call for the same class replaces this one.

    Args:
        env_type: The class of `env.unwrapped`.
        task: A `TaskSpec`, or a function that gives one. It names the numbers of `state`.
        state: Gives the true state as a vector. It goes with `task`.
        goal: Gives the vector that the task's functions get as their goal.
        save: Gives, as plain data, the state that the env's plain-data attributes don't hold. Without it, an env
            that holds compiled objects is restored by replay.
        load: `(env, saved)` puts that back.
        render: `(env, (height, width))` gives a uint8 frame, in place of `env.render()`.
        goal_image: Gives a picture of the present episode's goal, as the env's own frames would show it.
        libraries: Packages whose versions are stored with logs.
    """
    if not (isinstance(env_type, type) and issubclass(env_type, gym.Env)) or issubclass(env_type, gym.Wrapper):
        raise WamprobeError(f"a family is registered for the class of an unwrapped env, not for {env_type!r}")
    described = (lambda env: task) if isinstance(task, TaskSpec) else task
    named = {"task": described, "state": state, "goal": goal, "save": save, "load": load, "render": render}
    named |= {"goal_image": goal_image}
    given: dict[str, Any] = {name: function for name, function in named.items() if function is not None}
    for name, function in given.items():
        if not callable(function):
            raise WamprobeError(f"a family's {name} must be a function of the env, not {function!r}")
    for first, second in (("save", "load"), ("task", "state")):
        if (first in given) != (second in given):
            raise WamprobeError(f"a family needs both {first} and {second}, or neither")
    adopt([Family((env_type,), tuple(as_list("libraries", libraries)), is_registered=True, **given)])

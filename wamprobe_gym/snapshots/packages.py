"""Whose code a class or a function is. That decides how closely it is read."""

import sys
import sysconfig
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# These keep no simulation in module variables or in compiled code, or else a family saves it.
_KNOWN = sys.stdlib_module_names | {
    *("numpy", "scipy", "pandas", "torch", "torchvision", "jax", "jaxlib", "numba", "sklearn", "skimage", "einops"),
    *("cv2", "PIL", "matplotlib", "pygame", "shapely", "mujoco", "gymnasium", "wamprobe_gym", "stable_baselines3"),
    *("ale_py", "dm_control", "gym_pusht", "gymnasium_robotics", "metaworld", "minigrid", "ogbench", "shimmy"),
    *("stable_worldmodel", "msgpack", "orjson", "yaml"),
}
_INSTALLED = tuple({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})


def module_name(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None) or "__main__"
    # A spawned worker imports the main script under another name.
    return str(name).replace("__mp_main__", "__main__")


def package_name(thing: Any) -> str:
    return module_name(thing).partition(".")[0]


def label_of(thing: Any) -> str:
    return f"{module_name(thing)}.{getattr(thing, '__qualname__', '')}"


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or ""


@cache
def _is_installed(package: str) -> bool:
    return _file_of(package).startswith(_INSTALLED) or "site-packages" in _file_of(package)


def is_local(module: str) -> bool:
    """Whether a module that isn't loaded yet is a file of the user's."""
    found = None if (package := module.partition(".")[0]) in _KNOWN else find_spec(package)
    return found is not None and bool(found.origin) and "site-packages" not in str(found.origin)


def is_known(thing: Any) -> bool:
    """A user's own file may be named like a package in the list, as `code.py` or `metaworld.py`."""
    if (package := package_name(thing)) in sys.stdlib_module_names:
        file = _file_of(package)
        return package != "__main__" and (not file or file.startswith((sys.base_prefix, sys.base_exec_prefix)))
    return package in _KNOWN


def is_users(thing: Any, packages: frozenset[str]) -> bool:
    """Whether it is the user's own code, or else in one of the `packages` that the env comes from."""
    return not is_known(thing) and (package_name(thing) in packages or not _is_installed(package_name(thing)))


def is_unknown_binary(thing: Any) -> bool:
    """A compiled module such as pybullet, or a function of one. It may hold a whole simulation."""
    return not is_known(thing) and _file_of(module_name(thing)).endswith(tuple(EXTENSION_SUFFIXES))

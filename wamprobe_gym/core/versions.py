"""The library versions that travel with stored data."""

import functools
import warnings
from collections.abc import Mapping
from importlib import metadata

_ALWAYS = ("wamprobe-gym", "gymnasium", "numpy")
# Words in an env's class path, and the packages that then decide its dynamics.
_SIMULATORS = {"libero": ("mujoco", "robosuite", "hf-libero"), "mujoco": ("mujoco",)}


@functools.cache
def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def library_versions(env: str | None = None) -> dict[str, str]:
    """Of the installed libraries that the described env depends on; with no description, that any env may."""
    simulators = [name for word, names in _SIMULATORS.items() if env is None or word in env for name in names]
    return {name: version for name in (*_ALWAYS, *simulators) if (version := installed_version(name))}


def warn_if_simulator_differs(recorded: Mapping[str, str], label: str) -> None:
    then, now = recorded.get("mujoco"), installed_version("mujoco")
    if then and now and then != now:
        warnings.warn(
            f"{label} was recorded under MuJoCo {then}, but {now} is installed: simulating from its snapshots "
            "may give other futures and frames than the recorded ones",
            stacklevel=3,
        )

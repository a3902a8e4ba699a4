"""The library versions that travel with stored data."""

import functools
import warnings
from collections.abc import Iterable, Mapping
from importlib import metadata

_ALWAYS = ("wamprobe-gym", "gymnasium", "numpy")


@functools.cache
def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def library_versions(simulators: Iterable[str]) -> dict[str, str]:
    """Of ourselves, Gymnasium, NumPy and those of the given packages that are installed."""
    return {name: version for name in (*_ALWAYS, *simulators) if (version := installed_version(name))}


def warn_if_simulator_differs(recorded: Mapping[str, str], label: str) -> None:
    then, now = recorded.get("mujoco"), installed_version("mujoco")
    if then and now and then != now:
        warnings.warn(
            f"{label} was recorded under MuJoCo {then}, but {now} is installed: simulating from its snapshots "
            "may give other futures and frames than the recorded ones",
            stacklevel=3,
        )

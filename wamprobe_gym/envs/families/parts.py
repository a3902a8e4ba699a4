"""What families build their declarations from."""

from collections.abc import Sequence
from typing import Any

from wamprobe_gym.core.task import TaskSpec

Parts = Sequence[tuple[str, Sequence[str]]]
"""A state from left to right: the group of each run of fields, and their names."""


def along(name: str, axes: str = "xyz") -> list[str]:
    return [f"{name}_{axis}" for axis in axes]


def numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{index}" for index in range(count)]


def laid_out(parts: Parts, judged: Sequence[str], resolution: float, **others: Any) -> TaskSpec:
    """Groups that aren't `judged` are secondary."""
    fields: list[str] = []
    groups: dict[str, list[int]] = {}
    for group, names in parts:
        if names:
            groups.setdefault(group, []).extend(range(len(fields), len(fields) + len(names)))
            fields += names
    secondary = [name for name in groups if name not in judged]
    resolutions = dict.fromkeys([*groups, "returns"], resolution)
    return TaskSpec(fields, groups=groups, secondary=secondary, resolution=resolutions, **others)

"""Where `evaluate` gets its contexts: a log in memory, a log folder, or a recipe. Each yields small pieces."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import gymnasium as gym

from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.log import BranchLog
from wamprobe_gym.core.log_reader import LogFolder
from wamprobe_gym.core.origin import Origin
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs import simulators
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.cache import Cache
from wamprobe_gym.studies.environment import Environment, piece_size
from wamprobe_gym.studies.recipe import Recipe
from wamprobe_gym.wrappers.counterfactual import MixedLog


class Source(Protocol):
    def pieces(self) -> list[Any]: ...

    def read(self, piece: Any, cache: Cache | None) -> BranchLog: ...

    @property
    def environment(self) -> Environment:
        """Raises where the env can't be had."""
        ...

    def close(self) -> None: ...


@dataclass
class RecipeSource:
    recipe: Recipe

    @property
    def environment(self) -> Environment:
        return self.recipe.environment

    def pieces(self) -> list[Any]:
        return self.recipe.pieces()

    def read(self, piece: Any, cache: Cache | None) -> BranchLog:
        return self.recipe.record(piece, cache)

    def close(self) -> None:
        self.environment.close()


class _Recorded:
    def __init__(self, origin: Origin, task: TaskSpec, live: Env | None) -> None:
        self.origin, self.task, self._live = origin, task, live

    @cached_property
    def environment(self) -> Environment:
        return Environment.behind(self.origin, self._live, self.task)

    def close(self) -> None:
        if "environment" in vars(self):
            self.environment.close()


class MemorySource(_Recorded):
    def __init__(self, log: BranchLog) -> None:
        super().__init__(log._origin, log.task, log._env)
        self._log = log

    def __getstate__(self) -> dict[str, Any]:
        # Workers get the contexts piece by piece.
        return {name: value for name, value in vars(self).items() if name != "_log"}

    def pieces(self) -> list[Any]:
        log = replace(self._log, _env=None)
        return [log[rows] for rows in batches(len(log), piece_size(log.task, log._starts.snapshots is None))]

    def read(self, piece: BranchLog, cache: Cache | None) -> BranchLog:
        return piece


class FolderSource(_Recorded):
    def __init__(self, path: Path) -> None:
        self.folder = LogFolder(path)
        super().__init__(self.folder.manifest.header.origin, self.folder.task, None)

    def pieces(self) -> list[Any]:
        return list(range(len(self.folder.manifest.shards)))

    def read(self, piece: int, cache: Cache | None) -> BranchLog:
        return self.folder.read(piece)


def names_an_env(log: Any) -> bool:
    if not isinstance(log, str):
        return isinstance(log, gym.Env)
    if log in gym.registry or Path(log).exists() or not log.rpartition("-v")[2].isdigit():
        return log in gym.registry
    # A missing folder such as logs/point-v2 reads like an id, but its namespace is one that nobody registered.
    namespace = log.rpartition("/")[0]
    return not namespace or ":" in namespace or any(spec.namespace == namespace for spec in gym.registry.values())


def recorded_sources(logs: Any) -> list[MemorySource | FolderSource]:
    """A log, a log folder, a folder of log folders, or a list of those."""
    if isinstance(logs, BranchLog | MixedLog | list | tuple) and not len(logs):
        raise WamprobeError("there are no contexts to evaluate")
    if isinstance(logs, BranchLog):
        return [MemorySource(logs)]
    if isinstance(logs, str | os.PathLike):
        path = Path(logs)
        inner = [] if (path / "manifest.json").exists() else sorted(path.glob("[!.]*/manifest.json"))
        return [FolderSource(folder) for folder in inner or [path]]
    if isinstance(logs, MixedLog | list | tuple):
        parts = logs.parts if isinstance(logs, MixedLog) else logs
        return [source for part in parts for source in recorded_sources(part)]
    raise WamprobeError(f"expected a BranchLog, a log folder or an env id, not a {type(logs).__name__}")


@contextmanager
def simulator_in_use(source: Source) -> Iterator[Simulator]:
    """The source's simulator. An env that belongs to the user is left as it was found."""
    environment = source.environment
    if isinstance(environment.given, str):
        yield environment.simulator
    else:
        with simulators.borrowed(environment.simulator):
            yield environment.simulator

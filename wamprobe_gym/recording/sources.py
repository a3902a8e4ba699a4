"""Where `evaluate` gets its contexts: a log in memory, a log folder, or a recipe. Each yields small pieces."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym

from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.families import package_of
from wamprobe_gym.harness.env_handle import EnvHandle, piece_size
from wamprobe_gym.logs.branch_log import BranchLog, MixedLog, read_shard, with_task
from wamprobe_gym.logs.origin import Origin
from wamprobe_gym.logs.reader import LogFolder
from wamprobe_gym.recording.plan import RecordingPlan
from wamprobe_gym.simulation.forking import borrowed
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.cache import Cache


@dataclass
class PlannedSource:
    plan: RecordingPlan

    @property
    def environment(self) -> EnvHandle:
        return self.plan.environment

    def pieces(self) -> list[Any]:
        return self.plan.pieces()

    def read(self, piece: Any, cache: Cache | None) -> BranchLog:
        return self.plan.record(piece, cache)

    def close(self) -> None:
        self.environment.close()


class _Recorded:
    def __init__(self, origin: Origin, task: TaskSpec, live: Env | None) -> None:
        self.origin, self.task, self._live = origin, task, live

    @cached_property
    def environment(self) -> EnvHandle:
        """Raises where the env can't be had."""
        return EnvHandle.behind(self.origin, self._live, self.task)

    def close(self) -> None:
        if "environment" in vars(self):
            self.environment.close()


class MemorySource(_Recorded):
    def __init__(self, log: BranchLog) -> None:
        super().__init__(log.origin, log.task, log.env)
        self._log = log

    def __getstate__(self) -> dict[str, Any]:
        # Workers get the contexts piece by piece.
        return {name: value for name, value in vars(self).items() if name != "_log"}

    def pieces(self) -> list[Any]:
        log = replace(self._log, env=None)
        return [log[rows] for rows in batches(len(log), piece_size(log.task, log.starts.snapshots is None))]

    def read(self, piece: BranchLog, cache: Cache | None) -> BranchLog:
        return piece


class FolderSource(_Recorded):
    def __init__(self, path: Path, task: TaskSpec | None) -> None:
        self.folder = LogFolder(path, task)
        super().__init__(self.folder.manifest.header.origin, self.folder.task, None)

    def pieces(self) -> list[Any]:
        return list(range(len(self.folder.manifest.shards)))

    def read(self, piece: int, cache: Cache | None) -> BranchLog:
        return read_shard(self.folder, piece)


LogSource: TypeAlias = PlannedSource | MemorySource | FolderSource


def names_an_env(log: Any) -> bool:
    if not isinstance(log, str):
        return isinstance(log, gym.Env)
    if package_of(log) and not Path(log).exists() and re.search(r"-v\d+$|^Meta-World/", log):
        return True
    if log in gym.registry or Path(log).exists() or not log.rpartition("-v")[2].isdigit():
        return log in gym.registry
    # A missing folder such as logs/point-v2 reads like an id, but its namespace is one that nobody registered.
    namespace = log.rpartition("/")[0]
    return not namespace or ":" in namespace or any(spec.namespace == namespace for spec in gym.registry.values())


def recorded_sources(logs: Any, task: TaskSpec | None = None) -> list[MemorySource | FolderSource]:
    """A log, a log folder, a folder of log folders, or a list of those."""
    if isinstance(logs, BranchLog | MixedLog | list | tuple) and not len(logs):
        raise WamprobeError("there are no contexts to evaluate")
    if isinstance(logs, BranchLog):
        return [MemorySource(with_task((logs), task) if task else (logs))]
    if isinstance(logs, str | os.PathLike):
        path = Path(logs)
        inner = [] if (path / "manifest.json").exists() else sorted(path.glob("[!.]*/manifest.json"))
        return [FolderSource(folder, task) for folder in inner or [path]]
    if isinstance(logs, MixedLog | list | tuple):
        parts = logs.parts if isinstance(logs, MixedLog) else logs
        return [source for part in parts for source in recorded_sources(part, task)]
    raise WamprobeError(f"expected a BranchLog, a log folder or an env id, not a {type(logs).__name__}")


@contextmanager
def simulator_in_use(source: LogSource) -> Iterator[Simulator]:
    """The source's simulator. An env that belongs to the user is left as it was found."""
    environment = source.environment
    if isinstance(environment.given, str):
        yield environment.simulator
    else:
        with borrowed(environment.simulator):
            yield environment.simulator

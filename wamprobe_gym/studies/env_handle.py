"""An env as a study holds it: made from its id when first needed, in whichever process needs it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.errors import MissingDependencyError, WamprobeError, one_line, require_choice
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.situations import FrameCache
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.core.versions import library_versions
from wamprobe_gym.envs.families import (
    adopt,
    family_of,
    import_package_of,
    libraries_of,
    package_of,
    registered_families,
)
from wamprobe_gym.envs.families.family import Family
from wamprobe_gym.envs.planar.conditions import NOISE
from wamprobe_gym.envs.registry import ENTRIES, EnvEntry, entry_for_id
from wamprobe_gym.envs.variation import variation_of
from wamprobe_gym.logs.goal_pairs import GoalPairs
from wamprobe_gym.logs.origin import Origin, origin_of
from wamprobe_gym.simulation.forking import is_random, simulator_for
from wamprobe_gym.simulation.stepping import SteppingSimulator
from wamprobe_gym.snapshots.check import check_episodes
from wamprobe_gym.snapshots.layers import Env, layers_of
from wamprobe_gym.storage.cache import Cache, cache_key
from wamprobe_gym.storage.packing import NotPlainData
from wamprobe_gym.studies.goals.suite import goal_task


@dataclass(frozen=True, eq=False)
class EnvHandle:
    given: str | Env
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    own_task: TaskSpec | None = None
    goals: GoalPairs | None = None  # whose task then replaces the env's

    @classmethod
    def of(cls, env: str | Env, kwargs: Mapping[str, Any] | None = None, task: TaskSpec | None = None) -> EnvHandle:
        if not isinstance(env, str):
            layers_of(env)
            if kwargs:
                raise WamprobeError("env_kwargs go with an env id, not with an env that is already made")
        return cls(env, dict(kwargs or {}), task)

    @classmethod
    def behind(cls, origin: Origin, live: Env | None, task: TaskSpec) -> EnvHandle:
        """The env of a log. A stored log can only pick among the ids that are already registered."""
        if live is not None:
            return cls(live, {}, task)
        if origin.remakeable:
            import_package_of(origin.env_id)
        if not origin.remakeable or origin.env_id not in gym.registry:
            raise MissingDependencyError(
                f"the env {origin.label} isn't registered, or had wrappers that a log can't name"
            )
        return cls(str(origin.env_id), {**origin.env_kwargs, "max_episode_steps": origin.time_limit or -1}, task)

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_a_worker, (registered_families(), self.given, self.kwargs, self.own_task, self.goals)

    @property
    def entry(self) -> EnvEntry | None:
        return entry_for_id(self.given) if isinstance(self.given, str) else None

    @cached_property
    def env(self) -> Env:
        if not isinstance(self.given, str):
            return self.given
        ours = [entry.id for entry in ENTRIES]
        if self.given.startswith("wamprobe/") and self.given not in gym.registry:
            require_choice("env", self.given, ours)
        import_package_of(self.given)
        defaults = package.kwargs if (package := package_of(self.given)) else {}
        try:
            return gym.make(self.given, **{"disable_env_checker": True, **defaults, **self.kwargs})
        except WamprobeError:
            raise
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            raise MissingDependencyError(f"can't make the env {self.given!r}: {one_line(error)}") from error
        except (gym.error.Error, TypeError, ValueError, OSError) as error:
            if isinstance(error, gym.error.UnregisteredEnv) and _bare_name(self.given) in map(_bare_name, ours):
                require_choice("env", self.given, ours)
            raise WamprobeError(f"can't make the env {self.given!r}: {one_line(error)}") from error

    @cached_property
    def simulator(self) -> Simulator:
        simulator = simulator_for(self.env, self.own_task)
        if self.goals is not None:
            simulator.task = goal_task(simulator.task, self.goals)
        return simulator

    @property
    def forked_env(self) -> Env:
        """The env that the simulator drives: `env`, with a journal on top if it is bare and restored by replay."""
        return self.simulator.env if isinstance(self.simulator, SteppingSimulator) else self.env

    @property
    def ends_at_success(self) -> bool:
        base = self.env.unwrapped
        return bool(getattr(base, "_terminate_on_success", family_of(base).ends_only_at_its_goal))

    def with_defaults(self, kwargs: Mapping[str, Any]) -> EnvHandle:
        """The same env with these arguments, unless the user gave them or made the env."""
        if not isinstance(self.given, str) or set(kwargs) <= set(self.kwargs):
            return self
        self.close()
        return replace(self, kwargs={**kwargs, **self.kwargs})

    def verify(self, steps: int = 0) -> bool:
        """Refuse an env whose forks aren't exact. Returns whether its first steps, or the first `steps`, are random."""
        if (self.entry and self.entry.deterministic) or self.simulator.vectorised:
            return NOISE in (variation_of(self.env.unwrapped) or ())
        check_episodes(self.env, 0, 8, as_a_study=True)
        return is_random(self.simulator, self.simulator.reset(np.zeros(1), 1), steps)

    def origin(self, suite: str, seed: int) -> Origin:
        return origin_of(self.env, suite, seed).model_copy(update={"goals": self.goals and self.goals.summary()})

    def key(self) -> str | None:
        """All that decides how the env behaves; None where code of the user's may have changed it."""
        return self.drawing_key() if self.own_task is None else None

    def drawing_key(self) -> str | None:
        """The same, but for the task, which changes no pixel."""
        if not isinstance(self.given, str):
            return None
        base: Any = self.env.unwrapped
        is_known = self.entry or package_of(self.given) or str(base.spec.entry_point).startswith("gymnasium.")
        if not is_known or family_of(base) in registered_families():
            return None
        try:
            kwargs, goals = sorted({**base.spec.kwargs, **self.kwargs}.items()), self.goals and self.goals.digest()
            return cache_key(self.given, kwargs, library_versions(libraries_of(base)), goals)
        except NotPlainData:
            return None

    def frame_cache(self, cache: Cache | None) -> FrameCache | None:
        return FrameCache(cache, key) if cache and (key := self.drawing_key()) else None

    def close(self) -> None:
        """Close the env if it was made here. It is made again on the next use."""
        vars(self).pop("simulator", None)
        if (env := vars(self).pop("env", None)) is not None and isinstance(self.given, str):
            env.close()


def _on_a_worker(families: list[Family], *fields: Any) -> EnvHandle:
    adopt(families)
    return EnvHandle(*fields)


def _bare_name(env_id: str) -> str:
    return env_id.removeprefix("wamprobe/").removesuffix("-v0").replace("-", "").lower()


def piece_size(task: TaskSpec, vectorised: bool) -> int:
    """Contexts in one unit of work: what a worker takes at a time, and what an interruption loses."""
    return 512 if vectorised else 4 if task.costly else 32

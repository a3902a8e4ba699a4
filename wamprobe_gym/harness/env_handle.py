"""An env as a study holds it: made from its id when first needed, in whichever process needs it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, cast

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.errors import MissingDependencyError, WamprobeError, one_line, require_choice
from wamprobe_gym.core.model import WAMAdapter
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.situations import FrameCache
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.core.versions import library_versions
from wamprobe_gym.envs.families import (
    adopt,
    family_of,
    how_to_install,
    import_package_of,
    libraries_of,
    package_of,
    registered_families,
)
from wamprobe_gym.envs.families.family import Family
from wamprobe_gym.envs.planar.conditions import NOISE
from wamprobe_gym.envs.registry import ENTRIES, EnvEntry, entry_for_id
from wamprobe_gym.envs.variation import variation_of
from wamprobe_gym.harness.env_identity import behaviour_of, code_of
from wamprobe_gym.harness.goals.suite import goal_task
from wamprobe_gym.logs.goal_pairs import GoalPairs
from wamprobe_gym.logs.origin import Origin, origin_of
from wamprobe_gym.models.baselines.lineups import make_baselines
from wamprobe_gym.models.weights import code_digest
from wamprobe_gym.simulation.driver import USUAL, Conventions
from wamprobe_gym.simulation.forking import is_random, simulator_for
from wamprobe_gym.simulation.images import image_places
from wamprobe_gym.simulation.lanes import Lanes
from wamprobe_gym.simulation.stepper import ends_at_success
from wamprobe_gym.simulation.stepping import SteppingSimulator
from wamprobe_gym.simulation.trials import keeps_its_limit, require_same_starts, with_tried_noop
from wamprobe_gym.snapshots.check import check_episodes
from wamprobe_gym.snapshots.generators import seeded_globals
from wamprobe_gym.snapshots.layers import Env, identity_of, layers_of, stateful_layers
from wamprobe_gym.snapshots.packages import is_known
from wamprobe_gym.storage.cache import Cache, cache_key
from wamprobe_gym.storage.packing import NotPlainData


@dataclass(frozen=True, eq=False)
class EnvHandle:
    given: str | Env
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    own_task: TaskSpec | None = None
    goals: GoalPairs | None = None  # whose task then replaces the env's
    conventions: Conventions = USUAL
    is_a_logs: bool = False
    steps: int | None = None  # of an episode, where the user gave them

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
        conventions = Conventions(origin.own_dtype, origin.keeps_to_mask)
        if live is not None:
            return cls(live, {}, task, None, conventions)
        if origin.remakeable:
            import_package_of(origin.env_id)
        if not origin.remakeable or origin.env_id not in gym.registry:
            raise MissingDependencyError(
                f"the env {origin.label} isn't registered, or had wrappers that a log can't name"
            )
        kwargs = {**origin.env_kwargs, "max_episode_steps": origin.time_limit or -1}
        return cls(str(origin.env_id), kwargs, task, None, conventions, is_a_logs=True)

    def __reduce__(self) -> tuple[Any, ...]:
        self._hand_back()  # so that a worker finds it as it was given
        return _on_a_worker, (registered_families(), *(getattr(self, each.name) for each in fields(self)))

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
        package = None if self.is_a_logs else package_of(self.given)
        kwargs = package.seeding(self.given, self.kwargs) if package else self.kwargs
        try:
            # Some envs draw their layout or their physics when they are made.
            with nullcontext() if self.entry else seeded_globals(0):
                return gym.make(self.given, **{"disable_env_checker": True, **kwargs})
        except WamprobeError:
            raise
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            remedy = f"; {how_to_install(package, error)}" if package else ""
            raise MissingDependencyError(f"can't make the env {self.given!r}: {one_line(error)}{remedy}") from error
        except (gym.error.Error, TypeError, ValueError, OSError) as error:
            if isinstance(error, gym.error.UnregisteredEnv) and _bare_name(self.given) in map(_bare_name, ours):
                require_choice("env", self.given, ours)
            raise WamprobeError(f"can't make the env {self.given!r}: {one_line(error)}") from error

    @cached_property
    def simulator(self) -> Simulator:
        conventions = self.conventions if self.goals is None else Conventions(self.goals.own_dtype)
        simulator = simulator_for(self.env, self.own_task, conventions)
        if isinstance(simulator, SteppingSimulator):
            if isinstance(self.given, str) and not self.is_a_logs and not is_known(type(self.env.unwrapped)):
                with closing(replace(self)) as twin:
                    require_same_starts(simulator, SteppingSimulator(twin.env, self.own_task), self.given)
            # Trying the limit takes a whole episode, and matters only to a study that may reach it.
            may_reach_limit = self.steps is None or self.steps > (simulator.time_limit or 0)
            if may_reach_limit and not self.is_a_logs and not keeps_its_limit(simulator):
                simulator.time_limit = None
            if simulator.reader.guesses_noop:
                simulator.task = with_tried_noop(simulator)
        if self.goals is not None:
            simulator.task = goal_task(simulator.task, self.goals)
        return simulator

    @property
    def has_lanes(self) -> bool:
        """Whether more envs like this one can be made, and would share nothing with it."""
        simulator, layers = self.simulator, layers_of(self.env)
        if not (isinstance(self.given, str) and isinstance(simulator, SteppingSimulator)):
            return False
        is_plain = simulator.driver.is_bare and is_known(type(layers[0])) and not simulator.family.is_registered
        return is_plain and not (simulator.task.costly or simulator.seeds_globals or image_places(self.env))

    def lanes(self, count: int) -> Lanes:
        first = cast(SteppingSimulator, self.simulator)
        made: list[SteppingSimulator] = vars(self).setdefault("_lanes", [first])
        while len(made) < count:
            with first.family.quiet(self.env.unwrapped):
                made.append(twin := SteppingSimulator(replace(self).env, self.own_task, first.conventions))
            twin.task, twin.time_limit, vars(twin)["copier"] = first.task, first.time_limit, first.copier
        return Lanes(made[:count])

    @property
    def ends_at_success(self) -> bool:
        return ends_at_success(self.env.unwrapped)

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
        simulator = self.simulator
        assert isinstance(simulator, SteppingSimulator)
        start = simulator.reset(np.zeros(1), 1)
        with simulator.in_use():
            check_episodes(simulator.env, 0, 8, simulator.beginnings.reset, as_a_study=True)
        return is_random(simulator, start, steps)

    def origin(self, suite: str, seed: int) -> Origin:
        played = {"goals": self.goals.summary(), "own_dtype": self.goals.own_dtype} if self.goals else {}
        return origin_of(self.env, suite, seed).model_copy(update=played)

    @property
    def name(self) -> str:
        return self.given if isinstance(self.given, str) else type(self.given.unwrapped).__name__

    def key(self, *, to_resume: bool = False) -> str | None:
        """All that decides how the env behaves; None where code of the user's may have changed it.

        `to_resume` work that was just interrupted, any env is known by its code and by two episodes.
        """
        known = self.drawing_key() if self.own_task is None else None
        return known or (self._as_seen if to_resume else None)

    @cached_property
    def _as_seen(self) -> str:
        layers = [identity_of(each).description for each in stateful_layers(self.env)]
        code, goals = [self._code, code_digest(self.own_task)], self.goals and self.goals.digest()
        return cache_key(self.name, repr(self.kwargs), layers, code, behaviour_of(self.simulator), goals)

    @cached_property
    def _code(self) -> str:
        return code_of(self.env)

    @cached_property
    def _vouched_key(self) -> str | None:
        """For work that is kept though nobody asked: of a library's env under no wrapper or task of the user's."""
        is_plain = all(is_known(type(layer)) for layer in layers_of(self.env))
        if self.simulator.vectorised or not is_plain or (key := self.key()) is None:
            return None
        return cache_key(key, self.simulator.task.costly or behaviour_of(self.simulator), np.__version__)

    def lasting_store(self, cache: Cache | None) -> tuple[Cache, str] | None:
        """Where work that no model changes is kept by default, and this env's key there."""
        return (cache.lasting, self._vouched_key) if cache and cache.lasting and self._vouched_key else None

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
            return cache_key(self.given, kwargs, library_versions(libraries_of(base)), goals, self._code)
        except NotPlainData:
            return None

    def frame_cache(self, cache: Cache | None) -> FrameCache | None:
        if store := self.lasting_store(cache):
            return FrameCache(*store)
        return FrameCache(cache, key) if cache and (key := self.drawing_key()) else None

    def _hand_back(self) -> None:
        if not isinstance(self.given, str) and isinstance(simulator := vars(self).get("simulator"), SteppingSimulator):
            simulator.beginnings.hand_back()

    def close(self) -> None:
        """Close an env that was made here, to be made again on the next use. Leave any other as it was given."""
        self._hand_back()
        vars(self).pop("simulator", None)
        for twin in vars(self).pop("_lanes", [])[1:]:
            twin.env.close()
        if (env := vars(self).pop("env", None)) is not None and isinstance(self.given, str):
            env.close()


def _on_a_worker(families: list[Family], *values: Any) -> EnvHandle:
    adopt(families)
    return EnvHandle(*values)


def _bare_name(env_id: str) -> str:
    return env_id.removeprefix("wamprobe/").removesuffix("-v0").replace("-", "").lower()


def piece_size(task: TaskSpec, vectorised: bool) -> int:
    """Contexts in one unit of work: what a worker takes at a time, and what an interruption loses."""
    return 512 if vectorised else 4 if task.costly else 32


def environment_baselines(environment: EnvHandle, is_random: bool) -> list[WAMAdapter]:
    simulator, spec = environment.simulator, environment.env.unwrapped.spec
    arrays = simulator if simulator.vectorised else None
    return make_baselines(simulator.task, entry_for_id(spec.id if spec else None), is_random=is_random, arrays=arrays)

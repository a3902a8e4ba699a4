"""`Goals`, and how a study's `suite` comes to mean them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, cast

from wamprobe_gym.control.controller import history_needed
from wamprobe_gym.core.errors import StorageError, WamprobeError, require_count
from wamprobe_gym.core.limits import MAX_HORIZON
from wamprobe_gym.core.model import Policy, is_adapter
from wamprobe_gym.core.seeding import require_seed
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.goals import sources
from wamprobe_gym.harness.goals.collection import collect, reproduces, without_test
from wamprobe_gym.harness.goals.suite import GOALS
from wamprobe_gym.logs.goal_pairs import GoalPairs
from wamprobe_gym.logs.origin import origin_of
from wamprobe_gym.simulation.driver import Conventions
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath, write_file
from wamprobe_gym.storage.replacing import require_replaceable_file

PAIRS, AHEAD, MAX_PAIRS = 50, 25, 10_000


def _collected(
    environment: EnvHandle,
    policy: Policy | None,
    episodes: Any,
    pairs: int,
    ahead: int,
    seed: int,
    tolerance: Mapping[str, float] | None,
) -> GoalPairs:
    pairs, ahead = require_count("pairs", pairs, MAX_PAIRS), require_count("ahead", ahead, MAX_HORIZON // 2)
    simulator = environment.simulator
    environment.verify()
    if episodes is not None:
        episodes = sources.listed(episodes)
        if not reproduces(simulator, first := next(sources.recorded(episodes, simulator, seed))):
            # They may have been played in double precision, though the space has single.
            environment.close()
            with (
                closing(replace(environment, conventions=Conventions(own_dtype=False))) as wide,
                suppress(AssertionError),
            ):
                if environment.conventions.own_dtype and reproduces(wide.simulator, first):
                    return _collected(wide, policy, episodes, pairs, ahead, seed, tolerance)
            simulator = environment.simulator
        name, found = "recorded episodes", sources.recorded(episodes, simulator, seed)
    elif (policy := simulator.task.policy if policy is None else policy) is not None:
        history = history_needed(policy, simulator.task) if is_adapter(policy) else 1
        name, found = "a policy", sources.policy_play(policy, simulator, seed, history)
    else:
        name, found = "random play", sources.random_play(simulator, seed, ahead)
    names = origin_of(environment.env, GOALS, seed).label, name
    collected = collect(without_test(simulator), found, names, pairs, ahead, seed, tolerance)
    return collected.model_copy(update={"own_dtype": environment.conventions.own_dtype, "own_units": True})


class Goals:
    """Starts from episodes, each with the state some steps later as its goal. Give them to a study as its `suite`."""

    def __init__(self, _listed: GoalPairs) -> None:
        self._listed = _listed

    @classmethod
    def collect(
        cls,
        env: str | Env,
        *,
        policy: Policy | None = None,
        episodes: Any = None,
        pairs: int = PAIRS,
        ahead: int = AHEAD,
        tolerance: Mapping[str, float] | None = None,
        seed: int = 0,
        task: TaskSpec | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> Goals:
        """Draw pairs until there are enough. Those that are already solved, or that the no-op solves, are dropped.

        With no policy and no episodes, they come from the task's own policy or else from random play.

        Args:
            env: An id, or an env with its wrappers.
            policy: A function from an observation to an action, or an `ActionPredictorAdapter`.
            episodes: A Minari data set; or dicts with the `"seed"` or `"options"` of a reset, the `"actions"`, and
                optionally the `"observations"` from the reset on, which the replay is then held to.
            pairs: How many. Pair i is the same whatever the total.
            ahead: Steps from a start to its goal.
            tolerance: How near each named group or field must come. By default the task's, or else a quarter of each
                group's median motion from start to goal.
            seed: Decides the episodes, and where in them the starts lie.
            task: Replaces the env's own `TaskSpec`.
            env_kwargs: Arguments for `gym.make`.
        """
        if policy is not None and episodes is not None:
            raise WamprobeError("give a policy or episodes, not both: each decides the goals")
        if not isinstance(tolerance, Mapping | None):
            raise WamprobeError(
                f"tolerance is a dict of distances by name, such as {{'object': 0.05}}, not {tolerance!r}"
            )
        with closing(EnvHandle.of(env, env_kwargs, task)) as environment:
            return cls(_collected(environment, policy, episodes, pairs, ahead, require_seed(seed), tolerance))

    @classmethod
    def load(cls, path: StrPath) -> Goals:
        """Read what `save` wrote."""
        listed = GoalPairs.read(Path(path))
        for pair in listed.pairs:
            if pair.episode >= len(listed.episodes) or pair.step + listed.ahead > len(
                listed.episodes[pair.episode].actions
            ):
                raise StorageError(f"{path} is malformed: a pair lies outside its episodes")
        return cls(listed)

    def save(self, path: StrPath) -> None:
        """Write one JSON file, atomically. For a study to take its name as a suite, end that in `.json`."""
        require_replaceable_file(Path(path), "goals", GoalPairs.FORMAT)
        write_file(path, self._listed.to_bytes(indent=False))

    @property
    def dropped(self) -> dict[str, int]:
        """How many pairs were drawn and left out, by the reason."""
        return dict(self._listed.dropped)

    @property
    def tolerance(self) -> dict[str, float]:
        """A goal is reached when each of these parts of the state is nearer to it than this."""
        return dict(self._listed.tolerance)

    def __len__(self) -> int:
        return len(self._listed.pairs)

    def __repr__(self) -> str:
        return f"Goals of {self._listed.env}: {self._listed.summary()}"


SuiteChoice: TypeAlias = str | os.PathLike[str] | Goals | None


def is_goals(suite: SuiteChoice) -> bool:
    return isinstance(suite, Goals | os.PathLike) or (
        isinstance(suite, str) and (suite == GOALS or suite.endswith(".json"))
    )


def with_suite(
    environment: EnvHandle, suite: SuiteChoice, count: int | None, seed: int, policy: Policy | None = None
) -> tuple[EnvHandle, str | None]:
    """The env as the suite needs it, and the suite's name. `count` is of the pairs to collect, if any must be."""
    if environment.goals is not None:
        return environment, GOALS
    if not is_goals(suite) or (suite == GOALS and GOALS in environment.simulator.task.suites):
        if not isinstance(suite, str | None):
            raise WamprobeError(f"a suite is a name, Goals or their file, not {suite!r}")
        return environment, suite
    if suite == GOALS:
        listed = _collected(environment, policy, None, PAIRS if count is None else count, AHEAD, seed, None)
    else:
        listed = (suite if isinstance(suite, Goals) else Goals.load(suite or ""))._listed
    environment.close()
    return replace(environment, goals=listed), GOALS


def with_other_goals(environment: EnvHandle, pairs: int, seed: int) -> EnvHandle:
    """As far ahead and as exact as its own, from the task's policy or from random play."""
    own = cast(GoalPairs, environment.goals)
    environment.close()
    with closing(replace(environment, goals=None)) as plain:
        return replace(environment, goals=_collected(plain, None, None, pairs, own.ahead, seed, own.tolerance))

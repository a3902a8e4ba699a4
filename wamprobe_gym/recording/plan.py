"""How a log is recorded, piece by piece. Any process can record any piece."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.control.controller import history_needed
from wamprobe_gym.core.actions import checked_actions
from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.defaults import rounded_up
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.limits import MAX_CONTEXTS, MAX_HISTORY, MAX_HORIZON
from wamprobe_gym.core.model import Model, Policy
from wamprobe_gym.core.simulator import ForkPoints
from wamprobe_gym.core.suite import SuiteRequest
from wamprobe_gym.core.task import DEFAULT_HISTORY
from wamprobe_gym.harness.env_handle import EnvHandle, piece_size
from wamprobe_gym.harness.goals.goals import SuiteChoice, with_suite
from wamprobe_gym.harness.goals.suite import GOALS
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.policy_play import policy_fork_points
from wamprobe_gym.logs.branch_log import BranchLog, header_of, shard_of
from wamprobe_gym.logs.forked import context_ids, new_log
from wamprobe_gym.logs.format import LogHeader
from wamprobe_gym.logs.shards import log_fields
from wamprobe_gym.models.checks import common_stride, predicts_futures, require_divisible
from wamprobe_gym.models.staged import is_recurrent
from wamprobe_gym.simulation.forking import DEFAULT_DRAWS, fork_draws, require_same_again
from wamprobe_gym.simulation.random_suite import CANDIDATES, LONGEST_WARM_UP, RANDOM_SUITE, all_suites, latest_start
from wamprobe_gym.storage.cache import Cache, cache_key

_PIECE_CELLS = 4_000_000
_SLOW_REPLAY = 50_000
_TRIAL_CONTEXTS, _NOISE_BESIDE_EFFECTS, _FEWER_DRAWS = 4, 0.15, (4, 8, 16, 32)


class PlanPiece(NamedTuple):
    rows: slice
    points: ForkPoints | None


@dataclass(frozen=True)
class RecordingPlan:
    environment: EnvHandle
    suite: str
    contexts: int
    seed: int
    horizon: int
    history: int
    draws: int
    points: ForkPoints | None = None  # given where a policy had to be played in order
    watches_noise: bool = True  # off where only the first draw is used

    @classmethod
    def of(
        cls,
        environment: EnvHandle,
        suite: SuiteChoice = None,
        contexts: int | None = None,
        seed: int = 0,
        horizon: int | None = None,
        history: int | None = None,
        stride: int = 1,
    ) -> RecordingPlan:
        """A horizon that isn't given is made a multiple of `stride`."""
        # Before the env is made, which can take a while.
        if contexts is not None:
            require_count("contexts", contexts, MAX_CONTEXTS)
        environment, suite = with_suite(environment, suite, contexts, seed)
        simulator = environment.simulator
        task, suites = simulator.task, all_suites(simulator.task)
        name = suite if suite is not None else "challenge" if "challenge" in suites else "random"
        require_choice("suite", name, {**suites, GOALS: None})
        chosen = suites[name]
        contexts = require_count("contexts", contexts or chosen.default_contexts, chosen.max_contexts)
        usual = rounded_up(chosen.horizon or task.horizon, stride)
        horizon = require_count("horizon", usual if horizon is None else horizon, MAX_HORIZON)
        history = max(
            require_count("history", DEFAULT_HISTORY if history is None else history, MAX_HISTORY),
            task.history,
        )
        draws = DEFAULT_DRAWS if environment.verify() else 1
        environment = environment.with_defaults(chosen.env_kwargs(horizon))
        return cls(environment, name, contexts, seed, horizon, history, draws)

    def __getstate__(self) -> dict[str, Any]:
        # Workers get the fork points piece by piece.
        return vars(self) | {"points": None}

    def with_noise(self) -> RecordingPlan:
        return replace(self, draws=DEFAULT_DRAWS)

    @property
    def piece_size(self) -> int:
        simulator = self.environment.simulator
        fitting = _PIECE_CELLS // (self.draws * CANDIDATES * self.horizon * len(simulator.task.fields))
        most = piece_size(simulator.task, simulator.vectorised)
        if self.environment.goals is not None and not simulator.vectorised:
            # Their branches are long, and progress shows only between pieces.
            most = -(-most * simulator.task.horizon // max(self.horizon, simulator.task.horizon))
        # Where every draw is a replay, a context takes long enough to be a piece of its own.
        return 1 if self.draws > 1 and simulator.replays else min(most, max(fitting, 1))

    def _request(self, rows: slice) -> SuiteRequest:
        return SuiteRequest(np.arange(rows.start, rows.stop), self.seed, self.horizon, self.history)

    def _typical_elapsed(self) -> float:
        if self.points is not None:
            return float(self.points.starts.elapsed.mean())
        goals = self.environment.goals
        return float(np.mean([pair.step for pair in goals.pairs])) if goals else LONGEST_WARM_UP / 2

    def warn_if_slow(self) -> None:
        branches = self.contexts * self.draws * CANDIDATES
        replayed = round(branches * self._typical_elapsed())
        if replayed > _SLOW_REPLAY and self.environment.simulator.replays:
            warnings.warn(
                f"this env is restored by replaying its episode, so recording will take about {replayed:,} steps "
                f"beside the {branches * self.horizon:,} that are kept: take fewer contexts, or give it snapshots of "
                "its own with register_family",
                stacklevel=4,
            )

    def pieces(self) -> list[PlanPiece]:
        return [
            PlanPiece(
                rows, self.points and ForkPoints(**{name: each[rows] for name, each in vars(self.points).items()})
            )
            for rows in batches(self.contexts, self.piece_size)
        ]

    def along(self, policy: Policy, fork_every: int | None) -> RecordingPlan:
        """This plan with its contexts taken from a policy's episodes."""
        every = require_count("fork_every", self.horizon if fork_every is None else fork_every, 2**31)
        points = policy_fork_points(policy, self.environment.simulator, self._request(slice(0, self.contexts)), every)
        return replace(self, suite="policy", points=points)

    def key(self, *, to_resume: bool = False) -> str | None:
        """All that decides the pieces; None where that can't be known."""
        if (env_key := self.environment.key(to_resume=to_resume)) is None or self.suite == "policy":
            return None
        return self._key_on(env_key)

    def _key_on(self, env_key: str) -> str:
        return cache_key(
            "plan", env_key, self.suite, self.seed, self.horizon, self.history, self.draws, self.watches_noise
        )

    def _store(self, cache: Cache | None) -> tuple[Cache, str] | None:
        if cache is None or self.environment.simulator.vectorised or self.suite == "policy":
            return None
        if store := self.environment.lasting_store(cache):
            return store[0], self._key_on(store[1])
        return None if (key := self.key(to_resume=cache.is_temporary)) is None else (cache, key)

    def is_kept(self, cache: Cache | None) -> bool:
        """Whether its last piece is in the cache."""
        store, rows = self._store(cache), self.pieces()[-1].rows
        return store is not None and store[0].has(cache_key(store[1], rows.start, rows.stop))

    @cached_property
    def draws_needed(self) -> float:
        """For the noise of their mean to be small beside the effects of actions. It is looked into only where each draw
        is a replay.
        """
        simulator = self.environment.simulator
        if self.draws == 1 or not simulator.replays or self.points is not None:
            return math.inf
        points = RANDOM_SUITE.build(simulator, self._request(slice(0, _TRIAL_CONTEXTS)))
        trial = points.actions[:, :_TRIAL_CONTEXTS], np.arange(_TRIAL_CONTEXTS).astype(str), _TRIAL_CONTEXTS
        futures, needed = fork_draws(simulator, points.starts, *trial, watch=False), 0.0
        for ends in (futures.states[:, :, :, -1], futures.rewards.sum(axis=-1)):
            noise, effects = ends.var(axis=1, ddof=1).mean(), ends.mean(axis=1).var(axis=1, ddof=1).mean()
            needed = max(needed, float(noise / max(effects, 1e-300)) / _NOISE_BESIDE_EFFECTS**2)
        # Noise that these few branches didn't meet may be of any size.
        return needed or math.inf

    def with_fewest_draws(self) -> RecordingPlan:
        return replace(self, draws=next((each for each in _FEWER_DRAWS if each >= self.draws_needed), self.draws))

    def record(self, piece: PlanPiece, cache: Cache | None = None) -> BranchLog:
        simulator = self.environment.simulator
        if (store := self._store(cache)) is None:
            return self._simulate(piece)
        cache, key = store[0], cache_key(store[1], piece.rows.start, piece.rows.stop)
        if (stored := cache.get(key)) is not None:
            fields = log_fields(stored["arrays"], LogHeader(**stored["header"]), "a cache entry")
            return replace(BranchLog(**fields), task=simulator.task)
        log = self._simulate(piece)
        inputs, truth = shard_of(log)
        cache.put(key, {"header": header_of(log).model_dump(), "arrays": inputs | truth})
        return log

    def _simulate(self, piece: PlanPiece) -> BranchLog:
        simulator, request = self.environment.simulator, self._request(piece.rows)
        points = piece.points or all_suites(simulator.task)[self.suite].build(simulator, request)
        if (actions := checked_actions(points.actions, simulator.action_space, "NKH")).shape[2] != self.horizon:
            raise WamprobeError(
                f"the suite {self.suite!r} gave {actions.shape[2]} steps for the horizon {self.horizon}"
            )
        origin = self.environment.origin(self.suite, self.seed)
        ids = context_ids(points, request.indices, origin)
        futures = fork_draws(simulator, points.starts, actions, ids, self.draws, watch=self.watches_noise)
        require_same_again(simulator, points.starts, futures)
        return new_log(simulator, origin, points, ids, futures, None)


def plan_for(models: Sequence[Model], environment: EnvHandle, options: Options, *, warns: bool = True) -> RecordingPlan:
    """A plan with enough history for every model."""
    history = max([DEFAULT_HISTORY, *(history_needed(model, environment.simulator.task) for model in models)])
    plan = RecordingPlan.of(
        environment, options.suite, options.contexts, options.seed, options.horizon, history, common_stride(models)
    )
    task = plan.environment.simulator.task
    latest = latest_start(plan.environment.simulator, plan.suite) if any(map(is_recurrent, models)) else 0
    plan = replace(plan, history=max([plan.history, *(history_needed(model, task, latest) for model in models)]))
    for capabilities in filter(predicts_futures, (model.capabilities for model in models)):
        require_divisible(capabilities, plan.horizon)
    if warns:
        plan.warn_if_slow()
    return plan

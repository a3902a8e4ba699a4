"""Forking an episode into branches that leave no trace."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.actions import default_candidates, resting_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError, require_count
from wamprobe_gym.core.simulator import ForkPoints
from wamprobe_gym.core.task import DEFAULT_HISTORY, TaskSpec
from wamprobe_gym.logs.branch_log import BranchLog, MixedLog, concatenate_logs
from wamprobe_gym.logs.forked import context_ids, new_log, with_draws
from wamprobe_gym.logs.origin import origin_of
from wamprobe_gym.simulation.cameras import needs_past_snapshots
from wamprobe_gym.simulation.driver import Conventions
from wamprobe_gym.simulation.forking import (
    DEFAULT_DRAWS,
    LateNoise,
    borrowed,
    fork_draws,
    is_random,
    require_repeatable,
    simulator_for,
)
from wamprobe_gym.simulation.stepping import SteppingSimulator
from wamprobe_gym.snapshots.generators import state_of
from wamprobe_gym.snapshots.layers import Env, layers_of
from wamprobe_gym.snapshots.traces import require_unrecorded
from wamprobe_gym.storage.cache import cache_key
from wamprobe_gym.wrappers.history import HistoryWrapper


@dataclass(frozen=True, eq=False)
class Branches:
    """The true futures of one fork. After termination a branch holds its last state.

    Attributes:
        actions: `[K, H, A]`.
        states: `[K, H, D]`.
        rewards: `[K, H]`.
        terminated: `[K, H]`, true from the terminating step on.
        returns: `[K]` the score of the last state or, where the task has no score, the summed reward.
    """

    actions: Array
    states: Array
    rewards: Array
    terminated: Array
    returns: Array


class CounterfactualWrapper(HistoryWrapper, gym.utils.RecordConstructorArgs):
    """Run other actions from the present state, then go on as if that never happened.

    Forks stop at termination and ignore the time limit. Wrappers that film or write files must go outside this one;
    Minari's `DataCollector` may go on either side.

    Args:
        env: Any env.
        fork_every: Fork the task's candidates before every n-th step of an episode, from its first.
        task: Replaces the env's own `TaskSpec`.
        history: Steps of history to log with each fork.
    """

    _is_transparent = True

    def __init__(
        self, env: Env, fork_every: int | None = None, *, task: TaskSpec | None = None, history: int = DEFAULT_HISTORY
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, fork_every=fork_every, task=task, history=history, _disable_deepcopy=True
        )
        require_unrecorded(env, "put it outside, as in {name}(CounterfactualWrapper(env))")
        for layer in layers_of(env):
            if isinstance(layer, HistoryWrapper):
                raise WamprobeError(
                    f"{type(layer).__name__} would see forked steps: use one CounterfactualWrapper, in the order "
                    "ClosedLoopWrapper(CounterfactualWrapper(env))"
                )
        HistoryWrapper.__init__(self, env, task, history)
        self._keeps_snapshots = env.render_mode == "rgb_array" and needs_past_snapshots(env)
        self._fork_every = None if fork_every is None else require_count("fork_every", fork_every, 2**31)
        self._forks: dict[tuple[int, ...], list[BranchLog]] = {}
        self._fork_count = self._episodes_begun = self._episode = 0
        self._draws: int | None = None
        self._broke_the_mask = False

    @property
    def log(self) -> Any:
        """A `BranchLog` of every fork so far, across episodes. A restore doesn't rewind it.

        If the forks differ in their number of branches or steps, it is instead an object with `len`, `to_frame()`
        and `parts`, one `BranchLog` for each shape.
        """
        for forks in self._forks.values():
            forks[:] = forks if len(forks) == 1 else [concatenate_logs(forks)]
            forks[0] = replace(
                forks[0], origin=forks[0].origin.model_copy(update={"keeps_to_mask": not self._broke_the_mask})
            )
        parts = tuple((forks[0]) for forks in self._forks.values())
        return parts[0] if len(parts) == 1 else MixedLog(parts)

    def _begin_episode(self, observation: Any, info: dict[str, Any]) -> None:
        super()._begin_episode(observation, info)
        self._episodes_begun += 1
        # A count alone would give every wrapper's first episode one id, and intervals resample by that.
        generator = state_of(self.unwrapped.np_random)
        self._episode = int(
            cache_key(self._episodes_begun, generator, self._past[0][0], self._reader.goal(observation))[:15], 16
        )

    def snapshot_state(self) -> dict[str, Any]:
        return super().snapshot_state() | {"episode": self._episode}

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        self._episode = state["episode"]

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        running = self._past and not (self._terminated or self._truncated)
        if self._fork_every and running and self._elapsed % self._fork_every == 0:
            self._flat(action, "")
            self.fork()
        return super().step(action)

    def fork(self, actions: Any = None, *, log: bool = True) -> Branches:
        """Run each of `actions[K, H, A]` from the present state; omitted, the task's candidates.

        Actions come in the env's own form or flat, and are taken as they are; only the task's candidates are made to
        keep to a mask of legal moves. In a random env the branches get the noise that the episode itself would,
        and the log holds further draws.
        """
        return self._fork(actions, log=log, keeps_to_mask=actions is None)

    def _fork(self, actions: Any, *, log: bool, keeps_to_mask: bool) -> Branches:
        self._require_running("fork")
        if actions is None:
            still = resting_actions(self._task, self._space, self._past[-1][0][None])[0]
            actions = default_candidates(self._task, self._space, self._task.horizon, still)
        actions = self._flat(actions, "KH")[None].copy()
        simulator = simulator_for(self._forked, self._task, Conventions(keeps_to_mask=keeps_to_mask))
        with borrowed(simulator) as present:
            starts = self._starts(present)
            if self._draws is None:
                require_repeatable(simulator, starts, actions)
                self._draws = DEFAULT_DRAWS if is_random(simulator, starts) else 1
            origin = origin_of(self.env, "forks", None)
            points = ForkPoints(starts, actions, np.array(["episode"]), np.array([self._episode]))
            ids = context_ids(points, np.array([self._fork_count]), origin)
            try:
                futures = fork_draws(simulator, starts, actions, ids, self._draws if log else 1, watch=log)
            except LateNoise:
                self._draws = DEFAULT_DRAWS
                for forks in self._forks.values():
                    forks[:] = [with_draws(earlier, self._draws) for earlier in forks]
                futures = fork_draws(simulator, starts, actions, ids, self._draws, watch=False)
        env = None if simulator.vectorised and origin.remakeable else self._forked
        self._broke_the_mask |= log and isinstance(simulator, SteppingSimulator) and simulator.driver.broke_the_mask
        fork = new_log(simulator, origin, points, ids, futures, env)
        if log:
            self._forks.setdefault(actions.shape, []).append(fork)
            self._fork_count += 1
        drawn = (fork.all_states, fork.all_rewards, fork.all_terminated, fork.all_returns)
        return Branches(fork.actions[0], *(array[0, 0] for array in drawn))

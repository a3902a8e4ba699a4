"""Choosing the simulator for an env, and forking through it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import random_actions
from wamprobe_gym.core.arrays import Array, stack_nests
from wamprobe_gym.core.errors import SnapshotError, WamprobeError
from wamprobe_gym.core.simulator import Futures, Simulator
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.planar.base_env import unmodified_observer
from wamprobe_gym.simulation.arrays import ArraySimulator
from wamprobe_gym.simulation.description import StateReader, time_limit_of
from wamprobe_gym.simulation.driver import USUAL, Conventions
from wamprobe_gym.simulation.stepping import SteppingSimulator, spread_over
from wamprobe_gym.snapshots.check import HookAudit
from wamprobe_gym.snapshots.journal import same_but_for_rounding
from wamprobe_gym.snapshots.layers import (
    Env,
    is_transparent,
    layers_of,
)
from wamprobe_gym.snapshots.packages import is_known
from wamprobe_gym.snapshots.snapshot import Snapshot

DEFAULT_DRAWS = 64


def runs_as_arrays(env: Env) -> bool:
    base, *stack = layers_of(env)
    return unmodified_observer(base) is not None and all(map(is_transparent, stack))


def simulator_for(env: Env, task: TaskSpec | None = None, conventions: Conventions = USUAL) -> Simulator:
    if runs_as_arrays(env) and (observer := unmodified_observer(env.unwrapped)):
        return ArraySimulator(observer, StateReader(env, task).task, time_limit_of(env))
    return SteppingSimulator(env, task, conventions)


@contextmanager
def borrowed(simulator: Simulator) -> Iterator[Snapshot | None]:
    """Simulate with an env that is in mid-episode, and leave it as it was. Yields its snapshot, if one is needed."""
    if isinstance(simulator, SteppingSimulator):
        with simulator.borrowed() as present:
            yield present
    else:
        yield None


class LateNoise(WamprobeError):
    """An env that passed for deterministic turned out to be random. Whoever records it starts again."""


def _noise_matters(simulator: Simulator, starts: StateBatch, actions: Array, seen: Futures, tries: int) -> bool:
    """Whether other noise changes `seen`, which was the simulator's last rollout."""
    if not (isinstance(simulator, SteppingSimulator) and simulator.drew_noise):
        return False
    noises = seeding.seeds(seeding.derive(np.arange(len(starts)), "randomness"), tries).T
    return not all(_same(seen, simulator.rollout(starts, actions, noise=noise)) for noise in noises)


def is_random(simulator: Simulator, start: StateBatch, steps: int = 0) -> bool:
    """Whether the env's generator affects its steps, going by short runs of random actions and two of `steps`."""
    keys = seeding.derive(np.arange(1), "randomness")
    for shape in (
        [] if simulator.vectorised else [(2 if simulator.task.costly else 8, 8), (2, steps)][: 1 + (steps > 8)]
    ):
        actions = random_actions(simulator.action_space, keys, *shape)
        if _noise_matters(simulator, start, actions, simulator.rollout(start, actions), tries=7):
            return True
    return False


def _same(first: Futures, second: Futures) -> bool:
    return np.array_equal(first.states, second.states) and same_but_for_rounding(first.rewards, second.rewards)


def require_repeatable(simulator: Simulator, start: StateBatch, actions: Array) -> None:
    """Run the first branch of `actions[1, K, H, A]` before and after the last, which must make no difference."""
    if isinstance(simulator, SteppingSimulator):
        first, audit = simulator.rollout(start, actions[:, :1]), HookAudit(simulator.env)
        _, again = (simulator.rollout(start, actions[:, [branch]]) for branch in (-1, 0))
        if not _same(first, again):
            raise SnapshotError(
                "forks of this env aren't exact: the same actions from one snapshot gave two futures; "
                "wp.check_snapshot(env) names what diverges"
            )
        audit.require_same()


def require_same_again(simulator: Simulator, starts: StateBatch, futures: Futures) -> None:
    """State that no walk finds, as in a file, may begin to change late. So the latest context is forked once more."""
    if isinstance(simulator, SteppingSimulator) and not all(map(is_known, map(type, layers_of(simulator.env)))):
        rows = np.array([starts.elapsed.argmax()])
        again = simulator.rollout(starts[rows], np.asarray(futures.actions)[rows, :1])
        if not np.array_equal(again.states, futures.states[rows, 0, :1]):
            raise SnapshotError(
                f"forks of this env aren't exact: from step {starts.elapsed[rows[0]]} of an episode, the same actions "
                "gave two futures, so it keeps state outside the process or in another library"
            )


def fork_draws(
    simulator: Simulator, starts: StateBatch, actions: Array, ids: Array, draws: int, *, watch: bool
) -> Futures:
    """Futures with a draw axis, `[B, R, K, H, ...]`. The first draw has the noise that the episode itself would,
    and its `actions` are those that were taken.

    With `watch`, a single draw that isn't the whole truth raises `LateNoise`.
    """
    noises = seeding.seeds(seeding.derive(seeding.text_keys(ids), "draws"), draws - 1).T
    began = time.perf_counter()
    futures = [simulator.rollout(starts, actions)]
    actions = actions if futures[0].actions is None else futures[0].actions
    seconds = (time.perf_counter() - began) * len(noises)
    futures += spread_over(
        simulator, lambda noise: simulator.rollout(starts, actions, noise=noise), list(noises), seconds
    )
    if watch and draws == 1 and _noise_matters(simulator, starts, actions, futures[0], tries=-(-4 // len(starts))):
        raise LateNoise("the env is random in these branches, though not in its first steps")
    return Futures(*stack_nests([each[:3] for each in futures], axis=1))._replace(actions=actions)

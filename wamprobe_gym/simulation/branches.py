"""Forking branches from an env that is stepped: at little more than the cost of its steps, on every core."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np

from wamprobe_gym.core.arrays import Array, Nest, batches, concatenate_nests, map_nest, stack_nests
from wamprobe_gym.core.cores import usable_cores
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.legal_moves import made_legal
from wamprobe_gym.core.simulator import Futures
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.watch import heartbeat
from wamprobe_gym.simulation.driver import Outcome
from wamprobe_gym.simulation.stepper import Stepper
from wamprobe_gym.snapshots.generators import (
    global_state,
    seed_globals,
    state_of,
)
from wamprobe_gym.snapshots.journal import generators_of
from wamprobe_gym.snapshots.layers import is_transparent, layers_of
from wamprobe_gym.snapshots.snapshot import Snapshot
from wamprobe_gym.snapshots.stack import keeps_its_objects
from wamprobe_gym.snapshots.traces import EpisodeOver
from wamprobe_gym.storage.packing import pack

_RESET_STEPS = 30  # about what a replay spends before its first step
_PARTS_PER_CORE = 4
_SEEDED = -1  # in place of a seed, for a snapshot that holds the noise of one


class _Paths(NamedTuple):
    """Of some branches from one situation, each `[K, H, ...]`."""

    states: Array
    rewards: Array
    terminated: Array
    observations: Nest
    actions: Array
    drew_noise: Array  # [1]


class Brancher:
    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._generators: tuple[Any, list[Any]] = None, []  # of the last snapshot that was forked
        self._step_seconds, self._replay_seconds = 5e-5, math.inf  # as last seen, and the least seen

    def _noise_state(self, generators: list[Any]) -> bytes:
        own = self._stepper.family.noise(self._stepper.env.unwrapped)
        return pack([list(map(state_of, generators)), own, self._stepper.seeds_globals and global_state()])

    def _stand_at(self, starts: StateBatch, row: int) -> list[Any]:
        """Returns the env's generators."""
        stepper = self._stepper
        stepper.go_to(starts, row)
        saved, generators = self._generators
        if saved is not stepper.left_at or not keeps_its_objects(cast(Snapshot, saved), stepper.env):
            _, generators = self._generators = stepper.left_at, generators_of(stepper.env)
        return generators

    def _fork(self, starts: StateBatch, row: int, noise: int | None) -> list[Any]:
        return self._leave(self._stand_at(starts, row), noise)

    def _leave(self, generators: list[Any], noise: int | None) -> list[Any]:
        self._stepper.left_at = None
        if noise is not None and noise != _SEEDED:
            self._stepper.journal.reseed(generators, noise)
            if self._stepper.seeds_globals:
                seed_globals(noise)
        return generators

    def _steps(self, starts: StateBatch, row: int, actions: Array, *, unlimited: bool) -> Iterator[Outcome]:
        """An illegal action is replaced in `actions`."""
        mask = None if starts.mask is None else starts.mask[row]
        for step in range(len(actions)):
            if mask is not None and self._stepper.conventions.keeps_to_mask:
                actions[step] = made_legal(
                    actions[[step]], self._stepper.action_space, mask[None], starts.elapsed[row] + step
                )[0]
            yield (outcome := self._stepper.step(actions[step], mask, starts, unlimited=unlimited))
            mask = outcome.mask

    def _branch(self, starts: StateBatch, row: int, actions: Array, noise: int | None) -> Iterator[Outcome]:
        """From where `_fork` left the env. Its steps are real ones up to the time limit. After its end, it stays."""
        steps, taken, last = self._steps(starts, row, actions, unlimited=False), 0, None
        if (limit := self._stepper.time_limit) is not None and starts.elapsed[row] >= limit:
            steps = self._steps(starts, row, actions, unlimited=True)
        while taken < len(actions):
            if last is not None and last.terminated:
                last = last._replace(reward=0.0)
            elif last is not None and last.truncated:
                # The wrappers have seen the episode end, and may refuse to go on. So it is played again, with no end.
                self._fork(starts, row, noise)
                steps = self._steps(starts, row, actions, unlimited=True)
                try:
                    last = [next(steps) for _ in range(taken + 1)][-1]._replace(truncated=False)
                except (EpisodeOver, AssertionError, RuntimeError, ValueError, IndexError):
                    last = last._replace(reward=0.0, terminated=True)
                steps = (each._replace(truncated=False) for each in steps)
            else:
                last = next(steps)
            taken += 1
            yield last

    def _foreseeing(self, starts: StateBatch, row: int, branches: Array) -> AbstractContextManager[None]:
        """An env may run its physics ahead on threads, unless code of the user's could change that between steps."""
        base, *wrappers = layers_of(self._stepper.env)
        foresee = vars(type(base)).get("_foreseeing")
        if foresee is None or min(len(branches), usable_cores()) < 2 or not all(map(is_transparent, wrappers)):
            return nullcontext()
        self._stepper.go_to(starts, row)
        return cast(AbstractContextManager[None], foresee(base, branches))

    def followed(self, start: StateBatch, actions: Array, noise: int | None) -> Iterator[Outcome]:
        """One branch, through every wrapper, while the env is there."""
        self._fork(start, 0, noise)
        return self._branch(start, 0, actions, noise)

    def _played(self, starts: StateBatch, row: int, actions: Array, noise: int | None, *, observe: bool) -> _Paths:
        """One branch from where `_fork` left the env."""
        stepper, taken = self._stepper, np.array(actions)
        limit = stepper.family.time_limit(stepper.env.unwrapped) or math.inf
        if starts.mask is None and stepper.driver.is_bare and starts.elapsed[row] + len(actions) < limit:
            may_end = starts.target is None or not stepper.family.ends_only_at_its_goal
            if (found := stepper.driver.bare_steps(actions, may_end=may_end, observe=observe)) is not None:
                return _Paths(*found, taken, np.zeros(1, dtype=bool))
            self._fork(starts, row, noise)
        seen, states, rewards, ends, *_ = zip(*self._branch(starts, row, taken, noise), strict=True)
        arrays = (
            np.array(states),
            np.array(rewards, dtype=np.float64).reshape(-1),
            np.array(ends, dtype=bool).reshape(-1),
        )
        return _Paths(*arrays, stack_nests(seen) if observe else None, taken, np.zeros(1, dtype=bool))

    def _is_quicker_in_a_copy(self, elapsed: int) -> bool:
        """Than replaying the episode for each branch. The env then stays where it is."""
        seconds = self._replay_seconds * (elapsed + _RESET_STEPS)
        return (
            0.002 < seconds < math.inf and self._stepper.copier.works and seconds > 1.5 * self._stepper.copier.seconds
        )

    def _from_one(self, starts: StateBatch, row: int, branches: Array, noise: int | None, *, observe: bool) -> _Paths:
        stepper, elapsed, paths = self._stepper, int(starts.elapsed[row]), list[_Paths]()

        def stand_there() -> list[Any]:
            began, replays = time.perf_counter(), stepper.left_at is None and stepper.replays
            generators = self._stand_at(starts, row)
            if replays:
                self._replay_seconds = min(
                    self._replay_seconds, (time.perf_counter() - began) / (elapsed + _RESET_STEPS)
                )
            return generators

        def played(actions: Array, generators: list[Any]) -> _Paths:
            self._leave(generators, noise)
            before = noise is None and self._noise_state(generators)
            found = self._played(starts, row, actions, noise, observe=observe)
            found.drew_noise[0] = noise is None and self._noise_state(generators) != before
            return found

        if noise is not None and len(branches) > 2 and not (stepper.replays or stepper.seeds_globals):
            # Seeding costs more than restoring what has been seeded.
            self._fork(starts, row, noise)
            starts, row, noise = (
                replace(starts[row : row + 1], snapshots=np.array([stepper.snapshot()], dtype=object)),
                0,
                _SEEDED,
            )
        with self._foreseeing(starts, row, branches):
            for actions in branches:
                heartbeat()
                if not paths or stepper.left_at is None:
                    generators = stand_there()
                branch = partial(played, actions, generators)
                paths += (stepper.copier.apart(branch) if self._is_quicker_in_a_copy(elapsed) else []) or [branch()]
        return _Paths(*stack_nests(paths))

    def _as_arrays(self, starts: StateBatch, row: int, branches: Array, noise: int | None, *, observe: bool) -> _Paths:
        base: Any = self._stepper.env.unwrapped
        before = self._noise_state(generators := self._fork(starts, row, noise))
        states, rewards, ended, seen = base._branches(branches, observe=observe)
        drew = np.array([self._noise_state(generators) != before])
        return _Paths(states, rewards, ended, seen, np.array(branches), drew)

    def rollout(self, starts: StateBatch, actions: Array, noise: Array | None, *, observe: bool) -> Futures:
        stepper, shape, began = self._stepper, actions.shape[:3], time.perf_counter()
        offer = getattr(stepper.env.unwrapped, "_branches_as_arrays", None)
        as_arrays = stepper.driver.is_bare and offer is not None and offer(observe=observe)
        way, steps = self._as_arrays if as_arrays else self._from_one, math.prod(shape)
        cores = 1 if as_arrays else stepper.copier.cores_for(seconds := steps * self._step_seconds)
        size = shape[1] if cores == 1 else -(-shape[1] // -(-_PARTS_PER_CORE * cores // shape[0]))

        def part(place: tuple[int, slice]) -> _Paths:
            seed = None if noise is None else int(noise[place[0]])
            return way(starts, place[0], actions[place], seed, observe=observe)

        places = list(product(range(shape[0]), batches(shape[1], size)))
        *paths, drew = concatenate_nests(
            list(stepper.copier.spread(part, places, seconds) if cores > 1 else map(part, places))
        )
        self._step_seconds, stepper.drew_noise = (time.perf_counter() - began) * cores / steps, bool(drew.any())
        futures = Futures(*map_nest(lambda each: each.reshape(*shape, *each.shape[2:]), tuple(paths)))
        if not (np.isfinite(futures.states).all() and np.isfinite(futures.rewards).all()):
            raise WamprobeError("the env gave a state or a reward that is not finite")
        return futures

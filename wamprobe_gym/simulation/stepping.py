"""The simulator for any environment: restore, step, and do it again."""

import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np
from gymnasium.error import ResetNeeded

from wamprobe_gym.core.actions import resting_actions
from wamprobe_gym.core.arrays import Array, map_nest, stack_nests
from wamprobe_gym.core.cores import usable_cores
from wamprobe_gym.core.errors import SnapshotError, WamprobeError
from wamprobe_gym.core.legal_moves import made_legal, stacked_masks
from wamprobe_gym.core.mesa import shield_triton
from wamprobe_gym.core.native_actions import flat_space
from wamprobe_gym.core.simulator import Futures, Transition, View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.simulation.beginnings import Beginnings
from wamprobe_gym.simulation.cameras import EnvCamera, needs_past_snapshots
from wamprobe_gym.simulation.description import StateReader, time_limit_of
from wamprobe_gym.simulation.driver import USUAL, Conventions, Driver, Outcome
from wamprobe_gym.snapshots.generators import (
    global_state,
    globals_at,
    globals_moved,
    seed_globals,
    set_global_state,
    state_of,
)
from wamprobe_gym.snapshots.journal import Journal, followed, generators_of, journal_of
from wamprobe_gym.snapshots.layers import Env, is_transparent, layers_of
from wamprobe_gym.snapshots.snapshot import Snapshot
from wamprobe_gym.snapshots.stack import keeps_its_objects, load_snapshot, needs_replay, snapshot
from wamprobe_gym.snapshots.traces import EpisodeOver, require_unrecorded, unwatched
from wamprobe_gym.storage.packing import pack

P = ParamSpec("P")
T = TypeVar("T")


def object_array(items: Sequence[Any]) -> Array:
    array = np.empty(len(items), dtype=object)
    array[:] = items
    return array


def _instructions(outcomes: Sequence[Outcome], earlier: Array | None = None) -> Array | None:
    if all(each.instruction is None for each in outcomes):
        return earlier
    return np.array(
        [each.instruction or ("" if earlier is None else earlier[row]) for row, each in enumerate(outcomes)]
    )


def _simulating(
    method: Callable[Concatenate["SteppingSimulator", P], T],
) -> Callable[Concatenate["SteppingSimulator", P], T]:
    """Once an env is seen to draw from the global generators, they are seeded for it, and handed back as they were."""

    @wraps(method)
    def run(self: "SteppingSimulator", /, *args: P.args, **kwargs: P.kwargs) -> T:
        users = global_state()
        try:
            with self.in_use():
                outcome = method(self, *args, **kwargs)
                if self.seeds_globals or not globals_moved(users):
                    return outcome
                self.seeds_globals = True
                return method(self, *args, **kwargs)
        finally:
            if self.seeds_globals:
                set_global_state(users)

    return run


class SteppingSimulator:
    """Drives one env through many situations by their snapshots. It leaves the env wherever it stopped."""

    vectorised = False

    def __init__(self, env: Env, task: TaskSpec | None = None, conventions: Conventions = USUAL) -> None:
        # `ClosedLoopWrapper` films its own steps.
        require_unrecorded(env, may_film=isinstance(env, Journal))
        if "mujoco" in sys.modules:
            shield_triton()
        self.env = followed(env)
        self._journal = cast(Journal, journal_of(self.env))
        self.reader, self._family = StateReader(env, task), family_of(env.unwrapped)
        self.task, self.action_space, self.time_limit = (
            self.reader.task,
            flat_space(env.action_space),
            time_limit_of(env),
        )
        self.env_action_space = env.action_space
        self.conventions, self.driver = conventions, Driver(env, self.reader, conventions)
        self.beginnings = Beginnings(self.env)
        # The env's own word on success stands, unless the user brought a test.
        self._own_test = self.task.success if task is None and self._family.libraries else None
        self._camera, self._keeps_past = EnvCamera(self), needs_past_snapshots(env)
        self._has_reset = self._is_borrowed = False
        self._left_at: Snapshot | None = None
        self._generators: tuple[Any, list[Any]] = None, []  # of the last snapshot that was forked
        self.drew_noise = False  # whether the last rollout used a generator
        self.seeds_globals = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with unwatched(self.env), self.beginnings.underway() if self._has_reset else nullcontext():
            yield

    @property
    def any_step_counts(self) -> bool:
        return self.driver.any_step_counts and self.task.success is self._own_test

    def _begin(self) -> None:
        """Some envs build their simulator in `reset`."""
        if not (self._has_reset or self._is_borrowed):
            with globals_at(global_state()), unwatched(self.env), self.beginnings.underway():
                self.beginnings.reset(0)
            self._has_reset = True

    @cached_property
    def replays(self) -> bool:
        self._begin()
        return needs_replay(self.env)

    def put_back(self, saved: Snapshot) -> None:
        """Restore, unless the env was left there and nobody has touched it since."""
        self._begin()
        if self._left_at is not saved or snapshot(self.env) != saved:
            load_snapshot(self.env, saved)
        self._left_at = saved

    def go_to(self, starts: StateBatch, row: int) -> None:
        if starts.snapshots is None:
            raise SnapshotError("these contexts hold no snapshots, so this env can't be put back to them")
        self.put_back(starts.snapshots[row])
        if self.seeds_globals:
            moment = pack([state_of(self.env.np_random), self.env.np_random_seed, starts.state[row]])
            seed_globals(zlib.crc32(moment, int(starts.elapsed[row])))

    def _snapshot(self) -> Snapshot:
        self._left_at = snapshot(self.env)
        return self._left_at

    def _noise_state(self, generators: list[Any]) -> bytes:
        own = self._family.noise(self.env.unwrapped)
        return pack([list(map(state_of, generators)), own, self.seeds_globals and global_state()])

    def _step(
        self, action: Array, mask: Array | None, starts: StateBatch, *, unlimited: bool = False, judged: bool = False
    ) -> Outcome:
        self._left_at, seeks_a_state = None, starts.target is not None
        step = self.driver.judged_step if judged else self.driver.step
        if not (unlimited or seeks_a_state):
            return step(self.env, action, mask)
        with self._journal.past_the_limit(self.env):
            outcome = step(self.env, action, mask)
        if seeks_a_state:
            return outcome._replace(
                terminated=outcome.terminated and not self._family.ends_only_at_its_goal, truncated=False
            )
        return outcome

    def dealt(self, seeds: Array, episodes: Array, study_seed: int) -> Array:
        deal = getattr(self.env.unwrapped, "_dealt", None)
        return seeds if deal is None else np.asarray(deal(seeds, episodes, study_seed))

    def reset(self, seeds: Array, history: int, options: Mapping[str, Any] | None = None) -> StateBatch:
        self._has_reset, self._generators = True, (None, [])
        return self._begun(seeds, history, options)

    @_simulating
    def _begun(self, seeds: Array, history: int, options: Mapping[str, Any] | None) -> StateBatch:
        rows = []
        for row, seed in enumerate(map(int, seeds)):
            own = None if options is None else {name: values[row] for name, values in options.items()}
            if self.seeds_globals:
                seed_globals(seed)
            observation, info = self.beginnings.reset(seed, own)
            rows.append((self.driver.seen(observation, info), self.reader.goal(observation), self._snapshot()))
        seen, goals, snapshots = zip(*rows, strict=True)
        state, saved = np.stack([each.state for each in seen]), object_array(snapshots)
        observation, padding = (
            stack_nests([each.observation for each in seen]),
            resting_actions(self.task, self.action_space, state),
        )
        return replace(
            StateBatch.begin(state, observation, np.stack(goals), saved, history=history, padding=padding),
            earlier=saved[:, None].repeat(history - 1, axis=1) if self._keeps_past else None,
            mask=stacked_masks([each.mask for each in seen]),
            instruction=_instructions(seen),
        )

    def _goal_now(self, outcome: Outcome, starts: StateBatch, row: int) -> Array:
        """An env may move its goal in mid-episode."""
        goal = self.reader.goal(outcome.observation)
        return goal if starts.target is None and goal.shape == starts.goal[row].shape else np.asarray(starts.goal[row])

    @_simulating
    def advance(self, starts: StateBatch, actions: Array) -> Transition:
        rows = []
        for row, action in enumerate(actions):
            self.go_to(starts, row)
            outcome = self._step(action, None if starts.mask is None else starts.mask[row], starts, judged=True)
            rows.append((outcome, self._goal_now(outcome, starts, row), self._snapshot()))
        seen, goals, snapshots = zip(*rows, strict=True)
        observations, states, rewards, terminated, truncated, told, masks, _ = zip(*seen, strict=True)
        later = starts.after(actions, np.stack(states), stack_nests(observations), object_array(snapshots))
        later = replace(later, goal=np.stack(goals))
        success = np.array(told, dtype=np.float64)
        if (test := self.task.success) is not None:
            success = np.where(
                np.isnan(success) | (test is not self._own_test), judge(test, later.state, later.goal), success
            )
        return Transition(
            replace(later, mask=stacked_masks(masks), instruction=_instructions(seen, starts.instruction)),
            np.array(rewards, dtype=np.float64),
            np.array(terminated, dtype=bool),
            np.array(truncated, dtype=bool),
            success,
        )

    @_simulating
    def play(self, seed: int, actions: Array) -> list[Outcome]:
        """The start of an episode and its steps, as far as its end. It takes no snapshot, and keeps no observation."""
        if self.seeds_globals:
            seed_globals(seed)
        self._has_reset, self._left_at, self._generators = True, None, (None, [])
        with self.beginnings.underway():
            outcomes = [self.driver.seen(*self.beginnings.reset(seed))]
            for step, action in enumerate(actions):
                if (last := outcomes[-1]).terminated or last.truncated:
                    break
                legal = (
                    action
                    if last.mask is None
                    else made_legal(action[None], self.action_space, last.mask[None], step)[0]
                )
                outcomes.append(self.driver.judged_step(self.env, legal, last.mask)._replace(observation=None))
        return outcomes

    def _fork(self, starts: StateBatch, row: int, noise: int | None) -> list[Any]:
        """Returns the env's generators."""
        self.go_to(starts, row)
        saved, generators = self._generators
        if saved is not self._left_at or not keeps_its_objects(cast(Snapshot, saved), self.env):
            _, generators = self._generators = self._left_at, generators_of(self.env)
        self._left_at = None
        if noise is not None:
            self._journal.reseed(generators, noise)
            if self.seeds_globals:
                seed_globals(noise)
        return generators

    def _steps(self, starts: StateBatch, row: int, actions: Array, *, unlimited: bool) -> Iterator[Outcome]:
        """An illegal action is replaced in `actions`."""
        mask = None if starts.mask is None else starts.mask[row]
        for step in range(len(actions)):
            if mask is not None and self.conventions.keeps_to_mask:
                actions[step] = made_legal(actions[[step]], self.action_space, mask[None], starts.elapsed[row] + step)[
                    0
                ]
            yield (outcome := self._step(actions[step], mask, starts, unlimited=unlimited))
            mask = outcome.mask

    def _branch(self, starts: StateBatch, row: int, actions: Array, noise: int | None) -> Iterator[Outcome]:
        """From where `_fork` left the env. Its steps are real ones up to the time limit. After its end, it stays."""
        steps, taken, last = self._steps(starts, row, actions, unlimited=False), 0, None
        if (limit := self.time_limit) is not None and starts.elapsed[row] >= limit:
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
        base, *wrappers = layers_of(self.env)
        foresee = vars(type(base)).get("_foreseeing")
        if foresee is None or min(len(branches), usable_cores()) < 2 or not all(map(is_transparent, wrappers)):
            return nullcontext()
        self.go_to(starts, row)
        return cast(AbstractContextManager[None], foresee(base, branches))

    @_simulating
    def rollout(
        self, starts: StateBatch, actions: Array, *, noise: Array | None = None, observe: bool = False
    ) -> Futures:
        shape, taken = actions.shape[:3], np.array(actions)
        states = np.empty((*shape, starts.state.shape[-1]))
        rewards, terminated = np.zeros(shape), np.zeros(shape, dtype=bool)
        seen, self.drew_noise = [], False
        for row in range(len(actions)):
            seed = None if noise is None else int(noise[row])
            with self._foreseeing(starts, row, actions[row]):
                for branch, own in enumerate(taken[row]):
                    before = self._noise_state(generators := self._fork(starts, row, seed))
                    for step, outcome in enumerate(self._branch(starts, row, own, seed)):
                        at = row, branch, step
                        states[at], rewards[at], terminated[at] = outcome.state, outcome.reward, outcome.terminated
                        if observe:
                            seen.append(outcome.observation)
                    self.drew_noise = self.drew_noise or self._noise_state(generators) != before
        if not (np.isfinite(states).all() and np.isfinite(rewards).all()):
            raise WamprobeError("the env gave a state or a reward that is not finite")
        observations = map_nest(lambda a: a.reshape(*shape, *a.shape[1:]), stack_nests(seen) if observe else None)
        return Futures(states, rewards, terminated, observations, taken)

    @_simulating
    def watch(
        self, start: StateBatch, actions: Array, steps: Array, noise: int | None, look: Callable[[Any, Array], T]
    ) -> list[T]:
        """`look(observation, state)` after each of `steps` of one branch, while the env is there."""
        self._fork(start, 0, noise)
        branch = enumerate(self._branch(start, 0, np.array(actions[: steps.max() + 1]), noise))
        looks = {step: look(outcome.observation, outcome.state) for step, outcome in branch if step in steps}
        return [looks[step] for step in steps.tolist()]

    def observe(self, starts: StateBatch, states: Array) -> None:
        """An env's observations can't be had of states that it isn't in."""

    def camera(self, start: StateBatch) -> EnvCamera | None:
        return self._camera if self._camera.is_needed(start) else None

    def draw(self, starts: StateBatch, states: Array, view: View) -> Array:
        base: Any = self.env.unwrapped
        frames = np.empty((*states.shape[:-1], *view.shape), dtype=np.uint8)
        for row, own in enumerate(states):
            self.go_to(starts, row)
            drawn = base.draw_states(own.reshape(-1, own.shape[-1]), view.size, view.cameras)
            frames[row] = drawn.reshape(frames.shape[1:])
        return frames

    @contextmanager
    def borrowed(self) -> Iterator[Snapshot | None]:
        """Use an env in the middle of its own episode: yields its snapshot, and restores that on exit.

        There is none if the env is in no episode, or in one that only a journal could have followed.
        """
        try:
            present, self._is_borrowed = self._snapshot(), True
        except (SnapshotError, ResetNeeded):
            if self._journal.has_begun:
                raise
            present = None
        try:
            yield present
        finally:
            with unwatched(self.env):
                if present is None:
                    self.beginnings.hand_back()
                else:
                    self.put_back(present)

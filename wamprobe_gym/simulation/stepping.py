"""The simulator for any environment: restore, step, and do it again."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import require_supported, resting_actions
from wamprobe_gym.core.arrays import Array, map_nest, stack_nests
from wamprobe_gym.core.cores import usable_cores
from wamprobe_gym.core.errors import SnapshotError, WamprobeError
from wamprobe_gym.core.simulator import Futures, Transition, View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge
from wamprobe_gym.core.tensors import as_numpy
from wamprobe_gym.envs.families import family_of
from wamprobe_gym.simulation.cameras import EnvCamera, needs_past_snapshots
from wamprobe_gym.simulation.description import StateReader, time_limit_of
from wamprobe_gym.snapshots.base import generators_of, has_hooks, journal_of, reseed, reset_restorably
from wamprobe_gym.snapshots.generators import (
    global_state,
    globals_at,
    globals_moved,
    seed_globals,
    set_global_state,
    state_of,
)
from wamprobe_gym.snapshots.layers import Env, is_transparent, layers_of
from wamprobe_gym.snapshots.snapshot import Snapshot, snapshot_bytes
from wamprobe_gym.snapshots.stack import load_snapshot, snapshot
from wamprobe_gym.snapshots.traces import lift_time_limit, off_screen, require_unrecorded
from wamprobe_gym.storage.packing import pack

P = ParamSpec("P")
T = TypeVar("T")


def object_array(items: Sequence[Any]) -> Array:
    array = np.empty(len(items), dtype=object)
    array[:] = items
    return array


def as_arrays(observation: Any) -> Any:
    """A copy. Some envs observe in torch tensors."""
    return map_nest(lambda leaf: as_numpy(leaf).copy(), observation)


def native_action(space: spaces.Space[Any], action: Array) -> Any:
    """One action as `step` expects it."""
    return int(action) if isinstance(space, spaces.Discrete) else np.array(action)


def success_of(task: TaskSpec, state: Array, goal: Array, infos: Sequence[Mapping[str, Any]]) -> Array:
    """1 or 0 for each row: by the task's own test, else by `info["is_success"]` or `info["success"]`, else NaN."""
    if task.success is not None:
        return judge(task.success, state, goal).astype(np.float64)
    return np.array([info.get("is_success", info.get("success", np.nan)) for info in infos], dtype=np.float64)


def _with_globals_of_its_own(
    method: Callable[Concatenate["SteppingSimulator", P], T],
) -> Callable[Concatenate["SteppingSimulator", P], T]:
    """Once an env is seen to draw from the global generators, they are seeded for it, and handed back as they were."""

    @wraps(method)
    def run(self: "SteppingSimulator", /, *args: P.args, **kwargs: P.kwargs) -> T:
        users = global_state()
        try:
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

    def __init__(self, env: Env, task: TaskSpec | None = None) -> None:
        require_unrecorded(env)
        # A holder, so that a journal can be slipped under a bare env.
        self._holder: gym.Wrapper[Any, Any, Any, Any] = gym.Wrapper(env)
        self._reader, self._family = StateReader(env, task), family_of(env.unwrapped)
        self.task = self._reader.task
        self.action_space = require_supported(env.action_space)
        self.time_limit = time_limit_of(env)
        self._camera, self._keeps_past = EnvCamera(self), needs_past_snapshots(env)
        self._has_reset = False
        self._left_at: Snapshot | None = None
        self.drew_noise = False  # whether the last rollout used a generator
        self.seeds_globals = False

    @property
    def env(self) -> Env:
        return self._holder.env

    def _begin(self) -> None:
        """Only a reset shows whether the env needs a journal."""
        if not self._has_reset and journal_of(self.env) is None:
            with globals_at(global_state()), off_screen(self.env):
                reset_restorably(self._holder, 0, None)
        self._has_reset = True

    @property
    def replays(self) -> bool:
        if not (has_hooks(self.env.unwrapped) or self._family.save):
            self._begin()
        return journal_of(self.env) is not None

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
            seed_globals(zlib.crc32(snapshot_bytes(starts.snapshots[row]), int(starts.elapsed[row])))

    def _snapshot(self) -> Snapshot:
        self._left_at = snapshot(self.env)
        return self._left_at

    def _generator_state(self) -> bytes:
        own = self._family.noise(self.env.unwrapped)
        return pack([list(map(state_of, generators_of(self.env))), own, self.seeds_globals and global_state()])

    def _step(self, action: Array, starts: StateBatch) -> tuple[Any, ...]:
        self._left_at = None
        observation, reward, terminated, truncated, info = self.env.step(native_action(self.action_space, action))
        if self._family.rewards_only_success:
            info = {"success": float(reward) > 0} | info
        if starts.target is not None:
            terminated, truncated = terminated and not self._family.ends_only_at_its_goal, False
        return as_arrays(observation), self._reader.state(observation), reward, terminated, truncated, info

    def dealt(self, seeds: Array, episodes: Array, study_seed: int) -> Array:
        deal = getattr(self.env.unwrapped, "_dealt", None)
        return seeds if deal is None else np.asarray(deal(seeds, episodes, study_seed))

    @_with_globals_of_its_own
    def reset(self, seeds: Array, history: int, options: Mapping[str, Any] | None = None) -> StateBatch:
        rows: list[tuple[Array, Any, Array, Snapshot]] = []
        with off_screen(self.env):
            for row, seed in enumerate(map(int, seeds)):
                own = None if options is None else {name: values[row] for name, values in options.items()}
                if self.seeds_globals:
                    seed_globals(seed)
                with self._family.seeded(self.env.unwrapped, seed):
                    observation, _ = reset_restorably(self._holder, seed, own)
                state, goal = self._reader.state(observation), self._reader.goal(observation)
                rows.append((state, as_arrays(observation), goal, self._snapshot()))
        self._has_reset = True
        states, observations, goals, snapshots = zip(*rows, strict=True)
        state, saved = np.stack(states), object_array(snapshots)
        padding = resting_actions(self.task, self.action_space, state)
        starts = StateBatch.begin(
            state, stack_nests(observations), np.stack(goals), saved, history=history, padding=padding
        )
        return replace(starts, earlier=saved[:, None].repeat(history - 1, axis=1)) if self._keeps_past else starts

    @_with_globals_of_its_own
    def advance(self, starts: StateBatch, actions: Array) -> Transition:
        rows = []
        with off_screen(self.env):
            for row, action in enumerate(actions):
                self.go_to(starts, row)
                if starts.target is not None:
                    lift_time_limit(self.env)
                rows.append((*self._step(action, starts), self._snapshot()))
        observations, states, rewards, terminated, truncated, infos, snapshots = zip(*rows, strict=True)
        later = starts.after(actions, np.stack(states), stack_nests(observations), object_array(snapshots))
        return Transition(
            later,
            np.array(rewards, dtype=np.float64),
            np.array(terminated, dtype=bool),
            np.array(truncated, dtype=bool),
            success_of(self.task, later.state, later.goal, infos),
        )

    def _fork(self, starts: StateBatch, row: int, noise: int | None) -> None:
        self.go_to(starts, row)
        self._left_at = None
        lift_time_limit(self.env)
        if noise is not None:
            reseed(self.env, noise)
            if self.seeds_globals:
                seed_globals(noise)

    def _branch(self, starts: StateBatch, actions: Array) -> Iterator[tuple[Any, Array, float, bool]]:
        """The observation, state, reward and end of each step. After the end, the env stands still."""
        ended = False
        for action in actions:
            reward = 0.0
            if not ended:
                observation, state, reward, ended, _, _ = self._step(action, starts)
            yield observation, state, reward, ended

    def _foreseeing(self, starts: StateBatch, row: int, branches: Array) -> AbstractContextManager[None]:
        """An env may run its physics ahead on threads, unless code of the user's could change that between steps."""
        base, *wrappers = layers_of(self.env)
        foresee = vars(type(base)).get("_foreseeing")
        if foresee is None or min(len(branches), usable_cores()) < 2 or not all(map(is_transparent, wrappers)):
            return nullcontext()
        self.go_to(starts, row)
        return cast(AbstractContextManager[None], foresee(base, branches))

    @_with_globals_of_its_own
    def rollout(
        self, starts: StateBatch, actions: Array, *, noise: Array | None = None, observe: bool = False
    ) -> Futures:
        shape = actions.shape[:3]
        states = np.empty((*shape, starts.state.shape[-1]))
        rewards, terminated = np.zeros(shape), np.zeros(shape, dtype=bool)
        seen, self.drew_noise = [], False
        with off_screen(self.env):
            for row in range(len(actions)):
                with self._foreseeing(starts, row, actions[row]):
                    for branch, own in enumerate(actions[row]):
                        self._fork(starts, row, None if noise is None else int(noise[row]))
                        generator = self._generator_state()
                        for step, outcome in enumerate(self._branch(starts, own)):
                            at = row, branch, step
                            observation, states[at], rewards[at], terminated[at] = outcome
                            if observe:
                                seen.append(observation)
                        self.drew_noise = self.drew_noise or self._generator_state() != generator
        if not (np.isfinite(states).all() and np.isfinite(rewards).all()):
            raise WamprobeError("the env gave a state or a reward that is not finite")
        observations = stack_nests(seen) if observe else None
        return Futures(states, rewards, terminated, map_nest(lambda a: a.reshape(*shape, *a.shape[1:]), observations))

    @_with_globals_of_its_own
    def watch(
        self, start: StateBatch, actions: Array, steps: Array, noise: int | None, look: Callable[[Any, Array], T]
    ) -> list[T]:
        """`look(observation, state)` after each of `steps` of one branch, while the env is there."""
        with off_screen(self.env):
            self._fork(start, 0, noise)
            branch = enumerate(self._branch(start, actions[: steps.max() + 1]))
            looks = {step: look(observation, state) for step, (observation, state, _, _) in branch if step in steps}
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
    def borrowed(self) -> Iterator[Snapshot]:
        """Use an env in the middle of its own episode: yields its snapshot, and restores that on exit."""
        present, self._has_reset = self._snapshot(), True
        try:
            yield present
        finally:
            with off_screen(self.env):
                self.put_back(present)

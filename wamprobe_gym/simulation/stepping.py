"""The simulator for any environment: restore, step, and do it again."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import neutral_action, require_supported
from wamprobe_gym.core.arrays import Array, map_nest, stack_nests
from wamprobe_gym.core.errors import SnapshotError, WamprobeError
from wamprobe_gym.core.simulator import Futures, Transition, View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge
from wamprobe_gym.simulation.description import StateReader, time_limit_of
from wamprobe_gym.simulation.frames import images_in, require_unchanged_pixels
from wamprobe_gym.snapshots.base import generators_of, journal_of, reseed, reset_restorably
from wamprobe_gym.snapshots.generators import global_state, globals_moved, seed_globals, set_global_state, state_of
from wamprobe_gym.snapshots.layers import Env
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
        self._reader = StateReader(env, task)
        self.task = self._reader.task
        self.action_space = require_supported(env.action_space)
        self.time_limit = time_limit_of(env)
        self._has_reset = False
        self.drew_noise = False  # whether the last rollout used a generator
        self.seeds_globals = False

    @property
    def env(self) -> Env:
        return self._holder.env

    def _restore(self, starts: StateBatch, row: int) -> None:
        if starts.snapshots is None:
            raise SnapshotError("these contexts hold no snapshots, so this env can't be put back to them")
        if not self._has_reset and journal_of(self.env) is None:
            reset_restorably(self._holder, 0, None)
        self._has_reset = True
        load_snapshot(self.env, starts.snapshots[row])
        if self.seeds_globals:
            seed_globals(zlib.crc32(snapshot_bytes(starts.snapshots[row]), int(starts.elapsed[row])))

    def _generator_state(self) -> bytes:
        return pack([list(map(state_of, generators_of(self.env))), self.seeds_globals and global_state()])

    def _step(self, action: Array) -> tuple[Any, ...]:
        observation, *rest = self.env.step(native_action(self.action_space, action))
        return map_nest(np.array, observation), self._reader.state(observation), *rest

    @_with_globals_of_its_own
    def reset(self, seeds: Array, history: int, options: Mapping[str, Array] | None = None) -> StateBatch:
        rows: list[tuple[Array, Any, Array, Snapshot]] = []
        with off_screen(self.env):
            for row, seed in enumerate(seeds):
                own = None if options is None else {name: values[row] for name, values in options.items()}
                if self.seeds_globals:
                    seed_globals(int(seed))
                observation, _ = reset_restorably(self._holder, int(seed), own)
                state = self._reader.state(observation)
                rows.append((state, map_nest(np.array, observation), self._reader.goal(), snapshot(self.env)))
        self._has_reset = True
        states, observations, goals, snapshots = zip(*rows, strict=True)
        return StateBatch.begin(
            np.stack(states),
            stack_nests(observations),
            np.stack(goals),
            object_array(snapshots),
            history=history,
            padding=neutral_action(self.action_space, self.task.noop),
        )

    @_with_globals_of_its_own
    def advance(self, starts: StateBatch, actions: Array) -> Transition:
        rows = []
        with off_screen(self.env):
            for row, action in enumerate(actions):
                self._restore(starts, row)
                rows.append((*self._step(action), snapshot(self.env)))
        observations, states, rewards, terminated, truncated, infos, snapshots = zip(*rows, strict=True)
        later = starts.after(actions, np.stack(states), stack_nests(observations), object_array(snapshots))
        return Transition(
            later,
            np.array(rewards, dtype=np.float64),
            np.array(terminated, dtype=bool),
            np.array(truncated, dtype=bool),
            success_of(self.task, later.state, later.goal, infos),
        )

    @_with_globals_of_its_own
    def rollout(
        self, starts: StateBatch, actions: Array, *, noise: Array | None = None, observe: bool = False
    ) -> Futures:
        shape = actions.shape[:3]
        states = np.empty((*shape, starts.state.shape[-1]))
        rewards, terminated = np.zeros(shape), np.zeros(shape, dtype=bool)
        seen, self.drew_noise = [], False
        with off_screen(self.env):
            for row, branch in np.ndindex(shape[:2]):
                self._restore(starts, row)
                lift_time_limit(self.env)
                if noise is not None:
                    reseed(self.env, int(noise[row]))
                    if self.seeds_globals:
                        seed_globals(int(noise[row]))
                ended, generator = False, self._generator_state()
                for step in range(shape[2]):
                    at = row, branch, step
                    if not ended:
                        observation, state, rewards[at], ended, _, _ = self._step(actions[at])
                    states[at], terminated[at] = state, ended
                    if observe:
                        seen.append(observation)
                self.drew_noise = self.drew_noise or self._generator_state() != generator
        if not (np.isfinite(states).all() and np.isfinite(rewards).all()):
            raise WamprobeError("the env gave a state or a reward that is not finite")
        observations = stack_nests(seen) if observe else None
        return Futures(states, rewards, terminated, map_nest(lambda a: a.reshape(*shape, *a.shape[1:]), observations))

    def require_frames_as_seen(self, start: StateBatch) -> None:
        if start.snapshots is not None and (seen := images_in(map_nest(lambda past: past[0, -1], start.observations))):
            self._restore(start, 0)
            require_unchanged_pixels(self.env, seen)

    def draw(self, starts: StateBatch, states: Array, view: View) -> Array:
        base: Any = self.env.unwrapped
        if not hasattr(base, "draw_states"):
            raise WamprobeError(
                f"{type(base).__name__} can't draw given states, so it has no frames for models; use its "
                "observations, or give it a draw_states(states, size, cameras) method"
            )
        frames = np.empty((*states.shape[:-1], *view.shape), dtype=np.uint8)
        for row, own in enumerate(states):
            self._restore(starts, row)
            drawn = base.draw_states(own.reshape(-1, own.shape[-1]), view.size, view.cameras)
            frames[row] = drawn.reshape(frames.shape[1:])
        return frames

    @contextmanager
    def borrowed(self) -> Iterator[Snapshot]:
        """Use an env in the middle of its own episode: yields its snapshot, and restores that on exit."""
        present = snapshot(self.env)
        self._has_reset = True
        try:
            yield present
        finally:
            with off_screen(self.env):
                load_snapshot(self.env, present)

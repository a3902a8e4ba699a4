"""A batch of situations with the means to show them to a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space

from wamprobe_gym.core.actions import ActionSpace, is_noop, resting_actions
from wamprobe_gym.core.arrays import Array, Nest, Rows
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import SnapshotError, WamprobeError
from wamprobe_gym.core.native_actions import flat_actions
from wamprobe_gym.core.simulator import Camera, Futures, Simulator, View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.core.tensors import Native, rows_of
from wamprobe_gym.storage.cache import Cache, cache_key


class StoredFrames(Protocol):
    """Frames that were stored with a log."""

    @property
    def view(self) -> View: ...

    def read(self, name: str, ids: Array) -> Array | None:
        """`"frames"`, `"goal_image"` or `"future_frames"` of the given contexts; None if they weren't stored."""
        ...


class FrameCache(NamedTuple):
    cache: Cache
    env_key: str  # all that decides how the env draws


class Memory(NamedTuple):
    """What a model has made of B situations, as it keeps that: encodings, or beliefs."""

    present: Native
    goal: Native
    elapsed: Array  # [B] the step at which it was made


@dataclass(frozen=True, eq=False)
class Situations:
    """True situations. Frames come from storage or the simulator, and only when asked for."""

    starts: StateBatch
    ids: Array
    task: TaskSpec
    action_space: ActionSpace
    simulator: Simulator | None = None
    stored_frames: StoredFrames | None = None
    is_random: bool = False
    memory: Memory | None = None  # of the one model that steers through them
    frame_cache: FrameCache | None = None
    env_action_space: Space[Any] | None = None  # where there is no simulator to ask
    _drawn: dict[tuple[View, int], dict[bytes, Array]] = field(default_factory=dict, init=False)
    _recent: dict[bytes, Futures] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows) -> Situations:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return replace(self, starts=self.starts[rows], ids=self.ids[rows], memory=rows_of(self.memory, rows))

    def context(self, history: int | None = None, skip: int = 1) -> Context:
        padding = resting_actions(self.task, self.action_space, self.starts.states[:, 0])
        return self.starts.context(self.task, self.ids, padding, history or self.task.history, skip)

    @property
    def resting_actions(self) -> Array:
        return resting_actions(self.task, self.action_space, self.starts.state)

    @property
    def own_action_space(self) -> Space[Any]:
        own = self.env_action_space if self.simulator is None else self.simulator.env_action_space
        return self.action_space if own is None else own

    def flat_actions(self, actions: Any, axes: str) -> Array:
        """Checked, and flat though they came in the env's own form."""
        return flat_actions(actions, self.own_action_space, self.action_space, axes)

    def is_noop(self, actions: Array) -> Array:
        return is_noop(actions, self.task, self.action_space, self.starts.state)

    def require_simulator(self, purpose: str) -> Simulator:
        if self.simulator is None:
            raise WamprobeError(f"{purpose} needs the simulator, which isn't available")
        return self.simulator

    @cached_property
    def camera(self) -> Camera | None:
        return None if self.simulator is None else self.simulator.camera(self.starts[:1])

    @property
    def can_draw(self) -> bool:
        """Whether states that never came about can be pictured too."""
        return self.simulator is not None and self.camera is None

    def _stored(self, name: str, view: View) -> Array | None:
        if self.stored_frames is not None and self.stored_frames.view == view:
            return self.stored_frames.read(name, self.ids)
        if self.simulator is None:
            stored = "no frames" if self.stored_frames is None else f"only {self.stored_frames.view}"
            raise WamprobeError(
                f"drawing {view} needs the simulator, which isn't available, and the log holds {stored}: record it "
                "with that image size and those cameras"
            )
        return None

    def kept(self, what: str, view: View, question: Array, make: Callable[[], Array]) -> Array:
        """True frames, with a row for each context as `question` has, which no later model or run has to draw."""
        if self.frame_cache is None:
            return make()
        (cache, env_key), starts = self.frame_cache, self.starts
        rows = zip(self.ids.tolist(), starts.states, starts.goal, question, strict=True)
        keys = [cache_key("frames", env_key, what, view.size, view.cameras, list(row)) for row in rows]
        if len(found := [own for own in map(cache.get, keys) if own is not None]) == len(keys):
            return np.stack(found)
        for key, own in zip(keys, frames := make(), strict=True):
            cache.put(key, own)
        return frames

    def draw(self, states: Array, view: View) -> Array:
        """Frames of `states[B, ..., D]`. Branches and baselines share many states, and each is drawn once."""
        simulator = self.require_simulator(f"drawing {view}")
        if self.camera is not None:
            raise WamprobeError(
                "predicted states can't be pictured on this env, whose frames are taken as it runs: that needs a "
                "draw_states(states, size, cameras) method, and no wrapper that changes pixels"
            )
        frames = np.empty((len(states), states[0, ..., 0].size, *view.shape), dtype=np.uint8)
        for row, own in enumerate(states.reshape(*frames.shape[:2], -1)):
            drawn, keys = self._drawn.setdefault((view, row), {}), [state.tobytes() for state in own]
            if new := {key: state for key, state in zip(keys, own, strict=True) if key not in drawn}:
                fresh = simulator.draw(self.starts[row : row + 1], np.array([list(new.values())]), view)[0]
                drawn |= zip(new, fresh, strict=True)
            np.stack([drawn[key] for key in keys], out=frames[row])
        return frames.reshape(*states.shape[:-1], *view.shape)

    def observations_of(self, states: Array) -> Nest:
        """What the env would show of `states[B, ..., D]`, which need not have come about; None if it can't tell."""
        seen = self.starts.observations
        if isinstance(seen, np.ndarray) and np.array_equal(seen, self.starts.states):
            return states.astype(seen.dtype)
        return None if self.simulator is None else self.simulator.observe(self.starts, states)

    def _pictured(self, view: View, window: Array) -> Array:
        if self.camera is None:
            return self.draw(self.starts.states[:, window], view)
        return self.camera.past(self.starts, window, view)

    def _past(self, view: View, window: Array) -> Array:
        return self.kept("past", view, np.tile(window, (len(self), 1)), partial(self._pictured, view, window))

    def present_frames(self, view: View) -> Array:
        return self._past(view, np.array([self.starts.states.shape[1] - 1]))[:, 0]

    def history_frames(self, view: View, window: Array) -> Array:
        stored = self._stored("frames", view)
        return self._past(view, window) if stored is None else stored[:, window]

    def goal_image_if_any(self, view: View) -> Array | None:
        if (stored := self._stored("goal_image", view)) is not None or self.simulator is None:
            return stored
        if self.starts.target is not None:
            return replace(self, starts=self.starts.at_target(), frame_cache=None).present_frames(view)
        if self.camera is not None:
            return self.camera.goal(self.starts, view)
        solved = self.task.solved
        return None if solved is None else self.draw(np.asarray(solved(self.starts.state, self.starts.goal)), view)

    def goal_image(self, view: View) -> Array:
        return self.kept("goal", view, self.starts.goal, partial(self._goal_image, view))

    def _goal_image(self, view: View) -> Array:
        if (image := self.goal_image_if_any(view)) is None:
            cause = "its TaskSpec has no `solved` function" if self.can_draw else "none was stored or can be drawn"
            raise WamprobeError(
                f"this task has no goal image: {cause}. The suite 'goals' has them for any env, and register_family "
                "takes your own"
            )
        return image

    def frames_of(self, view: View, actions: Array, states: Array, steps: Array, seeds: Array | None = None) -> Array:
        """Frames at `steps` of `states[B, K, H, D]`, to which `actions` led under the noise of `seeds[B]`."""
        if self.camera is None:
            return self.draw(states[:, :, steps], view)
        frames = np.empty((*actions.shape[:2], len(steps), *view.shape), dtype=np.uint8)
        for at in np.ndindex(actions.shape[:2]):
            row, noise = at[0], int(seeds[at[0]]) if seeds is not None and self.is_random else None
            filmed, key = self._drawn.setdefault((view, row), {}), actions[at].tobytes() + f"{steps}{noise}".encode()
            if key not in filmed:
                filmed[key], seen = self.camera.film(self.starts[row : row + 1], actions[at], steps, view, noise)
                if not np.array_equal(seen, states[at][steps]):
                    raise SnapshotError(
                        "a branch went another way when it was filmed: rendering changes this env, or it is not the "
                        "env that was recorded"
                    )
            frames[at] = filmed[key]
        return frames

    def future_frames(self, view: View, actions: Array, states: Array, steps: Array) -> Array:
        """`frames_of` the logged branches, which may have been stored."""
        stored = self._stored("future_frames", view)
        if stored is not None:
            return stored[:, :, steps]
        make = partial(self.frames_of, view, actions, states, steps)
        return self.kept(f"futures at {steps.tolist()}", view, states, make)

    def simulate(self, actions: Array, seeds: Array) -> Futures:
        """What an oracle does. It never has the episode's own noise, and several baselines share one rollout."""
        key = f"{actions.shape}".encode() + actions.tobytes() + (seeds.tobytes() if self.is_random else b"")
        if key not in self._recent:
            futures = self.require_simulator("simulating").rollout(self.starts, actions, noise=seeds)
            self._recent[key] = futures._replace(actions=actions)
        return self._recent[key]

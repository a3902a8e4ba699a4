"""The one batched interface through which suites, forks, oracles and closed loop reach any environment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space

from wamprobe_gym.core.actions import ActionSpace
from wamprobe_gym.core.arrays import Array, Nest
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge


@dataclass(frozen=True)
class View:
    """How frames are drawn: each camera at `size` (height, width), side by side."""

    size: tuple[int, int] = (64, 64)
    cameras: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.size[0]}x{self.size[1]} frames" + (f" from {' and '.join(self.cameras)}" if self.cameras else "")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[0], self.size[1] * max(len(self.cameras), 1), 3


class Futures(NamedTuple):
    """Simulated branches. After termination a branch holds its last state, with reward 0."""

    states: Array  # [B, K, H, D]
    rewards: Array  # [B, K, H]
    terminated: Array  # [B, K, H], true from the terminating step on
    observations: Nest = None  # [B, K, H, ...], on request
    actions: Array | None = None  # [B, K, H, A] that led there, with any illegal one replaced

    def returns(self, task: TaskSpec, goal: Array) -> Array:
        if task.score is None:
            return np.asarray(self.rewards.sum(axis=-1))
        return judge(task.score, self.states[..., -1, :], goal).astype(np.float64)


class Transition(NamedTuple):
    starts: StateBatch
    rewards: Array  # [B]
    terminated: Array
    truncated: Array
    success: Array  # 1 or 0; NaN where the task doesn't say


class Camera(Protocol):
    """Takes frames of what really happens, for an env that can't draw given states."""

    def past(self, starts: StateBatch, window: Array, view: View) -> Array:
        """`[B, len(window), height, width, 3]` at those positions in the history."""
        ...

    def film(
        self, start: StateBatch, actions: Array, steps: Array, view: View, noise: int | None
    ) -> tuple[Array, Array]:
        """The frames and the states after `steps` of the branch `actions[H, A]` from one start."""
        ...

    def goal(self, starts: StateBatch, view: View) -> Array | None:
        """The env's own pictures of its goals, if it has any."""
        ...


class Simulator(Protocol):
    task: TaskSpec
    action_space: ActionSpace  # flat
    env_action_space: Space[Any]
    time_limit: int | None
    vectorised: bool
    """True where all rows advance together as arrays, and the state and goal decide the future."""

    @property
    def any_step_counts(self) -> bool:
        """Whether an episode is a success if it ever was one, and not only if it ends as one."""
        ...

    @property
    def replays(self) -> bool:
        """Whether going back costs as many steps as the episode has had, so that episodes are best played in turn."""
        ...

    def dealt(self, seeds: Array, episodes: Array, study_seed: int) -> Array:
        """The seeds to reset these episodes with. Where an env has a list of starts, they go through it."""
        ...

    def reset(self, seeds: Array, history: int, options: Mapping[str, Any] | None = None) -> StateBatch:
        """Row i is what `env.reset(seed=seeds[i], options={name: values[i]})` gives."""
        ...

    def advance(self, starts: StateBatch, actions: Array) -> Transition:
        """One real step `actions[B, A]` from each start, time limit included."""
        ...

    def rollout(
        self, starts: StateBatch, actions: Array, *, noise: Array | None = None, observe: bool = False
    ) -> Futures:
        """Fork `actions[B, K, H, A]` from each start, ignoring the time limit.

        `noise[B]` reseeds the env's generator, alike for a row's branches; None keeps the snapshot's.
        """
        ...

    def observe(self, starts: StateBatch, states: Array) -> Nest:
        """The observations of `states[B, ..., D]` in the scene of each start; None where only a step gives them."""
        ...

    def camera(self, start: StateBatch) -> Camera | None:
        """Where frames come from; None if `draw` gives the pixels that the env's wrappers would."""
        ...

    def draw(self, starts: StateBatch, states: Array, view: View) -> Array:
        """Frames `[B, ..., height, width, 3]` of `states[B, ..., D]` in the scene of each start."""
        ...


@dataclass(frozen=True, eq=False)
class ForkPoints:
    """Contexts with their candidate actions, before the futures are simulated."""

    starts: StateBatch
    actions: Array  # [B, K, H, A]
    phases: Array  # [B] strings
    episodes: Array  # [B] integers; contexts that share one are resampled together

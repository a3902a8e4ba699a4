"""A batch of situations with the means to show them to a model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from wamprobe_gym.core.actions import ActionSpace, neutral_action
from wamprobe_gym.core.arrays import Array, Rows
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.simulator import Futures, Simulator, View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec


class StoredFrames(Protocol):
    """Frames that were stored with a log."""

    @property
    def view(self) -> View: ...

    def read(self, name: str, ids: Array) -> Array:
        """`"frames"`, `"goal_image"` or `"future_frames"` of the given contexts."""
        ...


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
    _drawn: dict[tuple[View, int], dict[bytes, Array]] = field(default_factory=dict, init=False)
    _recent: dict[bytes, Futures] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows) -> Situations:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return replace(self, starts=self.starts[rows], ids=self.ids[rows])

    def context(self, history: int | None = None, skip: int = 1) -> Context:
        padding = neutral_action(self.action_space, self.task.noop)
        return self.starts.context(self.task, self.ids, padding, history or self.task.history, skip)

    def require_simulator(self, purpose: str) -> Simulator:
        if self.simulator is None:
            raise WamprobeError(f"{purpose} needs the simulator, which isn't available")
        return self.simulator

    def require_frames_as_seen(self) -> None:
        if self.simulator is not None:
            self.simulator.require_frames_as_seen(self.starts[:1])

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

    def draw(self, states: Array, view: View) -> Array:
        """Frames of `states[B, ..., D]`. Branches and baselines share many states, and each is drawn once."""
        simulator = self.require_simulator(f"drawing {view}")
        frames = np.empty((len(states), states[0, ..., 0].size, *view.shape), dtype=np.uint8)
        for row, own in enumerate(states.reshape(*frames.shape[:2], -1)):
            drawn, keys = self._drawn.setdefault((view, row), {}), [state.tobytes() for state in own]
            if new := {key: state for key, state in zip(keys, own, strict=True) if key not in drawn}:
                fresh = simulator.draw(self.starts[row : row + 1], np.array([list(new.values())]), view)[0]
                drawn |= zip(new, fresh, strict=True)
            np.stack([drawn[key] for key in keys], out=frames[row])
        return frames.reshape(*states.shape[:-1], *view.shape)

    def history_frames(self, view: View, window: Array) -> Array:
        stored = self._stored("frames", view)
        return self.draw(self.starts.states[:, window], view) if stored is None else stored[:, window]

    def goal_image(self, view: View) -> Array:
        if (stored := self._stored("goal_image", view)) is not None:
            return stored
        if self.task.solved is None:
            raise WamprobeError("this task has no goal image: its TaskSpec has no `solved` function")
        return self.draw(np.asarray(self.task.solved(self.starts.state, self.starts.goal)), view)

    def future_frames(self, view: View, states: Array, steps: Array) -> Array:
        """Frames of the logged `states[N, K, H, D]` at `steps`."""
        stored = self._stored("future_frames", view)
        return self.draw(states[:, :, steps], view) if stored is None else stored[:, :, steps]

    def simulate(self, actions: Array, seeds: Array) -> Futures:
        """What an oracle does. It never has the episode's own noise, and several baselines share one rollout."""
        key = f"{actions.shape}".encode() + actions.tobytes() + (seeds.tobytes() if self.is_random else b"")
        if key not in self._recent:
            self._recent[key] = self.require_simulator("simulating").rollout(self.starts, actions, noise=seeds)
        return self._recent[key]

"""What both wrappers need: the recent past of the running episode."""

from collections import deque
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.actions import resting_actions
from wamprobe_gym.core.arrays import Array, map_nest, stack_nests
from wamprobe_gym.core.errors import WamprobeError, require_count
from wamprobe_gym.core.legal_moves import MaskReader
from wamprobe_gym.core.limits import MAX_HISTORY
from wamprobe_gym.core.native_actions import flat_actions, flat_space
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.core.tensors import is_tensor
from wamprobe_gym.simulation.description import StateReader
from wamprobe_gym.simulation.driver import as_arrays
from wamprobe_gym.simulation.rescaling import normalisers
from wamprobe_gym.simulation.stepping import object_array
from wamprobe_gym.snapshots.journal import Journal, journal_of
from wamprobe_gym.snapshots.layers import Env, layers_of
from wamprobe_gym.snapshots.snapshot import Snapshot, snapshot_bytes
from wamprobe_gym.snapshots.stack import snapshot


class HistoryWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Passes `reset` and `step` through unchanged, and remembers the last few steps."""

    def __init__(self, env: Env, task: TaskSpec | None, history: int, *, whole_episode: bool = False) -> None:
        stack = layers_of(env)
        super().__init__(env)
        self._space, self._given_task = flat_space(env.action_space), task
        self._read_task()
        self._journal = Journal(env) if journal_of(env) is None else None
        self._masks = MaskReader(env)
        self._mask: Array | None = None
        self._instruction: str | None = None
        self._autoresets = any(isinstance(layer, gym.wrappers.Autoreset) for layer in stack)
        self._history = max(
            history if whole_episode else require_count("history", history, MAX_HISTORY), self._task.history
        )
        # Each entry is a state, its observation, and the action that led to it.
        self._past: deque[Any] = deque(maxlen=None if whole_episode else self._history)
        # Snapshots of the same steps, where a model may want frames of them that only rendering can give.
        self._earlier: deque[Snapshot] = deque(maxlen=self._past.maxlen)
        self._keeps_snapshots = False
        self._elapsed = 0
        self._terminated = self._truncated = False
        # What they are given doesn't change the episode, so a snapshot fits any wrapper of the same class.
        self._snapshot_settings: dict[str, Any] = {}

    def _read_task(self) -> None:
        self._reader = StateReader(self.env, self._given_task, statistics_move=True)
        self._task = self._reader.task

    @property
    def _stepped(self) -> Env:
        return self.env if self._journal is None else self._journal

    @property
    def _forked(self) -> Env:
        """The part of the stack in which other actions are tried."""
        return self._stepped

    def _flat(self, actions: Any, axes: str) -> Array:
        return flat_actions(actions, self.action_space, self._space, axes)

    def _note(self, observation: Any, info: dict[str, Any], action: Array | None) -> None:
        state = self._reader.state(observation)
        self._mask = self._masks.read(observation, info)
        self._instruction = self._reader.instruction(observation, info) or (
            None if action is None else self._instruction
        )
        action = resting_actions(self._task, self._space, state[None])[0].copy() if action is None else action
        plain = map_nest(lambda leaf: as_arrays(leaf) if is_tensor(leaf) else deepcopy(leaf), observation)
        self._past.append((state, plain, action))
        if self._keeps_snapshots:
            self._earlier.append(snapshot(self._forked))

    def _begin_episode(self, observation: Any, info: dict[str, Any]) -> None:
        if normalisers(self.env):
            self._read_task()  # its statistics may have been loaded or frozen since
        self._past.clear()
        self._earlier.clear()
        self._note(observation, info, None)
        self._elapsed = 0
        self._terminated = self._truncated = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self._stepped.reset(seed=seed, options=options)
        self._begin_episode(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        checked = self._flat(action, "").copy()
        outcome = self._stepped.step(action)
        if self._autoresets and (self._terminated or self._truncated):
            self._begin_episode(outcome[0], outcome[4])
        else:
            self._note(outcome[0], outcome[4], checked)
            self._elapsed += 1
            self._terminated, self._truncated = bool(outcome[2]), bool(outcome[3])
        return outcome

    def observe(self) -> Any:
        return self._past[-1][1]

    def snapshot_state(self) -> dict[str, Any]:
        state = {"past": list(self._past), "elapsed": self._elapsed, "ended": [self._terminated, self._truncated]}
        state["told"] = [self._mask, self._instruction]
        return state | (
            {"earlier": [[each.layers, snapshot_bytes(each)] for each in self._earlier]} if self._earlier else {}
        )

    def restore_state(self, state: dict[str, Any]) -> None:
        self._past = deque(state["past"], self._past.maxlen)
        self._earlier = deque(
            (Snapshot(*each) for each in state.get("earlier", ()) if self._keeps_snapshots), self._past.maxlen
        )
        self._elapsed = state["elapsed"]
        self._terminated, self._truncated = state["ended"]
        self._mask, self._instruction = state.get("told", (None, None))

    def _require_running(self, action: str) -> None:
        if not self._past:
            raise WamprobeError(f"reset the env before you {action}")
        if self._terminated:
            raise WamprobeError(f"the episode has terminated: reset the env before you {action}")
        if not np.array_equal(self._reader.state(self.observe()), self._past[-1][0]):
            raise WamprobeError(
                f"the env was stepped or restored beneath {type(self).__name__}, whose history is now wrong: "
                "call step and restore on the outermost wrapper"
            )

    def _starts(self, present: Snapshot | None, entries: int = 0) -> StateBatch:
        """With at least that many entries of history."""
        entries = max(entries, self._history)
        missing = entries - len(self._past)
        padding = [self._past[0]] * missing
        earlier = [*self._earlier][:1] * missing + [*self._earlier][-entries:-1]
        states, observations, actions = zip(*padding, *[*self._past][-entries:], strict=True)
        return StateBatch(
            np.stack(states)[None],
            map_nest(lambda history: history[None], stack_nests(observations)),
            np.stack(actions)[None, 1:],
            self._reader.goal(self.observe())[None],
            np.array([self._elapsed]),
            None if present is None else object_array([present]),
            object_array(earlier)[None] if present is not None and len(self._earlier) == len(self._past) else None,
            mask=None if self._mask is None else self._mask[None],
            instruction=None if self._instruction is None else np.array([self._instruction]),
        )

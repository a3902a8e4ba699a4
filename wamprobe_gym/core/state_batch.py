"""Batches of true situations, from which episodes go on and branches fork."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wamprobe_gym.core.actions import ActionSpace
from wamprobe_gym.core.arrays import Array, Nest, Rows, concatenate_nests, map_nest
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.legal_moves import made_legal
from wamprobe_gym.core.task import TaskSpec, conceal


@dataclass(frozen=True, eq=False)
class StateBatch:
    """The whole truth about B situations. Models get only the `Context` made from it."""

    states: Array  # [B, T, D], oldest first, hidden fields included
    observations: Nest  # [B, T, ...]
    actions: Array  # [B, T - 1, A]
    goal: Array  # [B, G]
    elapsed: Array  # [B]
    snapshots: Array | None  # [B] Snapshot objects; None where the state and goal decide the future
    earlier: Array | None = None  # [B, T - 1] the snapshots before those, where frames must be rendered from them
    target: Nest = None
    """Where the goal is a later situation: its "observation" and "snapshot", and the env's own goal, "scene"."""
    mask: Array | None = None  # [B, options] the legal moves, where the env says
    instruction: Array | None = None  # [B], where each episode has its own

    @classmethod
    def begin(
        cls,
        state: Array,
        observation: Nest,
        goal: Array,
        snapshots: Array | None,
        *,
        history: int,
        padding: Array,
    ) -> StateBatch:
        """Situations with no past: the history repeats the present, and its actions are `padding[B, A]`."""

        def repeated(present: Array) -> Array:
            return np.repeat(present[:, None], history, axis=1)

        actions = _padded(padding, history - 1)
        elapsed = np.zeros(len(state), dtype=np.int64)
        return cls(repeated(state), map_nest(repeated, observation), actions, goal, elapsed, snapshots)

    @classmethod
    def concatenate(cls, parts: Sequence[StateBatch]) -> StateBatch:
        fields = [dict(vars(part)) for part in parts]
        # An env may give these at some steps only.
        for name, blank in (("mask", True), ("instruction", "")):
            if (given := next((own[name] for own in fields if own[name] is not None), None)) is not None:
                for own in (own for own in fields if own[name] is None):
                    own[name] = np.full((len(own["states"]), *given.shape[1:]), blank)
        return cls(**concatenate_nests(fields))

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: Rows) -> StateBatch:
        return StateBatch(**map_nest(lambda array: array[rows], vars(self)))

    @property
    def state(self) -> Array:
        return self.states[:, -1]

    @property
    def scene_goal(self) -> Array:
        """The goal that the env itself shows and rewards."""
        return self.goal if self.target is None else np.asarray(self.target["scene"])

    def aiming_at(self, later: StateBatch) -> StateBatch:
        observation = map_nest(lambda history: history[:, -1], later.observations)
        target = {"observation": observation, "snapshot": later.snapshots, "scene": self.scene_goal}
        return replace(self, goal=later.state, target=target)

    def at_target(self) -> StateBatch:
        observations = map_nest(lambda array: array[:, None], self.target["observation"])
        snapshots = self.target["snapshot"]
        return StateBatch(
            self.goal[:, None], observations, self.actions[:, :0], self.scene_goal, self.elapsed, snapshots
        )

    def after(self, action: Array, state: Array, observation: Nest, snapshots: Array | None) -> StateBatch:
        """These situations one step later."""

        def pushed(history: Array, newest: Array) -> Array:
            return np.concatenate([history, newest[:, None]], axis=1)[:, 1:]

        return replace(
            self,
            states=pushed(self.states, state),
            observations=map_nest(pushed, self.observations, observation),
            actions=pushed(self.actions, action),
            elapsed=self.elapsed + 1,
            snapshots=snapshots,
            earlier=map_nest(pushed, self.earlier, self.snapshots),
        )

    def recent(self, history: int) -> StateBatch:
        """With only that many of the newest states."""
        first = self.states.shape[1] - history
        pasts = {name: getattr(self, name) for name in ("states", "observations", "actions", "earlier")}
        return replace(self, **map_nest(lambda past: past[:, first:], pasts))

    def with_rows(self, rows: Array, others: StateBatch) -> StateBatch:
        """A copy in which `rows` are replaced by `others`."""
        source = np.arange(len(self))
        source[rows] = len(self) + np.arange(len(others))
        return StateBatch.concatenate([self, others])[source]

    def window(self, entries: int, skip: int = 1) -> Array:
        """The history positions of the newest `entries`, `skip` steps apart; padding clamps to 0."""
        held, span = self.states.shape[1], history_span(entries, skip)
        if span > held and (self.elapsed >= held).any():
            raise WamprobeError(
                f"{span} steps of history are needed, but the log holds {held}: record with history={span}"
            )
        return np.maximum(np.arange(held - span, held, skip), 0)

    def instructions(self, task: TaskSpec) -> Array:
        return (
            np.full(len(self), task.instruction) if task.instruction or self.instruction is None else self.instruction
        )

    def legal(self, actions: Array, space: ActionSpace) -> Array:
        """`actions[B, ..., A]` for the next step, with any illegal one replaced."""
        return actions if self.mask is None else made_legal(actions, space, self.mask, self.elapsed)

    def context(self, task: TaskSpec, ids: Array, padding: Array, entries: int, skip: int = 1) -> Context:
        window = self.window(entries, skip)
        steps = history_span(entries, skip) - 1
        actions = np.concatenate([_padded(padding, max(steps - self.actions.shape[1], 0)), self.actions], axis=1)
        return Context(
            ids=ids,
            states=conceal(task, self.states[:, window]),
            observations=map_nest(lambda history: history[:, window], self.observations),
            actions=actions[:, actions.shape[1] - steps :],
            elapsed=self.elapsed,
            goal=self.goal,
            instruction=self.instructions(task),
            action_mask=self.mask,
        )


def _padded(padding: Array, steps: int) -> Array:
    return np.broadcast_to(padding[:, None], (len(padding), steps, *padding.shape[1:]))


def history_span(entries: int, skip: int) -> int:
    """How many consecutive states cover `entries` that are `skip` steps apart."""
    return (entries - 1) * skip + 1

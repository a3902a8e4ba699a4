"""The simulator for any environment: restore, step, and do it again."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from gymnasium.error import ResetNeeded

from wamprobe_gym.core.actions import resting_actions
from wamprobe_gym.core.arrays import Array, stack_nests
from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.core.legal_moves import made_legal, stacked_masks
from wamprobe_gym.core.simulator import Futures, Transition, View
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import TaskSpec, judge
from wamprobe_gym.simulation.branches import Brancher
from wamprobe_gym.simulation.cameras import EnvCamera, needs_past_snapshots
from wamprobe_gym.simulation.driver import USUAL, Conventions, Outcome
from wamprobe_gym.simulation.stepper import Stepper
from wamprobe_gym.snapshots.generators import (
    global_state,
    globals_moved,
    seed_globals,
    set_global_state,
)
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.snapshots.snapshot import Snapshot
from wamprobe_gym.snapshots.traces import unwatched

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


class SteppingSimulator(Stepper):
    """Drives one env through many situations by their snapshots. It leaves the env wherever it stopped."""

    vectorised = False

    def __init__(self, env: Env, task: TaskSpec | None = None, conventions: Conventions = USUAL) -> None:
        super().__init__(env, task, conventions)
        self.env_action_space, self._brancher = env.action_space, Brancher(self)
        # The env's own word on success stands, unless the user brought a test.
        self._own_test = self.task.success if task is None and self.family.libraries else None
        self._camera, self._keeps_past = EnvCamera(self), needs_past_snapshots(env)

    @property
    def any_step_counts(self) -> bool:
        return self.driver.any_step_counts and self.task.success is self._own_test

    def dealt(self, seeds: Array, episodes: Array, study_seed: int) -> Array:
        deal = getattr(self.env.unwrapped, "_dealt", None)
        return seeds if deal is None else np.asarray(deal(seeds, episodes, study_seed))

    def reset(self, seeds: Array, history: int, options: Mapping[str, Any] | None = None) -> StateBatch:
        self._has_reset = True
        return self._begun(seeds, history, options)

    @_simulating
    def _begun(self, seeds: Array, history: int, options: Mapping[str, Any] | None) -> StateBatch:
        rows = []
        for row, seed in enumerate(map(int, seeds)):
            own = None if options is None else {name: values[row] for name, values in options.items()}
            if self.seeds_globals:
                seed_globals(seed)
            observation, info = self.beginnings.reset(seed, own)
            rows.append((self.driver.seen(observation, info), self.reader.goal(observation), self.snapshot()))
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

    def stepped_on(self, starts: StateBatch, row: int, action: Array) -> tuple[Outcome, Array]:
        """One real step from where the env is, which is that row of `starts`; with the goal after it."""
        outcome = self.step(action, None if starts.mask is None else starts.mask[row], starts, judged=True)
        return outcome, self._goal_now(outcome, starts, row)

    @_simulating
    def advance(self, starts: StateBatch, actions: Array) -> Transition:
        rows = []
        for row, action in enumerate(actions):
            self.go_to(starts, row)
            rows.append((*self.stepped_on(starts, row, action), self.snapshot()))
        return self.transition(starts, actions, rows)

    def transition(self, starts: StateBatch, actions: Array, rows: Sequence[tuple[Outcome, Array, Any]]) -> Transition:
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
        self._has_reset, self.left_at = True, None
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

    @_simulating
    def rollout(
        self, starts: StateBatch, actions: Array, *, noise: Array | None = None, observe: bool = False
    ) -> Futures:
        return self._brancher.rollout(starts, actions, noise, observe=observe)

    @_simulating
    def watch(
        self, start: StateBatch, actions: Array, steps: Array, noise: int | None, look: Callable[[Any, Array], T]
    ) -> list[T]:
        """`look(observation, state)` after each of `steps` of one branch, while the env is there."""
        branch = enumerate(self._brancher.followed(start, np.array(actions[: steps.max() + 1]), noise))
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
            present, self._is_borrowed = self.snapshot(), True
        except (SnapshotError, ResetNeeded):
            if self.journal.has_begun:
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


def spread_over(
    simulator: Any, function: Callable[[Any], T], items: Sequence[Any], seconds: float = math.inf
) -> Iterator[T]:
    """`map` of work on a simulator and on no model of the user's, on every core if the simulator steps an env."""
    if isinstance(simulator, SteppingSimulator):
        return simulator.copier.spread(function, items, seconds)
    return map(function, items)

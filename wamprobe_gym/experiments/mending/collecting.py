"""Playing fresh episodes under a controller, and keeping every step of them."""

import math
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium.spaces import Box

from wamprobe_gym.control.controller import Controller, decision_ids
from wamprobe_gym.control.episodes import EpisodeLoop, EpisodePlan, Step
from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, concatenate_nests, leaves
from wamprobe_gym.core.errors import require_count
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.seeding import require_seed
from wamprobe_gym.core.simulator import Simulator, View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.tensors import rows_of
from wamprobe_gym.experiments.episodes import Entrant, Episodes
from wamprobe_gym.experiments.mending.misses import Miss, misses, wrongness
from wamprobe_gym.experiments.mending.other_starts import OtherStarts
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.inputs import inputs_of_futures, inputs_of_present
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.records.experience import ExperienceLayout
from wamprobe_gym.results.experience import SEEN, Columns, Experience, columns_of, filled, stacked_columns
from wamprobe_gym.results.minari_export import NO_SEED, Source

MAX_BUDGET = 100_000_000
_PLANS_PER_STEP, _KEPT_PLANS = 0.25, 0.25  # a step of an episode teaches more than one of a plan, for what it costs
_BYTES_AT_ONCE = 256 * 2**20


def _seen(now: Situations, view: View | None) -> Columns:
    return inputs_of_present(now, SEEN if view else SEEN[:2], view or View())


def _steps(before: Columns, after: Columns, **others: Array) -> Columns:
    return before | {f"next_{name}": each for name, each in after.items()} | others


class _Plan(NamedTuple):
    steps: Columns  # whose first follows a step of the episode
    misses: dict[str, Miss]


class _Recorder:
    """For one batch of episodes. A step's `previous` is its predecessor's place in `steps`."""

    def __init__(
        self, controller: Controller, plan: EpisodePlan, view: View | None, indices: Array, budget: int
    ) -> None:
        self._controller, self._plan, self._view, self._indices, self._budget = controller, plan, view, indices, budget

    def play(self, simulator: Simulator, starts: StateBatch, seeds: Array) -> tuple[Columns, int]:
        """With the steps that it simulated."""
        self._steps, self._plans, self._spent = list[Columns](), list[_Plan](), 0
        self._last, self._count = np.full(len(seeds), -1), 0
        self._seeds = seeds if self._plan.suite is None else np.full(len(seeds), NO_SEED)
        loop = self._plan.loop(simulator, self._controller, starts, seeds)
        seen = _seen(loop.situations, self._view)
        rows = loop.rows
        while len(loop.rows) and self._affords(len(loop.rows)):
            # In the space's own precision, so that the stored actions lead to the same steps in a plain env.
            made, space = loop.decide(), simulator.env_action_space
            rounded = made.candidates.astype(space.dtype if isinstance(space, Box) else made.candidates.dtype)
            for step in loop.execute(
                made._replace(candidates=rounded.astype(made.candidates.dtype)), simulator.advance
            ):
                later = _seen(replace(step.situations, starts=step.transition.starts), self._view)
                self._add(step, rows_of(seen, np.searchsorted(rows, step.rows)), later)
                seen, rows = later, step.rows
                if not self._affords(len(rows)):
                    return self._finished(), self._spent
            if len(loop.rows):
                self._try_plans(loop, rows_of(seen, np.searchsorted(rows, loop.rows)))
        return self._finished(), self._spent

    def _affords(self, steps: int) -> bool:
        return self._spent + steps <= self._budget

    def _labels(self, rows: Array, step: int, goals: Array, *, is_plan: bool) -> dict[str, Array]:
        where = {"episode": self._indices[rows], "step": np.full(len(rows), step), "seed": self._seeds[rows]}
        return {"goals": goals, **where, "is_plan": np.full(len(rows), is_plan), "previous": self._last[rows]}

    def _add(self, step: Step, before: Columns, after: Columns) -> None:
        rows, moved = step.rows, step.transition
        ends = {"terminated": moved.terminated, "truncated": moved.truncated}
        labels = self._labels(rows, step.number - 1, step.before.goal, is_plan=False)
        self._steps.append(_steps(before, after, actions=step.actions, rewards=moved.rewards, **ends, **labels))
        self._last[rows] = self._count + np.arange(len(rows))
        self._count, self._spent = self._count + len(rows), self._spent + len(rows)

    def _try_plans(self, loop: EpisodeLoop, seen: Columns) -> None:
        """Simulate what is left of some chosen plans, under each episode's own noise."""
        controller, skip = self._controller, self._controller.model.capabilities.frame_skip
        left = min(cast(Array, loop.leftover).shape[1], self._plan.steps - loop.taken) // skip * skip
        if not (left and controller.plans and self._plan.forks):
            return
        ids = decision_ids(loop.seeds[loop.rows], loop.taken)
        draws = seeding.uniform(seeding.derive(seeding.text_keys(ids), "tried plans"))
        chosen = np.flatnonzero(draws < _PLANS_PER_STEP * controller.prefix / left)
        if not len(chosen) or not self._affords(len(chosen) * left):
            return
        now, actions = replace(loop.situations, ids=ids)[chosen], cast(Array, loop.leftover)[chosen, None, :left]
        futures = now.require_simulator("collecting").rollout(now.starts, actions, observe=True)
        actions, self._spent = actions if futures.actions is None else futures.actions, self._spent + len(chosen) * left
        found = misses(controller, now, actions, futures)
        ahead = inputs_of_futures(now, tuple(seen), self._view or View(), actions, futures, np.arange(left))
        labels = self._labels(loop.rows[chosen], loop.taken, now.starts.goal, is_plan=True)
        for row, place in enumerate(chosen if found else ()):
            steps = min(int((~futures.terminated[row, 0]).sum()) + 1, left)
            at: Any = (row, 0, slice(steps))
            after = rows_of(ahead, at)
            before = concatenate_nests([rows_of(seen, slice(place, place + 1)), rows_of(after, slice(-1))])
            own = rows_of(labels, np.full(steps, row))
            own["step"] = own["step"] + np.arange(steps)
            outcomes = {"actions": actions[at], "rewards": futures.rewards[at], "terminated": futures.terminated[at]}
            path = _steps(before, after, **outcomes, truncated=np.zeros(steps, dtype=bool), **own)
            self._plans.append(_Plan(path, rows_of(found, slice(row, row + 1))))

    def _worst_plans(self) -> list[Columns]:
        if not self._plans:
            return []
        parts = concatenate_nests([each.misses for each in self._plans])
        order = np.argsort(-wrongness({name: Miss(*both) for name, both in parts.items()}), kind="stable")
        return [self._plans[place].steps for place in np.sort(order[: math.ceil(_KEPT_PLANS * len(order))])]

    def _finished(self) -> Columns:
        """Episode by episode, and then the plans. Each ends as terminated or as truncated."""
        count, plans = self._count, self._worst_plans()
        for plan in plans:
            plan["previous"][1:], count = count + np.arange(len(plan["previous"]) - 1), count + len(plan["previous"])
        columns = concatenate_nests([*self._steps, *plans])
        order = np.r_[np.argsort(columns["episode"][: self._count], kind="stable"), self._count : count]
        columns, places = rows_of(columns, order), np.r_[np.argsort(order), -1]
        columns["previous"] = places[columns["previous"]]
        is_last = np.r_[columns["previous"][1:] != np.arange(count - 1), True]
        is_last[self._count - 1] = True
        columns["truncated"] |= is_last & ~columns["terminated"]
        return dict(columns)


def no_experience(environment: EnvHandle, declared: ModelCapabilities) -> Experience:
    """With arrays of the right shapes, and no rows."""
    simulator, shape = environment.simulator, view_of(declared).shape
    start = simulator.reset(np.zeros(1, dtype=int), 1)
    now = Situations(start, np.zeros(1), simulator.task, simulator.action_space)
    seen = _seen(now, None) | ({"frames": np.zeros((1, *shape), np.uint8)} if uses_frames(declared) else {})
    kind = float if isinstance(simulator.action_space, Box) else int
    flags = dict.fromkeys(("terminated", "truncated", "is_plan"), np.zeros(1, dtype=bool))
    counts = dict.fromkeys(("episode", "step", "seed", "previous"), np.zeros(1, dtype=np.int64))
    goals = start.goal if environment.goals is None else start.state
    row = _steps(
        seen, seen, actions=now.resting_actions.astype(kind), rewards=np.zeros(1), goals=goals, **flags, **counts
    )
    layout = ExperienceLayout(
        env=environment.origin("", 0).label,
        model_id=declared.model_id,
        fields=list(simulator.task.fields),
        frame_skip=declared.frame_skip,
        frame_format=declared.frame_format,
    )
    return Experience(rows_of(row, slice(0)), layout, Source.of(environment.env))


def collected(starts: OtherStarts, controller: Controller, budget: int, actor: Controller | None = None) -> Experience:
    """For the controller's model, though another `actor` may play. It simulates exactly `budget` steps."""
    declared = controller.model.capabilities
    view, spent = view_of(declared) if uses_frames(declared) else None, 0
    with starts.in_use() as episodes:
        empty = no_experience(episodes.environment, declared)
        step_bytes = sum(each.itemsize * math.prod(each.shape[1:]) for _, each in leaves(columns_of(empty)))
        most = min(episodes.piece_size(controller), max(_BYTES_AT_ONCE // (step_bytes * episodes.plan.steps), 1))

        def parts() -> Iterator[Columns]:
            nonlocal spent
            yield columns_of(empty)
            cost, played = episodes.plan.steps * (1 + _PLANS_PER_STEP), 0
            while spent < budget:
                indices = starts.take(min(max(int((budget - spent) / cost), 1), most))
                recorder = _Recorder(actor or controller, episodes.plan, view, indices, budget - spent)
                columns, steps = episodes.played_by(controller, indices, recorder.play)
                spent, played = spent + steps, played + len(indices)
                cost = spent / played
                yield columns

        return filled(empty, stacked_columns(parts()), spent)


def fresh_experience(episodes: Episodes, controller: Controller, measured: Array, budget: int, seed: int) -> Experience:
    starts = OtherStarts(episodes, f"experience {require_seed(seed)}", measured)
    with closing(episodes.environment):
        experience = collected(starts, controller, require_count("budget", budget, MAX_BUDGET))
    if starts.repeats_measured:
        warnings.warn("this env has no starts but those that are measured on, so these are the same", stacklevel=4)
    return experience


def experience_of(episodes: Episodes, entrant: Entrant, budget: int | None, seed: int) -> Experience:
    """For `Result.experience`."""
    budget = int(entrant.totals["length"].sum()) if budget is None else budget
    return fresh_experience(episodes, entrant.controller, entrant.totals["start"], budget, seed)

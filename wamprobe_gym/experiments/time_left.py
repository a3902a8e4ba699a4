"""How long a diagnosis has left, from what a step, a fork and a model's decision were seen to cost."""

import math
import time

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.planner_choice import budget_of, lighter
from wamprobe_gym.core.actions import random_actions
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.evaluators.statistics import is_ahead
from wamprobe_gym.evaluators.verdicts import ENOUGH
from wamprobe_gym.experiments.causes.ceiling import shortfall
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.controls import random_control
from wamprobe_gym.experiments.episodes import Entrant, stages
from wamprobe_gym.experiments.sparing import needs_oracle
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.models.valuation import value_basis
from wamprobe_gym.planners.tree_search import MCTS
from wamprobe_gym.recording.plan import RecordingPlan
from wamprobe_gym.simulation.random_suite import CANDIDATES
from wamprobe_gym.simulation.stepping import SteppingSimulator

MODELS, BLIND_CONTROLS, ORACLE_STAGE, PROFILE, CAUSES = STAGES = (
    "The models play",
    "The blind controls play",
    "The oracle plays",
    "The profile",
    "Seeking causes",
)
_TRIAL_BRANCHES, _TRIAL_STEPS = 4, 8
_LOOP_SECONDS = 1e-4  # that the episode loop adds to a step
_SEEKING_STEPS = 400  # that a context takes to reach an object
_STAGES_PLAYED = 2.5  # a comparison ends after once, twice or four times its first episodes
_CHANGES = 3.0  # the changes that ask no simulator, in units of the model's own episodes


class TimeLeft:
    def __init__(self, loop: ClosedLoop, plan: RecordingPlan) -> None:
        self._loop, self._plan, simulator = loop, plan, loop.environment.simulator
        self._model_seconds, self._paces = 0.0, dict[str, float]()
        self._first: tuple[float, int] | None = None
        start = simulator.reset(np.zeros(1, dtype=int), 1)
        branches = _TRIAL_BRANCHES * (256 if simulator.vectorised else 1)
        long, short = (self._timed(start, branches, steps) / branches for steps in (_TRIAL_STEPS, 1))
        self._step = max((long - short) / (_TRIAL_STEPS - 1), long / _TRIAL_STEPS / 4)
        self._restore, self._copy, self._cores = max(short - self._step, 0.0), math.inf, 1
        if isinstance(simulator, SteppingSimulator) and simulator.copier.works:
            self._cores, self._copy = simulator.copier.cores_for(math.inf), 2 * simulator.copier.seconds
        self._is_profile_kept = plan.is_kept(loop.options.cache)

    def _timed(self, start: StateBatch, branches: int, steps: int) -> float:
        simulator, began = self._loop.environment.simulator, time.perf_counter()
        simulator.rollout(start, random_actions(simulator.action_space, np.zeros(1, dtype=int), branches, steps))
        return time.perf_counter() - began

    @property
    def _length(self) -> float:
        lengths = [each.totals["length"].mean() for each in self._loop.entrants if each.played]
        return float(np.mean(lengths or [self._loop.episodes.plan.steps]))

    def _branch(self, steps: int, elapsed: float) -> float:
        replay = min(elapsed * self._step, self._copy) * self._loop.environment.simulator.replays
        return steps * self._step + self._restore + replay

    def _true_episodes(self, controller: Controller, count: int) -> float:
        """With the simulator in the model's place."""
        planner = lighter(controller.planner)
        branches = (budget_of(planner) or 16) * getattr(planner, "iterations", 1)
        branches *= (
            controller.samples if controller is self._loop.template and self._loop.episodes.plan.is_random else 1
        )
        steps = controller.horizon if not isinstance(planner, MCTS) else _TRIAL_STEPS
        return count * self._length / controller.prefix * branches * self._branch(steps, self._length / 2) / self._cores

    def _odds_of_failing(self, entrant: Entrant) -> float:
        if not (entrant.played and (controls := self._loop.controls_for(entrant)).blind):
            return _odds_by_itself(entrant)
        if controls.outcome is None:
            return 0.3 if is_ahead(controls.leads(entrant.totals, "returns")) else 1.0
        if shortfall(entrant.totals, controls) is None:
            return 0.0
        if controls.oracle is not None and self._loop.shares_planner(entrant):
            return 1.0 if shortfall(entrant.totals, controls._replace(known={})) else 0.1
        return 0.6 if self._loop.shares_planner(entrant) else 1.0

    def _oracle(self) -> float:
        loop = self._loop
        if loop.environment.simulator.vectorised:
            return self._true_episodes(loop.template, loop.count) * 3  # there, the planner costs more than the steps
        if loop.oracle is not None and loop.episodes.is_kept(loop.oracle.controller):
            return 0.0
        if loop.controls.blind:
            odds = float(any(needs_oracle(loop, each) for each in loop.entrants if each.played))
        else:
            odds = max(max(_odds_by_itself(each), 0.5) if loop.shares_planner(each) else 0.1 for each in loop.entrants)
        return odds * self._true_episodes(loop.template, stages(loop.count)[0]) * _STAGES_PLAYED

    def _causes(self) -> float:
        loop, seconds = self._loop, 0.0
        for each in (each for each in loop.entrants if each.controller.plans):
            own = each.controller
            has_own_value = own.model.capabilities.heads or value_basis(own.model.capabilities, own.task) != "states"
            # Each branch is stepped once more, to be filmed.
            passes = bool(has_own_value) * (1 + uses_frames(own.model.capabilities))
            swaps = self._true_episodes(own, stages(loop.count)[0]) * _STAGES_PLAYED * passes
            seconds += self._odds_of_failing(each) * (swaps + _CHANGES * self._model_seconds / len(loop.entrants) + 1)
        return seconds

    def _profile(self) -> float:
        plan, simulator = self._plan, self._loop.environment.simulator
        seeks = "object" in simulator.task.groups and not simulator.vectorised
        truth = plan.draws * CANDIDATES * self._branch(plan.horizon, 15) + (15 + seeks * _SEEKING_STEPS) * self._branch(
            1, 0
        )
        return (not self._is_profile_kept) * plan.contexts * truth / self._cores + 0.5 + self._model_seconds / 5

    def _blind(self) -> float:
        loop = self._loop
        is_kept = loop.episodes.is_kept(random_control(loop.template, loop.episodes))
        step = 0.0 if loop.environment.simulator.vectorised else self._step + _LOOP_SECONDS
        return (not is_kept) * (4 * loop.count + 30) * self._length * step / self._cores

    def seconds_left(self, stage: str, spent: float, steps: int) -> float | None:
        loop = self._loop
        if stage == MODELS:
            # The first decision is slow, while the model warms up.
            self._first = self._first or ((spent, steps) if steps else None)
            if self._first is None or steps == self._first[1] or spent < self._first[0] + 0.2:
                return None
            pace = (spent - self._first[0]) / (steps - self._first[1])
            all_steps = (len(loop.entrants) + len(loop.rivals)) * loop.count * self._length
            self._model_seconds = spent + pace * max(all_steps - steps, 0.0)
        parts = [lambda: self._model_seconds, self._blind, self._oracle, self._profile, self._causes]
        if stage not in self._paces:
            self._paces[stage] = parts[STAGES.index(stage)]()
        whole = self._model_seconds if stage == MODELS else self._paces[stage]
        return max(whole - spent, spent / 2 * (stage != MODELS)) + sum(
            part() for part in parts[STAGES.index(stage) + 1 :]
        )


def _odds_by_itself(entrant: Entrant) -> float:
    """Of failing, before there is any control to hold it against."""
    success = entrant.totals["success"].mean() if entrant.played else math.nan
    return 0.4 if math.isnan(success) else float(success < ENOUGH)

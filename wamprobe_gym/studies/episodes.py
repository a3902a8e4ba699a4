"""Running a batch of closed-loop episodes in lockstep."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.simulator import Simulator, SuiteRequest, Transition
from wamprobe_gym.core.starts import Starts
from wamprobe_gym.core.task import judge, whole_state
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.evaluators.catalog import ratio
from wamprobe_gym.wrappers.controller import Controller, Decisions, decision_ids


def episode_seeds(indices: Array, seed: int, purpose: str = "episode") -> Array:
    return seeding.seeds(seeding.derive(indices, purpose, seed), 1)[:, 0]


@dataclass(frozen=True)
class EpisodePlan:
    """Which episodes a study plays. Every controller gets these starts and seeds."""

    suite: str | None  # None for the env's own random starts
    seed: int
    steps: int
    horizon: int
    is_random: bool

    def starts(self, simulator: Simulator, indices: Array, history: int) -> tuple[Starts, Array]:
        seeds = episode_seeds(indices, self.seed)
        if self.suite is None:
            return simulator.reset(seeds, history), seeds
        request = SuiteRequest(indices, self.seed, self.horizon, history)
        return simulator.task.suites[self.suite].build(simulator, request).starts, seeds


class Step(NamedTuple):
    """One executed step of the episodes that are still running."""

    rows: Array  # which episodes
    number: int  # from 1
    scene: Scene  # where the decision was made
    decisions: Decisions
    deciding_rows: Array  # positions of `rows` in the scene and the decisions
    offset: int  # steps since the decision, from 0
    transition: Transition


def play(
    simulator: Simulator,
    controller: Controller,
    starts: Starts,
    seeds: Array,
    plan: EpisodePlan,
    *,
    recheck: bool = False,
) -> Iterator[Step]:
    rows, taken, leftover = np.arange(len(starts)), 0, None
    while len(rows) and taken < plan.steps:
        ids = decision_ids(seeds[rows], taken)
        scene = Scene(starts, ids, simulator.task, simulator.action_space, simulator, is_random=plan.is_random)
        decisions = controller.decide(scene, plan.steps - taken, leftover, recheck=recheck and not taken)
        chosen, running = decisions.chosen(decisions.candidates), np.arange(len(rows))
        for offset in range(min(controller.prefix, plan.steps - taken)):
            transition = simulator.advance(starts, chosen[running, offset])
            taken += 1
            yield Step(rows, taken, scene, decisions, running, offset, transition)
            goes_on = ~(transition.terminated | transition.truncated)
            rows, running, starts = rows[goes_on], running[goes_on], transition.starts[goes_on]
            if not len(rows):
                return
        leftover = chosen[running, controller.prefix :]


class Outcomes(NamedTuple):
    metrics: dict[str, Array]
    latencies: list[Timing]  # one for each decision
    unrepeatable: bool


def _optimism(step: Step, simulator: Simulator) -> Array:
    """The predicted minus the true return of the whole chosen sequence, with noise that the episode doesn't share."""
    scene, decisions = step.scene, step.decisions
    noise = seeding.seeds(seeding.derive(seeding.text_keys(scene.ids), "check"), 1)[:, 0]
    futures = simulator.rollout(scene.starts, decisions.chosen(decisions.candidates)[:, None], noise=noise)
    return np.asarray(decisions.chosen(decisions.scores) - futures.returns(scene.task, scene.starts.goal)[:, 0])


def run_episodes(
    simulator: Simulator, controller: Controller, starts: Starts, seeds: Array, plan: EpisodePlan, *, recheck: bool
) -> Outcomes:
    task, count, skip = simulator.task, len(starts), controller.model.capabilities.frame_skip
    fields = list(whole_state(task, flags=False) or whole_state(task))
    returns, success, calls, decided, optimism, error, motion = np.zeros((7, count))
    first_success, latencies = np.full(count, np.nan), []
    diverged, unrepeatable = np.zeros(count, dtype=bool), False
    judged = controller.plans and controller.values_are_returns
    for step in play(simulator, controller, starts, seeds, plan, recheck=recheck):
        rows, now = step.rows, step.transition.starts
        if step.offset == 0:
            latencies.append(Timing(step.decisions.seconds, len(rows)))
            diverged[rows] |= step.decisions.diverged
            unrepeatable |= step.decisions.unrepeatable
            calls[rows] += step.decisions.model_calls
            decided[rows] += 1
            optimism[rows] += _optimism(step, simulator) if judged else 0.0
        returns[rows] = (
            returns[rows] + step.transition.rewards if task.score is None else judge(task.score, now.state, now.goal)
        )
        success[rows] = step.transition.success
        first_success[rows] = np.fmin(first_success[rows], np.where(step.transition.success == 1, step.number, np.nan))
        if step.decisions.states is not None and (step.offset + 1) % skip == 0:
            predicted = step.decisions.chosen(step.decisions.states[:, :, step.offset // skip])[step.deciding_rows]
            error[rows] += length(difference(task, predicted, now.state)[:, fields])
            motion[rows] += length(difference(task, now.state, step.scene.starts.state[step.deciding_rows])[:, fields])
    metrics = {
        "closed_loop_return": returns,
        "closed_loop_success": success,
        "steps_to_success": first_success,
    }
    metrics["model_calls"] = calls if controller.plans else np.zeros(count)
    if judged:
        metrics["optimism"] = optimism / decided
    if controller.plans and "states" in controller.model.capabilities.outputs:
        metrics["trace_consistency"] = np.maximum(1 - ratio(error, motion, task.resolution["state"]), 0.0)
    if controller.plans and controller.allow_non_finite:
        metrics["divergence"] = diverged * 1.0
        for name in metrics.keys() & {"optimism", "trace_consistency"}:
            metrics[name][diverged] = np.nan
    return Outcomes(metrics, latencies, unrepeatable)

"""The one episode loop: decide, execute a prefix, and decide again. A batch of episodes runs in lockstep."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple, Protocol

import numpy as np

from wamprobe_gym.control.controller import Controller, Decisions, decision_ids
from wamprobe_gym.control.returns_that_follow import RewardTrail
from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.choice import blown_up
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.rotations import difference
from wamprobe_gym.core.simulator import Simulator, Transition
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.suite import SuiteRequest
from wamprobe_gym.core.task import judge, whole_state
from wamprobe_gym.core.tensors import rows_of
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.core.watch import heartbeat
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.valuation import Valuation
from wamprobe_gym.simulation.random_suite import all_suites, latest_start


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
    stops_at_success: bool = False
    keeps_trajectories: bool = False
    forks: bool = True  # False where the env is only ever stepped on
    is_open_ended: bool = False  # the env ends its episodes itself, and `steps` only bounds the wait for that
    stops_at_steps: bool = False  # the env might go on for ever, and the user named no length
    checks_every: int = 1  # decisions, for which the chosen plan is simulated to measure optimism
    judges_between_decisions: bool = False

    def loop(self, simulator: Simulator, decider: "Decider", starts: StateBatch, seeds: Array) -> "EpisodeLoop":
        loop = EpisodeLoop.begin(simulator, decider, starts, seeds, self.steps, self.is_random)
        loop.stops_at_success, loop.judges_between_decisions = self.stops_at_success, self.judges_between_decisions
        return loop

    def latest_start(self, simulator: Simulator) -> int:
        return 0 if self.suite is None else latest_start(simulator, self.suite)

    def seeds(self, simulator: Simulator, indices: Array) -> Array:
        seeds = episode_seeds(indices, self.seed)
        return simulator.dealt(seeds, indices, self.seed) if self.suite is None else seeds

    def starts(self, simulator: Simulator, indices: Array, history: int) -> tuple[StateBatch, Array]:
        seeds = self.seeds(simulator, indices)
        if self.suite is None:
            return simulator.reset(seeds, history), seeds
        request = SuiteRequest(indices, self.seed, self.horizon, history)
        return all_suites(simulator.task)[self.suite].build(simulator, request).starts, seeds


class Step(NamedTuple):
    """One executed step of the episodes that are still running."""

    rows: Array  # which episodes
    number: int  # from 1
    situations: Situations  # where the decision was made
    decisions: Decisions
    deciding_rows: Array  # positions of `rows` in the situations and the decisions
    offset: int  # steps since the decision, from 0
    before: StateBatch
    actions: Array
    transition: Transition


class Decider(Protocol):
    @property
    def prefix(self) -> int: ...

    @property
    def keeps_to_mask(self) -> bool:
        """Whether an illegal action is replaced. A policy under test answers for its own."""
        ...

    def decide(
        self, situations: Situations, steps_left: int | None, leftover: Array | None, *, recheck: bool = False
    ) -> Decisions: ...


@dataclass
class EpisodeLoop:
    """`situations` are those of the episodes that still run. Ids, and so all randomness, come from seed and step."""

    controller: Decider
    situations: Situations
    seeds: Array
    steps: int | None
    taken: int = 0
    leftover: Array | None = None  # the unexecuted rest of the last choice
    salt: int = 0  # tells apart episodes that share a seed
    stops_at_success: bool = False
    judges_between_decisions: bool = False  # so that passing through the goal is no success

    def __post_init__(self) -> None:
        self._rows = np.arange(len(self.seeds))

    @classmethod
    def begin(
        cls, simulator: Simulator, controller: Decider, starts: StateBatch, seeds: Array, steps: int, is_random: bool
    ) -> "EpisodeLoop":
        situations = Situations(starts, seeds, simulator.task, simulator.action_space, simulator, is_random=is_random)
        return cls(controller, situations, seeds, steps)

    @property
    def rows(self) -> Array:
        """The episodes that still run."""
        return self._rows

    def decide(self, *, recheck: bool = False) -> Decisions:
        self.situations = replace(self.situations, ids=decision_ids(self.seeds[self._rows], self.taken + self.salt))
        left = None if self.steps is None else self.steps - self.taken
        return self.controller.decide(self.situations, left, self.leftover, recheck=recheck)

    def execute(self, decisions: Decisions, advance: Callable[[StateBatch, Array], Transition]) -> Iterator[Step]:
        chosen, running = decisions.chosen(decisions.candidates), np.arange(len(self._rows))
        decided, starts = self.situations, self.situations.starts
        for offset in range(executed := min(self.controller.prefix, chosen.shape[1])):
            actions = chosen[running, offset]
            actions = starts.legal(actions, decided.action_space) if self.controller.keeps_to_mask else actions
            transition = advance(starts, actions)
            self.taken += 1
            if self.judges_between_decisions and offset + 1 < executed and self.taken != self.steps:
                unseen = (transition.success == 1) & ~transition.truncated
                transition = transition._replace(
                    success=np.where(unseen, 0.0, transition.success), terminated=transition.terminated & ~unseen
                )
            heartbeat(len(running))
            yield Step(self._rows, self.taken, decided, decisions, running, offset, starts, actions, transition)
            goes_on = ~(transition.terminated | transition.truncated) & (self.taken != self.steps)
            if self.stops_at_success:
                goes_on &= transition.success != 1
            self._rows, running, starts = self._rows[goes_on], running[goes_on], transition.starts[goes_on]
            if not len(running):
                break
        self.situations = replace(decided, starts=starts, memory=rows_of(decisions.memory, running))
        self.leftover = chosen[running, self.controller.prefix :]

    def play(self, *, recheck: bool = False) -> Iterator[Step]:
        """Every step to the end, in the simulator."""
        advance = self.situations.require_simulator("playing").advance
        while len(self._rows):
            yield from self.execute(self.decide(recheck=recheck and not self.taken), advance)


class Outcomes(NamedTuple):
    totals: dict[str, Array]  # for each episode, what the closed-loop metrics are made of
    latencies: list[Timing]  # one for each decision
    unrepeatable: bool


def true_return(situations: Situations, made: Decisions, valuation: Valuation) -> Array:
    """Of the whole chosen sequence, with noise that the episode doesn't share."""
    noise, starts = (
        seeding.seeds(seeding.derive(seeding.text_keys(situations.ids), "check"), 1)[:, 0],
        situations.starts,
    )
    futures = situations.require_simulator("planning").rollout(
        starts, made.chosen(made.candidates)[:, None], noise=noise
    )
    return valuation.true_returns(futures, situations.task, starts.goal)[:, 0]


class _Checked:
    """A controller, some of whose chosen plans are simulated at once, while the env is still there."""

    def __init__(self, controller: Decider, valuation: Valuation, every: int) -> None:
        self._controller, self._valuation, self._is_due = controller, valuation, cycle([True] + [False] * (every - 1))
        self.prefix, self.keeps_to_mask = controller.prefix, controller.keeps_to_mask

    def decide(
        self, situations: Situations, steps_left: int | None, leftover: Array | None, *, recheck: bool = False
    ) -> Decisions:
        made = self._controller.decide(situations, steps_left, leftover, recheck=recheck)
        is_due = next(self._is_due)
        return made._replace(true_returns=true_return(situations, made, self._valuation)) if is_due else made


def _take_frames_in_passing(controller: Controller, step: Step) -> None:
    """Those that a later decision will look back at. The camera remembers them, and needn't go back."""
    wanted = controller.model.capabilities
    if "frames" in wanted.inputs and step.situations.camera is not None:
        looks = step.number + wanted.frame_skip * np.arange(1, wanted.history or controller.task.history)
        if (looks % controller.prefix == 0).any():
            replace(step.situations, starts=step.transition.starts).present_frames(view_of(wanted))


def _empty_trajectories(simulator: Simulator, starts: StateBatch, steps: int) -> dict[str, Array]:
    shapes = {"states": starts.state.shape[1:], "actions": simulator.action_space.shape or (1,), "rewards": ()}
    paths = {name: np.full((len(starts), steps + 1, *shape), np.nan) for name, shape in shapes.items()}
    paths["states"][:, 0] = starts.state
    return paths


def _signature(*arrays: Array) -> Array:
    """A number for each row, which equal rows share and others all but never do."""
    numbers = np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1, dtype=np.float64)
    return np.asarray((np.nan_to_num(numbers) * np.sqrt(np.arange(numbers.shape[1]) + np.pi)).sum(axis=1))


def start_signatures(starts: StateBatch) -> Array:
    return _signature(starts.state, starts.goal)


def run_episodes(
    simulator: Simulator,
    controller: Controller,
    starts: StateBatch,
    seeds: Array,
    plan: EpisodePlan,
    *,
    recheck: bool,
    decider: Decider | None = None,
) -> Outcomes:
    """A `decider` stands in for the controller, and decides as it would."""
    task, skip = simulator.task, controller.model.capabilities.frame_skip
    fields, judged = (
        list(whole_state(task, flags=False) or whole_state(task)),
        plan.forks and controller.plans and controller.values_are_returns,
    )
    names: tuple[str, ...] = ("returns", "success", "calls", "decisions", "optimism", "error", "motion", "diverged")
    names += ("stopped", "longest_plan", "checks", "length")
    totals = {name: np.zeros(len(starts)) for name in names} | {"first_success": np.full(len(starts), np.nan)}
    totals["start"], totals["course"] = start_signatures(starts), np.zeros(len(starts))
    latencies, unrepeatable = [], False
    totals["optimism"][:] = 0.0 if plan.forks else np.nan
    if task.fewest_steps is not None:
        totals["fewest_steps"] = judge(task.fewest_steps, starts.state, starts.goal).astype(np.float64)
    if plan.keeps_trajectories:
        totals |= _empty_trajectories(simulator, starts, plan.steps)
    decider = decider or controller
    decider = _Checked(decider, controller.valuation, plan.checks_every) if judged else decider
    trail = RewardTrail(controller, len(starts)) if controller.model.capabilities.heads else None
    for step in plan.loop(simulator, decider, starts, seeds).play(recheck=recheck):
        rows, made, (now, rewards, _, _, success) = step.rows, step.decisions, step.transition
        if step.number == plan.steps:
            totals["stopped"][rows] = ~(step.transition.terminated | step.transition.truncated)
            if plan.is_open_ended and totals["stopped"].any():
                raise WamprobeError(
                    f"the env has no time limit, and an episode ran past {plan.steps:,} steps: give the number of steps"
                )
        if plan.keeps_trajectories:
            for name, values in (
                ("states", now.state),
                ("actions", step.actions.reshape(len(rows), -1)),
                ("rewards", rewards),
            ):
                totals[name][rows, step.number] = values
        if trail is not None:
            trail.add(rows, step.before, step.transition, None if step.offset else made.value)
        if simulator.replays or not plan.forks:
            _take_frames_in_passing(controller, step)
        totals["length"][rows] = step.number
        totals["course"][rows] += np.sqrt(step.number) * _signature(now.state, step.actions, rewards, success)
        if step.offset == 0:
            # A planner that drew other candidates was on another trial, though it may act alike.
            totals["course"][rows] += _signature(made.candidates[:, -1])
            latencies.append(Timing(made.seconds, len(rows)))
            unrepeatable |= made.unrepeatable
            totals["diverged"][rows[made.diverged]] = 1
            totals["calls"][rows] += made.model_calls
            totals["decisions"][rows] += 1
            totals["longest_plan"][rows] = totals["longest_plan"][rows].clip(min=made.candidates.shape[2])
            if (true := made.true_returns) is not None:
                expected = made.chosen(made.scores)
                totals["checks"][rows] += 1
                totals["optimism"][rows] += expected - true
                totals["diverged"][rows[blown_up(expected, true)]] = 1
        totals["returns"][rows] = (
            totals["returns"][rows] + rewards if task.score is None else judge(task.score, now.state, now.goal)
        )
        totals["success"][rows] = np.maximum(totals["success"][rows], success) if simulator.any_step_counts else success
        totals["first_success"][rows] = np.fmin(
            totals["first_success"][rows], np.where(success == 1, step.number, np.nan)
        )
        if made.states is not None and (step.offset + 1) % skip == 0:
            predicted = made.chosen(made.states[:, :, step.offset // skip])[step.deciding_rows]
            totals["error"][rows] += length(difference(task, predicted, now.state)[:, fields])
            began = step.situations.starts.state[step.deciding_rows]
            totals["motion"][rows] += length(difference(task, now.state, began)[:, fields])
    return Outcomes(totals | (trail.totals(plan.steps) if trail else {}), latencies, unrepeatable)

"""Score and choose, for a batch of episodes. The wrapper and the closed-loop study both decide through this."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from wamprobe_gym.control.agent import AgentParts
from wamprobe_gym.control.blind import PolicyAlone
from wamprobe_gym.control.planner_choice import own_planner, proposal_policy, require_suited, works_in_chunks
from wamprobe_gym.control.problem import ModelProblem, PlanningTerms
from wamprobe_gym.control.proposals import policy_chunks
from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import ActionSpace
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.defaults import Suggested, is_given, rounded_up
from wamprobe_gym.core.errors import WamprobeError, require_count
from wamprobe_gym.core.limits import MAX_HORIZON
from wamprobe_gym.core.model import DEFAULT_SAMPLES, Model
from wamprobe_gym.core.rotations import continuous
from wamprobe_gym.core.seeding import as_ids
from wamprobe_gym.core.situations import Memory, Situations
from wamprobe_gym.core.state_batch import history_span
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.models.checks import capabilities_of, common_stride, is_baseline, predicts_futures, require_divisible
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.models.staged import is_recurrent
from wamprobe_gym.models.valuation import (
    Valuation,
    values_are_returns,
)
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.planners import BUILT_IN, CEM, PlainCEM, Plan, Planner, PolicyProposals
from wamprobe_gym.planners.actor import Actor
from wamprobe_gym.planners.tree_search import MCTS


class Decisions(NamedTuple):
    candidates: Array  # [B, K, H, A]
    scores: Array  # [B, K], without guidance; NaN where no model valued them
    choice: Array  # [B]
    diverged: Array  # [B], where some prediction was not finite
    states: Array | None = None  # [B, K, H / frame skip, D] as predicted
    model_calls: int = 1
    seconds: float = 0.0
    unrepeatable: bool = False
    memory: Memory | None = None  # a recurrent model's, which the next decision goes on from
    value: Array | None = None  # [B] of the present, by a value head
    true_returns: Array | None = None  # [B] of the chosen plans, where they were simulated

    @classmethod
    def given(cls, chunks: Array) -> "Decisions":
        """To execute `chunks[B, 1, H, A]`, which no model valued."""
        first = np.zeros(len(chunks), dtype=int)
        return cls(chunks, np.full(chunks.shape[:2], np.nan), first, first > 0)

    def chosen(self, array: Array) -> Array:
        return np.asarray(array[np.arange(len(array)), self.choice])


class Swap(NamedTuple):
    """A way of asking a model in which some part of it is replaced."""

    name: str  # joins the cache key
    runner: Callable[..., ModelRunner] = ModelRunner
    parts: AgentParts = AgentParts()  # for a planner that goes step by step


NO_SWAP = Swap("")


def history_needed(model: Model, task: TaskSpec, latest_start: int = 0) -> int:
    """For contexts that lie up to `latest_start` steps into their episodes."""
    capabilities = capabilities_of(model)
    entries = history_span(capabilities.history or task.history, capabilities.frame_skip)
    if is_recurrent(model):
        return latest_start + 1 if model.needs_whole_episode else min(entries, latest_start + 1)
    return entries


def decision_ids(seeds: Array, step: int) -> Array:
    return as_ids(seeding.derive(seeds, "decision", step))


@dataclass(frozen=True)
class Controller:
    """A world model with a planner; or a policy, whose chunk is executed as it comes."""

    model: Model
    planner: Planner
    task: TaskSpec
    horizon: int
    prefix: int
    valuation: Valuation = field(default_factory=Valuation)
    allow_non_finite: bool = False
    samples: int = DEFAULT_SAMPLES  # of a stochastic model
    swap: Swap = NO_SWAP
    takes_shorter_chunks: bool = False  # of a policy, where the user named no length
    holds: int = 1  # a shorter chunk's last action is held, to a multiple of these steps
    is_guided: bool = True
    witnessed: ModelCache | None = None
    policy_witnessed: ModelCache | None = None

    @classmethod
    def of(
        cls,
        model: Model,
        task: TaskSpec,
        space: ActionSpace,
        planner: Planner | None = None,
        horizon: int | None = None,
        prefix: int | None = None,
        stride: int = 1,
    ) -> "Controller":
        """A horizon or prefix that the user didn't give is made a multiple of `stride` and of the frame skip."""
        capabilities = capabilities_of(model)
        if planner is None:
            planner = own_planner(model, task, space) or (PolicyProposals() if works_in_chunks(task) else CEM())
        if isinstance(planner, type) or not callable(getattr(planner, "plan", None)):
            raise WamprobeError(f"a planner is an instance with a plan method, such as CEM(), not {planner!r}")
        if horizon is None or isinstance(planner, MCTS):
            horizon = getattr(planner, "horizon", None) or Suggested(task.horizon)
        has_horizon, has_prefix = is_given(horizon), is_given(prefix)
        horizon = require_count("horizon", horizon, MAX_HORIZON)
        prefix = prefix if prefix is None else require_count("execute_prefix", prefix, MAX_HORIZON)
        stride = 1 if capabilities.heads else math.lcm(stride, common_stride([model]))
        if not has_horizon:
            horizon = rounded_up(max(horizon, (prefix or 1) * has_prefix), stride)
        if prefix is None or not has_prefix:
            # A model sees nothing within one of its steps, so it can't tell that a part of one leads astray.
            whole = works_in_chunks(task) and not capabilities.heads
            prefix = min(rounded_up(prefix or (horizon if whole else 1), stride), horizon)
        if predicts_futures(capabilities):
            if prefix > horizon:
                raise WamprobeError(f"execute_prefix is {prefix}, which is longer than the horizon {horizon}")
            require_suited(planner, capabilities, task, space)
            require_divisible(capabilities, horizon)
        is_free = not has_prefix and not (has_horizon and predicts_futures(capabilities))
        return cls(model, planner, task, horizon, prefix, takes_shorter_chunks=is_free)

    @property
    def model_id(self) -> str:
        return str(self.model.capabilities.model_id)

    @property
    def plans(self) -> bool:
        return predicts_futures(self.model.capabilities)

    @property
    def keeps_to_mask(self) -> bool:
        return self.plans or is_baseline(self.model)

    @property
    def values_are_returns(self) -> bool:
        declared = self.model.capabilities
        is_undiscounted = "value" not in declared.heads and declared.discount == 1
        return is_undiscounted and values_are_returns(declared, self.task, self.task.score is not None)

    @property
    def acts_by_policy_head(self) -> bool:
        return self.plans and isinstance(self.planner, Actor)

    def history(self, latest_start: int = 0) -> int:
        """A belief is brought up to date at each decision, from the steps since the last."""
        askers = filter(None, (self.model, proposal_policy(self.planner, self.task)))
        since = self.prefix + 1 if is_recurrent(self.model) else 1
        return max(since, *(history_needed(asker, self.task, latest_start) for asker in askers))

    def decide(
        self, situations: Situations, steps_left: int | None, leftover: Array | None, *, recheck: bool = False
    ) -> Decisions:
        """`leftover[B, L, A]` is the unexecuted rest of the last choice. The situations' ids seed everything."""
        # The whole batch is asked again, since a controller may keep memory that has a row for each episode.
        keys, left, began = seeding.text_keys(situations.ids), steps_left or MAX_HORIZON, time.perf_counter()
        options = {"allow_non_finite": self.allow_non_finite, "recheck": recheck * len(situations), "planning": True}
        runner = self.swap.runner(self.model, situations, witnessed=self.witnessed, **options)
        if self.plans:
            made = self._planned(runner, keys, left, leftover)
        else:
            _, began = runner.context, time.perf_counter()  # drawing its frames is no part of its latency
            holds = self.holds if self.takes_shorter_chunks else None
            made = Decisions.given(policy_chunks(runner, keys, 1, min(self.prefix, left), holds))
        (unrepeatable, spent), memory = runner.rechecked, runner.memory if is_recurrent(self.model) else None
        return made._replace(seconds=time.perf_counter() - began - spent, unrepeatable=unrepeatable, memory=memory)

    def _planned(self, runner: ModelRunner, keys: Array, left: int, leftover: Array | None) -> Decisions:
        situations = runner.situations
        skip = self.model.capabilities.frame_skip
        horizon = min(self.horizon, -(-left // skip) * skip)
        kind = float if isinstance(situations.action_space, spaces.Box) else int
        previous = situations.resting_actions[:, None].astype(kind).repeat(horizon, axis=1)
        if leftover is not None:
            previous[:, : leftover.shape[1]] = leftover[:, :horizon]
        are_returns = values_are_returns(runner.capabilities, self.task, self.task.score is not None)
        resolution = self.task.resolution["returns"] if are_returns else 0.0
        # A simulator is never asked about an action outside its space.
        asks_as_drawn = isinstance(self.planner, PlainCEM) and not self.swap.name and not needs_simulator(self.model)
        terms = PlanningTerms(
            self.valuation,
            resolution,
            self.samples,
            asks_as_drawn,
            self.is_guided,
            self.takes_shorter_chunks,
            self.policy_witnessed,
            self.swap.parts,
            any(self.swap.parts.true) or self.swap.runner is not ModelRunner,
        )
        problem = ModelProblem(runner, keys, previous, 0 if leftover is None else leftover.shape[1], terms)
        plan = self.planner.plan(problem)
        if not isinstance(plan, Plan):
            raise WamprobeError(f"a planner returns a Plan, not a {type(plan).__name__}")
        candidates, scores, outputs = problem.settle(plan.candidates)
        choice = problem.best(candidates, scores) if plan.choice is None else np.asarray(plan.choice)
        if (
            choice.shape != (len(situations),)
            or choice.dtype.kind not in "iu"
            or not 0 <= choice.min() <= choice.max() < scores.shape[1]
        ):
            raise WamprobeError(f"a Plan's choice must be {len(situations)} indices below {scores.shape[1]}")
        states = outputs.get("states")
        if states is not None:
            states = (
                states[:, 0]
                if states.shape[1] == 1
                else continuous(self.task, states, situations.starts.state).mean(axis=1)
            )
        made = Decisions(candidates, scores, choice, problem.diverged, states, problem.calls)
        if "value" in problem.heads:
            made = made._replace(value=problem.agent().present_value())
        if self.model.capabilities.heads and leftover is None and self.witnessed is not None:
            runner.witness_heads(candidates)
        return made


def askers_of(controller: Controller) -> list[Model]:
    policy = proposal_policy(controller.planner, controller.task) if controller.plans else None
    return [controller.model, *filter(None, [policy])]


def asks_no_model(controller: Controller) -> bool:
    """Whether none of the user's code takes part, which has to stay in the process that it was given to."""
    if not is_baseline(controller.model) or isinstance(controller.model, PolicyAlone):
        return False
    is_ours = type(controller.planner) in BUILT_IN.values() and controller.valuation.terminal_value is None
    return not controller.plans or (is_ours and len(askers_of(controller)) == 1)

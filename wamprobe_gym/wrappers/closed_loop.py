"""Score, execute, observe."""

from __future__ import annotations

import re
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, SupportsFloat

import numpy as np

from wamprobe_gym.control.controller import Controller, Decisions
from wamprobe_gym.control.episodes import EpisodeLoop
from wamprobe_gym.control.planner_choice import proposal_policy
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.columns import field_columns
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.native_actions import flat_space
from wamprobe_gym.core.simulator import Simulator, Transition
from wamprobe_gym.core.situations import Memory, Situations
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import StateFunction, TaskSpec
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.repeating import warn_of_unrepeatable
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.models.staged import is_recurrent
from wamprobe_gym.models.valuation import Valuation
from wamprobe_gym.planners import Planner
from wamprobe_gym.simulation.cameras import needs_past_snapshots
from wamprobe_gym.simulation.description import StateReader, time_limit_of
from wamprobe_gym.simulation.driver import action_converter
from wamprobe_gym.simulation.forking import borrowed, simulator_for
from wamprobe_gym.snapshots.layers import FILMING, Env, is_transparent, layers_of
from wamprobe_gym.wrappers.counterfactual import CounterfactualWrapper
from wamprobe_gym.wrappers.history import HistoryWrapper

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Decision:
    """One round of planning.

    Attributes:
        episode: Counts from 1.
        step: Steps taken in the episode before this decision.
        candidates: `[K, H, A]`, the planner's last round.
        scores: `[K]` the model's values, without guidance.
        choice: The index of the chosen candidate. A guided planner may pass over the highest score.
        predicted_states: `[K, H, D]`, if the model predicts states.
        true_returns: `[K]`, if there is a `CounterfactualWrapper` beneath.
        observed_states: `[executed steps, D]`, once the choice was executed.
    """

    episode: int
    step: int
    candidates: Array
    scores: Array
    choice: int
    predicted_states: Array | None
    true_returns: Array | None
    observed_states: Array | None = None

    @property
    def actions(self) -> Array:
        """The chosen candidate, `[H, A]`."""
        return np.asarray(self.candidates[self.choice])

    @property
    def regret(self) -> float:
        """The best true return among the candidates minus that of the choice; NaN without `true_returns`."""
        true = self.true_returns
        return np.nan if true is None else float(true.max() - true[self.choice])


def _is_passive(layer: Env) -> bool:
    return isinstance(layer, FILMING) or is_transparent(layer)


class ClosedLoopWrapper(HistoryWrapper):
    """Let a model steer: score candidates, execute the first steps of the best, observe, and plan again.

    The order is `ClosedLoopWrapper(RecordVideo(CounterfactualWrapper(env)))`; both inner ones are optional.
    Planning is seeded by `reset(seed=...)`.

    Args:
        env: Any env.
        model: A `WAMAdapter`; or an `ActionPredictorAdapter`, whose chunks are executed as they come.
        planner: By default `CEM()`; or `PolicyProposals()` where the task has a policy or is costly, as LIBERO is.
        execute_prefix: Steps executed per cycle; by default one step of the model, or on those tasks the horizon.
        horizon: Replaces the planner's. It is cut to the steps left in the episode.
        task: Replaces the env's own `TaskSpec`.
        discount: As in `evaluate_closed_loop`.
        terminal_value: As in `evaluate_closed_loop`.

    Attributes:
        decisions: Every executed `Decision`, across episodes. Clear it to free memory.
    """

    _is_transparent = True

    def __init__(
        self,
        env: Env,
        model: Model,
        planner: Planner | None = None,
        execute_prefix: int | None = None,
        *,
        horizon: int | None = None,
        task: TaskSpec | None = None,
        discount: float = 1.0,
        terminal_value: StateFunction | None = None,
    ) -> None:
        stack = layers_of(env)
        self._forker = next((layer for layer in stack if isinstance(layer, CounterfactualWrapper)), None)
        task = task or (self._forker._task if self._forker else StateReader(env, statistics_move=True).task)
        valuation = Valuation(None, discount, terminal_value)
        self._controller = replace(
            Controller.of(model, task, flat_space(env.action_space), planner, horizon, execute_prefix),
            valuation=valuation,
        )
        valuation.require_used([model.capabilities], task)
        # A belief can't go into a snapshot, so after a restore it is made again from the episode.
        HistoryWrapper.__init__(self, env, task, self._controller.history(), whole_episode=is_recurrent(model))
        askers = filter(None, (model, proposal_policy(self._controller.planner, task)))
        self._simulates = any(needs_simulator(asker) or uses_frames(asker.capabilities) for asker in askers)
        # Imagined steps go in beneath the forker, so nothing above that may alter a step.
        if self._forker:
            for layer in stack[stack.index(self._forker) :]:
                if not _is_passive(layer):
                    raise WamprobeError(
                        f"{type(layer).__name__} changes steps that forks would miss: put it inside "
                        "CounterfactualWrapper, as in ClosedLoopWrapper(RecordVideo(CounterfactualWrapper(env)))"
                    )
        self._keeps_snapshots = self._simulates and self._controller.history() > 1 and needs_past_snapshots(env)
        self._simulator: Simulator | None = None
        self.decisions: list[Decision] = []
        self._time_limit = time_limit_of(env)
        self._episode = self._seed = self._unseeded_resets = 0
        self._leftover: Array | None = None
        self._pending: tuple[Decision, EpisodeLoop, Decisions] | None = None
        self._rechecked = False
        self._memory: Memory | None = None

    @property
    def _forked(self) -> Env:
        return (self._forker or self)._stepped

    def _begin_episode(self, observation: Any, info: dict[str, Any]) -> None:
        super()._begin_episode(observation, info)
        self._simulator = None
        self._episode += 1
        self._unseeded_resets += 1
        self._leftover = self._pending = self._memory = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        opening = super().reset(seed=seed, options=options)
        if seed is not None:
            self._seed, self._unseeded_resets = seed % 2**63, 0
        return opening

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = super().step(action)
        self._leftover = self._pending = None
        return outcome

    def snapshot_state(self) -> dict[str, Any]:
        return super().snapshot_state() | {"planning": [self._seed, self._unseeded_resets, self._leftover]}

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        self._seed, self._unseeded_resets, self._leftover = state["planning"]
        self._pending = self._memory = None

    def plan(self) -> Decision:
        """Decide what to do now, and execute nothing. The next `cycle` executes this decision."""
        self._require_running("plan")
        if self._truncated:
            raise WamprobeError("the episode is over: reset the env before you plan")
        if self._pending is None:
            self._pending = self._decide()
        return self._pending[0]

    def _decide(self) -> tuple[Decision, EpisodeLoop, Decisions]:
        if self._simulates and (self._simulator is None or self._simulator.vectorised):
            # One that steps the env is kept through the episode, since it remembers the frames that it rendered.
            self._simulator = simulator_for(self._forked, self._task)
        simulator = self._simulator
        with nullcontext() if simulator is None else borrowed(simulator) as present:
            unseen = self._elapsed - (0 if self._memory is None else int(self._memory.elapsed[0]))
            entries = min(unseen + 1, len(self._past)) * is_recurrent(self._controller.model)
            seeds, starts = np.array([self._seed]), self._starts(present, entries)
            now = Situations(
                starts,
                seeds,
                self._task,
                self._space,
                simulator,
                is_random=present is not None,
                memory=self._memory,
                env_action_space=self.action_space,
            )
            progress = self._time_limit, self._elapsed, self._leftover, self._unseeded_resets << 32
            loop = EpisodeLoop(self._controller, now, seeds, *progress)
            made, self._rechecked = loop.decide(recheck=not self._rechecked), True
        self._memory = made.memory
        if made.unrepeatable:
            warn_of_unrepeatable(self._controller.model_id)
        true_returns = (
            None
            if self._forker is None
            else self._forker._fork(made.candidates[0], log=False, keeps_to_mask=True).returns
        )
        predicted = None if made.states is None else made.states[0]
        choice = made.candidates[0], made.scores[0], int(made.choice[0])
        return Decision(self._episode, self._elapsed, *choice, predicted, true_returns), loop, made

    def cycle(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Plan, and execute the prefix. Returns what the last step did, with the rewards summed."""
        self.plan()
        assert self._pending is not None
        (decision, loop, made), outcomes, native = self._pending, [], action_converter(self.env)

        def advance(starts: StateBatch, actions: Array) -> Transition:
            outcomes.append(self.step(native(actions[0])))
            reward, terminated, truncated = (np.array([each]) for each in outcomes[-1][1:4])
            return Transition(self._starts(None), reward, terminated != 0, truncated != 0, np.array([np.nan]))

        observed = [step.transition.starts.state[0] for step in loop.execute(made, advance)]
        self._leftover = decision.actions[None, len(observed) :]
        self.decisions.append(replace(decision, observed_states=np.stack(observed)))
        observation, _, terminated, truncated, info = outcomes[-1]
        return observation, sum(float(outcome[1]) for outcome in outcomes), terminated, truncated, info

    def to_frame(self) -> pd.DataFrame:
        """One row per executed decision, with the predicted beside the observed state after its prefix."""
        import pandas as pd

        rows, skip = [], self._controller.model.capabilities.frame_skip
        fields = field_columns(self._task.fields, re.compile("score"))
        for decision in self.decisions:
            assert decision.observed_states is not None
            steps, true = len(decision.observed_states), decision.true_returns
            row = {"episode": decision.episode, "step": decision.step, "choice": decision.choice}
            values = {
                "predicted_score": decision.scores[decision.choice],
                "true_return": np.nan if true is None else true[decision.choice],
                "regret": decision.regret,
            }
            predicted = np.full(len(self._task.fields), np.nan)
            if decision.predicted_states is not None and steps % skip == 0:
                predicted = decision.predicted_states[decision.choice, steps // skip - 1]
            for field, expected, seen in zip(fields, predicted, decision.observed_states[-1], strict=True):
                values |= {f"predicted_{field}": expected, f"observed_{field}": seen}
            rows.append(row | values)
        return pd.DataFrame(rows)

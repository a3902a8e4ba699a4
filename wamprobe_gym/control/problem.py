"""What a planner works on: one model, asked about one scene."""

import weakref
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wamprobe_gym.control.agent import Agent, AgentParts
from wamprobe_gym.control.proposals import fitted_chunks, policy_chunks, single_step_proposals
from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import MixedBox, branch_keys, checked_actions, clipped, is_within
from wamprobe_gym.core.arrays import Array, seal, sealed_copy
from wamprobe_gym.core.choice import favourites
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.limits import MAX_HORIZON
from wamprobe_gym.core.model import ActionPredictorAdapter
from wamprobe_gym.core.task import judge
from wamprobe_gym.core.tensors import as_numpy, stacked
from wamprobe_gym.models.checks import NON_FINITE, capabilities_of
from wamprobe_gym.models.gradients import gradients
from wamprobe_gym.models.portions import Portions
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.runner import ModelRunner, Outputs
from wamprobe_gym.models.valuation import (
    Valuation,
    can_value_plans,
    is_valued_by_steps,
    predicted_values,
    value_basis,
)
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.planners.protocol import Stepped


class PlanningTerms(NamedTuple):
    valuation: Valuation
    resolution: float  # values within it tie
    samples: int
    asks_as_drawn: bool  # whether the model gets candidates that lie outside the action space
    is_guided: bool
    takes_shorter_chunks: bool
    policy_witnessed: ModelCache | None
    parts: AgentParts
    is_swapped: bool


class ModelProblem:
    """A `PlanningProblem` over one model and one scene."""

    def __init__(self, runner: ModelRunner, keys: Array, previous: Array, carried: int, terms: PlanningTerms) -> None:
        self._runner, situations = runner, runner.situations
        self.task, self.action_space = situations.task, situations.action_space
        self.horizon, self.previous, self.carried = previous.shape[1], previous, min(carried, previous.shape[1])
        self.seeds = seeding.seeds(seeding.derive(keys, "planner"), 1)[:, 0]
        self._situations, self._keys, self._terms = situations, keys, terms
        samples = terms.samples if self._runner.capabilities.stochastic else 1
        self._model_seeds = seeding.seeds(seeding.derive(keys, "model"), samples)
        self.calls, self.diverged = 0, np.zeros(len(situations), dtype=bool)
        self._last: tuple[weakref.ref[Array], Array, Outputs] | None = None
        self._our_copy: Array | None = None
        self._portions, declared = Portions(runner), runner.model.capabilities
        self.root, self.heads = (
            np.arange(len(situations)),
            tuple(each for each in declared.heads if each not in terms.parts.without),
        )
        self.discount = declared.discount if declared.heads else terms.valuation.discount
        self._agents: dict[int, Agent] = {}

    def agent(self, draw: int = 0) -> Agent:
        if draw not in self._agents:
            self._agents[draw] = Agent(self._runner, self._model_seeds[:, draw], self._terms.parts)
            self._agents[draw].stages.diverged = self.diverged
        return self._agents[draw]

    @property
    def context(self) -> Context:
        return self._runner.context[:]

    def flat_actions(self, actions: Any, axes: str) -> Array:
        return self._situations.flat_actions(actions, axes)

    def _checked(self, candidates: Any) -> Array:
        space = self.action_space
        usual = (
            isinstance(candidates, np.ndarray)
            and candidates.ndim >= 3
            and candidates.shape[3:] == space.shape
            and (type(space) is spaces.Box if self._terms.asks_as_drawn else is_within(candidates, space))
        )
        # A planner may treat whole and one-hot numbers as any others.
        loose = spaces.Box(space.low, space.high, dtype=np.float64) if isinstance(space, MixedBox) else space
        actions = (
            sealed_copy(candidates) if usual else seal(clipped(checked_actions(candidates, loose, "BKH").copy(), space))
        )
        if (len(actions), actions.shape[2]) != (len(self.seeds), self.horizon):
            raise WamprobeError(
                f"the planner's candidates have shape {list(actions.shape)}; expected [{len(self.seeds)}, K, "
                f"{self.horizon}, ...] for {len(self.seeds)} episodes and the horizon {self.horizon}"
            )
        if (starts := self._situations.starts).mask is None:
            return actions
        return seal(np.concatenate([starts.legal(actions[:, :, :1], space), actions[:, :, 1:]], axis=2))

    def _answer(self, runner: ModelRunner, actions: Array, seeds: Array) -> Outputs:
        outputs = runner.predict(actions, seeds)
        kept = {name: outputs[name] for name in ("states", NON_FINITE) if name in outputs}
        return kept | {"values": predicted_values(runner, outputs, self._terms.valuation)[..., -1]}

    def _evaluate(self, actions: Array) -> tuple[Array, Outputs]:
        declared = self._runner.model.capabilities
        if is_valued_by_steps(declared, self.task):
            outputs = stacked([self.agent(draw).valued(actions) for draw in range(self._model_seeds.shape[1])], 1)
        elif can_value_plans(declared, self.task):
            outputs = self._portions.ask(self._answer, actions, self._model_seeds)
        else:
            outputs = {"values": np.full((*self._model_seeds.shape, actions.shape[1]), np.nan)}
        values = outputs["values"][:, 0] if self._model_seeds.shape[1] == 1 else outputs["values"].mean(axis=1)
        if NON_FINITE in outputs:
            self.diverged |= outputs[NON_FINITE].any(axis=(1, 2))
        self.calls += self._model_seeds.shape[1]
        # Weakly, so that a planner's next round can reuse this one's memory.
        self._last = weakref.ref(actions), values, outputs
        return values, outputs

    def settle(self, candidates: Any) -> tuple[Array, Array, Outputs]:
        """A plan's candidates, checked, with the model's answer. It isn't asked again about its last round."""
        scored = None if self._last is None else self._last[0]()
        actions = scored if scored is not None and scored is candidates else self._checked(candidates)
        if self._last is not None and scored is not None and (scored is actions or np.array_equal(scored, actions)):
            return actions, *self._last[1:]
        return actions, *self._evaluate(actions)

    def score(self, candidates: Array, *, guided: bool = False) -> Array:
        actions = self._checked(candidates)
        # Nobody else holds a copy made here, and `settle` needs it to outlive the weak reference.
        self._our_copy = None if actions is candidates else actions
        values, outputs = self._evaluate(actions)
        declared = self._runner.capabilities
        has_states = value_basis(declared, self.task) == "states" and "value" not in declared.heads
        if not (guided and self._terms.is_guided and has_states) or self.task.guidance is None:
            return values.copy()
        return np.asarray(
            values + judge(self.task.guidance, outputs["states"], self._situations.starts.goal).mean(axis=(1, 3))
        )

    def best(self, candidates: Array, scores: Array) -> Array:
        tied = favourites(scores, self._terms.resolution, self._situations.is_noop(candidates))
        rows, branches = np.nonzero(tied)
        # Drawing by content keeps the order of the candidates from mattering.
        lots = np.full(tied.shape, -1.0)
        lots[tied] = seeding.uniform(self._keys[rows] + branch_keys(candidates[rows, branches][None])[0], 1)[:, 0]
        return np.asarray(lots.argmax(axis=1))

    def propose(self, policy: ActionPredictorAdapter, count: int) -> Array:
        capabilities_of(policy)
        holds = self._runner.capabilities.frame_skip if self._terms.takes_shorter_chunks else None
        runner = ModelRunner(policy, self._situations, witnessed=self._terms.policy_witnessed)
        chunks = policy_chunks(runner, self._keys, count, MAX_HORIZON, 1)
        if chunks.shape[2] == 1 and self._runner.capabilities.frame_skip == 1:
            foresee = self._foreseen if "states" in self._runner.capabilities.outputs else None
            chunks = single_step_proposals(runner, chunks[:, :, 0], self._keys, self.horizon, foresee)
            holds = holds or self.horizon
        chunks = fitted_chunks(policy, chunks, self.horizon, holds)
        self.horizon, self.previous = chunks.shape[2], self.previous[:, : chunks.shape[2]]
        return chunks

    def _foreseen(self, plans: Array) -> Array:
        self.calls += 1
        return self._runner.predict(plans, self._model_seeds[:, :1])["states"][:, 0, :, -1]

    def step(self, nodes: Array, actions: Array) -> Stepped:
        self.calls += 1
        space = self.action_space
        return self.agent().step(nodes, clipped(checked_actions(actions, space, "M").copy(), space))

    def policy(self, nodes: Array, noise: Array | None = None) -> Array:
        return self.agent().policy(nodes, None if noise is None else as_numpy(noise))

    def value(self, nodes: Array) -> Array:
        return self.agent().value(nodes)

    def latents(self, nodes: Array) -> Any:
        return self.agent().latents(nodes)

    def policy_plans(self, noise: Array) -> Array:
        self.calls += noise.shape[2] > 1
        return self.agent().policy_play(np.asarray(noise))[0]

    def gradient(self, candidates: Array) -> Array | None:
        if self._terms.is_swapped or needs_simulator(self._runner.model):
            return None
        self.calls += 1
        return gradients(self._runner, self._checked(candidates), self._model_seeds[:, 0], self.discount)

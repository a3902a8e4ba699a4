"""What a planner works on: one model, asked about one scene."""

import weakref
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import MixedBox, branch_keys, checked_actions, clipped, is_within
from wamprobe_gym.core.arrays import Array, seal, sealed_copy
from wamprobe_gym.core.choice import favourites
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.defaults import rounded_up
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import ActionPredictorAdapter
from wamprobe_gym.core.task import judge
from wamprobe_gym.models.checks import NON_FINITE, capabilities_of
from wamprobe_gym.models.portions import Portions
from wamprobe_gym.models.runner import ModelRunner, Outputs
from wamprobe_gym.models.valuation import (
    Valuation,
    predicted_values,
    value_basis,
)
from wamprobe_gym.models.witnesses import ModelCache


def policy_chunks(runner: ModelRunner, keys: Array, count: int, steps: int, holds: int | None) -> Array:
    """A chunk that is too short is refused, or with `holds` has its last action held to a multiple of that."""
    chunks = np.stack([runner.act(seeds) for seeds in seeding.seeds(seeding.derive(keys, "proposal"), count).T], axis=1)
    if chunks.shape[2] < steps and holds is None:
        raise WamprobeError(
            f"policy {runner.capabilities.model_id!r} gives chunks of {chunks.shape[2]} steps, but {steps} are needed: "
            "lower the horizon or the executed prefix, or under libero-suite take a protocol that replans sooner"
        )
    places = np.arange(min(rounded_up(chunks.shape[2], holds or 1), steps)).clip(max=chunks.shape[2] - 1)
    return clipped(chunks[:, :, places], runner.situations.action_space)


class PlanningTerms(NamedTuple):
    valuation: Valuation
    resolution: float  # values within it tie
    samples: int
    asks_as_drawn: bool  # whether the model gets candidates that lie outside the action space
    is_guided: bool
    takes_shorter_chunks: bool
    policy_witnessed: ModelCache | None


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
        self._portions = Portions(runner)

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
        outputs = self._portions.ask(self._answer, actions, self._model_seeds)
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
        has_states = value_basis(self._runner.capabilities, self.task) == "states"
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
        chunks = policy_chunks(runner, self._keys, count, self.horizon, holds)
        self.horizon, self.previous = chunks.shape[2], self.previous[:, : chunks.shape[2]]
        return chunks

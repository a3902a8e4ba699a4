"""Score and choose, for a batch of episodes. The wrapper and the closed-loop study both decide through this."""

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import branch_keys, checked_actions, clipped, is_noop, is_within, neutral_action
from wamprobe_gym.core.arrays import Array, seal, sealed_copy
from wamprobe_gym.core.choice import favourites, tie_tolerance
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.errors import WamprobeError, require_count
from wamprobe_gym.core.log import as_ids
from wamprobe_gym.core.model import ActionPredictorAdapter, ModelCapabilities
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.starts import history_span
from wamprobe_gym.core.task import MAX_HORIZON, TaskSpec, judge
from wamprobe_gym.models.checks import capabilities_of, predicts_futures, require_divisible
from wamprobe_gym.models.query import Outputs, Query
from wamprobe_gym.models.valuation import (
    FrameDistance,
    missing_basis,
    predicted_values,
    value_basis,
    values_are_returns,
)
from wamprobe_gym.planners import CEM, Plan, Planner, PolicyProposals

PLANNING_SAMPLES = 8


class Decisions(NamedTuple):
    candidates: Array  # [B, K, H, A]
    scores: Array  # [B, K], without guidance; NaN where no model valued them
    choice: Array  # [B]
    states: Array | None  # [B, K, H / frame skip, D] as predicted
    model_calls: int

    def chosen(self, array: Array) -> Array:
        return np.asarray(array[np.arange(len(array)), self.choice])


def default_planner(task: TaskSpec) -> Planner:
    return CEM() if task.policy is None else PolicyProposals()


def proposal_policy(planner: Planner, task: TaskSpec) -> ActionPredictorAdapter | None:
    return (planner.policy or task.policy) if isinstance(planner, PolicyProposals) else None


def history_needed(capabilities: ModelCapabilities, task: TaskSpec) -> int:
    return history_span(capabilities.history or task.history, capabilities.frame_skip)


def decision_ids(seeds: Array, step: int) -> Array:
    return as_ids(seeding.derive(seeds, "decision", step))


def _chunks(policy: Any, scene: Scene, keys: Array, count: int, steps: int) -> Array:
    query = Query(policy, scene)
    chunks = np.stack([query.act(seeds) for seeds in seeding.seeds(seeding.derive(keys, "proposal"), count).T], axis=1)
    if chunks.shape[2] < steps:
        raise WamprobeError(
            f"policy {query.capabilities.model_id!r} gives chunks of {chunks.shape[2]} steps, but {steps} are needed: "
            "lower the horizon or the executed prefix"
        )
    return clipped(chunks[:, :, :steps], scene.action_space)


class _Problem:
    """A `PlanningProblem` over one model and one scene."""

    def __init__(self, controller: "Controller", scene: Scene, keys: Array, previous: Array) -> None:
        self.task, self.action_space = scene.task, scene.action_space
        self.horizon, self.previous = previous.shape[1], previous
        self.seeds = seeding.seeds(seeding.derive(keys, "planner"), 1)[:, 0]
        self._scene, self._keys, self._controller = scene, keys, controller
        self._query = Query(controller.model, scene)
        samples = PLANNING_SAMPLES if self._query.capabilities.stochastic else 1
        self._model_seeds = seeding.seeds(seeding.derive(keys, "model"), samples)
        self.calls = 0
        self._last: tuple[weakref.ref[Array], Array, Outputs] | None = None
        self._our_copy: Array | None = None

    @property
    def context(self) -> Context:
        return self._query.context

    def checked(self, candidates: Any) -> Array:
        space = self.action_space
        usual = (
            isinstance(candidates, np.ndarray) and candidates.shape[3:] == space.shape and is_within(candidates, space)
        )
        actions = (
            sealed_copy(candidates) if usual else seal(clipped(checked_actions(candidates, space, "BKH").copy(), space))
        )
        if (len(actions), actions.shape[2]) != (len(self.seeds), self.horizon):
            raise WamprobeError(
                f"the planner's candidates have shape {list(actions.shape)}; expected [{len(self.seeds)}, K, "
                f"{self.horizon}, ...] for {len(self.seeds)} episodes and the horizon {self.horizon}"
            )
        return actions

    def evaluate(self, actions: Array) -> tuple[Array, Outputs]:
        outputs = self._query.predict(actions, self._model_seeds)
        values = predicted_values(self._query, outputs, distance=self._controller.frame_distance)[..., -1]
        values = values[:, 0] if values.shape[1] == 1 else values.mean(axis=1)
        self.calls += self._model_seeds.shape[1]
        # Weakly, so that a planner's next round can reuse this one's memory.
        self._last = weakref.ref(actions), values, outputs
        return values, outputs

    def settle(self, candidates: Any) -> tuple[Array, Array, Outputs]:
        """A plan's candidates, checked, with the model's answer. It isn't asked again about its last round."""
        scored = None if self._last is None else self._last[0]()
        actions = scored if scored is not None and scored is candidates else self.checked(candidates)
        if self._last is not None and scored is not None and (scored is actions or np.array_equal(scored, actions)):
            return actions, *self._last[1:]
        return actions, *self.evaluate(actions)

    def score(self, candidates: Array, *, guided: bool = False) -> Array:
        actions = self.checked(candidates)
        # Nobody else holds a copy made here, and `settle` needs it to outlive the weak reference.
        self._our_copy = None if actions is candidates else actions
        values, outputs = self.evaluate(actions)
        if not guided or self.task.guidance is None or value_basis(self._query.capabilities, self.task) != "states":
            return values.copy()
        return np.asarray(
            values + judge(self.task.guidance, outputs["states"], self._scene.starts.goal).mean(axis=(1, 3))
        )

    def best(self, candidates: Array, scores: Array) -> Array:
        resolution = self.task.resolution["returns"] if self._controller.values_are_returns else 0.0
        tied = favourites(scores, tie_tolerance(scores, resolution), is_noop(candidates, self.task.noop))
        rows, branches = np.nonzero(tied)
        # Drawing by content keeps the order of the candidates from mattering.
        lots = np.full(tied.shape, -1.0)
        lots[tied] = seeding.uniform(self._keys[rows] + branch_keys(candidates[rows, branches][None])[0], 1)[:, 0]
        return np.asarray(lots.argmax(axis=1))

    def propose(self, policy: ActionPredictorAdapter, count: int) -> Array:
        capabilities_of(policy)
        return _chunks(policy, self._scene, self._keys, count, self.horizon)


@dataclass(frozen=True)
class Controller:
    """A world model with a planner; or a policy, whose chunk is executed as it comes."""

    model: Any
    planner: Planner
    task: TaskSpec
    horizon: int
    prefix: int
    frame_distance: FrameDistance | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        task: TaskSpec,
        planner: Planner | None = None,
        horizon: int | None = None,
        prefix: int | None = None,
        frame_distance: FrameDistance | None = None,
    ) -> "Controller":
        capabilities = capabilities_of(model)
        planner = default_planner(task) if planner is None else planner
        if isinstance(planner, type) or not callable(getattr(planner, "plan", None)):
            raise WamprobeError(f"a planner is an instance with a plan method, such as CEM(), not {planner!r}")
        if horizon is None:
            horizon = getattr(planner, "horizon", None) or task.horizon
        require_count("horizon", horizon, MAX_HORIZON)
        if prefix is None:
            prefix = 1 if task.policy is None else horizon
        require_count("execute_prefix", prefix, MAX_HORIZON)
        if predicts_futures(capabilities):
            if prefix > horizon:
                raise WamprobeError(f"execute_prefix is {prefix}, which is longer than the horizon {horizon}")
            if value_basis(capabilities, task) is None:
                raise WamprobeError(f"model {capabilities.model_id!r} can't plan: {missing_basis(capabilities)}")
            require_divisible(capabilities, horizon)
        return cls(model, planner, task, horizon, prefix, frame_distance)

    @property
    def plans(self) -> bool:
        return predicts_futures(self.model.capabilities)

    @property
    def values_are_returns(self) -> bool:
        return values_are_returns(self.model.capabilities, self.task, self.task.score is not None)

    @property
    def history(self) -> int:
        askers = filter(None, (self.model, proposal_policy(self.planner, self.task)))
        return max(history_needed(capabilities_of(asker), self.task) for asker in askers)

    def decide(self, scene: Scene, steps_left: int | None, leftover: Array | None) -> Decisions:
        """`leftover[B, L, A]` is the unexecuted rest of the last choice. All randomness comes from the scene's ids."""
        keys, left = seeding.text_keys(scene.ids), steps_left or MAX_HORIZON
        if not self.plans:
            chunk = _chunks(self.model, scene, keys, 1, min(self.prefix, left))
            return Decisions(chunk, np.full(chunk.shape[:2], np.nan), np.zeros(len(chunk), dtype=int), None, 1)

        skip = self.model.capabilities.frame_skip
        horizon = min(self.horizon, -(-left // skip) * skip)
        neutral = neutral_action(scene.action_space, self.task.noop)
        previous = np.array(
            np.broadcast_to(neutral, (len(scene), horizon, *neutral.shape)),
            dtype=float if neutral.ndim else int,
        )
        if leftover is not None:
            previous[:, : leftover.shape[1]] = leftover[:, :horizon]
        problem = _Problem(self, scene, keys, previous)
        plan = self.planner.plan(problem)
        if not isinstance(plan, Plan):
            raise WamprobeError(f"a planner returns a Plan, not a {type(plan).__name__}")
        candidates, scores, outputs = problem.settle(plan.candidates)
        choice = problem.best(candidates, scores) if plan.choice is None else np.asarray(plan.choice)
        if (
            choice.shape != (len(scene),)
            or choice.dtype.kind not in "iu"
            or not 0 <= choice.min() <= choice.max() < scores.shape[1]
        ):
            raise WamprobeError(f"a Plan's choice must be {len(scene)} indices below {scores.shape[1]}")
        states = outputs.get("states")
        if states is not None:
            states = states[:, 0] if states.shape[1] == 1 else states.mean(axis=1)
        return Decisions(candidates, scores, choice, states, problem.calls)

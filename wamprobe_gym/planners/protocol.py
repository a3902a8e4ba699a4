"""What a planner is given, and what it returns."""

from typing import Any, NamedTuple, Protocol

from wamprobe_gym.core.actions import ActionSpace
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import ActionPredictorAdapter
from wamprobe_gym.core.task import TaskSpec


class PlanningProblem(Protocol):
    """One decision in each of B episodes. Row b's plan must depend on row b's inputs alone.

    Attributes:
        task: The task.
        action_space: The env's, made flat. Candidates are brought into it, and an illegal first move is replaced.
        horizon: H, already cut to the steps that are left.
        seeds: `[B]`, the only source of randomness that keeps results reproducible.
        previous: `[B, H, A]`, what is left of the last choice, padded with the no-op.
        carried: How many steps of `previous` are left of the last choice.
    """

    task: TaskSpec
    action_space: ActionSpace
    horizon: int
    seeds: Array
    previous: Array
    carried: int

    @property
    def context(self) -> Context:
        """What the model sees."""
        ...

    def flat_actions(self, actions: Any, axes: str) -> Array:
        """Actions in the env's own form as a flat array, with a leading axis for each letter of `axes`."""
        ...

    def score(self, candidates: Array, *, guided: bool = False) -> Array:
        """The model's values `[B, K]` of `candidates[B, K, H, A]`, in one batched call.

        With `guided`, the task's guidance is added, if every model of the study is valued by its states.
        """
        ...

    def best(self, candidates: Array, scores: Array) -> Array:
        """`[B]` indices of the highest scores. Among ties it takes the no-op, or else draws one by seed."""
        ...

    def propose(self, policy: ActionPredictorAdapter, count: int) -> Array:
        """`[B, count, H, A]` chunks from a policy, each with another seed."""
        ...


class Plan(NamedTuple):
    """A planner's last round.

    Attributes:
        candidates: `[B, K, H, A]`.
        choice: `[B]` indices; None takes the candidate that the model values most.
    """

    candidates: Array
    choice: Array | None = None


class Planner(Protocol):
    """Anything with this method. An optional `horizon` attribute replaces the task's default."""

    def plan(self, problem: PlanningProblem) -> Plan: ...

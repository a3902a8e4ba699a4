"""What a planner is given, and what it returns."""

from typing import Any, NamedTuple, Protocol

from wamprobe_gym.core.actions import ActionSpace
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import ActionPredictorAdapter
from wamprobe_gym.core.task import TaskSpec


class Stepped(NamedTuple):
    """Where one step of the model leads.

    Attributes:
        nodes: `[M]` numbers for the situations that were reached.
        rewards: `[M]`. They are 0 once a branch has ended.
        terminated: `[M]`.
    """

    nodes: Array
    rewards: Array
    terminated: Array


class PlanningProblem(Protocol):
    """One decision in each of B episodes. Row b's plan must depend on row b's inputs alone.

    A planner may `score` whole plans, or go step by step from the `root`. A *node* is a number that stands for one
    imagined situation, until the decision is made. A diagnosis can therefore put true futures behind it.

    Attributes:
        task: The task.
        action_space: The env's, made flat. Candidates are brought into it, and an illegal first move is replaced.
        horizon: H, already cut to the steps that are left.
        seeds: `[B]`, the only source of randomness that keeps results reproducible.
        previous: `[B, H, A]`, what is left of the last choice, padded with the no-op.
        carried: How many steps of `previous` are left of the last choice.
        root: `[B]`, the nodes of the present.
        heads: Which of `"policy"` and `"value"` the model has.
        discount: For each step, of its rewards and its value.
    """

    task: TaskSpec
    action_space: ActionSpace
    horizon: int
    seeds: Array
    previous: Array
    carried: int
    root: Array
    heads: tuple[str, ...]
    discount: float

    @property
    def context(self) -> Context:
        """What the model sees."""
        ...

    def flat_actions(self, actions: Any, axes: str) -> Array:
        """Actions in the env's own form as a flat array, with a leading axis for each letter of `axes`."""
        ...

    def score(self, candidates: Array, *, guided: bool = False) -> Array:
        """The model's values `[B, K]` of `candidates[B, K, H, A]`, in one batched call.

        With `guided`, the task's guidance is added, if every model of the study is valued by its states. A
        veto, or a prediction that blew up, counts as `wamprobe_gym.planners.UNUSABLE`, which is −1e30.
        """
        ...

    def best(self, candidates: Array, scores: Array) -> Array:
        """`[B]` indices of the highest scores. Among ties it takes the no-op, or else draws one by seed."""
        ...

    def propose(self, policy: ActionPredictorAdapter, count: int) -> Array:
        """`[B, count, H, A]` chunks from a policy, each with another seed. One of single steps acts in the model."""
        ...

    def step(self, nodes: Array, actions: Array) -> Stepped:
        """One step of the model from each of `nodes[M]`, under `actions[M, A]`."""
        ...

    def policy(self, nodes: Array, noise: Array | None = None) -> Array:
        """The policy head's actions `[M, A]`, or its probabilities `[M, n]`. Without one, all actions are alike."""
        ...

    def value(self, nodes: Array) -> Array:
        """The value head's `[M]`. It is 0 without one, and where a branch has ended."""
        ...

    def latents(self, nodes: Array) -> Any:
        """What the heads read at those nodes, in the model's own form."""
        ...

    def policy_plans(self, noise: Array) -> Array:
        """`[B, K, H, A]`: what the policy head does inside the model, under `noise[B, K, H, A]`.

        For Discrete actions, the noise is `[B, K, H, n]`, and is added to the log of each probability.
        """
        ...

    def gradient(self, candidates: Array) -> Array | None:
        """Of a torch model's values, in the shape of `candidates`. None where the simulator stands in for it."""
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

"""MuZero's tree search, for a batch of episodes at once."""

from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import require_count
from wamprobe_gym.planners.protocol import Plan, PlanningProblem
from wamprobe_gym.storage.errors import WamprobeError

_MOST_SIMULATIONS = 10_000


class _Tree:
    """One tree for each episode. A node's place is the simulation that made it, and the arrays are of its edges."""

    def __init__(self, problem: PlanningProblem, size: int, legal: Array) -> None:
        self.rows, shape = np.arange(len(legal)), (len(legal), size, legal.shape[1])
        self.nodes = np.zeros(shape[:2], dtype=np.int64)  # the problem's numbers for them
        self.children = np.zeros(shape, dtype=np.int64)  # 0 where there is none yet
        self.priors, self.visits, self.rewards, self.worth, self.totals = (np.zeros(shape) for _ in range(5))
        self.node_visits, self.root_total = np.zeros(shape[:2]), np.zeros(len(legal))
        self.lowest, self.highest = np.full(len(legal), np.inf), np.full(len(legal), -np.inf)
        self.barred = np.where(legal, 0.0, -np.inf)
        odds = (problem.policy(problem.root) + 1e-30) * legal
        self.nodes[:, 0], self.priors[:, 0] = problem.root, odds / odds.sum(axis=1, keepdims=True)

    def best_moves(self, size: int, c1: float, c2: float) -> Array:
        """`[B, size]`, by PUCT. Values are scaled to the range that the tree has seen, and an untried move gets 0."""
        is_spread = self.highest > self.lowest
        lowest, span = np.where(is_spread, self.lowest, 0.0), np.where(is_spread, self.highest - self.lowest, 1.0)
        visits, seen, priors = self.visits[:, :size], self.node_visits[:, :size, None], self.priors[:, :size]
        merits = (self.worth[:, :size] - lowest[:, None, None]) / span[:, None, None] * (visits > 0)
        # The small number lets the prior decide at a root that has no visits yet.
        merits += priors * (np.sqrt(seen) * (c1 + np.log((seen + c2 + 1) / c2)) + 1e-12) / (visits + 1)
        merits[:, 0] += self.barred
        return np.asarray(merits.argmax(axis=2))

    def descend(self, moves: Array) -> tuple[Array, Array]:
        """The nodes `[B, depth]` on each way down, and which of those count. A short way repeats its last."""
        rows = self.rows[:, None]
        places = np.arange(moves.shape[1])
        onward = self.children[rows, places, moves]
        onward, way = np.where(onward > 0, onward, places), [np.zeros(len(moves), dtype=np.int64)]
        while ((later := onward[self.rows, way[-1]]) != way[-1]).any():
            way.append(later)
        nodes = np.stack(way, axis=1)
        return nodes, np.diff(nodes, axis=1, prepend=-1) != 0

    def back_up(self, way: Array, counts: Array, moves: Array, value: Array, discount: float) -> None:
        rewards, returns = self.rewards[self.rows[:, None], way, moves], np.empty(way.shape)
        for depth in reversed(range(way.shape[1])):
            returns[:, depth] = value
            value = np.where(counts[:, depth], rewards[:, depth] + discount * value, value)
        edges = np.nonzero(counts)[0], way[counts], moves[counts]
        self.visits[edges] += 1
        self.totals[edges] += returns[counts]
        self.node_visits[edges[0], self.children[edges]] += 1
        self.node_visits[:, 0] += 1
        self.root_total += value
        self.worth[edges] = self.rewards[edges] + discount * self.totals[edges] / self.visits[edges]
        seen = np.c_[self.worth[self.rows[:, None], way, moves], discount * self.root_total / self.node_visits[:, 0]]
        self.lowest, self.highest = (
            np.minimum(self.lowest, seen.min(axis=1)),
            np.maximum(self.highest, seen.max(axis=1)),
        )


@dataclass(frozen=True, kw_only=True)
class MCTS:
    """MuZero's search, with no exploration noise: PUCT over the model's steps. Discrete actions.

    The policy head is the prior, and the value head values the leaves. Of the moves that are legal now, it takes the
    most visited.

    Args:
        simulations: Steps of the model for each decision.
        c1: The weight of the prior against the values.
        c2: The visits over which that weight grows.
        keeps_root_prior: Give every node the root's prior, as some released MuZeros do, and not its own.
    """

    simulations: int = 50
    c1: float = 1.25
    c2: float = 19652.0
    keeps_root_prior: bool = False
    horizon: ClassVar[int] = 1

    def __post_init__(self) -> None:
        require_count("simulations", self.simulations, _MOST_SIMULATIONS)
        if not (0 <= self.c1 < np.inf and 0 < self.c2 < np.inf):
            raise WamprobeError("c1 must be a number from 0, and c2 a positive one")

    def plan(self, problem: PlanningProblem) -> Plan:
        space, mask = cast(spaces.Discrete, problem.action_space), problem.context.action_mask
        legal = (
            np.ones((len(problem.root), int(space.n)), bool)
            if mask is None
            else mask | ~mask.any(axis=1, keepdims=True)
        )
        tree = _Tree(problem, self.simulations + 1, legal)
        for place in range(1, self.simulations + 1):
            best = tree.best_moves(place, self.c1, self.c2)
            way, counts = tree.descend(best)
            moves = best[tree.rows[:, None], way]
            edge = tree.rows, way[:, -1], moves[:, -1]
            nodes, tree.rewards[edge], _ = problem.step(tree.nodes[edge[:2]], space.start + edge[2])
            tree.children[edge], tree.nodes[:, place] = place, nodes
            tree.priors[:, place] = tree.priors[:, 0] if self.keeps_root_prior else problem.policy(nodes)
            tree.back_up(way, counts, moves, problem.value(nodes), problem.discount)
        choice = tree.visits[:, 0].argmax(axis=1)
        return Plan(np.tile(space.start + np.arange(space.n)[:, None], (len(choice), 1, 1)), choice)

"""A model with its heads, for one decision: the tree that a search grows, and what whole plans are worth."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wamprobe_gym.core.actions import action_shape
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.tensors import Native, as_numpy, copied, joined, map_parts, regrouped, rows_of, stacked
from wamprobe_gym.models.heads import blind_policy
from wamprobe_gym.models.runner import ModelRunner, Outputs
from wamprobe_gym.models.stages import Moves, Reached, stages_of
from wamprobe_gym.models.true_steps import TrueParts, TrueSteps
from wamprobe_gym.planners.protocol import Stepped
from wamprobe_gym.storage.errors import WamprobeError


class AgentParts(NamedTuple):
    """What a diagnosis has replaced or left out."""

    true: TrueParts = TrueParts()
    without: tuple[str, ...] = ()  # heads


class Agent:
    """For one draw of the model's noise. Nodes are numbered as they come, and the first B are the present."""

    def __init__(self, runner: ModelRunner, seeds: Array, parts: AgentParts) -> None:
        self.stages = stages = stages_of(runner, seeds, from_true_futures=parts.true.futures)
        self._step = TrueSteps(stages, parts.true) if any(parts.true) else stages.step
        self._heads = [name for name in stages.declared.heads if name not in parts.without]
        self._space, self._count = runner.situations.action_space, len(seeds)
        self._size = 0

    def _policy(self, node: Native, rows: Array, noise: Array | None) -> Array:
        noise = np.zeros((len(rows), *action_shape(self._space))) if noise is None else noise
        return self.stages.policy(node, rows, noise) if "policy" in self._heads else blind_policy(self._space, noise)

    def _value(self, node: Native, rows: Array) -> Array:
        return self.stages.value(node, rows) if "value" in self._heads else np.zeros(len(rows))

    def _along(self, paths: Array, choose: Callable[[Native, Array, int], Array]) -> Iterator[tuple[Reached, Array]]:
        """Each step of `paths[B × K, H, A]`, which `choose` may fill in as it goes; and whether it had ended before."""
        rows = np.arange(self._count).repeat(len(paths) // self._count)
        node, ended = rows_of(self.stages.root, rows), np.zeros(len(rows), dtype=bool)
        for step in range(paths.shape[1]):
            known = choose(node, rows, step)
            reached = self._step(node, Moves(rows, np.full(len(rows), step), known[:, step], lambda known=known: known))  # type: ignore[misc]
            yield reached._replace(rewards=reached.rewards * ~ended, terminated=ended | reached.terminated), rows
            node, ended = reached.node, ended | reached.terminated

    def valued(self, candidates: Array) -> Outputs:
        """The "values" `[B, K]` of plans, and the "states" along them if it has any."""
        plans, discount, total, states = regrouped(candidates, 2, -1), self.stages.declared.discount, np.zeros(1), []
        for step, (reached, rows) in enumerate(self._along(plans, lambda node, rows, step: plans)):
            total = total + discount**step * reached.rewards
            states.append(reached.states)
            last = reached.node, rows
        total = total + discount ** plans.shape[1] * ~reached.terminated * self._value(*last)
        found = {"values": total} | ({} if states[0] is None else {"states": stacked(states, 1)})
        return dict(regrouped(found, 1, *candidates.shape[:2]))

    def policy_play(self, noise: Array, *, to_the_end: bool = False) -> tuple[Array, Array]:
        """What the policy head does inside the model, under `noise[B, K, H, A]`: its actions, and their rewards.

        For Discrete actions, the noise is added to the log of each one's probability.
        """
        shakes, space = regrouped(noise, 2, -1), self._space
        kind = np.float64 if isinstance(space, spaces.Box) else np.int64
        paths, starts = np.zeros((*shakes.shape[:2], *action_shape(space)), dtype=kind), self.stages.situations.starts

        def choose(node: Native, rows: Array, step: int) -> Array:
            if not isinstance(space, spaces.Discrete):
                paths[:, step] = self._policy(node, rows, shakes[:, step])
                return paths[:, : step + 1]
            merits = np.log(self._policy(node, rows, None) + 1e-300) + shakes[:, step]
            is_legal = True if step or starts.mask is None else starts.mask[rows]
            paths[:, step] = space.start + np.where(is_legal, merits, -np.inf).argmax(axis=1)
            return paths[:, : step + 1]

        rewards, steps = np.zeros(paths.shape[:2]), paths.shape[1] - (not to_the_end)
        node, rows = None, np.arange(self._count).repeat(noise.shape[1])
        for step, (reached, _) in enumerate(self._along(paths[:, :steps], choose)):
            rewards[:, step], node = reached.rewards, reached.node
        if not to_the_end:
            choose(rows_of(self.stages.root, rows) if node is None else node, rows, steps)
        actions, earned = regrouped((paths, rewards), 1, *noise.shape[:2])
        return actions, earned

    def _add(self, fresh: dict[str, Native]) -> Array:
        first, self._size = self._size, self._size + len(fresh["rows"])
        self._tree: dict[str, Native] = self._tree if first else copied(fresh)
        while len(self._tree["rows"]) < self._size:
            self._tree = joined([self._tree] * 2)
        map_parts(lambda whole, part: whole.__setitem__(slice(first, self._size), part), self._tree, fresh)
        return np.arange(first, self._size)

    def _numbers(self, nodes: Any) -> Array:
        if not self._size:
            rows, resting = np.arange(self._count), np.array(self.stages.situations.resting_actions)
            kind = np.float64 if isinstance(self._space, spaces.Box) else np.int64
            known = {"rows": rows, "depth": 0 * rows, "parent": rows, "action": resting.astype(kind), "ended": rows < 0}
            self._add(known | {"node": self.stages.root})
        # A search of the user's may carry them as a column of floats.
        given = as_numpy(nodes).ravel()
        if not len(given) or given.min() < 0 or given.max() >= self._size or (given % 1).any():
            raise WamprobeError("nodes must be numbers that problem.root or problem.step gave during this decision")
        return given.astype(np.int64, copy=False)

    def _paths(self, numbers: Array, actions: Array) -> Array:
        depth, tree, at = self._tree["depth"][numbers], self._tree, np.arange(len(numbers))
        paths = actions[:, None].repeat(depth.max() + 1, axis=1)
        for back in range(1, depth.max() + 1):
            goes = depth >= back
            paths[at[goes], depth[goes] - back], numbers = tree["action"][numbers[goes]], tree["parent"][numbers]
        return paths

    def _at(self, numbers: Array) -> tuple[Native, Array]:
        return rows_of(self._tree["node"], numbers), self._tree["rows"][numbers]

    def step(self, nodes: Any, actions: Array) -> Stepped:
        numbers = self._numbers(nodes)
        if len(actions) != len(numbers):
            raise WamprobeError(f"problem.step got {len(numbers)} nodes, but {len(actions)} actions")
        (node, rows), depth, ended = self._at(numbers), self._tree["depth"][numbers], self._tree["ended"][numbers]
        reached = self._step(node, Moves(rows, depth, actions, partial(self._paths, numbers, actions)))
        fresh = {"rows": rows, "depth": depth + 1, "parent": numbers, "action": actions, "node": reached.node}
        ends = ended | reached.terminated
        return Stepped(self._add(fresh | {"ended": ends}), reached.rewards * ~ended, ends)

    def policy(self, nodes: Any, noise: Array | None) -> Array:
        return self._policy(*self._at(self._numbers(nodes)), noise)

    def value(self, nodes: Any) -> Array:
        numbers = self._numbers(nodes)
        return np.asarray(self._value(*self._at(numbers)) * ~self._tree["ended"][numbers])

    def present_value(self) -> Array:
        return self._value(self.stages.root, np.arange(self._count))

    def latents(self, nodes: Any) -> Native:
        return self.stages.latents(self._at(self._numbers(nodes))[0])

"""A model's steps, with the simulator in the place of its dynamics, its rewards or both."""

from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array, map_nest
from wamprobe_gym.core.task import conceal
from wamprobe_gym.core.tensors import Native, regrouped
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.inputs import inputs_of_futures
from wamprobe_gym.models.stages import Moves, Reached, Stages, by_situation


class TrueParts(NamedTuple):
    futures: bool = False  # which go through the model's own encoder
    rewards: bool = False


class TrueSteps:
    """True endings come with the rewards, but only for a model that predicts endings."""

    def __init__(self, stages: Stages, parts: TrueParts) -> None:
        self._stages, self._parts = stages, parts
        self._last: tuple[Any, dict[str, Any]] = None, {}

    def _simulated(self, rows: Array, paths: Array, steps: Array) -> dict[str, Any]:
        """`[M, steps, ...]`."""
        stages, (own, branches) = self._stages, by_situation(rows, paths)
        situations, seeds, reads = stages.situations[own], stages.seeds[own], stages.reads * self._parts.futures
        simulator = situations.require_simulator("true futures")
        futures = simulator.rollout(situations.starts, branches, noise=seeds, observe="observations" in reads)
        found = {name: getattr(futures, name)[:, :, steps] for name in ("states", "rewards", "terminated")}
        shown = inputs_of_futures(situations, reads, view_of(stages.declared), branches, futures, steps, seeds)
        return dict(regrouped(found | {"shown": shown}, 2, -1))

    def _truth(self, moves: Moves) -> dict[str, Any]:
        """A plan is simulated once, and then read step by step."""
        if self._last[0] is not (paths := moves.paths()):
            steps = np.arange(moves.depth.min(), paths.shape[1])
            self._last = paths, self._simulated(moves.rows, paths, steps) | {"first": steps[0]}
        found, at = dict(self._last[1]), np.arange(len(paths))
        steps = moves.depth - found.pop("first")
        return dict(map_nest(lambda path: path[at, steps], found))

    def __call__(self, node: Native, moves: Moves) -> Reached:
        stages, true = self._stages, self._truth(moves)
        own = stages.step(node, moves)
        if self._parts.futures:
            states = conceal(stages.situations.task, true["states"])
            after = stages.observed(node, moves, true["shown"], states)
            rewards = own.rewards if after[1] is None else after[1] - node[1]
            own = Reached(after, rewards, own.terminated, None if own.states is None else states)
        ends = true["terminated"] & ("terminated" in stages.declared.outputs)
        return own._replace(rewards=true["rewards"], terminated=ends) if self._parts.rewards else own

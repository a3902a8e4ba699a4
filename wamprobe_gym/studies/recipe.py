"""How a log is recorded, piece by piece. Any process can record any piece."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core.actions import checked_actions
from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.log import BranchLog, context_ids, new_log
from wamprobe_gym.core.log_format import LogHeader, log_from_arrays, shard_arrays
from wamprobe_gym.core.seeding import require_seed
from wamprobe_gym.core.simulator import MAX_CONTEXTS, Probes, Suite, SuiteRequest
from wamprobe_gym.core.task import MAX_HISTORY, MAX_HORIZON, TaskSpec
from wamprobe_gym.envs import simulators
from wamprobe_gym.envs.random_suite import CANDIDATES, RANDOM_SUITE
from wamprobe_gym.models.checks import predicts_futures, require_divisible
from wamprobe_gym.storage.cache import Cache, cache_key
from wamprobe_gym.studies.environment import Environment, piece_size
from wamprobe_gym.studies.policy_contexts import policy_probes
from wamprobe_gym.wrappers.controller import history_needed
from wamprobe_gym.wrappers.counterfactual import DEFAULT_HISTORY

_PIECE_CELLS = 4_000_000


def suites_of(task: TaskSpec) -> dict[str, Suite]:
    return {**task.suites, "random": RANDOM_SUITE}


class RecipePiece(NamedTuple):
    rows: slice
    probes: Probes | None


@dataclass(frozen=True)
class Recipe:
    environment: Environment
    suite: str
    contexts: int
    seed: int
    horizon: int
    history: int
    draws: int
    probes: Probes | None = None  # given where a policy had to be played in order
    watches_noise: bool = True  # off where only the first draw is used

    @classmethod
    def of(
        cls,
        environment: Environment,
        suite: str | None = None,
        contexts: int | None = None,
        seed: int = 0,
        horizon: int | None = None,
        history: int | None = None,
    ) -> Recipe:
        # Before the env is made, which can take a while.
        seed = require_seed(seed)
        if contexts is not None:
            require_count("contexts", contexts, MAX_CONTEXTS)
        simulator = environment.simulator
        task, suites = simulator.task, suites_of(simulator.task)
        name = suite if suite is not None else "challenge" if "challenge" in suites else "random"
        require_choice("suite", name, suites)
        chosen = suites[name]
        contexts = require_count("contexts", contexts or chosen.default_contexts, chosen.max_contexts)
        horizon = require_count(
            "horizon", (chosen.horizon or task.horizon) if horizon is None else horizon, MAX_HORIZON
        )
        history = max(
            require_count("history", DEFAULT_HISTORY if history is None else history, MAX_HISTORY),
            task.history,
        )
        draws = simulators.DEFAULT_DRAWS if environment.verify() else 1
        return cls(environment.with_defaults(chosen.env_kwargs(horizon)), name, contexts, seed, horizon, history, draws)

    def __getstate__(self) -> dict[str, Any]:
        # Workers get the probes piece by piece.
        return vars(self) | {"probes": None}

    def with_noise(self) -> Recipe:
        return replace(self, draws=simulators.DEFAULT_DRAWS)

    @property
    def piece_size(self) -> int:
        simulator = self.environment.simulator
        fitting = _PIECE_CELLS // (self.draws * CANDIDATES * self.horizon * len(simulator.task.fields))
        return min(piece_size(simulator.task, simulator.vectorised), max(fitting, 1))

    def _request(self, rows: slice) -> SuiteRequest:
        return SuiteRequest(np.arange(rows.start, rows.stop), self.seed, self.horizon, self.history)

    def pieces(self) -> list[RecipePiece]:
        return [
            RecipePiece(rows, self.probes and Probes(**{name: each[rows] for name, each in vars(self.probes).items()}))
            for rows in batches(self.contexts, self.piece_size)
        ]

    def along(self, policy: Any, fork_every: int | None) -> Recipe:
        """This recipe with its contexts taken from a policy's episodes."""
        every = require_count("fork_every", self.horizon if fork_every is None else fork_every, 2**31)
        probes = policy_probes(policy, self.environment.simulator, self._request(slice(0, self.contexts)), every)
        return replace(self, suite="policy", probes=probes)

    def key(self) -> str | None:
        """All that decides the pieces; None where that can't be known."""
        if (env_key := self.environment.key()) is None or self.suite == "policy":
            return None
        return cache_key(
            "recipe", env_key, self.suite, self.seed, self.horizon, self.history, self.draws, self.watches_noise
        )

    def record(self, piece: RecipePiece, cache: Cache | None = None) -> BranchLog:
        simulator = self.environment.simulator
        if cache is None or simulator.vectorised or (recipe_key := self.key()) is None:
            return self._simulate(piece)
        key = cache_key(recipe_key, piece.rows.start, piece.rows.stop)
        if (stored := cache.get(key)) is not None:
            return log_from_arrays(stored["arrays"], LogHeader(**stored["header"]), simulator.task, "a cache entry")
        log = self._simulate(piece)
        inputs, truth = shard_arrays(log)
        cache.put(key, {"header": LogHeader.of(log).model_dump(), "arrays": inputs | truth})
        return log

    def _simulate(self, piece: RecipePiece) -> BranchLog:
        simulator, request = self.environment.simulator, self._request(piece.rows)
        probes = piece.probes or suites_of(simulator.task)[self.suite].build(simulator, request)
        if (actions := checked_actions(probes.actions, simulator.action_space, "NKH")).shape[2] != self.horizon:
            raise WamprobeError(
                f"the suite {self.suite!r} gave {actions.shape[2]} steps for the horizon {self.horizon}"
            )
        origin = simulators.origin_of(self.environment.env, self.suite, self.seed)
        ids = context_ids(probes, request.indices, origin)
        return new_log(
            simulator,
            origin,
            probes,
            ids,
            simulators.fork(simulator, probes.starts, actions, ids, self.draws, watch=self.watches_noise),
            None,
        )


def recipe_for(
    models: Sequence[Any],
    environment: Environment,
    suite: str | None,
    contexts: int | None,
    seed: int,
    horizon: int | None,
) -> Recipe:
    """A recipe with enough history for every model."""
    needs = [history_needed(model.capabilities, environment.simulator.task) for model in models]
    recipe = Recipe.of(environment, suite, contexts, seed, horizon, max([DEFAULT_HISTORY, *needs]))
    for capabilities in filter(predicts_futures, (model.capabilities for model in models)):
        require_divisible(capabilities, recipe.horizon)
    return recipe

"""Many controllers on the same episodes: in pieces, on any executor, and through the cache."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wamprobe_gym.control.blind import BLIND
from wamprobe_gym.control.controller import Controller, decision_ids
from wamprobe_gym.control.episodes import EpisodePlan, Outcomes, episode_seeds, run_episodes
from wamprobe_gym.core.arrays import Array, batches, concatenate_nests, stack_nests
from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.evaluators.catalog import measure
from wamprobe_gym.evaluators.control import EpisodeEvidence, Yardstick
from wamprobe_gym.evaluators.metric import Terms
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.results.rows import concatenate_terms, row_values
from wamprobe_gym.storage.cache import cache_key
from wamprobe_gym.studies.closed_loop.caching import EpisodeCache
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.workers import run_pieces

_PIECE_CELLS = 1_500_000
_PIECE_FRAMES = 2048


def episode_ids(indices: Array, plan: EpisodePlan, label: str = "") -> Array:
    return decision_ids(episode_seeds(indices, plan.seed, f"id {plan.suite} {label}") + (indices << 32), -1)


def _piece_size(controller: Controller, vectorised: bool) -> int:
    """Episodes that run together, and that an interruption loses: at most one batch of the model's."""
    return min(_fitting_episodes(controller, vectorised), controller.model.capabilities.batch_size or 1024)


def _fitting_episodes(controller: Controller, vectorised: bool) -> int:
    if not vectorised:
        return 1 if controller.task.costly else 8
    cells = getattr(controller.planner, "samples", 16) * controller.horizon if controller.plans else 1
    budget = (
        _PIECE_FRAMES if uses_frames(controller.model.capabilities) else _PIECE_CELLS // len(controller.task.fields)
    )
    return max(int(budget // cells), 1)


@dataclass(frozen=True)
class Tournament:
    environment: EnvHandle
    plan: EpisodePlan
    controllers: Sequence[Controller]
    cache: EpisodeCache | None = None
    _errors: dict[int, ModelError] = field(default_factory=dict, init=False)

    def _run(self, controller: Controller, indices: Array) -> Outcomes:
        simulator = self.environment.simulator
        starts, seeds = self.plan.starts(simulator, indices, controller.history(self.plan.latest_start(simulator)))
        return run_episodes(simulator, controller, starts, seeds, self.plan, recheck=bool(indices[0] == 0))

    def __call__(self, piece: tuple[int, slice]) -> Outcomes | ModelError:
        number, rows = piece
        if number not in self._errors:
            try:
                return self._cached(self.controllers[number], np.arange(rows.start, rows.stop))
            except ModelError as error:
                self._errors[number] = error
        return self._errors[number]

    def _cached(self, controller: Controller, indices: Array) -> Outcomes:
        if self.cache is None:
            return self._run(controller, indices)
        known = self.cache.key_of(controller)
        keys = [cache_key("episode", known, repr(self.plan), index) for index in indices.tolist()]
        rows = [self.cache.folder.get(key) for key in keys]
        fresh = Outcomes({}, [], unrepeatable=False)
        if len(missing := np.flatnonzero([row is None for row in rows])):
            fresh = self._run(self.cache.witnessing(controller), indices[missing])
            for position, row in enumerate(missing):
                rows[row] = {name: values[position] for name, values in fresh.totals.items()}
                # Left out, they are played again, and so the next run learns this of the model too.
                if not fresh.unrepeatable:
                    self.cache.folder.put(keys[row], rows[row])
        return fresh._replace(totals=stack_nests(rows))

    def _pieces(self, episodes: range) -> list[tuple[int, slice]]:
        simulator, first = self.environment.simulator, episodes.start
        # One episode at a time goes on from where the env stands, and needs no restore.
        in_turn = simulator.replays or not self.plan.forks
        return [
            (number, slice(first + rows.start, first + rows.stop))
            for number, controller in enumerate(self.controllers)
            for rows in batches(len(episodes), 1 if in_turn else _piece_size(controller, simulator.vectorised))
        ]

    def attempt(self, episodes: range, executor: Executor | None) -> list[Outcomes | ModelError]:
        """For each controller, its outcomes on these episodes, or its error."""
        pieces = self._pieces(episodes)
        done: list[list[Any]] = [[] for _ in self.controllers]
        for (number, _), outcomes in zip(pieces, run_pieces(self, pieces, executor), strict=True):
            done[number].append(outcomes)
        return [next((each for each in parts if isinstance(each, ModelError)), None) or joined(parts) for parts in done]

    def play(self, episodes: int, executor: Executor | None, failures: Failures | None = None) -> dict[int, Outcomes]:
        """The outcomes of each controller that finished, by its position.

        A model's error carries the episodes that were finished. It is raised unless `failures` has models to go on.
        """
        pieces = self._pieces(range(episodes))
        done: list[list[Outcomes]] = [[] for _ in self.controllers]
        failures = failures or Failures(())
        for (number, _), outcomes in zip(pieces, run_pieces(self, pieces, executor), strict=True):
            if isinstance(outcomes, ModelError):
                failures.add(self.controllers[number].model_id, outcomes)
            elif self.controllers[number].model_id not in failures.errors:
                done[number].append(outcomes)
            if not failures.any_left:
                break
        if failures.errors and failures.first.finished is None:
            import pandas as pd

            measured = (
                (each, episode_terms(each, joined(parts))[0])
                for each, parts in zip(self.controllers, done, strict=True)
                if parts
            )
            tables = [
                pd.DataFrame({"model_id": each.model_id, **row_values(terms)}).pipe(_numbered)
                for each, terms in measured
            ]
            failures.first.finished = pd.concat(tables or [pd.DataFrame()], ignore_index=True)
        if not failures.any_left:
            raise failures.first
        whole = [number for number, each in enumerate(self.controllers) if each.model_id not in failures.errors]
        return dict(zip(whole, judged_alike([joined(done[number]) for number in whole]), strict=True))


def _numbered(episodes: Any) -> Any:
    episodes.insert(1, "episode", episodes.index)
    return episodes


def joined(parts: Sequence[Outcomes]) -> Outcomes:
    metrics, latencies, unrepeatable = zip(*parts, strict=True)
    whole = Outcomes(concatenate_nests(metrics), [timing for own in latencies for timing in own], any(unrepeatable))
    return judged_alike([whole])[0]


def judged_alike(played: Sequence[Outcomes]) -> list[Outcomes]:
    """An env may name success only when it comes about. Once it has, an episode in which it didn't is a failure."""
    if all(np.isnan(each.totals["success"]).all() for each in played):
        return list(played)
    return [each._replace(totals=each.totals | {"success": np.nan_to_num(each.totals["success"])}) for each in played]


def yardstick_of(played: Sequence[tuple[Controller, Outcomes]]) -> Yardstick:
    oracle = next((outcomes.totals for each, outcomes in played if is_oracle(each.model)), None)
    blind = [outcomes.totals for each, outcomes in played if isinstance(each.model, BLIND)]
    return Yardstick(oracle, blind, played[0][0].task.resolution["returns"])


def episode_terms(
    controller: Controller, outcomes: Outcomes, yardstick: Yardstick | None = None
) -> tuple[Terms, dict[str, str]]:
    """A controller's metrics, and why it lacks the others."""
    predicts_states, resolution = "states" in controller.model.capabilities.outputs, controller.task.resolution["state"]
    evidence = EpisodeEvidence(
        outcomes.totals,
        controller.plans,
        controller.values_are_returns,
        predicts_states,
        resolution,
        yardstick or Yardstick(),
        not controller.plans and getattr(controller.model, "is_baseline", False),
    )
    terms, skipped = measure({"episodes": evidence})
    return concatenate_terms([terms]), skipped

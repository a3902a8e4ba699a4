"""One set of starts, on which any controller can be played further: in pieces, on any executor, through the cache."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields
from itertools import chain, groupby
from typing import Any, TypeVar, cast

import numpy as np

from wamprobe_gym.control.controller import Controller, askers_of, asks_no_model, decision_ids
from wamprobe_gym.control.episodes import EpisodePlan, Outcomes, episode_seeds, run_episodes
from wamprobe_gym.control.resuming import DecisionNotes, Resuming
from wamprobe_gym.core.arrays import Array, batches, concatenate_nests
from wamprobe_gym.core.errors import ModelError, SnapshotError, WamprobeError
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.experiments.caching import EpisodeCache
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.workers import reported, run_pieces
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.simulation.lanes import SharesGlobals
from wamprobe_gym.simulation.stepping import SteppingSimulator, spread_over
from wamprobe_gym.storage.cache import cache_key

T = TypeVar("T")
_PIECE_CELLS = 1_500_000
_PIECE_FRAMES = 2048
_FEWEST_IN_A_STAGE = 3
_LANES, _RESTORED_IN_TURN = 16, 8


@dataclass(eq=False)
class Entrant:
    """A controller, with the episodes that it has played so far."""

    controller: Controller
    first: int = 0  # the number of its first episode
    name: str = ""  # where its model's id is another's too
    outcomes: Outcomes | None = None
    error: ModelError | None = None  # that ended its play

    @property
    def played(self) -> int:
        return 0 if self.outcomes is None else len(self.totals["returns"])

    @property
    def model_id(self) -> str:
        return self.name or self.controller.model_id

    @property
    def totals(self) -> dict[str, Array]:
        assert self.outcomes is not None
        return self.outcomes.totals

    def values(self, outcome: str, episodes: int | None = None) -> Array:
        return np.nan_to_num(self.totals[outcome][:episodes])

    def placed(self, rows: Array, episodes: int, filler: float = 0.0) -> Array:
        """A row for each episode that it played, in a table of so many from the first."""
        if self.played == episodes:
            return rows
        around = [(self.first, episodes - self.first - self.played), *[(0, 0)] * (rows.ndim - 1)]
        return np.pad(rows, around, constant_values=filler)


def judge_alike(entrants: Sequence[Entrant]) -> None:
    """An env may name success only when it comes about. Once it has, an episode in which it didn't is a failure."""
    if not all(np.isnan(each.totals["success"]).all() for each in entrants):
        for each in entrants:
            each.totals["success"] = np.nan_to_num(each.totals["success"])


def stages(episodes: int) -> list[int]:
    """After each of these numbers of episodes, an entrant that shows no promise has had enough."""
    return sorted({min(max(episodes // part, _FEWEST_IN_A_STAGE), episodes) for part in (4, 2, 1)})


def episode_ids(indices: Array, plan: EpisodePlan, label: str = "") -> Array:
    return decision_ids(episode_seeds(indices, plan.seed, f"id {plan.suite} {label}") + (indices << 32), -1)


def _fitting_as_arrays(controller: Controller) -> int:
    cells = getattr(controller.planner, "samples", 16) * controller.horizon if controller.plans else 1
    budget = (
        _PIECE_FRAMES if uses_frames(controller.model.capabilities) else _PIECE_CELLS // len(controller.task.fields)
    )
    return max(int(budget // cells), 1)


@dataclass(frozen=True)
class Episodes:
    """Episode i has the same start and seeds for every entrant, whenever it is played."""

    environment: EnvHandle
    plan: EpisodePlan
    cache: EpisodeCache | None
    executor: Executor | None

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"executor": None}

    def starts(self, controller: Controller, indices: Array) -> tuple[StateBatch, Array]:
        simulator = self.environment.simulator
        return self.plan.starts(simulator, indices, controller.history(self.plan.latest_start(simulator)))

    def played_by(self, controller: Controller, indices: Array, play: Callable[[Simulator, StateBatch, Array], T]) -> T:
        """`play(simulator, starts, seeds)`, in envs side by side where that can be done."""
        simulator, (starts, seeds) = self.environment.simulator, self.starts(controller, indices)
        if not self._runs_in_lanes(controller):
            return play(simulator, starts, seeds)
        lanes = self.environment.lanes(len(indices))
        try:
            return play(cast(Simulator, lanes), lanes.taking_up(starts), seeds)
        except SharesGlobals:
            cast(SteppingSimulator, simulator).seeds_globals = True
            return self.played_by(controller, indices, play)

    def _run(self, controller: Controller, indices: Array, notes: DecisionNotes | None = None) -> Outcomes:
        # Notes are of the first try alone, and not of one that begins again outside the lanes.
        deciders = iter([] if notes is None else [Resuming(controller, notes)])

        def play(simulator: Simulator, starts: StateBatch, seeds: Array) -> Outcomes:
            asked: dict[str, Any] = {"recheck": bool(indices[0] == 0), "decider": next(deciders, None)}
            return run_episodes(simulator, controller, starts, seeds, self.plan, **asked)

        return self.played_by(controller, indices, play)

    def _runs_in_lanes(self, controller: Controller) -> bool:
        return self.environment.has_lanes and not any(uses_frames(each.capabilities) for each in askers_of(controller))

    def _key(self, known: str, indices: Array) -> str:
        return cache_key("episodes", known, repr(self.plan), indices)

    def is_kept(self, controller: Controller) -> bool:
        """Whether its first episode is in a cache that lasts."""
        store = self.cache and self.cache.store_for(controller)
        return store is not None and store.folder.has(self._key(store.key_of(controller), np.arange(1)))

    def outcomes(self, controller: Controller, indices: Array) -> Outcomes:
        if self.cache is None:
            return self._run(controller, indices)
        store = self.cache.store_for(controller)
        # A study that resumes plays the same pieces, so a temporary cache keeps those whole.
        size, known = len(indices) if store.folder.is_temporary else 1, store.key_of(controller)
        entries = indices.reshape(-1, size)
        keys = [self._key(known, each) for each in entries]
        kept = [store.folder.get(key) for key in keys]
        fresh = Outcomes({}, [], unrepeatable=False)
        if len(missing := np.flatnonzero([each is None for each in kept])):
            left = entries[missing].ravel()
            notes = DecisionNotes(self.cache.folder, self._key(known, left)) if self.cache.folder.is_temporary else None
            fresh = self._run(self.cache.witnessing(controller), left, notes)
            for entry, rows in zip(missing, batches(size * len(missing), size), strict=True):
                kept[entry] = {name: values[rows] for name, values in fresh.totals.items()}
                # Left out, they are played again, and so the next run learns this of the model too.
                if not fresh.unrepeatable:
                    store.folder.put(keys[entry], kept[entry])
        return fresh._replace(totals=concatenate_nests(kept))

    def piece_size(self, controller: Controller) -> int:
        """Episodes that run together, and that an interruption loses: at most one batch of the model's."""
        simulator = self.environment.simulator
        if simulator.vectorised:
            size = _fitting_as_arrays(controller)
        elif self._runs_in_lanes(controller):
            # The oracle gains nothing from a batch, and its episodes are the longest to lose.
            size = 1 if asks_no_model(controller) and controller.plans and simulator.replays else _LANES
        else:
            # One episode at a time goes on from where the env stands, and needs no restore.
            size = 1 if simulator.replays or not self.plan.forks or controller.task.costly else _RESTORED_IN_TURN
        return min(size, controller.model.capabilities.batch_size or 1024)

    def _pieces(self, entrant: Entrant, episodes: int, cores: int) -> list[range]:
        missing, size = (
            range(entrant.first + entrant.played, entrant.first + episodes),
            self.piece_size(entrant.controller),
        )
        if asks_no_model(entrant.controller) and entrant.controller.plans:
            size = min(size, -(-len(missing) // cores))
        return [missing[rows] for rows in batches(len(missing), size)]

    def _outcomes_of(self, job: "_PlayPiece", pieces: list[tuple[int, range]]) -> Iterator[Outcomes | ModelError]:
        if self.executor is not None:
            return run_pieces(job, pieces, self.executor)
        runs = groupby(pieces, lambda piece: asks_no_model(job.controllers[piece[0]]))
        simulator = self.environment.simulator
        found = (spread_over(simulator, job, list(own)) if is_ours else map(job, own) for is_ours, own in runs)
        return reported(chain.from_iterable(found), len(pieces))

    def extend(
        self,
        entrants: Sequence[Entrant],
        episodes: int,
        on_error: Callable[[str, ModelError], None] | None = None,
        outlasts: type[WamprobeError] = ModelError,
    ) -> list[Entrant]:
        """Have each play until it has so many episodes. Returns those that have them.

        An error of the kind `outlasts` ends only its own entrant's play, unless `on_error` raises it.
        """
        waiting = [each for each in dict.fromkeys(entrants) if each.error is None and each.played < episodes]
        simulator = self.environment.simulator
        cores = simulator.copier.cores_for(math.inf) if waiting and isinstance(simulator, SteppingSimulator) else 1
        pieces = [(place, rows) for place, each in enumerate(waiting) for rows in self._pieces(each, episodes, cores)]
        parts = [[each.outcomes] if each.outcomes else [] for each in waiting]
        job = _PlayPiece(self, [each.controller for each in waiting], outlasts)
        try:
            for (place, _), found in zip(pieces, self._outcomes_of(job, pieces) if pieces else (), strict=True):
                if (entrant := waiting[place]).error is not None:
                    continue
                if isinstance(found, Outcomes):
                    parts[place].append(found)
                    continue
                entrant.error = found
                if on_error is not None:
                    on_error(entrant.model_id, found)
        finally:
            for entrant, own in zip(waiting, parts, strict=True):
                if own:
                    entrant.outcomes = _joined(own)
                    judge_alike([entrant])
        return [each for each in entrants if each.error is None]


@dataclass(frozen=True)
class _PlayPiece:
    episodes: Episodes
    controllers: Sequence[Controller]
    outlasts: type[WamprobeError]
    _errors: dict[int, ModelError] = field(default_factory=dict)

    def __call__(self, piece: tuple[int, range]) -> Outcomes | ModelError:
        place, rows = piece
        if place not in self._errors:
            try:
                return self.episodes.outcomes(self.controllers[place], np.array(rows))
            except SnapshotError:
                raise
            except self.outlasts as error:
                self._errors[place] = error if isinstance(error, ModelError) else ModelError(str(error))
        return self._errors[place]


def _joined(parts: Sequence[Outcomes]) -> Outcomes:
    totals, latencies, unrepeatable = zip(*parts, strict=True)
    return Outcomes(concatenate_nests(totals), [timing for own in latencies for timing in own], any(unrepeatable))

"""Collect, train, measure, and repeat."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.core.model import Model
from wamprobe_gym.evaluators.control import Totals
from wamprobe_gym.experiments.episodes import Entrant, Episodes
from wamprobe_gym.experiments.mending.collecting import collected, no_experience
from wamprobe_gym.experiments.mending.other_starts import OtherStarts
from wamprobe_gym.experiments.mending.trainer import KeptModel, Trainer
from wamprobe_gym.records.mending import Stopping
from wamprobe_gym.records.parts import OutcomeName
from wamprobe_gym.results.experience import Experience, joined_experience
from wamprobe_gym.storage.cache import Cache, cache_key
from wamprobe_gym.storage.errors import StorageError

_SHARES_OF_THE_BUDGET = (0.1, 0.25, 0.5, 0.75, 1.0)
_NEARLY_ALL, _PATIENCE = 0.95, 2
CONTROL = "control"
_ENOUGH_TO_STALL = 3  # rounds; before that, the new data may just be too little


class Scale(NamedTuple):
    """The outcome that counts, with what blind play gets and the best that is known. That may be NaN."""

    outcome: str
    blind: float
    best: float

    @property
    def name(self) -> OutcomeName:
        return "success" if self.outcome == "success" else "return"

    def at(self, share: float) -> float:
        """What a model gets that keeps this share of the lead."""
        return self.blind + share * (self.best - self.blind)


@dataclass(eq=False)
class TrainedRound:
    data: list[Experience]  # of this round and all before it
    totals: Totals  # on the starts that choose the best round
    kept: KeptModel | None  # None once it is no longer needed, or for a round from before an interruption

    @property
    def merit(self) -> tuple[float, float]:
        return float(np.nan_to_num(self.totals["success"]).mean()), float(self.totals["returns"].mean())


class KeptRounds(NamedTuple):
    """Finished rounds, in the folder of unfinished work."""

    cache: Cache
    key: str

    def _path(self, number: int) -> Path:
        return self.cache.folder / f"{self.key[:24]}-{number}.npz"

    def keep_data(self, number: int, data: Experience, next_index: int) -> None:
        with suppress(StorageError):
            data.save(self._path(number))
            self.cache.put(cache_key(self.key, number, "data"), next_index, is_needed=True)

    def data(self, number: int) -> tuple[Experience, int] | None:
        with suppress(StorageError):
            if (next_index := self.cache.get(cache_key(self.key, number, "data"))) is not None:
                return Experience.load(self._path(number)), next_index
        return None

    def keep_totals(self, number: int, totals: Totals) -> None:
        self.cache.put(cache_key(self.key, number, "totals"), dict(totals), is_needed=True)

    def totals(self, number: int) -> Totals | None:
        return cast(Totals | None, self.cache.get(cache_key(self.key, number, "totals")))


def round_name(number: int) -> str:
    return f"round-{number}"


def play_alike(first: Totals, second: Totals) -> bool:
    return bool(np.array_equal(first["course"], second["course"]))


class Rounds:
    """`first` has played the starts that the gain is measured on. No round sees those."""

    def __init__(self, trainer: Trainer, first: Entrant, episodes: Episodes, budget: int, scale: Scale) -> None:
        self._trainer, self._first, self._budget, self.scale = trainer, first, budget, scale
        self._choosing = OtherStarts(episodes, "choosing a round")
        self.collecting = OtherStarts(episodes, "mending", first.totals["start"])
        self.empty = no_experience(episodes.environment, first.controller.model.capabilities)
        self.finished, self.may_train = list[TrainedRound](), True

    def controller_of(self, model: Model) -> Controller:
        return replace(self._first.controller, model=model)

    def measured(self, model: Model, episodes: Episodes | None = None) -> Entrant:
        """On the starts that choose a round, unless others are given. Models share their id, so none is cached."""
        entrant = Entrant(self.controller_of(model))
        with self._choosing.in_use() if episodes is None else nullcontext(replace(episodes, cache=None)) as own:
            own.extend([entrant], self._first.played)
        if entrant.error is not None:
            raise entrant.error
        return entrant

    def begin(self, first: KeptModel) -> None:
        self.finished.append(TrainedRound([], self.measured(self._first.controller.model).totals, first))
        self.collecting.measured = np.r_[self.collecting.measured, self.finished[0].totals["start"]]

    def extra(self, parts: Sequence[Experience], name: str = "") -> Experience:
        return joined_experience(self.empty, parts, name)

    def _train(self, data: list[Experience]) -> TrainedRound:
        kept = self._trainer(self.extra(data, round_name(len(data))))
        return TrainedRound(data, self.measured(cast(Model, kept.model)).totals, kept)

    def model_of(self, one: TrainedRound) -> Model | None:
        """One from before an interruption is trained again."""
        if one.kept is None and self.may_train and not self._trainer.keeps_state:
            vars(one).update(vars(self._train(one.data)))
        return None if one.kept is None else one.kept.model

    def best_with_data(self) -> TrainedRound | None:
        """The earliest of the best, of those whose model can still be had."""
        ordered = sorted(self.finished[1:], key=lambda each: each.merit, reverse=True)
        return next((each for each in ordered if self.model_of(each) is not None), None)

    def _is_stalled(self) -> bool:
        merits = [each.merit for each in self.finished]
        return len(merits) > _ENOUGH_TO_STALL and max(merits[-_PATIENCE:]) <= max(merits[:-_PATIENCE])

    def _controls(self) -> bool:
        outcome, target = self.scale.outcome, self.scale.at(_NEARLY_ALL)
        now, began = (
            float(np.nan_to_num(each.totals[outcome]).mean()) for each in (self.finished[-1], self.finished[0])
        )
        # Returns vary much with the start, so the first model ties these starts to those that the target is of.
        return now + (outcome == "returns") * (float(self._first.totals[outcome].mean()) - began) >= target

    def _next(self, steps: int, kept: KeptRounds | None, latest: KeptModel) -> TrainedRound:
        number, last = len(self.finished), self.finished[-1]
        if kept and (stored := kept.data(number)):
            new, self.collecting.next_index = stored
            if not self._trainer.keeps_state and (totals := kept.totals(number)):
                return TrainedRound([*last.data, new], totals, None)
        else:
            new = collected(
                self.collecting, self.controller_of(cast(Model, self.model_of(last) or latest.model)), steps
            )
            if kept:
                kept.keep_data(number, new, self.collecting.next_index)
        trained = self._train([*last.data, new])
        if kept:
            kept.keep_totals(number, trained.totals)
        return trained

    @property
    def stopping(self) -> Stopping:
        return "controls" if self._controls() else "stalled" if self._is_stalled() else "budget"

    def play(self, kept: KeptRounds | None, latest: KeptModel) -> Iterator[None]:
        """Yields after each further round. `latest` collects, if training it changed the first model for good."""
        ends = [round(each * self._budget) for each in _SHARES_OF_THE_BUDGET]
        for steps in list(filter(None, np.diff([0, *ends]).tolist()))[len(self.finished) - 1 :]:
            if self.stopping != "budget":
                break
            self.finished.append(self._next(steps, kept, latest))
            needed = self.finished[0], self.finished[-1], max(self.finished[1:], key=lambda each: each.merit)
            for each in (each for each in self.finished if each not in needed):
                each.kept = None
            yield

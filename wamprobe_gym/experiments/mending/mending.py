"""The stages of mending a model, and a result from however many rounds were finished."""

import inspect
import math
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np

from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.model import Model, ModelCapabilities
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.control import Totals
from wamprobe_gym.evaluators.metric import mean_terms
from wamprobe_gym.evaluators.statistics import Resampler
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.effort import sized, with_shared_goals
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.experiments.measuring import first_of_each
from wamprobe_gym.experiments.mending.collecting import no_experience
from wamprobe_gym.experiments.mending.fitting import fits_on
from wamprobe_gym.experiments.mending.remedies import Remedies
from wamprobe_gym.experiments.mending.rounds import (
    CONTROL,
    KeptRounds,
    Rounds,
    Scale,
    TrainedRound,
    play_alike,
    round_name,
)
from wamprobe_gym.experiments.mending.trainer import KeptModel, Train, Trainer
from wamprobe_gym.experiments.setup import planner_name
from wamprobe_gym.experiments.sparing import play_oracle_as_needed
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.model_caches import declared_key
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.waiting import say
from wamprobe_gym.records.mending import Fit, MendingRecord, Round
from wamprobe_gym.records.parts import fact
from wamprobe_gym.records.run import Stop
from wamprobe_gym.reports.mending_sentences import round_line
from wamprobe_gym.results.experience import joined_experience
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import interval_fields, number
from wamprobe_gym.storage.cache import cache_key
from wamprobe_gym.storage.user_cache import lasting_cache, unfinished_work

BEFORE = "before-mending"


def _code_of(train: Train) -> bytes:
    function = inspect.unwrap(getattr(train, "func", train))
    return bytes(getattr(getattr(function, "__code__", None), "co_code", b""))


class Mending:
    """Making one calls `train` for the first time, since its model decides the defaults, and measures that model."""

    def __init__(self, train: Train, environment: EnvHandle, budget: int, options: Options) -> None:
        self.trainer, self._code, self._budget = Trainer(train), _code_of(train), budget
        unshaped = no_experience(environment, ModelCapabilities("no model yet", inputs="frames"))
        self._kept_first = self.trainer(joined_experience(unshaped, [], round_name(0)))
        model = cast(Model, self._kept_first.model)
        environment = with_shared_goals([model], environment, options)
        _, options = sized([model], environment, replace(options, controls=None, keep_trajectories=False))
        self.unfinished = unfinished_work("mend", environment.name, model.capabilities.model_id, str(options.seed))
        if options.cache is None and self.unfinished is not None:
            options = replace(options, cache_dir=replace(self.unfinished, lasting=lasting_cache()))
        self.loop, self._failures = ClosedLoop([model], environment, options, is_diagnosis=True), Failures([model])
        self.loop.rivals.clear()
        (self._first,), self.error = self.loop.entrants, cast(ModelError | None, None)
        with closing(self.loop.environment):
            self.loop.play(self._failures, spares_oracle=True)
            deque(play_oracle_as_needed(self.loop, self._failures), 0)
            self._rounds = Rounds(self.trainer, self._first, self.loop.episodes, budget, self._scale())
            self._rounds.begin(self._kept_first)
        self._again: tuple[KeptModel, Totals] | None = None  # a second model with no new data, on the fresh starts
        self._announce()

    def _scale(self) -> Scale:
        controls = self.loop.controls_for(first := self._first)
        # No data takes a model past what its planner allows.
        if self.loop.shares_planner(first) and (alone := controls._replace(known={})).outcome:
            controls = alone
        outcome = controls.outcome or ("success" if np.nansum(first.totals["success"]) else "returns")
        blind, best = float(controls.best_blind(outcome).mean()), controls.yardstick(outcome)
        return Scale(outcome, blind, blind + float(controls.leads(best[1], outcome).mean()) if best else math.nan)

    def _kept_rounds(self, again: Totals) -> KeptRounds | None:
        """Where training is random, it is known by its code, and not by the model that it gives."""
        if self.unfinished is None:
            return None
        episodes, first, own = self.loop.episodes, self._first, self._first.controller
        known = first.totals["course"] if play_alike(first.totals, again) else self._code
        setting = [repr(episodes.plan), planner_name(own.planner, own.horizon), own.prefix, first.played, self._budget]
        env_key = episodes.environment.key(to_resume=True)
        return KeptRounds(self.unfinished, cache_key(env_key, declared_key(own.model.capabilities), setting, known))

    def _entry(self, one: TrainedRound, *, is_best: bool = False) -> Round:
        scale, trials, options = self._rounds.scale, first_of_each(one.totals), self.loop.options
        terms = {(metric := column(f"closed_loop_{scale.name}")): mean_terms(np.nan_to_num(one.totals[scale.outcome]))}
        found = Resampler(trials, trials, options.resamples, options.seed).estimates({0: terms})[0][metric]
        return Round(
            round=len(one.data),
            transitions=sum(map(len, one.data)),
            simulator_steps=sum(each.simulator_steps for each in one.data),
            is_best=is_best,
            **interval_fields(found),
        )

    def _announce(self) -> None:
        say(self.loop.options.progress, round_line(self._entry(self._rounds.finished[-1]), self._rounds.scale.name))

    @contextmanager
    def _outlasting_train(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            self.error, self._rounds.may_train = error, False

    def result(self) -> Result:
        """Called again after an interruption, it goes on."""
        rounds, scale, first = self._rounds, self._rounds.scale, self._first
        self.error, rounds.may_train = None, True
        with self._outlasting_train():
            if self._again is None:
                kept = self.trainer(rounds.extra([], CONTROL))
                self._again = kept, rounds.measured(cast(Model, kept.model), self.loop.episodes).totals
            for _ in rounds.play(self._kept_rounds(self._again[1]), self._again[0]):
                self._announce()
        stopping, chosen = "failed" if self.error else rounds.stopping, rounds.best_with_data()
        on_trial, found = self._tried(chosen) if chosen else (None, {"finding": "nothing to mend"})
        loop, winner = self.loop, rounds.finished[0]
        if on_trial and chosen and (chosen.merit > winner.merit or self._kept_first.model is None):
            loop, winner = loop.with_entrants([on_trial, replace(first, name=BEFORE)]), chosen
            deque(play_oracle_as_needed(loop, self._failures), 0)
        before = float(first.values(scale.outcome).mean())
        found |= {"finding": "failed"} if self.error else {}
        study = MendingRecord(
            model_id=loop.entrants[0].model_id,
            stopping=stopping,
            outcome=scale.name,
            before=number(before),
            gap=number(scale.best - before),
            rounds=[self._entry(each, is_best=each is winner) for each in rounds.finished],
            **found,
        )
        return Result(replace(self._run_of(loop, study), model=rounds.model_of(winner)))

    def _tried(self, chosen: TrainedRound) -> tuple[Entrant, dict[str, Any]]:
        """That round's model on the fresh starts; and what its controls show, as fields of the record."""
        rounds, fits = self._rounds, list[Fit]()
        on_trial = rounds.measured(cast(Model, rounds.model_of(chosen)), self.loop.episodes)
        if on_trial.controller.plans:
            before = None if (earlier := self._kept_first.model) is None else rounds.controller_of(earlier)
            fits = fits_on(rounds.extra(chosen.data), rounds.collecting, before, on_trial.controller)
        remedies = Remedies(rounds, self.trainer, self.loop.episodes, self._first)
        say(self.loop.options.progress and rounds.may_train, "Training the controls.")
        with self._outlasting_train():
            remedies.run(chosen.data, on_trial.totals, cast(tuple[KeptModel, Totals], self._again)[1])
        finding = remedies.finding(on_trial, fits)
        fits.sort(key=lambda each: -(each.after or 0.0) if finding == "capacity" else -each.fall)
        found = {"remedies": list(remedies.rows()), "beats_random_play": remedies.beats_random_play}
        return on_trial, found | {"finding": finding, "fits": fits}

    def _run_of(self, loop: ClosedLoop, study: MendingRecord) -> Run:
        run = loop.summed_up(loop.finished, self._failures)
        return run.with_record(
            study=study,
            models=[e.model_copy(update={"baseline": e.baseline or e.model_id == BEFORE}) for e in run.record.models],
            notes=[*run.record.notes, *[fact("no other starts")] * self._rounds.collecting.repeats_measured],
            settings=run.record.settings | {"budget": self._budget},
            stop=self.error and Stop(stage="Training", is_out_of_time=False),
        )

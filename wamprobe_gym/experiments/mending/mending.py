"""The stages of mending a model, and a result from however many rounds were finished."""

import inspect
import math
from collections import deque
from dataclasses import replace
from functools import partial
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
from wamprobe_gym.experiments.mending.rounds import KeptRounds, Rounds, Scale, TrainedRound, play_alike
from wamprobe_gym.experiments.mending.trainer import Train, Trainer
from wamprobe_gym.experiments.setup import planner_name
from wamprobe_gym.experiments.sparing import play_oracle_as_needed
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.model_caches import declared_key
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.waiting import say
from wamprobe_gym.records.mending import Fit, MendingRecord, Round, Stopping
from wamprobe_gym.records.parts import fact
from wamprobe_gym.reports.mending_sentences import round_line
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
    """Making one calls `train` for the first time, since its model decides the defaults."""

    def __init__(self, train: Train, environment: EnvHandle, budget: int, options: Options) -> None:
        self._train, self._trainer, self._budget, self._say = (
            train,
            Trainer(train),
            budget,
            partial(say, options.progress),
        )
        self._kept_first = self._trainer(no_experience(environment, ModelCapabilities("no model yet", inputs="frames")))
        model = cast(Model, self._kept_first.model)
        environment = with_shared_goals([model], environment, options)
        _, options = sized([model], environment, replace(options, controls=None, keep_trajectories=False))
        self.unfinished = unfinished_work("mend", environment.name, model.capabilities.model_id, str(options.seed))
        if options.cache is None and self.unfinished is not None:
            options = replace(options, cache_dir=replace(self.unfinished, lasting=lasting_cache()))
        self.loop, self._failures = ClosedLoop([model], environment, options, is_diagnosis=True), Failures([model])
        self.loop.rivals.clear()
        self.error: ModelError | None = None

    def _scale(self, first: Entrant) -> Scale:
        controls = self.loop.controls_for(first)
        # No data takes a model past what its planner allows.
        if self.loop.shares_planner(first) and (alone := controls._replace(known={})).outcome:
            controls = alone
        outcome = controls.outcome or ("success" if np.nansum(first.totals["success"]) else "returns")
        blind, best = float(controls.best_blind(outcome).mean()), controls.yardstick(outcome)
        return Scale(outcome, blind, blind + float(controls.leads(best[1], outcome).mean()) if best else math.nan)

    def _kept_rounds(self, first: Entrant, again: Totals) -> KeptRounds | None:
        """Where training is random, it is known by its code, and not by the model that it gives."""
        if self.unfinished is None:
            return None
        episodes, own = self.loop.episodes, first.controller
        known = first.totals["course"] if play_alike(first.totals, again) else _code_of(self._train)
        setting = [repr(episodes.plan), planner_name(own.planner, own.horizon), own.prefix, first.played, self._budget]
        env_key = episodes.environment.key(to_resume=True)
        return KeptRounds(self.unfinished, cache_key(env_key, declared_key(own.model.capabilities), setting, known))

    def _entry(self, rounds: Rounds, one: TrainedRound, scale: Scale, *, is_best: bool = False) -> Round:
        metric, trials, options = column(f"closed_loop_{scale.name}"), first_of_each(one.totals), self.loop.options
        terms = {0: {metric: mean_terms(np.nan_to_num(one.totals[scale.outcome]))}}
        found = Resampler(trials, trials, options.resamples, options.seed).estimates(terms)[0][metric]
        return Round(
            round=rounds.finished.index(one),
            transitions=sum(map(len, one.data)),
            simulator_steps=sum(each.simulator_steps for each in one.data),
            is_best=is_best,
            **interval_fields(found),
        )

    def _announce(self, rounds: Rounds, scale: Scale) -> None:
        self._say(round_line(self._entry(rounds, rounds.finished[-1], scale), scale.name))

    def result(self) -> Result:
        loop, failures, (first,) = self.loop, self._failures, self.loop.entrants
        loop.play(failures, spares_oracle=True)
        deque(play_oracle_as_needed(loop, failures), 0)
        scale, rounds = self._scale(first), Rounds(self._trainer, first, loop.episodes, self._budget)
        rounds.begin(self._kept_first)
        self._announce(rounds, scale)
        stopping: Stopping = "failed"
        again = None
        try:
            latest = self._trainer(rounds.extra([]))
            again = rounds.measured(cast(Model, latest.model), loop.episodes).totals
            for why in rounds.play(scale, self._kept_rounds(first, again), latest):
                if why is None:
                    self._announce(rounds, scale)
                stopping = why or stopping
        except ModelError as error:
            self.error, rounds.may_train = error, False
        winner, (on_trial, found) = rounds.best(), self._tried(rounds, first, again, scale)
        if on_trial is not None and winner is not rounds.finished[0]:
            first.name = BEFORE
            loop.admit(on_trial)
            deque(play_oracle_as_needed(loop, failures), 0)
        before = float(first.values(scale.outcome).mean())
        found.setdefault("finding", "nothing to mend" if stopping == "controls" else "no controls")
        study = MendingRecord(
            model_id=loop.entrants[0].model_id,
            stopping=stopping,
            outcome=scale.name,
            before=number(before),
            gap=number(scale.best - before),
            rounds=[self._entry(rounds, each, scale, is_best=each is winner) for each in rounds.finished],
            **found,
        )
        return Result(replace(self._run_of(study, rounds), model=rounds.model_of(winner)))

    def _tried(
        self, rounds: Rounds, first: Entrant, again: Totals | None, scale: Scale
    ) -> tuple[Entrant | None, dict[str, Any]]:
        """The best model that had new data, on fresh starts; and what its controls show, as fields of the record."""
        chosen = rounds.best(slice(1, None)) if again is not None and len(rounds.finished) > 1 else None
        if chosen is None or again is None or (model := rounds.model_of(chosen)) is None:
            return None, {}
        on_trial, fits = rounds.measured(model, self.loop.episodes), list[Fit]()
        if first.controller.plans:
            before = None if (earlier := self._kept_first.model) is None else rounds.controller_of(earlier)
            fits = fits_on(rounds.extra(chosen.data), rounds.collecting, before, on_trial.controller)
        remedies = Remedies(rounds, self._trainer, self.loop.episodes, first, scale)
        self._say("Training the controls.")
        try:
            remedies.run(chosen.data, on_trial.totals, again)
        except ModelError as error:
            self.error, rounds.may_train = error, False
        finding = remedies.finding(on_trial, fits)
        fits.sort(key=lambda each: -(each.after or 0.0) if finding == "capacity" else -each.fall)
        found = {"remedies": list(remedies.rows()), "beats_random_play": remedies.beats_random_play}
        return on_trial, found | {"finding": finding, "fits": fits}

    def _run_of(self, study: MendingRecord, rounds: Rounds) -> Run:
        run = self.loop.summed_up(self.loop.finished, self._failures)
        return run.with_record(
            study=study,
            models=[e.model_copy(update={"baseline": e.baseline or e.model_id == BEFORE}) for e in run.record.models],
            notes=[*run.record.notes, *[fact("no other starts")] * rounds.collecting.repeats_measured],
            settings=run.record.settings | {"budget": self._budget},
        )

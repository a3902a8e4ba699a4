"""The stages of a diagnosis, in the order in which they say most, and a result from however many were finished."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wamprobe_gym.core.errors import ModelError
from wamprobe_gym.core.model import Model
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import USEFUL, mean_terms
from wamprobe_gym.experiments.causes.explaining import Explaining
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.effort import Effort
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.experiments.sparing import play_oracle_as_needed
from wamprobe_gym.experiments.time_left import BLIND_CONTROLS, CAUSES, MODELS, ORACLE_STAGE, PROFILE
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.failures import Failures, outlasting
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.waiting import Wait
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.profiling.profile import profile
from wamprobe_gym.recording.plan import plan_for
from wamprobe_gym.recording.sources import PlannedSource
from wamprobe_gym.records.diagnosis import DiagnosisRecord
from wamprobe_gym.records.run import Stop
from wamprobe_gym.reports.findings import ANSWERS
from wamprobe_gym.results.result import Result, run_of, summary_of
from wamprobe_gym.results.rows import model_entry
from wamprobe_gym.results.run import with_profile
from wamprobe_gym.results.summary import summarise

# The oracle only has to order candidates, which all get the same noise. So it needs fewer draws than a profile does.
_SHARE_OF_THE_DRAWS = 0.1


def _films_frames(models: Sequence[Model], environment: EnvHandle) -> bool:
    """Rendering every step of every branch would then take longer than all else."""
    simulator = environment.simulator
    if simulator.vectorised or not any(uses_frames(each.capabilities) for each in models):
        return False
    return simulator.camera(simulator.reset(np.zeros(1, dtype=int), 1)) is not None


class Diagnosis:
    def __init__(self, models: Sequence[Model], environment: EnvHandle, options: Options, effort: Effort) -> None:
        if "by_step" not in options.given and _films_frames(models, environment):
            options = replace(options, by_step=False)
        self._models, self._options, self._effort, self.failures = models, options, effort, Failures(models)
        self.loop = ClosedLoop(models, environment, options, is_diagnosis=True)
        plan = plan_for(models, environment, replace(options, horizon=None), warns=False)
        self.plan = plan.with_fewest_draws()
        if "samples" not in options.given:
            draws = math.ceil(min(plan.draws_needed * _SHARE_OF_THE_DRAWS, options.samples))
            self.loop.template = replace(self.loop.template, samples=draws)
        self._profiled: Result | None = None
        self._explaining: Explaining | None = None
        self.profile_error: ModelError | None = None

    def _announce(self, decided: Sequence[Entrant], wait: Wait) -> None:
        if decided and self._options.progress:
            summary = summarise(self.loop.summed_up(self.loop.finished, self.failures))
            for name in (each.model_id for each in decided if each.model_id in summary.verdicts):
                wait.say(
                    f"Does {name} control? {ANSWERS[summary.verdicts[name][USEFUL]]}. {summary.reasons[name][USEFUL]}"
                )

    def work(self, wait: Wait) -> None:
        loop, failures = self.loop, self.failures
        wait.begin(MODELS)
        loop.play_models(failures)
        wait.begin(BLIND_CONTROLS)
        loop.play(failures, spares_oracle=True)
        wait.begin(ORACLE_STAGE)
        for decided in play_oracle_as_needed(loop, failures):
            self._announce(decided, wait)
        wait.begin(PROFILE)
        sound = [each for each in self._models if each.capabilities.model_id not in failures.errors]
        self._profiled, self.profile_error = outlasting(
            lambda: profile(sound, [PlannedSource(self.plan)], self._options)
        )
        wait.begin(CAUSES)
        run = loop.summed_up(played := loop.finished, failures)
        self._explaining = Explaining(loop, played, run, summary_of(self._profiled), self.plan, self._effort)
        self._explaining.explain(failures)

    def result(self, stop: Stop | None) -> Result:
        """The oracle may have played on for the causes, and the verdicts rest on all its episodes."""
        run = self.loop.summed_up(self.loop.finished, self.failures)
        # Those that have no whole episode yet still get a row, in which nothing is defined.
        waiting = [each for each in self.loop.entrants if not each.played and each.model_id not in self.failures.errors]
        unknown = {column("closed_loop_return"): mean_terms(np.full(len(run.contexts.ids), np.nan))}
        entries = [*run.record.models, *(model_entry(each.controller.model) for each in waiting)]
        terms = run.terms | {each.model_id: unknown for each in waiting}
        run = replace(run, record=run.record.model_copy(update={"models": entries}), terms=terms)
        found, untried = self._explaining.record() if self._explaining else (DiagnosisRecord(), [])
        run = run.with_record(study=found, skipped=[*run.record.skipped, *untried], stop=stop)
        if (profiled := self._profiled) is None:
            return Result(run)
        return Result(with_profile(run, replace(run_of(profiled), stored=summary_of(profiled))))

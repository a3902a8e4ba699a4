"""A diagnosis: the profile, closed loop, and an inquiry into each model that falls short."""

from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.core.errors import ModelError, WamprobeError
from wamprobe_gym.core.run_summary import Cause, Skip
from wamprobe_gym.evaluators.metric import NO_FUTURES
from wamprobe_gym.logs.recording import Recording
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import common_stride, model_list
from wamprobe_gym.models.witnesses import ModelCache
from wamprobe_gym.results.result import Result, run_of, summary_of
from wamprobe_gym.results.run import Run, with_profile
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.closed_loop.study import ClosedLoopStudy, Played
from wamprobe_gym.studies.closed_loop.tournament import yardstick_of
from wamprobe_gym.studies.diagnosis.causes import Inquiry, shortfall, stronger_oracle
from wamprobe_gym.studies.diagnosis.changes import Suspect
from wamprobe_gym.studies.diagnosis.trials import Bench, Trial
from wamprobe_gym.studies.effort import effort_for, sized
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.goals.goals import is_goals, with_suite
from wamprobe_gym.studies.open_loop.profile import profile
from wamprobe_gym.studies.options import StudyOptions
from wamprobe_gym.studies.recording.plan import PlanPiece, plan_for
from wamprobe_gym.studies.recording.sources import PlannedSource


class Diagnosis:
    """Making one checks every argument."""

    def __init__(
        self, models: Any, environment: EnvHandle, contexts: int | None, loop: LoopOptions, options: StudyOptions
    ) -> None:
        self._models, self._options = model_list(models), options
        if not self._models:
            raise WamprobeError("there are no models to diagnose")
        # Whatever a preset leaves out, a diagnosis needs every control.
        loop = replace(loop.filled(), controls=None)
        if loop.suite is not None:
            if not is_goals(loop.suite):
                raise WamprobeError(
                    f"the suite of a diagnosis can only be 'goals', Goals or their file, not {loop.suite!r}"
                )
            effort = effort_for(self._models, environment)
            pairs = max(loop.episodes or effort.episodes, contexts or effort.contexts, effort.wiring_contexts)
            environment, _ = with_suite(environment, loop.suite, pairs, options.seed)
        self._effort, loop = sized(self._models, environment, loop)
        self._loop = ClosedLoopStudy(self._models, environment, loop, options)
        task = self._loop.template.task
        self._usual = Controller.of(
            self._loop.template.model, task, self._effort.planner, stride=common_stride(self._models)
        )
        contexts = self._effort.contexts if contexts is None else contexts
        self._plan = plan_for(self._models, environment, None, contexts, options.seed, None)

    def _profile(self) -> tuple[Result, ModelError | None]:
        try:
            return profile(self._models, [PlannedSource(self._plan)], self._options), None
        except ModelError as error:
            if error.result is None:
                raise
            return error.result, error

    def _log(self) -> Recording:
        plan = replace(self._plan, watches_noise=False)
        return plan.record(PlanPiece(slice(0, self._effort.wiring_contexts), None), self._options.cache)

    def _resuming_cache(self, model: Any) -> ModelCache | None:
        own = self._options.cache_of(model, ["profile", self._plan.environment.name])
        return replace(own, named_by=None) if own is not None and own.cache.is_temporary else None

    def _explained(self, run: Run, played: Played, profiled: Result, failures: Failures) -> Run:
        trials = [Trial(*entrant) for entrant in played.entrants]
        oracle = next((each for each in trials if is_oracle(each.controller.model)), None)
        if oracle is None:
            return run
        tournament = self._loop.tournament
        bench, yardstick = Bench(tournament, self._loop.episodes, self._options.executor), yardstick_of(played.entrants)
        ceiling, about_planner = oracle, ""
        if (stronger := stronger_oracle(bench, oracle, self._usual, yardstick)) and stronger.after.outcomes:
            ceiling, yardstick = stronger.after, yardstick._replace(oracle=stronger.after.outcomes.totals)
            does = (
                "fails under"
                if np.mean(oracle.outcomes.totals["success"] if oracle.outcomes else 1) < 1
                else "is held back by"
            )
            about_planner = f"The oracle {does} this planner too, so the gap is to the oracle with {stronger.detail}. "
        own, log = {each.model_id for each in tournament.controllers}, cache(self._log)
        causes: list[Cause] = []
        skipped, conclusions, remedies, summary = [*run.record.skipped], {}, {}, summary_of(profiled)
        skill = {each.model_id: each.estimate for each in summary.intervals if each.metric == "branch_retrieval_skill"}
        for trial in (each for each in trials if each.controller.model_id in own):
            model_id = trial.controller.model_id
            assert trial.outcomes is not None
            if not trial.controller.plans:
                skipped.append(Skip(model_id=model_id, metric="causes", reason=NO_FUTURES))
            elif (outcome := shortfall(trial.outcomes.totals, yardstick)) is not None:
                inquiry, resembles = (
                    Inquiry(bench, run, trial, ceiling, outcome),
                    (skill.get(model_id, 1.0) or 0.0) >= 0.5,
                )
                suspect = Suspect(
                    trial.controller,
                    oracle,
                    self._usual,
                    self._plan.environment.simulator,
                    log,
                    resembles,
                    ceiling is not oracle,
                    any(each.has_own_code for each in summary.run.models if each.model_id == model_id),
                    self._resuming_cache(trial.controller.model),
                )
                try:
                    rows = inquiry.causes(likeliest := inquiry.likeliest(suspect))
                except ModelError as error:
                    failures.add(model_id, error)
                    skipped.append(Skip(model_id=model_id, metric="causes", reason=str(error)))
                    conclusions[model_id] = "The model failed while its causes were sought, so none is named."
                    continue
                conclusions[model_id] = about_planner + inquiry.conclusion(likeliest, rows)
                if remedy := inquiry.remedy(likeliest, about_planner):
                    remedies[model_id] = remedy
                causes, skipped = causes + rows, skipped + inquiry.skips()
            elif not any(map(yardstick.has_lead, ("success", "returns"))):
                conclusions[model_id] = "These episodes show no clear gap to the oracle, so no cause was looked for."
            elif any(each.model_id == model_id for each in summary.findings):
                conclusions[model_id] = (
                    "Despite its findings, it is not far short of the oracle, so no cause was looked for."
                )
        return run.with_record(causes=causes, conclusions=conclusions, remedies=remedies, skipped=skipped)

    def run(self) -> Result:
        failures = Failures(self._models)
        with closing(self._loop.tournament.environment), closing(self._plan.environment):
            profiled, failure = self._profile()
            played = self._loop.play(failures)
            run = self._explained(
                self._loop.summed_up(played, failures, self._loop.episodes), played, profiled, failures
            )
        run = with_profile(run, replace(run_of(profiled), stored=summary_of(profiled)))
        result = Result(run.with_record(kind="diagnosis"))
        if failure is not None:
            failure.result = result
            raise failure
        failures.raise_with(result)
        return result

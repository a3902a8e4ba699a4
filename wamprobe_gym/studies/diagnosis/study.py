"""A diagnosis: the profile, closed loop, and an inquiry into each model that falls short."""

import math
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.core.errors import ModelError, WamprobeError
from wamprobe_gym.core.run_summary import Cause, Skip
from wamprobe_gym.evaluators.catalog import OPEN_LOOP_METRICS, column
from wamprobe_gym.evaluators.metric import IN_CLOSED_LOOP, NO_FUTURES
from wamprobe_gym.logs.recording import Recording
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.planners import CEM, Planner
from wamprobe_gym.results.result import Result, run_of, summary_of
from wamprobe_gym.results.run import Run
from wamprobe_gym.studies.closed_loop.study import ClosedLoopStudy, LoopOptions, Played
from wamprobe_gym.studies.closed_loop.tournament import yardstick_of
from wamprobe_gym.studies.diagnosis.causes import Inquiry, shortfall, stronger_oracle
from wamprobe_gym.studies.diagnosis.changes import Suspect
from wamprobe_gym.studies.diagnosis.trials import Bench, Trial
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.goals.collection import BUDGET_FACTOR
from wamprobe_gym.studies.goals.goals import is_goals, with_suite
from wamprobe_gym.studies.open_loop.profile import profile
from wamprobe_gym.studies.options import StudyOptions
from wamprobe_gym.studies.recording.plan import PlanPiece, plan_for
from wamprobe_gym.studies.recording.sources import PlannedSource


class _Effort(NamedTuple):
    episodes: int
    contexts: int
    wiring_contexts: int
    planner: Planner | None = None  # None for the task's default


_QUICK, _COSTLY = _Effort(50, 200, 48), _Effort(5, 16, 8)
_SLOW = _Effort(16, 48, 16, CEM(samples=32, iterations=2))
_SLOW_STEPS, _SLOW_DECISIONS = 200, 50


def _effort(models: list[Any], environment: EnvHandle) -> _Effort:
    simulator = environment.simulator
    is_quick = simulator.vectorised and not any(uses_frames(model.capabilities) for model in models)
    return _COSTLY if simulator.task.costly else _QUICK if is_quick else _SLOW


def _sized(models: list[Any], environment: EnvHandle, loop: LoopOptions) -> tuple[_Effort, LoopOptions, list[str]]:
    """Fill in what the user left open, by what a step and a prediction cost; with a note if that alters the task."""
    simulator, effort, notes = environment.simulator, _effort(models, environment), []
    is_slow = effort is _SLOW
    if (goals := environment.goals) is not None:
        sizes = (min(size, len(goals.pairs)) for size in (effort.episodes, effort.contexts, effort.wiring_contexts))
        effort = _Effort(next(sizes), next(sizes), next(sizes), effort.planner)
        loop = replace(loop, steps=BUDGET_FACTOR * goals.ahead) if loop.steps is None else loop
    if is_slow:
        effort = effort._replace(planner=None) if simulator.task.policy else effort
        if loop.steps is None and (simulator.time_limit or _SLOW_STEPS + 1) > _SLOW_STEPS:
            loop = replace(loop, steps=_SLOW_STEPS)
            notes.append(
                f"Episodes were cut to {_SLOW_STEPS} steps, since this env is slow to fork. Give steps for others."
            )
        if loop.planner is None and loop.execute_prefix is None and effort.planner is not None:
            steps = loop.steps or simulator.time_limit or _SLOW_STEPS
            loop = replace(loop, execute_prefix=min(-(-steps // _SLOW_DECISIONS), loop.horizon or 4))
    episodes = effort.episodes if loop.episodes is None else loop.episodes
    return effort, replace(loop, episodes=episodes, planner=loop.planner or effort.planner), notes


class Diagnosis:
    """Making one checks every argument."""

    def __init__(
        self, models: Any, environment: EnvHandle, contexts: int | None, loop: LoopOptions, options: StudyOptions
    ) -> None:
        self._models, self._options = model_list(models), options
        if not self._models:
            raise WamprobeError("there are no models to diagnose")
        if loop.suite is not None:
            if not is_goals(loop.suite):
                raise WamprobeError(
                    f"the suite of a diagnosis can only be 'goals', Goals or their file, not {loop.suite!r}"
                )
            effort = _effort(self._models, environment)
            pairs = max(loop.episodes or effort.episodes, contexts or effort.contexts, effort.wiring_contexts)
            environment, _ = with_suite(environment, loop.suite, pairs, options.seed)
        self._effort, loop, self._notes = _sized(self._models, environment, loop)
        self._loop = ClosedLoopStudy(self._models, environment, loop, options)
        task = self._loop.template.task
        self._usual = Controller.of(self._loop.template.model, task, self._effort.planner)
        # The least horizon from the usual one up that every model's frame skip divides.
        horizon = task.horizon if environment.goals is None else environment.goals.ahead
        stride = math.lcm(*(model.capabilities.frame_skip for model in self._models))
        contexts = self._effort.contexts if contexts is None else contexts
        self._plan = plan_for(self._models, environment, None, contexts, options.seed, -(-horizon // stride) * stride)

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

    def _explained(self, run: Run, played: Played, profiled: Result) -> Run:
        trials = [Trial(*entrant) for entrant in played.entrants]
        oracle = next((each for each in trials if is_oracle(each.controller.model)), None)
        if oracle is None:
            return run
        tournament = self._loop.tournament
        bench, yardstick = Bench(tournament, self._loop.episodes, self._options.executor), yardstick_of(played.entrants)
        ceiling, about_planner = oracle, ""
        if (stronger := stronger_oracle(bench, oracle, self._usual, yardstick)) and stronger.after.outcomes:
            ceiling, yardstick = stronger.after, yardstick._replace(oracle=stronger.after.outcomes.totals)
            about_planner = (
                f"The oracle fails under this planner too, so the gap is to the oracle with {stronger.detail}. "
            )
        own, log = {each.model_id for each in tournament.controllers}, cache(self._log)
        causes: list[Cause] = []
        skipped, conclusions, summary = [*run.record.skipped], {}, summary_of(profiled)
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
                )
                rows = inquiry.causes(likeliest := inquiry.likeliest(suspect))
                conclusions[model_id] = about_planner + inquiry.conclusion(likeliest, rows)
                causes, skipped = causes + rows, skipped + inquiry.skips()
            elif not any(map(yardstick.has_lead, ("success", "returns"))):
                conclusions[model_id] = "These episodes show no clear gap to the oracle, so no cause was looked for."
            elif any(each.model_id == model_id for each in summary.findings):
                conclusions[model_id] = (
                    "Despite the findings below, it is not far short of the oracle, so no cause was looked for."
                )
        return run.with_record(causes=causes, conclusions=conclusions, skipped=skipped)

    def run(self) -> Result:
        failures = Failures(self._models)
        with closing(self._loop.tournament.environment), closing(self._plan.environment):
            profiled, failure = self._profile()
            played = self._loop.play(failures)
            run = self._explained(self._loop.summed_up(played, failures, self._loop.episodes), played, profiled)
        half = run_of(profiled)
        terms = {
            model_id: {
                column(name, output=IN_CLOSED_LOOP) if name in OPEN_LOOP_METRICS else name: values
                for name, values in own.items()
            }
            for model_id, own in run.terms.items()
        }
        steering = (
            each.model_copy(update={"metric": f"{each.metric}_{IN_CLOSED_LOOP}"})
            if each.metric in OPEN_LOOP_METRICS
            else each
            for each in run.record.skipped
        )
        settings = run.record.settings | {
            f"profile {name}": half.record.settings[name] for name in ("suite", "horizon")
        }
        run = run.with_record(
            kind="diagnosis", settings=settings, skipped=[*half.record.skipped, *steering], notes=self._notes
        )
        result = Result(replace(run, terms=terms, profile=replace(half, stored=summary_of(profiled))))
        if failure is not None:
            failure.result = result
            raise failure
        failures.raise_with(result)
        return result

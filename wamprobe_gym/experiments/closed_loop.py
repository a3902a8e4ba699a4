"""Closed loop: the user's models and the controls on the same episodes. Every study that steers builds on it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.control.blind import FixedAction, RandomActions
from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodePlan
from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.defaults import rounded_up
from wamprobe_gym.core.errors import ModelError, WamprobeError, require_count
from wamprobe_gym.core.model import Models
from wamprobe_gym.evaluators.catalog import CLOSED_LOOP_METRICS
from wamprobe_gym.experiments.analyses import budget_sweep, offline_correlation, offline_settings, with_budgets
from wamprobe_gym.experiments.caching import EpisodeCache
from wamprobe_gym.experiments.controls import control_lineup
from wamprobe_gym.experiments.effort import scaled_to_the_data
from wamprobe_gym.experiments.episode_plan import planned_episodes
from wamprobe_gym.experiments.episodes import Entrant, Episodes, episode_ids, judge_alike
from wamprobe_gym.experiments.measuring import control_totals, episode_terms, finished_episodes, first_of_each
from wamprobe_gym.experiments.setup import planner_name, settings_of, setup_of
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.options import CONTROLS, Options
from wamprobe_gym.logs.digests import row_digests
from wamprobe_gym.logs.origin import Origin
from wamprobe_gym.models.checks import common_stride, model_list, predicts_futures, require_distinct
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.repeating import warn_of_unrepeatable
from wamprobe_gym.models.valuation import Valuation, unused_in_planning, value_basis
from wamprobe_gym.planners.choosing import FixedCandidates
from wamprobe_gym.planners.plain_cem import PlainCEM
from wamprobe_gym.planners.sampling import CEM, MPPI, RandomShooting
from wamprobe_gym.records.closed_loop import ClosedLoopRecord
from wamprobe_gym.records.parts import Fact, fact
from wamprobe_gym.records.run import Skip
from wamprobe_gym.results.result import Result, run_of
from wamprobe_gym.results.rows import ContextTable, model_entry
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import latency_of
from wamprobe_gym.results.trajectories import Trajectories
from wamprobe_gym.simulation.random_suite import all_suites

MAX_KEPT_NUMBERS = 250_000_000
_GUIDED = (CEM, MPPI, RandomShooting)
NOT_FORKED = "without the oracle control, episodes on this env are never forked"


def _notes(plan: EpisodePlan, entrants: Sequence[Entrant]) -> Iterator[Fact]:
    starts = max((each.totals["start"] for each in entrants), key=len)
    if not plan.is_random and 2 * (distinct := len(np.unique(starts))) <= len(starts):
        yield fact("one start" if distinct == 1 else "few starts", episodes=len(starts), starts=distinct)
    if plan.stops_at_steps and any(each.totals["stopped"].any() for each in entrants):
        yield fact("stopped", steps=plan.steps)
    planning = [each.controller for each in entrants if each.controller.plans]
    guidable = [
        each for each in planning if isinstance(each.planner, _GUIDED) and not isinstance(each.planner, PlainCEM)
    ]
    if any(each.task.guidance and not each.is_guided for each in guidable):
        yield fact("no guidance")
    for each in entrants:
        controller, longest = each.controller, int(each.totals["longest_plan"].max())
        wanted = controller.horizon if controller.plans else controller.prefix
        if longest < min(wanted, plan.steps) and not isinstance(controller.model, FixedAction | RandomActions):
            yield fact("short chunks", model_id=each.model_id, steps=longest)


class ClosedLoop:
    """Making one checks every argument, so a study can do that before its other work.

    Attributes:
        entrants: The user's models.
        template: A controller with the settings that all share, for any other model to be put in.
        count: Of the episodes that each is to play.
    """

    def __init__(
        self, models: Models, environment: EnvHandle, options: Options, *, keeps_what_fits: bool = False
    ) -> None:
        listed, self._controls = model_list(models), CONTROLS if options.controls is None else options.controls
        valuation = Valuation(options.frame_distance, options.discount, options.terminal_value)
        askers = [*listed, getattr(options.planner, "policy", None)]
        needs_forks = "oracle" in self._controls or any(map(needs_simulator, askers))
        environment, plan = planned_episodes(environment, options, needs_forks=needs_forks)
        task, space = environment.simulator.task, environment.simulator.action_space
        planner, horizon, stride = options.planner, options.horizon, common_stride(listed)
        if planner is None and plan.suite is not None and all_suites(task)[plan.suite].is_calibration:
            # A calibration is laid out for its own candidates, and one length of plan.
            planner, horizon = FixedCandidates(), horizon or rounded_up(plan.horizon, stride)
        planner = scaled_to_the_data(planner, listed, environment)
        bases = {value_basis(each.capabilities, task) for each in listed if predicts_futures(each.capabilities)}
        shared: dict[str, Any] = {
            # Guidance is a function of states, so a model that is valued otherwise can't have it. Then none does.
            "is_guided": bases <= {"states"},
            "valuation": valuation,
            "allow_non_finite": options.allow_non_finite,
            "samples": options.samples,
        }
        self.template, *own = (
            replace(Controller.of(model, task, planner, horizon, options.execute_prefix, stride), **shared)
            for model in (RandomActions(space, 1), *listed)
        )
        valuation.require_used([each.model.capabilities for each in own], task)
        self.count = options.episodes or (5 if task.costly else 100)
        if environment.goals is not None:
            pairs = len(environment.goals.pairs)
            self.count = require_count("episodes, with one for each goal,", options.episodes or pairs, pairs)
        kept = (len(own) + len(self._controls)) * self.count * plan.steps * (len(task.fields) + sum(space.shape or ()))
        if keeps_what_fits and options.keep_trajectories is None:
            plan = replace(plan, keeps_trajectories=kept <= MAX_KEPT_NUMBERS)
        elif plan.keeps_trajectories and kept > MAX_KEPT_NUMBERS:
            raise WamprobeError(
                f"the trajectories would hold {kept:,} numbers, and the limit is {MAX_KEPT_NUMBERS:,}: keep none, "
                "or play fewer episodes"
            )
        self.options, self._setup = options, setup_of(environment.env, self.template)
        self._planners = with_budgets(self.template.planner, options.budgets)
        blind = [name for name in self._controls if name in ("random", "best-fixed-action")]
        require_distinct([*(each.model_id for each in own), *dict.fromkeys(blind)])
        self.entrants, self._left_out = list(map(Entrant, own)), list[Skip]()
        cache = EpisodeCache.of(environment, self.template, own, options)
        self.environment, self.episodes = environment, Episodes(environment, plan, cache, options.executor)

    def play(self, failures: Failures) -> list[Entrant]:
        """The models and the controls that finished their episodes, in the order of the table."""
        controls, self._left_out = control_lineup(
            self._controls, self.entrants, self.episodes, self.template, self.count
        )
        if not (everyone := [*self.entrants, *map(Entrant, controls)]):
            raise WamprobeError("there are no models and no controls to run")
        require_distinct([each.model_id for each in everyone])
        # Controls that use no model are quick, so they go first and are kept if a model fails.
        order = sorted(everyone, key=lambda each: each in self.entrants or each.controller.plans)
        try:
            self.episodes.extend(order, self.count, failures.add)
        finally:
            if failures.errors and failures.first.finished is None:
                failures.first.finished = finished_episodes(order)
        judge_alike(finished := [each for each in everyone if each.model_id not in failures.errors])
        return finished

    def _table(self, count: int, origin: Origin) -> ContextTable:
        plan, digests = self.episodes.plan, []
        # Episodes that stop at success are not the same episodes, and mustn't be paired with those that don't.
        length = -plan.steps if plan.stops_at_success else plan.steps
        for rows in batches(count, 1024):
            starts, seeds = plan.starts(self.environment.simulator, np.arange(rows.start, rows.stop), 1)
            digests.append(
                row_digests([starts.state, starts.goal, seeds, np.full(len(seeds), length)], origin.variation)
            )
        ids = episode_ids(np.arange(count), plan, origin.label)
        return ContextTable(ids, ids, np.full(count, "start"), np.concatenate(digests))

    def summed_up(self, entrants: Sequence[Entrant], failures: Failures) -> Run:
        """An entrant's metrics are undefined on the episodes that only others played."""
        plan, simulator, controls = self.episodes.plan, self.environment.simulator, control_totals(entrants)
        origin = self.environment.origin(plan.suite or "random starts", self.options.seed)
        count = max(each.first + each.played for each in entrants)
        table, terms, repeats, skipped, latency, models = self._table(count, origin), {}, {}, [], [], []
        for each in entrants:
            controller, name, outcomes = each.controller, each.model_id, each.outcomes
            assert outcomes is not None
            if outcomes.unrepeatable:
                warn_of_unrepeatable(name)
            own, lacking = episode_terms(each, controls)
            terms[name] = {metric: each.placed(values, count) for metric, values in own.items()}
            firsts = np.arange(count)
            firsts[each.first : each.first + each.played] = each.first + first_of_each(each.totals)
            if not plan.is_random and (firsts != np.arange(count)).any():
                repeats[name] = firsts.tolist()
            if not plan.forks and controller.plans:
                lacking.setdefault("optimism", NOT_FORKED)
            skipped += [Skip(model_id=name, metric=metric, reason=why) for metric, why in lacking.items()]
            latency.append(latency_of(name, outcomes.latencies, getattr(controller.model, "peak_memory_bytes", None)))
            entry = model_entry(
                controller.model, outcomes.unrepeatable, unused_in_planning(controller.model, controller.task)
            )
            is_held = controller.plans and controls.oracle is not None and bool(controls.blind)
            models.append(entry.model_copy(update={"held_to_controls": is_held}))
        failed = (each for each in failures.skips(CLOSED_LOOP_METRICS) if each.model_id not in terms)
        judged = "at any step" if simulator.any_step_counts else "at the end"
        controllers = [each.controller for each in entrants]
        as_played = replace(self.options, episodes=self.count, steps=plan.steps, suite=plan.suite)
        record = as_played.record(
            Topic.EPISODES | Topic.PLANNING | Topic.CONTROLS,
            study=ClosedLoopRecord(),
            settings=settings_of(origin, judged, plan, self.template, controllers)
            | self.options.method_settings([each.model for each in controllers], steers=True),
            setup=self._setup,
            notes=list(_notes(plan, entrants)),
            repeats=repeats,
            libraries=origin.libraries,
            models=models,
            skipped=[*skipped, *self._left_out, *failed],
        )
        if self.options.planner is not None:
            record.options["planner"] = planner_name(self.template.planner, self.template.horizon)
        run = Run(record, table, terms, latency)
        if not plan.keeps_trajectories:
            return run
        paths = {
            each.model_id: {name: each.placed(each.totals[name], count, np.nan) for name in Trajectories.PATHS}
            for each in entrants
        }
        seeds = plan.seeds(simulator, np.arange(count))
        return replace(run, trajectories=Trajectories.of(paths, table.ids, seeds, self.template.task.fields))

    def run(self, offline: Result | None = None) -> Result:
        failures, sweep = Failures(each.controller.model for each in self.entrants), []
        with closing(self.environment):
            run = self.summed_up(played := self.play(failures), failures)
            # Every model has its episodes by now, so a failure in the sweep is raised with all of those.
            with suppress(ModelError):
                sweep = list(budget_sweep(self.episodes, played, self._planners, run, failures))
        profiled = run_of(offline) if offline else None
        correlations = [] if profiled is None else list(offline_correlation(profiled, run.terms))
        study = ClosedLoopRecord(budget_sweep=sweep, offline_correlation=correlations)
        result = Result(run.with_record(study=study, settings=run.record.settings | offline_settings(profiled)))
        failures.raise_with(result)
        return result

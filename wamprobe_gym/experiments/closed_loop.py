"""Closed loop: the user's models and the controls on the same episodes. Every study that steers builds on it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from wamprobe_gym.control.blind import FixedAction, PolicyAlone, RandomActions
from wamprobe_gym.control.episodes import EpisodePlan
from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.errors import ModelError, WamprobeError, require_count
from wamprobe_gym.core.model import Models
from wamprobe_gym.evaluators.catalog import CLOSED_LOOP_METRICS
from wamprobe_gym.evaluators.control import ControlTotals, Totals
from wamprobe_gym.experiments.analyses import budget_sweep, offline_correlation, offline_settings, with_budgets
from wamprobe_gym.experiments.caching import EpisodeCache
from wamprobe_gym.experiments.controls import control_lineup, warn_if_slow
from wamprobe_gym.experiments.episode_plan import planned_episodes
from wamprobe_gym.experiments.episodes import Entrant, Episodes, episode_ids, judge_alike
from wamprobe_gym.experiments.known_figures import (
    EXPERT,
    PERFECT,
    Expert,
    as_totals,
    expert_controllers,
    reward_threshold,
)
from wamprobe_gym.experiments.lineup import controllers_for
from wamprobe_gym.experiments.measuring import (
    clearly_controls,
    control_totals,
    episode_terms,
    finished_episodes,
    first_of_each,
    yardstick_of,
)
from wamprobe_gym.experiments.mending.collecting import experience_of
from wamprobe_gym.experiments.rivals import controller_entries, is_better, other_controller
from wamprobe_gym.experiments.setup import planners_of, settings_of, setup_of
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.options import CONTROLS, MAX_STEPS, Options
from wamprobe_gym.logs.digests import row_digests
from wamprobe_gym.logs.origin import Origin
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import model_list, require_distinct
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.repeating import warn_of_unrepeatable
from wamprobe_gym.models.valuation import unused_in_planning
from wamprobe_gym.planners.plain_cem import PlainCEM
from wamprobe_gym.planners.sampling import CEM, MPPI, RandomShooting
from wamprobe_gym.records.closed_loop import ClosedLoopRecord
from wamprobe_gym.records.parts import Fact, fact
from wamprobe_gym.records.run import ControllerEntry, Skip
from wamprobe_gym.results.result import Result, run_of
from wamprobe_gym.results.rows import ContextTable, model_entry
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import latency_of
from wamprobe_gym.results.trajectories import Trajectories

MAX_KEPT_NUMBERS = 250_000_000
_DECISIONS_PER_CHECK = 8
_GUIDED = (CEM, MPPI, RandomShooting)
_SPARED = "no verdict needed it, or the run was stopped before it played"
NOT_FORKED = "without the oracle control, episodes on this env are never forked"


def _notes(plan: EpisodePlan, entrants: Sequence[Entrant]) -> Iterator[Fact]:
    starts = max((each.totals["start"] for each in entrants), key=len, default=np.zeros(0))
    if entrants and not plan.is_random and 2 * (distinct := len(np.unique(starts))) <= len(starts):
        yield fact("one start" if distinct == 1 else "few starts", episodes=len(starts), starts=distinct)
    most = max((each.played for each in entrants), default=0)
    for oracle in (each for each in entrants if is_oracle(each.controller.model) and each.played < most):
        yield fact("oracle stopped", played=oracle.played, episodes=most)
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
        template: A controller with the settings that all share, for any other model with no heads to be put in.
        rivals: For each agent, its other controller: the policy head alone, or search.
        count: Of the episodes that each is to play.
    """

    def __init__(self, models: Models, environment: EnvHandle, options: Options, *, is_diagnosis: bool = False) -> None:
        listed, self._controls = model_list(models), CONTROLS if options.controls is None else options.controls
        askers = [*listed, getattr(options.planner, "policy", None)]
        needs_forks = "oracle" in self._controls or any(map(needs_simulator, askers))
        environment, plan = planned_episodes(environment, options, needs_forks=needs_forks)
        task, space = environment.simulator.task, environment.simulator.action_space
        self.template, own = controllers_for(listed, environment, plan, options)
        self.count = options.episodes or (5 if task.costly else 100)
        if environment.goals is not None:
            pairs = len(environment.goals.pairs)
            self.count = require_count("episodes, with one for each goal,", options.episodes or pairs, pairs)
        kept = (len(own) + len(self._controls)) * self.count * plan.steps * (len(task.fields) + sum(space.shape or ()))
        if is_diagnosis and not environment.simulator.vectorised:
            plan = replace(plan, checks_every=_DECISIONS_PER_CHECK)
        if is_diagnosis and options.keep_trajectories is None:
            plan = replace(plan, keeps_trajectories=kept <= MAX_KEPT_NUMBERS)
        elif plan.keeps_trajectories and kept > MAX_KEPT_NUMBERS:
            raise WamprobeError(
                f"the trajectories would hold {kept:,} numbers, and the limit is {MAX_KEPT_NUMBERS:,}: keep none, "
                "or play fewer episodes"
            )
        planning = [each for each in own if each.plans]
        self.options, self._setup = options, setup_of(environment.env, next(iter(planning), self.template))
        for each in planning or [self.template]:
            with_budgets(each.planner, options.budgets)
        self._experts = expert_controllers(options.expert, self.template)
        blind = [name for name in self._controls if name in ("random", "best-fixed-action")]
        require_distinct([*(each.model_id for each in (*own, *self._experts)), *dict.fromkeys(blind)])
        self.entrants, self._left_out = list(map(Entrant, own)), list[Skip]()
        self._everyone = self.entrants
        others = {each: other_controller(each.controller, self.template, space) for each in self.entrants}
        self.rivals = {
            each: Entrant(other) for each, other in others.items() if other and "policy-alone" in self._controls
        }
        cache = EpisodeCache.of(environment, self.template, [*own, *self._experts], options)
        self.environment, self.episodes = environment, Episodes(environment, plan, cache, options.executor)
        self._spares_oracle, self._errors = False, dict[str, ModelError]()

    def _extend(self, entrants: Sequence[Entrant], failures: Failures) -> None:
        self._errors = failures.errors
        try:
            self.episodes.extend(entrants, self.count, failures.add)
            others = [other for own, other in self.rivals.items() if own in entrants and not own.error]
            self.episodes.extend(others, self.count, failures.add)
        finally:
            if failures.errors and failures.first.finished is None:
                failures.first.finished = finished_episodes(self._everyone)

    def play_models(self, failures: Failures) -> None:
        self._extend(self.entrants, failures)

    def play(self, failures: Failures, *, spares_oracle: bool = False) -> list[Entrant]:
        """Returns the `finished`. With `spares_oracle`, that one waits for `play_oracle`."""
        controls, self._left_out = control_lineup(self._controls, self.entrants, self.episodes, self.template)
        self._everyone = [*self.entrants, *map(Entrant, [*controls, *self._experts])]
        if not self._everyone:
            raise WamprobeError("there are no models and no controls to run")
        require_distinct([each.model_id for each in self._everyone])
        self._spares_oracle = spares_oracle and self.oracle not in self.entrants
        # Controls that use no model are quick, so they go first and are kept if a model fails.
        order = sorted(self._everyone, key=lambda each: each in self.entrants or each.controller.plans)
        order = [each for each in order if not (self._spares_oracle and each is self.oracle)]
        if self.oracle in order and self.oracle not in self.entrants:
            warn_if_slow(self.template, self.episodes, self.count)
        self._extend(order, failures)
        return self.finished

    def with_entrants(self, entrants: Sequence[Entrant]) -> "ClosedLoop":
        """The same controls, beside other models of the user's, which have played already."""
        other = copy(self)
        other.entrants = list(entrants)
        other._everyone = [*entrants, *(each for each in self._everyone if each not in self.entrants)]
        return other

    def play_oracle(self, episodes: int, failures: Failures) -> None:
        self.episodes.extend([cast(Entrant, self.oracle)], episodes, failures.add)

    @property
    def oracle(self) -> Entrant | None:
        """It may not have played yet."""
        return next((each for each in self._everyone if is_oracle(each.controller.model)), None)

    @property
    def finished(self) -> list[Entrant]:
        """The models and the controls that have episodes and no error, in the order of the table."""
        finished = [each for each in self._everyone if each.played and each.model_id not in self._errors]
        judge_alike([*finished, *(each for each in self.rivals.values() if each.played)])
        return finished

    @cached_property
    def _figures(self) -> dict[str, Totals]:
        """The returns that are known without playing."""
        threshold = reward_threshold(self.environment, self.episodes.plan) if self._controls else None
        known = {EXPERT: self.options.expert, "threshold": threshold}
        return {name: as_totals(self.count, returns=each) for name, each in known.items() if isinstance(each, float)}

    @property
    def controls(self) -> ControlTotals:
        return control_totals(self.finished, self._figures) if self.finished else ControlTotals()

    def controls_for(self, entrant: Entrant) -> ControlTotals:
        """With what bears on this one alone: its other controller if that is better, and perfect play if it is near."""
        controls = self.controls
        if (rival := self.rivals.get(entrant)) and (controls.known or controls.oracle) and is_better(rival, entrant):
            name = "policy head" if rival.controller.acts_by_policy_head else "search"
            controls = controls._replace(known={**controls.known, name: rival.totals})
        if not self._spares_oracle or controls.oracle is not None or np.isnan(entrant.totals["success"]).all():
            return controls
        flawless = controls._replace(known={**controls.known, PERFECT: as_totals(self.count, success=1.0)})
        return (
            flawless
            if clearly_controls(entrant.totals, flawless, self.options.resamples, self.options.seed)
            else controls
        )

    def shares_planner(self, entrant: Entrant) -> bool:
        """Whether it differs from the oracle in its predictions and its value alone."""
        own = entrant.controller
        return own.plans and own.planner is self.template.planner and not own.model.capabilities.heads

    def _table(self, count: int, origin: Origin) -> ContextTable:
        plan, digests = self.episodes.plan, []
        # Episodes that stop at success are not the same episodes, and mustn't be paired with those that don't.
        length = -plan.steps - MAX_STEPS * plan.judges_between_decisions if plan.stops_at_success else plan.steps
        for rows in batches(count, 1024):
            starts, seeds = plan.starts(self.environment.simulator, np.arange(rows.start, rows.stop), 1)
            digests.append(
                row_digests([starts.state, starts.goal, seeds, np.full(len(seeds), length)], origin.variation)
            )
        ids = episode_ids(np.arange(count), plan, origin.label)
        return ContextTable(ids, ids, np.full(count, "start"), np.concatenate(digests))

    def _controller_entries(self, run: Run, entrants: Sequence[Entrant]) -> Iterator[ControllerEntry]:
        proposer = next((each for each in entrants if isinstance(each.controller.model, PolicyAlone)), None)
        for own in (each for each in entrants if each in self.entrants and each.controller.plans):
            if (other := self.rivals.get(own, proposer if self.shares_planner(own) else None)) and other.played:
                yield from controller_entries(run, own, other)

    def summed_up(self, entrants: Sequence[Entrant], failures: Failures) -> Run:
        """An entrant's metrics are undefined on the episodes that only others played."""
        plan, simulator = self.episodes.plan, self.environment.simulator
        origin = self.environment.origin(plan.suite or "random starts", self.options.seed)
        count = max((each.first + each.played for each in entrants), default=self.count)
        table, terms, repeats, skipped, latency, models = self._table(count, origin), {}, {}, [], [], []
        for each in entrants:
            controller, name, outcomes = each.controller, each.model_id, each.outcomes
            assert outcomes is not None
            if outcomes.unrepeatable:
                warn_of_unrepeatable(name)
            controls, is_like_oracle = self.controls_for(each), self.shares_planner(each)
            own, lacking = episode_terms(each, controls, shares_planner=is_like_oracle and each is not self.oracle)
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
            is_judged = controller.plans or not entry.baseline
            standing = {
                "model_id": name,
                "baseline": entry.baseline or isinstance(controller.model, Expert),
                "held_to_controls": is_judged and controls.oracle is not None and bool(controls.blind),
                "yardstick": yardstick_of(controls, shares_planner=is_like_oracle) if is_judged else None,
            }
            models.append(entry.model_copy(update=standing))
        if self._spares_oracle and self.oracle is not None and not self.oracle.played:
            skipped += [
                Skip(model_id=self.oracle.model_id, metric=metric, reason=_SPARED) for metric in CLOSED_LOOP_METRICS[:2]
            ]
        failed = (each for each in failures.skips(CLOSED_LOOP_METRICS) if each.model_id not in terms)
        judged = "at any step" if simulator.any_step_counts else "at the end"
        controllers = [each.controller for each in entrants]
        as_played = replace(self.options, episodes=self.count, steps=plan.steps, suite=plan.suite)
        record = as_played.record(
            Topic.EPISODES | Topic.PLANNING | Topic.CONTROLS | Topic.YARDSTICK,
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
        if self.options.planner or self.options.usual_planner:
            record.options["planner"] = planners_of(controllers, self.template)
        collectors = {each.model_id: partial(experience_of, self.episodes, each) for each in entrants}
        run = Run(record, table, terms, latency, collectors=collectors)
        run = run.with_record(controllers=list(self._controller_entries(run, entrants)))
        if not (plan.keeps_trajectories and entrants):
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
                sweep = list(budget_sweep(self.episodes, played, self.options.budgets, run, failures))
        profiled = run_of(offline) if offline else None
        correlations = [] if profiled is None else list(offline_correlation(profiled, run.terms))
        study = ClosedLoopRecord(budget_sweep=sweep, offline_correlation=correlations)
        result = Result(run.with_record(study=study, settings=run.record.settings | offline_settings(profiled)))
        failures.raise_with(result)
        return result

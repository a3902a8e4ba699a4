"""The closed-loop study: models and controls on the same episodes."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.control.blind import FixedAction, RandomActions
from wamprobe_gym.control.controller import Controller, proposal_policy
from wamprobe_gym.control.episodes import EpisodePlan, Outcomes
from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.defaults import Suggested, is_given, rounded_up
from wamprobe_gym.core.errors import ModelError, WamprobeError, require_choice, require_count
from wamprobe_gym.core.run_summary import FIRST_SUCCESS, NO_PROTOCOL, RunRecord, Skip
from wamprobe_gym.core.task import MAX_HORIZON
from wamprobe_gym.core.tensors import checksum
from wamprobe_gym.envs.families import UNKNOWN, family_of
from wamprobe_gym.envs.registry import LIBERO, entry_for_id
from wamprobe_gym.evaluators.catalog import CLOSED_LOOP_METRICS
from wamprobe_gym.logs.origin import Origin
from wamprobe_gym.logs.recording import row_digests
from wamprobe_gym.models.checks import common_stride, model_list, predicts_futures, require_distinct
from wamprobe_gym.models.privileged import needs_simulator
from wamprobe_gym.models.repeating import warn_of_unrepeatable
from wamprobe_gym.models.valuation import Valuation, unused_in_planning, value_basis
from wamprobe_gym.planners import CEM, MPPI, FixedCandidates, PlainCEM, RandomShooting
from wamprobe_gym.results.result import Result, run_of
from wamprobe_gym.results.rows import ContextTable, model_entry
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import latency_of
from wamprobe_gym.results.trajectories import Trajectories
from wamprobe_gym.simulation.random_suite import all_suites
from wamprobe_gym.simulation.stepping import SteppingSimulator
from wamprobe_gym.simulation.trials import longest_episode
from wamprobe_gym.studies.closed_loop.analyses import budget_sweep, offline_correlation, offline_settings, with_budgets
from wamprobe_gym.studies.closed_loop.caching import EpisodeCache
from wamprobe_gym.studies.closed_loop.controls import checked_controls, control_lineup
from wamprobe_gym.studies.closed_loop.options import LoopOptions, scaled_to_the_data
from wamprobe_gym.studies.closed_loop.repeats import first_of_each
from wamprobe_gym.studies.closed_loop.setup import setup_of
from wamprobe_gym.studies.closed_loop.tournament import (
    Tournament,
    episode_ids,
    episode_terms,
    yardstick_of,
)
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.goals.collection import BUDGET_FACTOR
from wamprobe_gym.studies.goals.goals import with_suite
from wamprobe_gym.studies.goals.suite import GOALS
from wamprobe_gym.studies.options import StudyOptions, name_of

MAX_EPISODES = 100_000
MAX_STEPS = 100_000
MAX_KEPT_NUMBERS = 250_000_000
_NOISE_PROBE_STEPS = 1000
_GUIDED = (CEM, MPPI, RandomShooting)
_WHERE_THEY_FIT = "keep_trajectories", None
NOT_FORKED = "without the oracle control, episodes on this env are never forked"


def _episode_table(tournament: Tournament, episodes: int, origin: Origin) -> ContextTable:
    plan, digests = tournament.plan, []
    # Episodes that stop at success are not the same episodes, and mustn't be paired with those that don't.
    length = -plan.steps if plan.stops_at_success else plan.steps
    for rows in batches(episodes, 1024):
        starts, seeds = plan.starts(tournament.environment.simulator, np.arange(rows.start, rows.stop), 1)
        digests.append(row_digests([starts.state, starts.goal, seeds, np.full(len(seeds), length)], origin.variation))
    ids = episode_ids(np.arange(episodes), plan, origin.label)
    return ContextTable(ids, ids, np.full(episodes, "start"), np.concatenate(digests))


def _planner_name(planner: Any, horizon: int) -> str:
    settings = {name: each for name, each in getattr(planner, "__dict__", {}).items() if not name.startswith("_")}
    settings |= {"horizon": horizon} if settings.get("horizon") else {}
    if isinstance(planner, PlainCEM):
        settings = {name: tuple(np.ravel(each).tolist()) if np.ndim(each) else each for name, each in settings.items()}
    plain = [f"{name}={value}" for name, value in settings.items() if isinstance(value, int | float | str | tuple)]
    if isinstance(planner, FixedCandidates) and planner.actions is not None:
        plain = [f"actions with the checksum {checksum(planner.actions, 0):08x}"]
    return f"{type(planner).__name__}({', '.join(plain)})"


def _runs_live(environment: EnvHandle) -> bool:
    """Whether forks are left out where no controller needs them. Elsewhere they measure optimism."""
    family = family_of(environment.env.unwrapped)
    return environment.simulator.replays or not (
        family is UNKNOWN or family.is_gymnasiums or environment.simulator.vectorised
    )


def _prepared(
    environment: EnvHandle, loop: LoopOptions, seed: int, *, needs_forks: bool
) -> tuple[EnvHandle, EpisodePlan]:
    environment, suite = with_suite(environment, loop.suite, loop.episodes, seed)
    task, chosen, steps = environment.simulator.task, None, loop.steps if is_given(loop.steps) else None
    if environment.goals is not None and steps is None:
        steps = BUDGET_FACTOR * environment.goals.ahead
    if suite is not None:
        require_choice("closed-loop suite", suite, {**all_suites(task), GOALS: None})
        chosen = all_suites(task)[suite]
    layout_horizon = loop.horizon or (chosen and chosen.horizon) or task.horizon
    if steps is None:
        steps = layout_horizon if chosen and chosen.is_calibration else environment.simulator.time_limit
    if is_open_ended := steps is None and not family_of(environment.env.unwrapped).libraries:
        steps = (
            longest_episode(simulator) if isinstance(simulator := environment.simulator, SteppingSimulator) else None
        )
    # A study that suggests a length has it for an env which never ends, and stops a lingering episode there.
    if may_stop := isinstance(loop.steps, Suggested) and (is_open_ended or steps is None):
        steps, is_open_ended = steps or int(loop.steps or 0), False
    if steps is None:
        raise WamprobeError("the env has no time limit: give the number of steps")
    require_count("steps", steps, MAX_STEPS)
    forks = needs_forks or not _runs_live(environment)
    is_random = forks and environment.verify(min(steps, _NOISE_PROBE_STEPS))
    needs = dict(chosen.env_kwargs(max(layout_horizon, steps))) if chosen else {}
    # Episodes toward a goal state have their own budget, wherever in the env's episode they start.
    is_limited = environment.goals is None
    if is_limited and steps > (environment.simulator.time_limit or steps):
        needs["max_episode_steps"] = steps
    environment = environment.with_defaults(needs)
    if is_limited and steps > (limit := environment.simulator.time_limit or steps):
        raise WamprobeError(f"steps is {steps}, which is past the env's time limit of {limit}")
    return environment, EpisodePlan(
        suite,
        seed,
        steps,
        layout_horizon,
        is_random,
        bool(loop.stop_at_success),
        loop.keep_trajectories is None or bool(loop.keep_trajectories),
        forks,
        is_open_ended,
        may_stop,
    )


def _settings(
    origin: Origin, judged: str, plan: EpisodePlan, template: Controller, controls: Sequence[Controller]
) -> dict[str, Any]:
    settings: dict[str, Any] = {
        **origin.settings,
        "suite_seed": plan.seed,
        "steps": plan.steps,
    }
    if any(each.plans for each in controls):
        settings |= {"planner": _planner_name(template.planner, template.horizon), "planning horizon": template.horizon}
        if (policy := proposal_policy(template.planner, template.task)) is not None:
            settings["proposals from"] = policy.capabilities.model_id
        if template.task.guidance is not None:
            settings["guidance"] = template.is_guided
    settings |= {"executed prefix": template.prefix}
    settings |= {"suite": plan.suite} if plan.suite else {}
    settings |= {"goals": origin.goals} if origin.goals else {}
    settings |= {"success judged": FIRST_SUCCESS if plan.stops_at_success else judged}
    if entry_for_id(origin.env_id) is LIBERO:
        settings["protocol"] = NO_PROTOCOL
    if (valuation := template.valuation).alters_rewards:
        settings |= {"discount": float(valuation.discount), "terminal value": name_of(valuation.terminal_value)}
    if fixed := next((c.model for c in controls if isinstance(c.model, FixedAction) and c.model_id != "no-op"), None):
        settings["best fixed action"] = fixed.capabilities.settings["action"]
    return settings


class Played(NamedTuple):
    """The controllers that finished their episodes, in the order of the table; and the controls left out."""

    entrants: list[tuple[Controller, Outcomes]]
    skipped: list[Skip]


def _repeats(played: Played) -> Iterator[tuple[str, list[int]]]:
    for each, outcomes in played.entrants:
        if (firsts := first_of_each(outcomes.totals).tolist()) != list(range(len(firsts))):
            yield each.model_id, firsts


def _notes(plan: EpisodePlan, played: Played) -> Iterator[str]:
    starts = max((outcomes.totals["start"] for _, outcomes in played.entrants), key=len)
    if not plan.is_random and 2 * (distinct := len(np.unique(starts))) <= len(starts):
        few = "all have the same start" if distinct == 1 else f"have only {distinct} distinct starts"
        yield f"The {len(starts)} episodes {few}, as far as the state shows. Identical ones count once in an interval."
    if plan.stops_at_steps and any(outcomes.totals["stopped"].any() for _, outcomes in played.entrants):
        yield f"The env has no time limit, so episodes were stopped after {plan.steps:,} steps. Give steps for others."
    planners = [each for each, _ in played.entrants if each.plans and isinstance(each.planner, _GUIDED)]
    if any(each.task.guidance and not each.is_guided and not isinstance(each.planner, PlainCEM) for each in planners):
        yield (
            "The task's guidance is a function of predicted states, and not every model here is valued by those. So "
            "all plan without it, and so does the oracle."
        )
    for each, outcomes in played.entrants:
        wanted, longest = each.horizon if each.plans else each.prefix, int(outcomes.totals["longest_plan"].max())
        if longest < min(wanted, plan.steps) and not isinstance(each.model, FixedAction | RandomActions):
            yield f"{each.model_id} acts on chunks of {longest} step{'s' * (longest > 1)}, as its policy gives them."


class ClosedLoopStudy:
    """Making one checks every argument, so a command can do that before its other work."""

    def __init__(self, models: Any, environment: EnvHandle, loop: LoopOptions, options: StudyOptions) -> None:
        loop = loop.filled()
        listed, self._controls, self.options = model_list(models), checked_controls(loop.controls), options
        for name, most in (("episodes", MAX_EPISODES), ("horizon", MAX_HORIZON)):
            if getattr(loop, name) is not None:
                require_count(name, getattr(loop, name), most)
        for name in ("stop_at_success", "keep_trajectories"):
            if not isinstance(value := getattr(loop, name), bool | np.bool_) and (name, value) != _WHERE_THEY_FIT:
                raise WamprobeError(f"{name} must be True or False, not {value!r}")
        valuation = Valuation(options.frame_distance, loop.discount, loop.terminal_value)
        askers = [*listed, getattr(loop.planner, "policy", None)]
        needs_forks = "oracle" in self._controls or any(map(needs_simulator, askers))
        environment, plan = _prepared(environment, loop, options.seed, needs_forks=needs_forks)
        task, space = environment.simulator.task, environment.simulator.action_space
        calibrates = plan.suite is not None and all_suites(task)[plan.suite].is_calibration
        planner = FixedCandidates() if loop.planner is None and calibrates else loop.planner
        planner, stride = scaled_to_the_data(planner, listed, environment), common_stride(listed)
        bases = {value_basis(each.capabilities, task) for each in listed if predicts_futures(each.capabilities)}
        # A calibration is laid out for one length of plan.
        horizon = (
            rounded_up(plan.horizon, stride)
            if calibrates and loop.planner is None and not loop.horizon
            else loop.horizon
        )
        shared: dict[str, Any] = {
            # Guidance is a function of states, so a model that is valued otherwise can't have it. Then none does.
            "is_guided": bases <= {"states"},
            "valuation": valuation,
            "allow_non_finite": options.allow_non_finite,
            "samples": options.samples,
        }
        self.template, *own = (
            replace(Controller.of(model, task, planner, horizon, loop.execute_prefix, stride), **shared)
            for model in (RandomActions(space, 1), *listed)
        )
        valuation.require_used([each.model.capabilities for each in own], task)
        self.episodes = int(loop.episodes or (5 if task.costly else 100))
        if environment.goals is not None:
            pairs = len(environment.goals.pairs)
            self.episodes = require_count("episodes, with one for each goal,", loop.episodes or pairs, pairs)
        kept = (
            (len(own) + len(self._controls)) * self.episodes * plan.steps * (len(task.fields) + sum(space.shape or ()))
        )
        if loop.keep_trajectories is None:
            plan = replace(plan, keeps_trajectories=kept <= MAX_KEPT_NUMBERS)
        elif plan.keeps_trajectories and kept > MAX_KEPT_NUMBERS:
            raise WamprobeError(
                f"the trajectories would hold {kept:,} numbers, and the limit is {MAX_KEPT_NUMBERS:,}: keep none, "
                "or play fewer episodes"
            )
        self._setup = setup_of(environment.env, self.template)
        self._planners = with_budgets(self.template.planner, loop.budgets)
        blind = [name for name in self._controls if name in ("random", "best-fixed-action")]
        require_distinct([*(each.model_id for each in own), *dict.fromkeys(blind)])
        self.tournament = Tournament(environment, plan, own, EpisodeCache.of(environment, self.template, own, options))

    def play(self, failures: Failures) -> Played:
        tournament, executor, own = self.tournament, self.options.executor, self.tournament.controllers
        added, left_out = control_lineup(self._controls, tournament, self.template, self.episodes, executor)
        if not (entrants := [*own, *added]):
            raise WamprobeError("there are no models and no controls to run")
        require_distinct([each.model_id for each in entrants])
        # Controls that use no model are quick, so they go first and are kept if a model fails.
        order = [*(each for each in added if not each.plans), *own, *(each for each in added if each.plans)]
        outcomes = replace(tournament, controllers=order).play(self.episodes, executor, failures)
        by_id = {order[number].model_id: outcome for number, outcome in outcomes.items()}
        return Played([(each, by_id[each.model_id]) for each in entrants if each.model_id in by_id], left_out)

    def summed_up(self, played: Played, failures: Failures, episodes: int) -> Run:
        """A closed-loop run with a table of so many episodes."""
        tournament, options, plan = self.tournament, self.options, self.tournament.plan
        origin = tournament.environment.origin(plan.suite or "random starts", options.seed)
        table, yardstick = _episode_table(tournament, episodes, origin), yardstick_of(played.entrants)
        terms, skipped, latency = {}, [], []
        for each, outcomes in played.entrants:
            if outcomes.unrepeatable:
                warn_of_unrepeatable(each.model_id)
            terms[each.model_id], lacking = episode_terms(each, outcomes, yardstick)
            if not plan.forks and each.plans:
                lacking.setdefault("optimism", NOT_FORKED)
            skipped += [Skip(model_id=each.model_id, metric=metric, reason=why) for metric, why in lacking.items()]
            latency.append(
                latency_of(each.model_id, outcomes.latencies, getattr(each.model, "peak_memory_bytes", None))
            )
        judged = "at any step" if tournament.environment.simulator.any_step_counts else "at the end"
        controllers = [each for each, _ in played.entrants]
        record = RunRecord(
            kind="closed_loop",
            settings=_settings(origin, judged, plan, self.template, controllers)
            | options.method_settings([each.model for each in controllers], steers=True),
            setup=self._setup,
            notes=list(_notes(plan, played)),
            repeats={} if plan.is_random else dict(_repeats(played)),
            libraries=origin.libraries,
            models=[
                model_entry(each.model, outcomes.unrepeatable, unused_in_planning(each.model, each.task))
                for each, outcomes in played.entrants
            ],
            skipped=[
                *skipped,
                *played.skipped,
                *(s for s in failures.skips(CLOSED_LOOP_METRICS) if s.model_id not in terms),
            ],
            resamples=options.resamples,
            bootstrap_seed=options.seed,
        )
        trajectories = None
        if plan.keeps_trajectories:
            totals = {each.model_id: outcomes.totals for each, outcomes in played.entrants}
            seeds = plan.seeds(tournament.environment.simulator, np.arange(episodes))
            trajectories = Trajectories.of(totals, table.ids, seeds, self.template.task.fields)
        return Run(record, table, terms, latency, trajectories=trajectories)

    def run(self, offline: Result | None = None) -> Result:
        tournament, executor = self.tournament, self.options.executor
        failures, sweep = Failures(each.model for each in tournament.controllers), []
        with closing(tournament.environment):
            played = self.play(failures)
            run = self.summed_up(played, failures, self.episodes)
            everyone = replace(tournament, controllers=[each for each, _ in played.entrants])
            # Every model has its episodes by now, so a failure in the sweep is raised with all of those.
            with suppress(ModelError):
                sweep = list(budget_sweep(everyone, self._planners, run, self.episodes, executor, failures))
        profiled = run_of(offline) if offline else None
        correlations = [] if profiled is None else list(offline_correlation(profiled, run.terms))
        settings = run.record.settings | offline_settings(profiled)
        result = Result(run.with_record(settings=settings, budget_sweep=sweep, offline_correlation=correlations))
        failures.raise_with(result)
        return result

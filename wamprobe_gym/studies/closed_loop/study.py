"""`evaluate_closed_loop`."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from wamprobe_gym.control.blind import RandomActions
from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodePlan
from wamprobe_gym.core.arrays import batches
from wamprobe_gym.core.errors import ModelError, WamprobeError, require_choice, require_count
from wamprobe_gym.core.model import DEFAULT_SAMPLES
from wamprobe_gym.core.run_summary import RunRecord, Skip
from wamprobe_gym.core.task import MAX_HORIZON, TaskSpec
from wamprobe_gym.evaluators.catalog import CLOSED_LOOP_METRICS
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES, Resampler
from wamprobe_gym.logs.origin import origin_of
from wamprobe_gym.logs.recording import row_digests
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import model_list, require_distinct
from wamprobe_gym.models.runner import warn_of_unrepeatable
from wamprobe_gym.models.valuation import FrameDistance
from wamprobe_gym.planners import FixedCandidates, Planner
from wamprobe_gym.results.result import Result, run_of
from wamprobe_gym.results.rows import ContextTable, model_entry
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import latency_of
from wamprobe_gym.simulation.random_suite import all_suites
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.studies.closed_loop.analyses import budget_sweep, offline_correlation, offline_settings, with_budgets
from wamprobe_gym.studies.closed_loop.controls import checked_controls, control_lineup
from wamprobe_gym.studies.closed_loop.tournament import Tournament, controller_key, episode_ids, episode_terms
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.options import StudyOptions

MAX_EPISODES = 100_000
MAX_STEPS = 100_000
_NOISE_PROBE_STEPS = 1000


def _episode_table(tournament: Tournament, episodes: int, label: str) -> ContextTable:
    plan, digests = tournament.plan, []
    for rows in batches(episodes, 1024):
        starts, seeds = plan.starts(tournament.environment.simulator, np.arange(rows.start, rows.stop), 1)
        digests.append(row_digests([starts.state, starts.goal, seeds, np.full(len(seeds), plan.steps)]))
    ids = episode_ids(np.arange(episodes), plan, label)
    return ContextTable(ids, ids, np.full(episodes, "start"), np.concatenate(digests))


def _planner_name(planner: Any) -> str:
    settings = vars(planner) if is_dataclass(planner) else {}
    plain = [f"{name}={value}" for name, value in settings.items() if isinstance(value, int | float)]
    return f"{type(planner).__name__}({', '.join(plain)})"


def _prepared(
    environment: EnvHandle, suite: str | None, steps: int | None, horizon: int | None, seed: int
) -> tuple[EnvHandle, EpisodePlan]:
    task, chosen = environment.simulator.task, None
    if suite is not None:
        require_choice("closed-loop suite", suite, all_suites(task))
        chosen = all_suites(task)[suite]
    layout_horizon = horizon or (chosen and chosen.horizon) or task.horizon
    if steps is None:
        steps = layout_horizon if chosen and chosen.is_calibration else environment.simulator.time_limit
    if steps is None:
        raise WamprobeError("the env has no time limit: give the number of steps")
    require_count("steps", steps, MAX_STEPS)
    is_random = environment.verify(min(steps, _NOISE_PROBE_STEPS))
    needs = dict(chosen.env_kwargs(max(layout_horizon, steps))) if chosen else {}
    if steps > (environment.simulator.time_limit or steps):
        needs["max_episode_steps"] = steps
    environment = environment.with_defaults(needs)
    if steps > (limit := environment.simulator.time_limit or steps):
        raise WamprobeError(f"steps is {steps}, which is past the env's time limit of {limit}")
    return environment, EpisodePlan(suite, seed, steps, layout_horizon, is_random)


def _warn_if_uncached(tournament: Tournament) -> None:
    for controller in tournament.controllers if tournament.cache is not None else ():
        if tournament.environment.key() is None or controller_key(controller) is None:
            warnings.warn(
                f"episodes of {controller.model_id!r} are not cached: that needs a revision on the model, its policy "
                "and a planner of your own, and one of our or Gymnasium's envs by id",
                stacklevel=3,
            )


def _settings(label: str, plan: EpisodePlan, template: Controller, controls: Sequence[Controller]) -> dict[str, Any]:
    settings = {"env": label, "suite_seed": plan.seed, "steps": plan.steps, "planner": _planner_name(template.planner)}
    settings |= {"planning horizon": template.horizon, "executed prefix": template.prefix}
    settings |= {"suite": plan.suite} if plan.suite else {}
    if fixed := next((each.model for each in controls if each.model_id == "best-fixed-action"), None):
        settings["best fixed action"] = fixed.action.tolist()
    return settings


@dataclass(frozen=True)
class LoopOptions:
    """The fields are the arguments of `evaluate_closed_loop` of the same names."""

    planner: Planner | None = None
    episodes: int | None = None
    execute_prefix: int | None = None
    horizon: int | None = None
    steps: int | None = None
    suite: str | None = None
    controls: Sequence[str] | None = None
    budgets: Sequence[int] = ()


class ClosedLoopStudy:
    """Making one checks every argument, so a command can do that before its other work."""

    def __init__(self, models: Any, environment: EnvHandle, loop: LoopOptions, options: StudyOptions) -> None:
        listed, self._controls, self._options = model_list(models), checked_controls(loop.controls), options
        for name, most in (("episodes", MAX_EPISODES), ("horizon", MAX_HORIZON)):
            if getattr(loop, name) is not None:
                require_count(name, getattr(loop, name), most)
        environment, plan = _prepared(environment, loop.suite, loop.steps, loop.horizon, options.seed)
        task, space = environment.simulator.task, environment.simulator.action_space
        calibrates = loop.suite is not None and all_suites(task)[loop.suite].is_calibration
        planner = FixedCandidates() if loop.planner is None and calibrates else loop.planner
        self._template, *own = (
            Controller.of(model, task, planner, loop.horizon, loop.execute_prefix)
            for model in (RandomActions(space, 1), *listed)
        )
        shared = {name: getattr(options, name) for name in ("frame_distance", "allow_non_finite", "samples")}
        own = [replace(each, **shared) for each in own]
        self._episodes = int(loop.episodes or (5 if task.costly else 100))
        self._planners = with_budgets(self._template.planner, loop.budgets)
        self._tournament = Tournament(environment, plan, own, options.cache)
        blind = [name for name in self._controls if name in ("random", "best-fixed-action")]
        require_distinct([*(each.model_id for each in own), *dict.fromkeys(blind)])

    def run(self, offline: Result | None = None) -> Result:
        tournament, options, episodes = self._tournament, self._options, self._episodes
        own, plan, failures = tournament.controllers, tournament.plan, Failures(c.model for c in tournament.controllers)
        with closing(tournament.environment):
            _warn_if_uncached(tournament)
            added, left_out = control_lineup(self._controls, tournament, self._template, episodes, options.executor)
            if not (entrants := [*own, *added]):
                raise WamprobeError("there are no models and no controls to run")
            require_distinct([each.model_id for each in entrants])
            origin = origin_of(tournament.environment.env, plan.suite or "random starts", options.seed)
            table = _episode_table(tournament, episodes, origin.label)
            # Controls that use no model are quick, so they go first and are kept if a model fails.
            first = [each for each in added if not each.plans]
            tournament = replace(tournament, controllers=[*first, *own, *(each for each in added if each.plans)])
            outcomes = tournament.play(episodes, options.executor, failures)
            resampler, sweep = Resampler(table.episodes, table.digests, options.resamples, options.seed), []
            # Every model has its episodes by now, so a failure in the sweep is raised with all of those.
            with suppress(ModelError):
                sweep = list(budget_sweep(tournament, self._planners, resampler, episodes, options.executor, failures))

        played = {tournament.controllers[number].model_id: outcome for number, outcome in outcomes.items()}
        entrants = [each for each in entrants if each.model_id in played]
        for model_id in (model_id for model_id, outcome in played.items() if outcome.unrepeatable):
            warn_of_unrepeatable(model_id)
        oracle = next((played[each.model_id] for each in entrants if is_oracle(each.model)), None)
        measured = {each.model_id: episode_terms(each, played[each.model_id], oracle) for each in entrants}
        terms, profiled = {name: own for name, (own, _) in measured.items()}, run_of(offline) if offline else None
        run = RunRecord(
            kind="closed_loop",
            settings=_settings(origin.label, plan, self._template, added) | offline_settings(profiled),
            libraries=origin.libraries,
            models=[model_entry(each.model, played[each.model_id].unrepeatable) for each in entrants],
            skipped=[
                *(Skip(model_id=name, metric=m, reason=why) for name in terms for m, why in measured[name][1].items()),
                *left_out,
                *(skip for skip in failures.skips(CLOSED_LOOP_METRICS) if skip.model_id not in played),
            ],
            budget_sweep=sweep,
            offline_correlation=[] if profiled is None else list(offline_correlation(profiled, terms)),
            resamples=options.resamples,
            bootstrap_seed=options.seed,
        )
        latency = [
            latency_of(each.model_id, played[each.model_id].latencies, getattr(each.model, "peak_memory_bytes", None))
            for each in entrants
        ]
        result = Result(Run(run, table, terms, latency))
        failures.raise_with(result)
        return result


def evaluate_closed_loop(
    models: Any,
    env: str | Env,
    planner: Planner | None = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    execute_prefix: int | None = None,
    horizon: int | None = None,
    steps: int | None = None,
    suite: str | None = None,
    controls: Sequence[str] | None = None,
    budgets: Sequence[int] = (),
    offline: Result | None = None,
    task: TaskSpec | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    frame_distance: FrameDistance | None = None,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
    non_finite: str = "raise",
    samples: int = DEFAULT_SAMPLES,
) -> Result:
    """Let each model steer the same episodes, beside controls that show what the planner and luck can do.

    Args:
        models: `WAMAdapter`s, which plan; or `ActionPredictorAdapter`s, whose chunks are executed as they come.
        env: An id, or an env with its wrappers, which is reset and stepped in the process.
        planner: By default `CEM()`; `PolicyProposals()` where the task has a policy or is costly, as LIBERO is;
            and `FixedCandidates()` on the reference suite.
        episodes: By default 100, or 5 where the task is costly.
        seed: Decides the starts, the planner's draws and the bootstrap.
        execute_prefix: Steps executed per decision; by default 1, or the horizon where the task has a policy or
            is costly.
        horizon: Replaces the planner's. It is cut to the steps left in the episode.
        steps: The length of an episode; by default the time limit, or one horizon on the reference suite.
        suite: Start from the contexts of this suite, and not from the env's own starts. Where those lie in mid-episode,
            as in `"challenge"` and `"random"`, the time limit counts the steps that led there.
        controls: Which of `"oracle"`, `"no-op"`, `"random"`, `"best-fixed-action"` and `"policy-alone"` to run;
            by default all that apply. Those left out appear in `skipped`.
        budgets: Also play with each of these numbers of candidates, for `result.budget_sweep`.
        offline: The same models' open-loop result, for `result.offline_correlation`.
        task: Replaces the env's own `TaskSpec`.
        env_kwargs: Arguments for `gym.make`.
        resamples: Of the bootstrap.
        frame_distance: As in `evaluate`, for the distance to a goal image.
        cache_dir: Keep each finished episode here, so that an interrupted run resumes.
        executor: Spreads the work over its workers.
        non_finite: `"diverge"` ranks a candidate last if its prediction holds NaN or infinity, and goes on.
        samples: Draws from each stochastic model, whose values are averaged.

    Raises:
        ModelError: If a model fails. The others are run to the end first, and its `result` attribute has them. Its
            `finished` attribute is a table of every episode that was completed.
    """
    options = StudyOptions.among(locals())
    loop = LoopOptions(planner, episodes, execute_prefix, horizon, steps, suite, controls, budgets)
    if offline is not None and (not isinstance(offline, Result) or offline.kind != "open_loop"):
        raise WamprobeError("offline must be a result of evaluate")
    return ClosedLoopStudy(models, options.environment(env), loop, options).run(offline)

"""`evaluate_libero_suite`: a whole suite of LIBERO, as another project evaluates on it."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from wamprobe_gym.core.errors import WamprobeError, as_list, require_choice, require_count
from wamprobe_gym.core.model import Model, Models
from wamprobe_gym.envs.libero.protocols import PROTOCOLS, protocol_name
from wamprobe_gym.envs.libero.tasks import INIT_STATES, SUITE_SIZES
from wamprobe_gym.envs.registry import LIBERO
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.episodes import Entrant
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.records.closed_loop import LiberoSuiteRecord
from wamprobe_gym.reports.numbers import counted
from wamprobe_gym.results.experience import Experience
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.rows import ContextTable, concatenate_terms
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import latency_of

# Only some tasks have a score, so returns aren't on one scale.
_REPORTED = tuple(map(column, ("closed_loop_success", "steps_to_success", "model_calls")))


def _departures(tasks: int, size: int, usual_episodes: int, variation: str, options: Options) -> list[str]:
    """Each as the run's setting `protocol` names it."""
    quality, episodes = (options.env_kwargs or {}).get("render_quality", "stock"), options.episodes or usual_episodes
    found = {
        f"{tasks} of the suite's {size} tasks": tasks < size,
        f"{counted(episodes, 'episode')} of each task in place of {usual_episodes}": episodes != usual_episodes,
        variation: bool(variation),
        f"render_quality={quality}": quality != "stock",
    }
    return [what for what, holds in found.items() if holds]


def _played(
    models: Sequence[Model], environment: EnvHandle, options: Options, failures: Failures
) -> tuple[Run, list[Entrant]]:
    if options.planner is None and options.horizon is None:
        options = replace(options, horizon=max(options.execute_prefix or 1, environment.simulator.task.horizon))
    loop = ClosedLoop(
        [each for each in models if each.capabilities.model_id not in failures.errors], environment, options
    )
    run = loop.summed_up(played := loop.play(failures), failures)
    return replace(run, contexts=run.contexts._replace(phases=np.full(loop.count, environment.kwargs["task"]))), played


def _experience_of_a_task(collectors: Sequence[Callable[..., Experience]], budget: int | None, seed: int) -> Experience:
    if len(collectors) > 1:
        raise WamprobeError("the tasks' states differ too much for one experience: evaluate one task, with tasks=[...]")
    return collectors[0](budget, seed)


def _pooled(runs: Sequence[Run], played: Sequence[Entrant], failures: Failures) -> Run:
    last = runs[-1]
    terms = {
        name: concatenate_terms([{each: run.terms[name][each] for each in _REPORTED} for run in runs])
        for name in last.terms
    }
    latency = []
    for name, peak in ((each.model_id, each.peak_memory_bytes) for each in last.latency):
        own = (each.outcomes for each in played if each.model_id == name and each.outcomes)
        latency.append(latency_of(name, [timing for outcomes in own for timing in outcomes.latencies], peak))
    collectors = {name: partial(_experience_of_a_task, [run.collectors[name] for run in runs]) for name in terms}
    contexts = ContextTable.concatenate([run.contexts for run in runs])
    return Run(last.record, contexts, terms, latency, collectors=collectors).with_record(
        study=LiberoSuiteRecord(),
        repeats={},  # each episode has an init state of its own
        skipped=[each for each in last.record.skipped if each.metric in _REPORTED and each.model_id in failures.errors],
        notes=[],
    )


@study(
    Topic.EPISODES | Topic.PLANNING | Topic.STATISTICS,
    # The protocol settles most of these, and the tasks' states differ too much for one table of trajectories.
    without=["suite", "steps", "execute_prefix", "stop_at_success", "preset", "keep_trajectories"],
    says={
        "episodes": "Of each task, from init state 0 up; by default the protocol's.",
        "seed": "Decides the models' seeds and the bootstrap. The starts are the protocol's.",
    },
)
def evaluate_libero_suite(
    models: Models, suite: str, protocol: str, *, tasks: Sequence[int] | None = None, options: Options
) -> Result:
    """Play each task of a LIBERO suite with another project's step limit, settling, replanning and init states.

    `result.table` has the success over the suite, and `result.by_phase` a row for each task. The result says where
    it departs from the protocol.

    Args:
        models: `ActionPredictorAdapter`s; or `WAMAdapter`s, with a planner.
        suite: `"libero_spatial"`, `"libero_object"`, `"libero_goal"`, `"libero_10"` or `"libero_90"`.
        protocol: `"openpi"`, `"openvla"`, `"lerobot"` or `"starwam"`.
        tasks: The numbers of some of its tasks; by default all.
    """
    require_choice("LIBERO suite", suite, SUITE_SIZES)
    listed, name, size = model_list(models), protocol_name(protocol), SUITE_SIZES[suite]
    given = range(size) if tasks is None else as_list("tasks", tasks)
    if not (numbers := sorted({require_count("a task's number", each, size - 1, 0) for each in given})) or not listed:
        raise WamprobeError("there must be a task and a model to run")
    rules, kwargs = PROTOCOLS[name], options.env_kwargs or {}
    episodes, steps = (
        require_count("episodes", options.episodes or rules.episodes, INIT_STATES),
        rules.step_limit(suite),
    )
    fixed = {"starts": name, "max_episode_steps": steps, "terminate_on_success": True}
    if clashing := {"task", *fixed} & set(kwargs):
        raise WamprobeError(f"the suite and the protocol decide {min(clashing)}, so env_kwargs can't")
    options = replace(options, episodes=episodes, execute_prefix=rules.replan_every, steps=steps, controls=())
    failures, runs, played = Failures(listed), list[Run](), list[Entrant]()
    for each in numbers:
        with closing(
            EnvHandle.of(LIBERO.id, {**kwargs, **fixed, "task": f"{suite}/{each}"}, options.task)
        ) as environment:
            run, entrants = _played(listed, environment, options, failures)
            runs, played, variation = [*runs, run], played + entrants, environment.origin("", 0).variation
    if departures := _departures(len(numbers), size, rules.episodes, variation, options):
        name += f", but with {' and '.join(departures)}"
    settings = {"env": f"LIBERO's {suite}", "protocol": name, "settling steps": rules.settling_steps}
    settings["success judged"] = "by LIBERO, which ends the episode"
    result = Result(_pooled(runs, played, failures).with_record(settings=runs[-1].record.settings | settings))
    failures.raise_with(result)
    return result

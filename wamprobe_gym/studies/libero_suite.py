"""`evaluate_libero_suite`: a whole suite of LIBERO, as another project evaluates on it."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.core.errors import WamprobeError, as_list, require_choice, require_count
from wamprobe_gym.core.model import DEFAULT_SAMPLES
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.core.timing import Timing
from wamprobe_gym.envs.libero.protocols import PROTOCOLS, protocol_name
from wamprobe_gym.envs.libero.tasks import INIT_STATES, SUITE_SIZES
from wamprobe_gym.envs.registry import LIBERO
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.planners import Planner
from wamprobe_gym.results.result import Result
from wamprobe_gym.results.rows import ContextTable, concatenate_terms
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import latency_of
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.closed_loop.study import ClosedLoopStudy
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.options import StudyOptions

# Only some tasks have a score, so returns aren't on one scale.
_REPORTED = tuple(map(column, ("closed_loop_success", "steps_to_success", "model_calls")))


class LiberoSuite:
    """Making one checks the arguments that need no simulator."""

    def __init__(
        self,
        models: Any,
        suite: str,
        protocol: str,
        tasks: Iterable[int] | None,
        loop: LoopOptions,
        options: StudyOptions,
    ) -> None:
        require_choice("LIBERO suite", suite, SUITE_SIZES)
        self._models, self._suite, self._name, self._options = (
            model_list(models),
            suite,
            protocol_name(protocol),
            options,
        )
        self._protocol, size = PROTOCOLS[self._name], SUITE_SIZES[suite]
        given = range(size) if tasks is None else as_list("tasks", tasks)
        self._tasks = sorted({require_count("a task's number", each, size - 1, 0) for each in given})
        if not (self._tasks and self._models):
            raise WamprobeError("there must be a task and a model to run")
        episodes = require_count(
            "episodes", self._protocol.episodes if loop.episodes is None else loop.episodes, INIT_STATES
        )
        steps = self._protocol.step_limit(suite)
        self._loop = replace(
            loop, episodes=episodes, execute_prefix=self._protocol.replan_every, steps=steps, controls=()
        )
        self._timings: dict[str, list[Timing]] = {}
        self._fixed = {"starts": self._name, "max_episode_steps": steps, "terminate_on_success": True}
        if clashing := {"task", *self._fixed} & set(options.env_kwargs or ()):
            raise WamprobeError(f"the suite and the protocol decide {min(clashing)}, so env_kwargs can't")

    def _played(self, number: int, failures: Failures) -> Run:
        name, options = f"{self._suite}/{number}", self._options
        environment = EnvHandle.of(LIBERO.id, {**(options.env_kwargs or {}), **self._fixed, "task": name}, options.task)
        models = [model for model in self._models if model.capabilities.model_id not in failures.errors]
        with closing(environment):
            loop = self._loop
            if loop.planner is None:
                loop = replace(loop, horizon=max(self._protocol.replan_every, environment.simulator.task.horizon))
            study = ClosedLoopStudy(models, environment, loop, options)
            run = study.summed_up(played := study.play(failures), failures, study.episodes)
            for each, outcomes in played.entrants:
                self._timings.setdefault(each.model_id, []).extend(outcomes.latencies)
            self._variation = environment.origin("", 0).variation
        return replace(run, contexts=run.contexts._replace(phases=np.full(study.episodes, name)))

    def _departures(self) -> list[str]:
        size, usual = SUITE_SIZES[self._suite], self._protocol.episodes
        kwargs, episodes = self._options.env_kwargs or {}, self._loop.episodes
        found = {
            f"{len(self._tasks)} of the suite's {size} tasks": len(self._tasks) < size,
            f"{episodes} episode{'s' * (episodes != 1)} of each task in place of {usual}": episodes != usual,
            self._variation: bool(self._variation),
            f"render_quality={kwargs.get('render_quality')}": kwargs.get("render_quality", "stock") != "stock",
        }
        return [what for what, holds in found.items() if holds]

    def run(self) -> Result:
        failures = Failures(self._models)
        runs = [self._played(number, failures) for number in self._tasks]
        terms = {
            name: concatenate_terms([{each: run.terms[name][each] for each in _REPORTED} for run in runs])
            for name in runs[-1].terms
        }
        but = f", but with {' and '.join(departures)}" if (departures := self._departures()) else ""
        last, settling = runs[-1].record, self._protocol.settling_steps
        settings = {"env": f"LIBERO's {self._suite}", "protocol": self._name + but, "settling steps": settling}
        record = last.model_copy(
            update={
                "kind": "libero_suite",
                "repeats": {},  # each episode has an init state of its own
                "settings": last.settings | settings | {"success judged": "by LIBERO, which ends the episode"},
                "skipped": [
                    each for each in last.skipped if each.metric in _REPORTED and each.model_id in failures.errors
                ],
                "notes": [f"This follows the protocol of {self._name}{but}."],
            }
        )
        latency = [latency_of(e.model_id, self._timings[e.model_id], e.peak_memory_bytes) for e in runs[-1].latency]
        result = Result(Run(record, ContextTable.concatenate([run.contexts for run in runs]), terms, latency))
        failures.raise_with(result)
        return result


def evaluate_libero_suite(
    models: Any,
    suite: str,
    protocol: str,
    *,
    tasks: Sequence[int] | None = None,
    episodes: int | None = None,
    planner: Planner | None = None,
    seed: int = 0,
    task: TaskSpec | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    samples: int = DEFAULT_SAMPLES,
    resamples: int = DEFAULT_RESAMPLES,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
) -> Result:
    """Play each task of a LIBERO suite with another project's step limit, settling, replanning and init states.

    `result.table` has the success over the suite, and `result.by_phase` a row for each task. The result says where
    it departs from the protocol. Other arguments are as in `evaluate_closed_loop`.

    Args:
        models: `ActionPredictorAdapter`s; or `WAMAdapter`s, with a planner.
        suite: `"libero_spatial"`, `"libero_object"`, `"libero_goal"`, `"libero_10"` or `"libero_90"`.
        protocol: `"openpi"`, `"openvla"`, `"lerobot"` or `"starwam"`.
        tasks: The numbers of some of its tasks; by default all.
        episodes: Of each task, from init state 0 up; by default the protocol's.
        seed: Decides the models' seeds and the bootstrap. The starts are the protocol's.
    """
    options = StudyOptions.among(locals())
    return LiberoSuite(models, suite, protocol, tasks, LoopOptions(planner, episodes), options).run()

"""`evaluate_robustness`: one model on an env, and on variations of it."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from typing import Any

from wamprobe_gym.core.errors import ModelError, WamprobeError
from wamprobe_gym.core.model import DEFAULT_SAMPLES
from wamprobe_gym.core.run_summary import Change
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.envs.variation import APPEARANCE, PHYSICS, Variation, variation_of
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import ORACLE
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import capabilities_of, predicts_futures
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.models.valuation import FrameDistance, FrameEncoder
from wamprobe_gym.planners import Planner
from wamprobe_gym.reports.content import HEADLINES
from wamprobe_gym.reports.numbers import rough, with_interval
from wamprobe_gym.results.result import Result, run_of
from wamprobe_gym.results.run import Run, joint_trials, with_profile
from wamprobe_gym.results.summary import number
from wamprobe_gym.simulation.images import image_places
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.closed_loop.study import ClosedLoopStudy
from wamprobe_gym.studies.effort import sized
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.failures import Failures
from wamprobe_gym.studies.open_loop.profile import profile
from wamprobe_gym.studies.options import StudyOptions
from wamprobe_gym.studies.recording.plan import plan_for
from wamprobe_gym.studies.recording.sources import PlannedSource

UNCHANGED = "unchanged"
Variations = Mapping[str, Mapping[str, Any]]
_CONTROL = {"closed_loop_success": "success", "closed_loop_return": "return"}
_COMPARED = {*HEADLINES, "latent_error", "reward_error", "coverage"} - {"model_calls"}


def _usual_variations(model: Any, environment: EnvHandle) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each factor alone. Looks are left out where the model can't see them."""
    if (own := variation_of(environment.env.unwrapped)) is None:
        raise WamprobeError(
            "this env has no factors of ours to vary: give variations, each a name with arguments for gym.make"
        )
    sees = uses_frames(model.capabilities) or bool(image_places(environment.env))
    for name, factor in own.factors.items():
        for value in factor.trials if sees or factor.kind == PHYSICS else ():
            yield f"{name}={value}", {factor.kind: {name: value}}


def _varied(environment: EnvHandle, name: str, changes: Mapping[str, Any]) -> EnvHandle:
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or name == UNCHANGED:
        raise WamprobeError(f"a variation's name must be one line of text other than {UNCHANGED!r}, not {name!r}")
    if not isinstance(changes, Mapping):
        raise WamprobeError(f"the variation {name!r} must be a dict of arguments for gym.make, not {changes!r}")
    kwargs = {**environment.kwargs, **changes}
    if (own := variation_of(environment.env.unwrapped)) is not None:
        Variation(own.factors, changes.get(PHYSICS), changes.get(APPEARANCE))
        for kind in {PHYSICS, APPEARANCE} & {*changes}:
            kwargs[kind] = {**(environment.kwargs.get(kind) or {}), **(changes[kind] or {})}
    return replace(environment, kwargs=kwargs)


def _as_rows(runs: Mapping[str, Run], model_id: str) -> Run:
    """One run with the model's row of each, under the variation's name, on the contexts of the first."""

    def renamed(field: str) -> list[Any]:
        entries = ((name, each) for name, run in runs.items() for each in getattr(run.record, field))
        return [each.model_copy(update={"model_id": name}) for name, each in entries if each.model_id == model_id]

    first = next(iter(runs.values()))
    record = first.record.model_copy(update={field: renamed(field) for field in ("models", "skipped", "examples")})
    repeats = {name: run.record.repeats[model_id] for name, run in runs.items() if model_id in run.record.repeats}
    record = record.model_copy(update={"repeats": repeats})
    return Run(record, first.contexts, {name: run.terms[model_id] for name, run in runs.items()})


def _changes(run: Run) -> Iterator[Change]:
    for half in filter(None, (run, run.profile)):
        usual = half.terms[UNCHANGED]
        for name, terms in ((name, terms) for name, terms in half.terms.items() if name != UNCHANGED):
            trials = joint_trials(half.trials(name), half.trials(UNCHANGED)) if half.record.repeats else None
            resampler = half.resampler(trials=trials)
            for each in (each for each in half.columns if each in terms and each in usual):
                if each.metric.id in _COMPARED:
                    varied, unchanged, gap = resampler.difference(terms[each], usual[each], each)
                    values = dict(
                        zip(
                            ("unchanged", "varied", "estimate", "lower", "upper"),
                            map(number, (unchanged, varied, *gap)),
                            strict=False,
                        )
                    )
                    yield Change(variation=name, metric=each, **values)


def _verdict(changes: Sequence[Change], order: Sequence[str]) -> Iterator[str]:
    of_control = [each for each in changes if each.metric in _CONTROL and each.upper is not None and each.upper < 0]
    of_control.sort(key=lambda each: list(_CONTROL).index(each.metric))
    if (worst := next((each for name in order for each in of_control if each.variation == name), None)) is None:
        yield "No variation was seen to hurt control."
        return
    change, interval = with_interval(worst.estimate, worst.lower, worst.upper)
    by_oracle = next(
        (each for each in changes if (each.variation, each.metric) == (worst.variation, f"{worst.metric}_{ORACLE}")),
        None,
    )
    yield (
        f"Of those that clearly hurt control, {worst.variation} hurts most: {_CONTROL[worst.metric]} goes from "
        f"{rough(worst.unchanged)} to {rough(worst.varied)}, a change of {interval or change}. "
        + (f"The oracle's changes by {rough(by_oracle.estimate)}. " if by_oracle else "")
        + "The order depends on how far each factor was changed, and no interval is corrected for their number."
    )


class Robustness:
    """Making one checks the arguments that need only the unchanged env."""

    def __init__(
        self,
        model: Any,
        environment: EnvHandle,
        variations: Variations | None,
        contexts: int | None,
        loop: LoopOptions,
        options: StudyOptions,
    ) -> None:
        self._model, self._id, self._options = model, capabilities_of(model).model_id, replace(options, by_step=False)
        if not isinstance(environment.given, str):
            raise WamprobeError(
                "each variation makes the env anew, so give its id; register one with its wrappers if need be"
            )
        if variations is None:
            variations = dict(_usual_variations(model, environment))
        if not isinstance(variations, Mapping) or not variations:
            raise WamprobeError("variations must be a dict of one or more names, each with arguments for gym.make")
        self._envs = {UNCHANGED: environment} | {
            name: _varied(environment, name, each) for name, each in variations.items()
        }
        # Every variation gets the planner and the sizes that suit the unchanged env.
        effort, self._loop = sized([model], environment, loop)
        self._contexts = effort.contexts if contexts is None else contexts
        for each in self._envs.values() if not environment.simulator.task.costly else ():
            self._study(each)

    def _study(self, environment: EnvHandle) -> ClosedLoopStudy:
        # The oracle says whether the task itself got harder. Where it has to step the env, it takes too long.
        is_quick = environment.simulator.vectorised and predicts_futures(self._model.capabilities)
        controls = ("oracle", "no-op", "random") * is_quick
        return ClosedLoopStudy([self._model], environment, replace(self._loop, controls=controls), self._options)

    def _halves(self, environment: EnvHandle) -> tuple[Run, Run]:
        study, failures = self._study(environment), Failures([self._model])
        with closing(environment), closing(study.tournament.environment):
            run = study.summed_up(played := study.play(failures), failures, study.episodes)
            plan = plan_for([self._model], environment, None, self._contexts, self._options.seed, None)
            profiled = run_of(profile([self._model], [PlannedSource(plan)], self._options))
        for oracle in (each.model_id for each, _ in played.entrants if is_oracle(each.model)):
            own = {name.on(ORACLE): values for name, values in run.terms[oracle].items() if name in _CONTROL}
            run.terms[self._id].update(own)
        return run, profiled

    def run(self) -> Result:
        halves, failures = {}, Failures([])
        for name, environment in self._envs.items():
            try:
                halves[name] = self._halves(environment)
            except ModelError as error:
                if name == UNCHANGED:
                    raise
                error.args, error.finished = (f"under {name}, {error}",), None
                failures.errors[name] = error

        def control(name: str) -> tuple[bool, list[float]]:
            terms = halves[name][0].terms[self._id]
            return name != UNCHANGED, [float(terms[column(each)][:, 0].mean()) for each in _CONTROL if each in terms]

        order = sorted(halves, key=control)
        run = with_profile(*(_as_rows({name: halves[name][side] for name in order}, self._id) for side in (0, 1)))
        changes, notes = list(_changes(run)), list(run.record.notes)
        if alone := [name for name in order if column("closed_loop_return", output=ORACLE) not in run.terms[name]]:
            notes.append(
                f"The oracle was not run for {', '.join(alone)}. Where physics changed, a loss of control there may "
                "be the task's."
            )
        result = Result(
            run.with_record(
                kind="robustness",
                settings=run.record.settings | {"model": self._id},
                changes=changes,
                skipped=[*run.record.skipped, *failures.skips(["closed_loop_return"])],
                notes=[*_verdict(changes, order), *notes],
            )
        )
        failures.raise_with(result)
        return result


def evaluate_robustness(
    model: Any,
    env: str,
    variations: Variations | None = None,
    planner: Planner | None = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    contexts: int | None = None,
    execute_prefix: int | None = None,
    horizon: int | None = None,
    steps: int | None = None,
    stop_at_success: bool = False,
    discount: float = 1.0,
    task: TaskSpec | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    frame_distance: FrameDistance | None = None,
    frame_encoder: FrameEncoder | None = None,
    non_finite: str = "raise",
    samples: int = DEFAULT_SAMPLES,
    resamples: int = DEFAULT_RESAMPLES,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
) -> Result:
    """Profile one model and let it steer, on an env and on each variation of it, from the same starts and seeds.

    `result.table` has a row for the unchanged env, and then one for each variation, the most harmful to control first.
    `result.changes` has the paired change in each headline metric. Other arguments and their defaults are as in
    `diagnose`.

    Args:
        model: A `WAMAdapter` or an `ActionPredictorAdapter`.
        env: An id.
        variations: Names, each with arguments for `gym.make`: `{"slow": {"physics": {"speed": 0.1}}}`. By default,
            each of the env's factors is changed alone; its looks only if the model can see them.

    Raises:
        ModelError: If the model fails under a variation. Its `result` attribute has the others.
    """
    options, loop = StudyOptions.among(locals()), LoopOptions.among(locals())
    return Robustness(model, options.environment(env), variations, contexts, loop, options).run()

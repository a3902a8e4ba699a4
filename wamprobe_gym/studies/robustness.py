"""`evaluate_robustness`: one model on an env, and on variations of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from operator import attrgetter
from typing import Any

from wamprobe_gym.core.errors import ModelError, WamprobeError
from wamprobe_gym.core.model import Model
from wamprobe_gym.envs.variation import APPEARANCE, PHYSICS, Variation, variation_of
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import ORACLE
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.effort import FEWER_WHERE_SLOW, sized, with_shared_goals
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.failures import Failures
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.models.baselines.faulty import is_oracle
from wamprobe_gym.models.checks import capabilities_of, predicts_futures
from wamprobe_gym.models.runner import uses_frames
from wamprobe_gym.profiling.profile import profile
from wamprobe_gym.recording.plan import plan_for
from wamprobe_gym.recording.sources import PlannedSource
from wamprobe_gym.records.parts import fact
from wamprobe_gym.records.robustness import UNCHANGED, RobustnessRecord, VariationChange
from wamprobe_gym.records.run import RunRecord
from wamprobe_gym.reports.content import HEADLINES
from wamprobe_gym.results.result import Result, run_of
from wamprobe_gym.results.run import Run, joint_trials, with_profile
from wamprobe_gym.results.summary import interval_fields, number
from wamprobe_gym.results.trajectories import Trajectories
from wamprobe_gym.simulation.images import image_places

Variations = Mapping[str, Mapping[str, Any]]
_CONTROL = ("closed_loop_success", "closed_loop_return")
_COMPARED = {*HEADLINES, "latent_error", "reward_error", "coverage"} - {"model_calls"}


def _usual_variations(model: Model, environment: EnvHandle) -> Iterator[tuple[str, dict[str, Any]]]:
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

    def renamed(entries_of: Callable[[RunRecord], Sequence[Any]]) -> list[Any]:
        entries = ((name, each) for name, run in runs.items() for each in entries_of(run.record))
        return [each.model_copy(update={"model_id": name}) for name, each in entries if each.model_id == model_id]

    first = next(iter(runs.values()))
    rows = first.with_record(
        study=first.record.study.model_copy(
            update={"examples": renamed(lambda each: getattr(each.study, "examples", ()))}
        ),
        models=renamed(attrgetter("models")),
        skipped=renamed(attrgetter("skipped")),
        repeats={name: run.record.repeats[model_id] for name, run in runs.items() if model_id in run.record.repeats},
    )
    kept = {name: run.trajectories for name, run in runs.items() if run.trajectories is not None}
    terms = {name: run.terms[model_id] for name, run in runs.items()}
    collectors = {name: run.collectors[model_id] for name, run in runs.items() if run.collectors}
    collectors |= {model_id: collectors[UNCHANGED]} if collectors else {}
    trajectories = Trajectories.firsts_of(kept) if kept else None
    return Run(rows.record, first.contexts, terms, trajectories=trajectories, collectors=collectors)


def _changes(run: Run) -> Iterator[VariationChange]:
    for half in filter(None, (run, run.profile)):
        usual = half.terms[UNCHANGED]
        for name, terms in ((name, terms) for name, terms in half.terms.items() if name != UNCHANGED):
            trials = joint_trials(half.trials(name), half.trials(UNCHANGED)) if half.record.repeats else None
            resampler = half.resampler(trials=trials)
            for each in (
                each for each in half.columns if each in terms and each in usual and each.metric.id in _COMPARED
            ):
                varied, unchanged, gap = resampler.difference(terms[each], usual[each], each)
                figures = {"unchanged": number(unchanged), "varied": number(varied)} | interval_fields(gap)
                yield VariationChange(variation=name, metric=each, **figures)


def _varied_envs(model: Model, environment: EnvHandle, variations: Variations | None) -> dict[str, EnvHandle]:
    if not isinstance(environment.given, str):
        raise WamprobeError(
            "each variation makes the env anew, so give its id; register one with its wrappers if need be"
        )
    if variations is None:
        variations = dict(_usual_variations(model, environment))
    if not isinstance(variations, Mapping) or not variations:
        raise WamprobeError("variations must be a dict of one or more names, each with arguments for gym.make")
    return {UNCHANGED: environment} | {name: _varied(environment, name, each) for name, each in variations.items()}


def _loop(model: Model, environment: EnvHandle, options: Options) -> ClosedLoop:
    # The oracle says whether the task itself got harder. Where it has to step the env, it takes too long.
    is_quick = environment.simulator.vectorised and predicts_futures(model.capabilities)
    return ClosedLoop(
        [model], environment, replace(options, controls=("oracle", "no-op", "random") if is_quick else ())
    )


def _halves(model: Model, environment: EnvHandle, options: Options) -> tuple[Run, Run]:
    loop, failures = _loop(model, environment, options), Failures([model])
    with closing(environment), closing(loop.environment):
        run = loop.summed_up(played := loop.play(failures), failures)
        plan = plan_for([model], environment, replace(options, horizon=None))
        profiled = run_of(profile([model], [PlannedSource(plan)], options))
    for oracle in (each.model_id for each in played if is_oracle(each.controller.model)):
        own = {name.on(ORACLE): values for name, values in run.terms[oracle].items() if name in _CONTROL}
        run.terms[model.capabilities.model_id].update(own)
    return run, profiled


def _summed_up(halves: Mapping[str, tuple[Run, Run]], model_id: str, failures: Failures) -> Run:
    def control(name: str) -> tuple[bool, list[float]]:
        terms = halves[name][0].terms[model_id]
        return name != UNCHANGED, [float(terms[column(each)][:, 0].mean()) for each in _CONTROL if each in terms]

    order = sorted(halves, key=control)
    run = with_profile(*(_as_rows({name: halves[name][side] for name in order}, model_id) for side in (0, 1)))
    alone = [name for name in order if column("closed_loop_return", output=ORACLE) not in run.terms[name]]
    return run.with_record(
        study=RobustnessRecord(model_id=model_id, variations=order[1:], changes=list(_changes(run))),
        settings=run.record.settings | {"model": model_id},
        skipped=[*run.record.skipped, *failures.skips(["closed_loop_return"])],
        notes=[*run.record.notes, *([fact("no oracle", variations=alone)] if alone else ())],
    )


@study(
    Topic.CONTEXTS | Topic.PROFILE | Topic.EPISODES | Topic.PLANNING | Topic.STATISTICS,
    positional=("planner", "episodes", "seed"),
    without=["by_step"],
    says=FEWER_WHERE_SLOW,
)
def evaluate_robustness(model: Model, env: str, variations: Variations | None = None, *, options: Options) -> Result:
    """Profile one model and let it steer, on an env and on each variation of it, from the same starts and seeds.

    `result.table` has a row for the unchanged env, and then one for each variation, the most harmful to control first.
    `result.changes` has the paired change in each headline metric.

    Args:
        model: A `WAMAdapter` or an `ActionPredictorAdapter`.
        env: An id.
        variations: Names, each with arguments for `gym.make`: `{"slow": {"physics": {"speed": 0.1}}}`. By default,
            each of the env's factors is changed alone; its looks only if the model can see them.

    Raises:
        ModelError: If the model fails under a variation. Its `result` attribute has the others.
    """
    model_id = capabilities_of(model).model_id
    varied = _varied_envs(model, options.environment(env), variations)
    # A goal must be reachable, so each variation collects its own, from the same seeds.
    envs = {name: with_shared_goals([model], each, options) for name, each in varied.items()}
    # Every variation gets the planner and the sizes that suit the unchanged env.
    _, options = sized([model], environment := envs[UNCHANGED], options)
    options, halves, failures = replace(options, by_step=False), {}, Failures([])
    for each in envs.values() if not environment.simulator.task.costly else ():
        _loop(model, each, options)  # which refuses a bad variation before any work
    for name, each in envs.items():
        try:
            halves[name] = _halves(model, each, options)
        except ModelError as error:
            if name == UNCHANGED:
                raise
            error.args, error.finished = (f"under {name}, {error}",), None
            failures.errors[name] = error
    result = Result(_summed_up(halves, model_id, failures))
    failures.raise_with(result)
    return result

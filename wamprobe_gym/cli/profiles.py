"""The open-loop commands."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import MANIPULATION, environments, outputs, reference_if_any, study_environments
from wamprobe_gym.cli.closed_loop import steering_baselines
from wamprobe_gym.cli.loading import loaded_models
from wamprobe_gym.cli.running import OPEN_LOOP, publish, run_and_publish, studying
from wamprobe_gym.core.errors import WamprobeError, require_choice

if TYPE_CHECKING:
    from wamprobe_gym.studies.environment import Environment
    from wamprobe_gym.studies.result import Result


def demo(
    benchmark: flag.Benchmark = "pointmass",
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 7,
    horizon: flag.Horizon = None,
    output: flag.Folder = Path("runs/demo"),
    cache_dir: flag.CacheDir = None,
    task: flag.Task = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
) -> None:
    """Profile the baselines, by default on the reference suite."""
    from wamprobe_gym.studies.evaluate import profile_with_baselines
    from wamprobe_gym.studies.options import StudyOptions

    with studying(output, workers, scheduler) as executor:
        envs = list(environments(benchmark, task=task).values())
        suite = reference_if_any(envs[0]) if suite is None else suite
        options = StudyOptions(seed=seed, cache_dir=cache_dir, executor=executor)
        publish(profile_with_baselines([], envs, suite, contexts, horizon, options), output)


def _score_log(log: Path, models: list[Any], predictions: Sequence[Path], seed: int | None, **settings: Any) -> Result:
    from wamprobe_gym.models.stored import from_predictions
    from wamprobe_gym.studies.baselines import baselines
    from wamprobe_gym.studies.evaluate import evaluate

    stored = [from_predictions(path, log) for path in predictions]
    return evaluate([*models, *stored, *baselines(log)], log, seed=seed, **settings)


def evaluate(
    model: flag.Models = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: Annotated[int | None, typer.Option(help="By default 7, or the log's.")] = None,
    horizon: Annotated[int | None, typer.Option(help="Steps in a branch, and in a plan.")] = None,
    output: flag.Folder = Path("runs/evaluate"),
    log: Annotated[Path | None, typer.Option(help="A recorded log folder, instead of a benchmark.")] = None,
    predictions: Annotated[
        list[Path] | None, typer.Option(help="An .npz, a folder of them, or a CSV, for --log. Repeatable.")
    ] = None,
    closed_loop: Annotated[
        bool,
        typer.Option("--closed-loop", help="Also let the models steer; the open-loop run goes in open-loop/."),
    ] = False,
    episodes: Annotated[int | None, typer.Option(help="Closed-loop episodes; by default 100, or 5 on LIBERO.")] = None,
    planner: flag.PlannerName = None,
    policy: flag.Policy = None,
    execute_prefix: flag.Prefix = None,
    controls: Annotated[
        str | None, typer.Option(help="Run only these controls, and no baselines: such as no-op,random; or none.")
    ] = None,
    budgets: flag.Budgets = None,
    task: flag.Task = None,
    env_kwargs: flag.EnvKwargs = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
    non_finite: flag.NonFinite = "raise",
) -> None:
    """Profile your models beside the baselines, by default on the challenge suite."""
    from wamprobe_gym.studies.closed_loop import ClosedLoopStudy, LoopOptions
    from wamprobe_gym.studies.evaluate import profile_with_baselines
    from wamprobe_gym.studies.options import StudyOptions

    if not model and not predictions:
        raise WamprobeError("name a model with --model, or its --predictions with --log")
    if not closed_loop and any(
        value is not None for value in (episodes, planner, policy, execute_prefix, controls, budgets)
    ):
        raise WamprobeError(
            "--episodes, --planner, --policy, --execute-prefix, --controls and --budgets go with --closed-loop"
        )
    if log is None and predictions:
        raise WamprobeError("--predictions needs the --log that they were made for")
    if log is not None and (
        closed_loop or any(v is not None for v in (benchmark, env, suite, contexts, horizon, task, env_kwargs))
    ):
        raise WamprobeError(
            "--log settles the env and its contexts, so it goes with no flag for those, nor with --closed-loop"
        )
    envs = {} if log is not None else environments(benchmark, env, task, env_kwargs)
    targets = outputs(output, envs) if closed_loop else []
    first = output / OPEN_LOOP if closed_loop else output
    with (
        studying(output, workers, scheduler, [first, *(folder for _, folder in targets)]) as executor,
        loaded_models(model) as models,
        loaded_models(policy) as policies,
    ):
        shared: dict[str, Any] = {"non_finite": non_finite, "cache_dir": cache_dir, "executor": executor}
        if log is not None:
            run_and_publish(partial(_score_log, log, models, predictions or [], seed, **shared), output)
            return
        options = StudyOptions(seed=7 if seed is None else seed, **shared)
        loop = LoopOptions(
            planner=flag.planner_named(planner, policies),
            suite="reference" if suite == "reference" else None,
            episodes=episodes,
            execute_prefix=execute_prefix,
            budgets=flag.numbers("--budgets", budgets),
            horizon=horizon,
            controls=None if controls is None else [name for name in flag.words(controls) if name != "none"],
        )
        studies = {}
        for environment, folder in targets:
            # With a slow simulator, the baselines would take far longer than the models themselves.
            steer = controls is None and environment.simulator.vectorised
            beside = steering_baselines(environment, loop) if steer else []
            studies[folder] = ClosedLoopStudy([*models, *beside], environment, loop, options)
        open_loop = partial(profile_with_baselines, models, list(envs.values()), suite, contexts, horizon, options)
        result = run_and_publish(open_loop, first)
        for folder, study in studies.items():
            run_and_publish(partial(study.run, result), folder)


def _evaluate_on(environment: Environment, models: Sequence[Any], executor: Executor | None, **settings: Any) -> Result:
    from wamprobe_gym.studies.evaluate import evaluate

    environment.close()
    return evaluate(models, environment.given, env_kwargs=environment.kwargs, executor=executor, **settings)


def video_control_study(
    benchmark: flag.Benchmarks = "all",
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 7,
    output: flag.Folder = Path("runs/video-control"),
    task: flag.Task = None,
    workers: flag.Workers = 1,
) -> None:
    """Set how frames look against what they control, with frame predictors that are broken in known ways."""
    from wamprobe_gym.models.pixel_baselines import pixel_baselines

    targets = outputs(output, study_environments(benchmark, task))
    with studying(output, workers, inside=(folder for _, folder in targets)) as executor:
        for environment, folder in targets:
            chosen = suite or reference_if_any(environment)
            publish(
                _evaluate_on(environment, pixel_baselines(), executor, suite=chosen, contexts=contexts, seed=seed),
                folder,
            )


def gallery(
    benchmark: Annotated[str, typer.Option(help="pointmass, blockpush or gripper-catch.")] = "blockpush",
    contexts: flag.Contexts = None,
    seed: flag.Seed = 7,
    output: Annotated[Path | None, typer.Option(help="Also write the run to this folder.")] = None,
) -> None:
    """Print which findings catch which broken models, as a Markdown table."""
    from wamprobe_gym.models.gallery import broken_models
    from wamprobe_gym.reports.content import findings_matrix
    from wamprobe_gym.studies.baselines import baselines

    require_choice("benchmark", benchmark, ("pointmass", *MANIPULATION))
    environment = environments(benchmark)[benchmark]
    models = [*baselines(environment.given), *broken_models(has_object=benchmark in MANIPULATION)]
    with nullcontext() if output is None else studying(output):
        result = _evaluate_on(environment, models, None, contexts=contexts, seed=seed, by_step=output is not None)
        if output is not None:
            result.save(output)
    table = findings_matrix(result._summary)
    for row in (
        table.header,
        ["---"] * len(table.header),
        *([cell.text for cell in row] for row in table.rows),
    ):
        typer.echo(f"| {' | '.join(row)} |")

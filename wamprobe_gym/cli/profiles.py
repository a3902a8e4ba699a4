"""The commands that run a study. Each imports it late, so that --help is quick."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import MANIPULATION, environments, study_environments
from wamprobe_gym.cli.loading import loaded_models
from wamprobe_gym.cli.running import publish, working
from wamprobe_gym.core.errors import WamprobeError, require_choice
from wamprobe_gym.studies.benchmarks import reference_if_any


def demo(
    benchmark: flag.Benchmark = "pointmass",
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: Annotated[int, typer.Option(help="By default that of the published table.")] = 7,
    horizon: flag.Horizon = None,
    output: flag.Folder = Path("runs/demo"),
    cache_dir: flag.CacheDir = None,
    task: flag.Task = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
) -> None:
    """Profile the baselines, by default on the reference suite."""
    from wamprobe_gym.studies.benchmarks import profile_with_baselines

    envs = list(environments(benchmark, task=task).values())
    suite = reference_if_any(envs[0]) if suite is None else suite
    with working(locals()) as options:
        publish(output, partial(profile_with_baselines, [], envs, suite, contexts, horizon, options))


def evaluate(
    model: flag.Models = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: Annotated[int | None, typer.Option(help="By default 0, or the log's.")] = None,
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
    samples: flag.Samples = 8,
    resamples: flag.Resamples = 1000,
    stop_at_success: flag.StopAtSuccess = False,
    discount: flag.Discount = 1.0,
    keep_trajectories: flag.KeepTrajectories = False,
    preset: flag.Preset = None,
) -> None:
    """Profile your models beside the baselines, by default on the challenge suite."""
    from wamprobe_gym.studies.benchmarks import profile_stored_log, profile_then_steer, profile_with_baselines
    from wamprobe_gym.studies.closed_loop.options import LoopOptions
    from wamprobe_gym.studies.goals.goals import is_goals

    if not model and not predictions:
        raise WamprobeError("name a model with --model, or its --predictions with --log")
    if not closed_loop and any(
        value is not None for value in (episodes, planner, policy, execute_prefix, controls, budgets)
    ):
        raise WamprobeError(
            "--episodes, --planner, --policy, --execute-prefix, --controls and --budgets go with --closed-loop"
        )
    if not closed_loop and (stop_at_success or keep_trajectories or discount != 1 or preset):
        raise WamprobeError("--stop-at-success, --discount, --preset and --keep-trajectories go with --closed-loop")
    if log is None and predictions:
        raise WamprobeError("--predictions needs the --log that they were made for")
    if log is not None and (
        closed_loop or any(v is not None for v in (benchmark, env, suite, contexts, horizon, task, env_kwargs))
    ):
        raise WamprobeError(
            "--log settles the env and its contexts, so it goes with no flag for those, nor with --closed-loop"
        )
    envs = {} if log is not None else environments(benchmark, env, task, env_kwargs)
    with working(locals()) as options, loaded_models(model) as models, loaded_models(policy) as policies:
        if log is not None:
            publish(output, partial(profile_stored_log, log, models, predictions or [], seed, options))
            return
        loop = LoopOptions(
            planner=flag.planner_named(planner, policies),
            suite=suite if suite == "reference" or is_goals(suite) else None,
            preset=preset,
            episodes=episodes,
            execute_prefix=execute_prefix,
            budgets=flag.numbers("--budgets", budgets),
            horizon=horizon,
            stop_at_success=stop_at_success,
            discount=discount,
            keep_trajectories=keep_trajectories,
            controls=None if controls is None else [name for name in flag.words(controls) if name != "none"],
        ).filled()
        open_loop = partial(
            profile_with_baselines, models, envs.values(), suite or loop.suite, contexts, horizon, options
        )
        publish(output, profile_then_steer(models, envs, open_loop, loop, options) if closed_loop else open_loop)


def closed_loop_study(
    benchmark: flag.Benchmarks = "all",
    model: flag.Models = None,
    suite: Annotated[
        str | None, typer.Option(help="reference, challenge, or random starts; by default reference, except on LIBERO.")
    ] = None,
    contexts: Annotated[
        int | None, typer.Option("--contexts", "--episodes", help="How many episodes, and how many open-loop contexts.")
    ] = None,
    seed: flag.Seed = 0,
    planner: flag.PlannerName = None,
    policy: flag.Policy = None,
    control_steps: Annotated[int | None, typer.Option(help="Steps in an episode.")] = None,
    execute_prefix: flag.Prefix = None,
    budgets: flag.Budgets = None,
    resamples: flag.Resamples = 1000,
    output: flag.Folder = Path("runs/closed-loop"),
    task: flag.Task = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
    non_finite: flag.NonFinite = "raise",
    samples: flag.Samples = 8,
) -> None:
    """Let the baselines and your models steer, and set their offline metrics against their returns."""
    from wamprobe_gym.studies.benchmarks import steer_against_offline
    from wamprobe_gym.studies.closed_loop.options import LoopOptions

    with working(locals()) as options, loaded_models(model) as models, loaded_models(policy) as policies:
        chosen, counts = flag.planner_named(planner, policies), flag.numbers("--budgets", budgets)
        loop = LoopOptions(chosen, contexts, execute_prefix, steps=control_steps, suite=suite, budgets=counts)
        options.by_step = options.draws_examples = False
        publish(output, steer_against_offline(models, study_environments(benchmark, task), loop, options))


def experiment_report(
    model: flag.Models = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 0,
    seeds: Annotated[int, typer.Option(help="Chunks to draw at each context.")] = 3,
    setting: Annotated[list[str] | None, typer.Option(help="An inference setting, such as nfe=4. Repeatable.")] = None,
    prefixes: Annotated[str | None, typer.Option(help="Steps of each chunk to execute, such as 8,16,32.")] = None,
    output: flag.Folder = Path("runs/experiment"),
    task: flag.Task = None,
    env_kwargs: flag.EnvKwargs = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
    resamples: flag.Resamples = 1000,
) -> None:
    """Run action-chunk models over contexts, seeds, settings and prefixes, and report on their chunks."""
    from wamprobe_gym.studies.action_chunks import evaluate_action_chunks
    from wamprobe_gym.studies.benchmarks import for_each

    if not model:
        raise WamprobeError("name an action-chunk model with --model")
    envs, steps = environments(benchmark, env, task, env_kwargs), flag.numbers("--prefixes", prefixes)
    matrix: dict[str, Any] = {
        "prefixes": steps,
        "seeds": seeds,
        "settings": list(map(flag.setting, setting or ())),
        "suite": suite,
    }
    with working(locals()) as options, loaded_models(model) as models:
        shared = {name: getattr(options, name) for name in ("seed", "resamples", "cache_dir", "executor")}
        study = partial(evaluate_action_chunks, models, contexts=contexts, **matrix, **shared)
        publish(output, for_each(envs, lambda each: partial(study, each.given, env_kwargs=each.kwargs)))


def video_control_study(
    benchmark: flag.Benchmarks = "all",
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 0,
    output: flag.Folder = Path("runs/video-control"),
    task: flag.Task = None,
    workers: flag.Workers = 1,
) -> None:
    """Set how frames look against what they control, with frame predictors that are broken in known ways."""
    from wamprobe_gym.studies.benchmarks import video_against_control

    with working(locals()) as options:
        publish(output, video_against_control(study_environments(benchmark, task), suite, contexts, options))


def gallery(
    benchmark: Annotated[str, typer.Option(help="pointmass, blockpush or gripper-catch.")] = "blockpush",
    contexts: flag.Contexts = None,
    seed: flag.Seed = 0,
    output: Annotated[Path | None, typer.Option(help="Also write the run to this folder.")] = None,
) -> None:
    """Print which findings catch which broken models, as a Markdown table."""
    from wamprobe_gym.reports.tables import findings_matrix
    from wamprobe_gym.results.folder import require_room_for_run
    from wamprobe_gym.results.result import summary_of
    from wamprobe_gym.studies.benchmarks import profile_gallery
    from wamprobe_gym.studies.options import StudyOptions

    require_choice("benchmark", benchmark, ("pointmass", *MANIPULATION))
    with nullcontext(StudyOptions(seed=seed, by_step=False)) if output is None else working(locals()) as options:
        if output is not None:
            require_room_for_run(output)
        result = profile_gallery(environments(benchmark)[benchmark], contexts, options)
        if output is not None:
            result.save(output)
    table = findings_matrix(summary_of(result))
    for row in (table.header, ["---"] * len(table.header), *([cell.text for cell in row] for row in table.rows)):
        typer.echo(f"| {' | '.join(row)} |")


COMMANDS = (demo, evaluate, closed_loop_study, video_control_study, gallery, experiment_report)

"""The commands that set models beside the baselines."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import MANIPULATION, environments, study_environments
from wamprobe_gym.cli.loading import loaded_models
from wamprobe_gym.cli.running import publish
from wamprobe_gym.cli.shared import SharedFlags, flag_of, with_options
from wamprobe_gym.core.errors import WamprobeError, require_choice
from wamprobe_gym.harness.options import OPTIONS, Options
from wamprobe_gym.harness.study import shared_options
from wamprobe_gym.reports.tables import findings_matrix
from wamprobe_gym.results.folder import require_room_for_run
from wamprobe_gym.results.result import summary_of
from wamprobe_gym.studies import evaluate as open_loop
from wamprobe_gym.studies.benchmarks import (
    profile_gallery,
    profile_stored_log,
    profile_then_steer,
    profile_with_baselines,
    reference_if_any,
    steer_against_offline,
    video_against_control,
)
from wamprobe_gym.studies.closed_loop import evaluate_closed_loop
from wamprobe_gym.studies.evaluate import SETTLED_BY_A_LOG

_PUBLISHED_SEED = 7


@with_options(open_loop.evaluate, says={"seed": f"By default {_PUBLISHED_SEED}, that of the published table."})
def demo(
    shared: SharedFlags,
    benchmark: flag.Benchmark = "pointmass",
    task: flag.LiberoTask = None,
    output: flag.Folder = Path("runs/demo"),
) -> None:
    """Profile the baselines, by default on the reference suite."""
    envs = list(shared.environments(benchmark, None, task).values())
    with shared.working(output) as given:
        suite = reference_if_any(Options.of(given).environment(envs[0]))
        options = Options.of({"suite": suite, "seed": _PUBLISHED_SEED} | given)
        publish(output, partial(profile_with_baselines, [], envs, options))


@with_options(
    open_loop.evaluate,
    evaluate_closed_loop,
    says={"controls": "Run only these controls, such as no-op,random, and no baselines."},
)
def evaluate(
    shared: SharedFlags,
    model: flag.ModelNames = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    task: flag.LiberoTask = None,
    log: Annotated[Path | None, typer.Option(help="A recorded log folder, instead of a benchmark.")] = None,
    predictions: Annotated[
        list[Path] | None, typer.Option(help="An .npz, a folder of them, or a CSV, for --log. Repeatable.")
    ] = None,
    closed_loop: Annotated[
        bool,
        typer.Option("--closed-loop", help="Also let the models steer; the open-loop run goes in open-loop/."),
    ] = False,
    output: flag.Folder = Path("runs/evaluate"),
) -> None:
    """Profile your models beside the baselines, by default on the challenge suite."""
    if not model and not predictions:
        raise WamprobeError("name a model with --model, or its --predictions with --log")
    of_profile = {*shared_options(open_loop.evaluate), "workers", "scheduler"}
    if not closed_loop and (of_episodes := [flag_of(name) for name in shared.given if name not in of_profile]):
        raise WamprobeError(f"the flags for episodes go with --closed-loop: {', '.join(of_episodes)}")
    if log is None and predictions:
        raise WamprobeError("--predictions needs the --log that they were made for")
    if log is not None and (closed_loop or benchmark or env or task or shared.given.keys() & SETTLED_BY_A_LOG):
        raise WamprobeError(
            "--log settles the env and its contexts, so it goes with no flag for those, nor with --closed-loop"
        )
    envs = {} if log is not None else shared.environments(benchmark, env, task)
    with shared.working(output) as given, loaded_models(model) as models:
        options = Options.of(given)
        if log is not None:
            publish(output, partial(profile_stored_log, log, models, predictions or [], options))
        elif closed_loop:
            publish(output, profile_then_steer(models, envs, options))
        else:
            publish(output, partial(profile_with_baselines, models, envs.values(), options))


@with_options(
    evaluate_closed_loop,
    open_loop.evaluate,
    only=OPTIONS.keys() - {"by_step"},
    says={
        "suite": "reference, challenge, goals, or random starts; by default reference, except on LIBERO.",
        "contexts": "How many open-loop contexts; and how many episodes, unless --episodes is given.",
    },
)
def closed_loop_study(
    shared: SharedFlags,
    benchmark: flag.Benchmarks = "all",
    task: flag.LiberoTask = None,
    model: flag.ModelNames = None,
    control_steps: Annotated[int | None, typer.Option(help="WAMProbe 0.1's name for --steps.")] = None,
    output: flag.Folder = Path("runs/closed-loop"),
) -> None:
    """Let the baselines and your models steer, and set their offline metrics against their returns."""
    with shared.working(output) as given, loaded_models(model) as models:
        options = Options.of({"steps": control_steps} | given)
        envs = study_environments(benchmark, task, options.env_kwargs or {})
        publish(output, steer_against_offline(models, envs, options))


@with_options(open_loop.evaluate)
def video_control_study(
    shared: SharedFlags,
    benchmark: flag.Benchmarks = "all",
    task: flag.LiberoTask = None,
    output: flag.Folder = Path("runs/video-control"),
) -> None:
    """Set how frames look against what they control, with frame predictors that are broken in known ways."""
    with shared.working(output, resumes=False) as given:
        options = Options.of(given)
        publish(output, video_against_control(study_environments(benchmark, task, options.env_kwargs or {}), options))


@with_options(open_loop.evaluate, only=("contexts", "seed"))
def gallery(
    shared: SharedFlags,
    benchmark: Annotated[str, typer.Option(help="pointmass, blockpush or gripper-catch.")] = "blockpush",
    output: Annotated[Path | None, typer.Option(help="Also write the run to this folder.")] = None,
) -> None:
    """Print which findings catch which broken models, as a Markdown table."""
    require_choice("benchmark", benchmark, ("pointmass", *MANIPULATION))
    with shared.read() if output is None else shared.working(output) as given:
        if output is not None:
            require_room_for_run(output)
        result = profile_gallery(
            environments(benchmark)[benchmark], Options.of(given | {"by_step": output is not None})
        )
        if output is not None:
            result.save(output)
    table = findings_matrix(summary_of(result))
    for row in (table.header, ["---"] * len(table.header), *([cell.text for cell in row] for row in table.rows)):
        typer.echo(f"| {' | '.join(row)} |")


COMMANDS = (demo, evaluate, closed_loop_study, video_control_study, gallery)

"""The commands that ask whether models control. Each imports its study late, so that --help is quick."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import environments
from wamprobe_gym.cli.loading import loaded_models
from wamprobe_gym.cli.running import publish, working
from wamprobe_gym.core.errors import WamprobeError


def _steer(flags: Mapping[str, Any], study: Callable[..., Any], size: int | None) -> None:
    """Run a study on each env that a command's `locals()` name."""
    from wamprobe_gym.studies.benchmarks import for_each
    from wamprobe_gym.studies.closed_loop.options import LoopOptions

    if not flags["model"]:
        raise WamprobeError("name a model with --model")
    envs = environments(*(flags[name] for name in ("benchmark", "env", "task", "env_kwargs")))
    with working(flags) as options, loaded_models(flags["model"]) as models, loaded_models(flags["policy"]) as policies:
        loop = LoopOptions.among({**flags, "planner": flag.planner_named(flags["planner"], policies)})
        publish(flags["output"], for_each(envs, lambda each: study(models, each, size, loop, options).run))


def diagnose(
    model: flag.Models = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    episodes: Annotated[int | None, typer.Option(help="By default 50, and fewer where they are slow.")] = None,
    contexts: Annotated[
        int | None, typer.Option(help="Of the profile; by default 200, and fewer where they are slow.")
    ] = None,
    suite: flag.GoalSuite = None,
    output: flag.Folder = Path("runs/diagnose"),
    seed: flag.Seed = 0,
    planner: flag.PlannerName = None,
    policy: flag.Policy = None,
    execute_prefix: flag.Prefix = None,
    horizon: flag.PlanHorizon = None,
    steps: flag.Steps = None,
    stop_at_success: flag.StopAtSuccess = False,
    discount: flag.Discount = 1.0,
    task: flag.Task = None,
    env_kwargs: flag.EnvKwargs = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
    non_finite: flag.NonFinite = "raise",
    samples: flag.Samples = 8,
    resamples: flag.Resamples = 1000,
    preset: flag.Preset = None,
) -> None:
    """Say whether your models control and, if one doesn't, why."""
    from wamprobe_gym.studies.diagnosis.study import Diagnosis

    _steer({**locals(), "keep_trajectories": None}, Diagnosis, contexts)


def rank_models(
    model: flag.Models = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    budget: Annotated[int, typer.Option(help="The most episodes to play, over all models.")] = 240,
    output: flag.Folder = Path("runs/ranking"),
    seed: flag.Seed = 0,
    planner: flag.PlannerName = None,
    policy: flag.Policy = None,
    execute_prefix: flag.Prefix = None,
    horizon: flag.PlanHorizon = None,
    steps: flag.Steps = None,
    stop_at_success: flag.StopAtSuccess = False,
    discount: flag.Discount = 1.0,
    task: flag.Task = None,
    env_kwargs: flag.EnvKwargs = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
    non_finite: flag.NonFinite = "raise",
    samples: flag.Samples = 8,
    resamples: flag.Resamples = 1000,
) -> None:
    """Race your models on the same starts, to find the one that controls best."""
    from wamprobe_gym.studies.ranking.study import Ranking

    _steer(locals(), Ranking, budget)


COMMANDS = (diagnose, rank_models)

"""The `experiment-report` command."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.benchmarks import environments, outputs
from wamprobe_gym.cli.loading import loaded_models
from wamprobe_gym.cli.running import run_and_publish, studying
from wamprobe_gym.core.errors import WamprobeError


def _setting(text: str) -> dict[str, Any]:
    from wamprobe_gym.cli.benchmarks import require_shallow

    setting = {}
    for part in text.split(","):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not name.isidentifier():
            raise WamprobeError(f"--setting takes NAME=VALUE, once for each value, not {text!r}")
        require_shallow(f"--setting {name}", value)
        setting[name] = value
        with suppress(ValueError):
            setting[name] = json.loads(value)
    return setting


def experiment_report(
    model: flag.Models = None,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    suite: flag.SuiteName = None,
    contexts: flag.Contexts = None,
    seed: flag.Seed = 7,
    seeds: Annotated[int, typer.Option(help="Chunks to draw at each context.")] = 3,
    setting: Annotated[list[str] | None, typer.Option(help="An inference setting, such as nfe=4. Repeatable.")] = None,
    prefixes: Annotated[str | None, typer.Option(help="Steps of each chunk to execute, such as 8,16,32.")] = None,
    output: flag.Folder = Path("runs/experiment"),
    task: flag.Task = None,
    env_kwargs: flag.EnvKwargs = None,
    cache_dir: flag.CacheDir = None,
    workers: flag.Workers = 1,
    scheduler: flag.Scheduler = None,
) -> None:
    """Run action-chunk models over contexts, seeds, settings and prefixes, and report on their chunks."""
    from wamprobe_gym.studies.action_chunks import evaluate_action_chunks

    if not model:
        raise WamprobeError("name an action-chunk model with --model")
    settings, steps = list(map(_setting, setting or ())), flag.numbers("--prefixes", prefixes)
    targets = outputs(output, environments(benchmark, env, task, env_kwargs))
    folders = (folder for _, folder in targets)
    with studying(output, workers, scheduler, folders) as executor, loaded_models(model) as models:
        for environment, folder in targets:
            study = partial(
                evaluate_action_chunks,
                models,
                environment.given,
                prefixes=steps,
                seeds=seeds,
                settings=settings,
                suite=suite,
                contexts=contexts,
                seed=seed,
                env_kwargs=environment.kwargs,
                cache_dir=cache_dir,
                executor=executor,
            )
            run_and_publish(study, folder)

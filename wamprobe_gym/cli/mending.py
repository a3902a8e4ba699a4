"""The commands that hand over data to train on, and that mend a model with it."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from wamprobe_gym.cli import options as flag
from wamprobe_gym.cli.loading import load_named, loaded_models
from wamprobe_gym.cli.running import publish
from wamprobe_gym.cli.shared import SharedFlags, with_options
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.options import Options, options_of
from wamprobe_gym.results.experience import require_room_for_experience
from wamprobe_gym.results.minari_export import require_minari
from wamprobe_gym.storage.errors import WamprobeError
from wamprobe_gym.studies import mending
from wamprobe_gym.studies.benchmarks import for_each

Budget = Annotated[int, typer.Option(help="The most steps to simulate for new data.")]


@with_options(mending.mend)
def mend(
    shared: SharedFlags,
    train: Annotated[str, typer.Option(help="FILE.py:NAME of a function from an Experience to a model.")],
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    task: flag.LiberoTask = None,
    budget: Budget = 20_000,
    output: flag.Folder = Path("runs/mend"),
) -> None:
    """Train your model on data from under its own control, and say whether that data is what helped."""
    envs = shared.environments(benchmark, env, task)
    with shared.working(output) as options:
        function = load_named(train)
        publish(output, for_each(envs, lambda each: partial(mending.mend, function, each, budget, **options)))


@with_options(
    mending.mend,
    only=options_of(Topic.ENV | Topic.EPISODES | Topic.PLANNING),
    says={"episodes": "Pass over the starts of so many episodes of a study with this seed; by default as in diagnose."},
)
def experience(
    shared: SharedFlags,
    model: flag.OneModel,
    benchmark: flag.Benchmark = None,
    env: flag.EnvId = None,
    task: flag.LiberoTask = None,
    budget: Budget = 20_000,
    output: Annotated[Path, typer.Option(help="The .npz file to write.")] = Path("runs/experience.npz"),
    minari: Annotated[str | None, typer.Option(help="Make a Minari data set with this id instead.")] = None,
) -> None:
    """Save episodes under your model's own control, and the true futures of its most mistaken plans."""
    environment, *others = shared.environments(benchmark, env, task).values()
    if others:
        raise WamprobeError("experience is of one env: name one")
    if minari is None:
        require_room_for_experience(output)
    else:
        require_minari(minari)
    with shared.read() as options, loaded_models(model) as (loaded,):
        found = mending.experience_without_a_study(loaded, environment, budget, Options.of(options))
    if minari is None:
        found.save(output)
    else:
        found.save_minari(minari)
    typer.echo(f"{found!r}\nWrote {output if minari is None else f'the Minari data set {minari}'}")

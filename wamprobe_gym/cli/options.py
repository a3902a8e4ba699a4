"""The flags that several commands share."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_gym.cli.benchmarks import MANIPULATION
from wamprobe_gym.core.errors import WamprobeError, require_choice
from wamprobe_gym.envs.registry import BENCHMARKS

Benchmark = Annotated[str | None, typer.Option(help=f"One of {', '.join(BENCHMARKS)}.")]
Benchmarks = Annotated[
    str, typer.Option(help=f"One of {', '.join(BENCHMARKS)}; or all, for {' and '.join(MANIPULATION)}.")
]
EnvId = Annotated[str | None, typer.Option("--env", help="Any Gymnasium id, instead of a benchmark.")]
Task = Annotated[
    str | None,
    typer.Option(help="One LIBERO task, such as object-task0 or libero_90/12; by default all four."),
]
EnvKwargs = Annotated[str | None, typer.Option(help="Arguments for gym.make, as a JSON object.")]
SuiteName = Annotated[
    str | None, typer.Option("--suite", help="reference, challenge, random, goals, or a .json file of goals.")
]
GoalSuite = Annotated[str | None, typer.Option("--suite", help="goals, or a .json file of goals.")]
Contexts = Annotated[int | None, typer.Option(help="How many contexts; the default is the suite's.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same bytes.")]
Horizon = Annotated[int | None, typer.Option(help="Steps in a branch; the default is the task's.")]
Folder = Annotated[Path, typer.Option(help="The folder to write.")]
File = Annotated[Path, typer.Option(help="The file to write.")]
Preset = Annotated[str | None, typer.Option(help="jepa, for the closed-loop settings of the JEPA papers.")]
CacheDir = Annotated[Path | None, typer.Option(help="Keep finished work here, for later runs too.")]
Models = Annotated[
    list[str] | None, typer.Option("--model", help="FILE.py:NAME, MODULE:NAME or ws://HOST:PORT. Repeatable.")
]
Workers = Annotated[int, typer.Option(help="Local processes to work in.")]
Scheduler = Annotated[str | None, typer.Option(help="The address of a dask.distributed scheduler to work on.")]
PlannerName = Annotated[
    str | None, typer.Option("--planner", help="cem, plain-cem, mppi, shooting, fixed or proposals.")
]
Policy = Annotated[str | None, typer.Option(help="The policy that proposes chunks, named as a model is.")]
Prefix = Annotated[int | None, typer.Option(help="Steps executed per decision.")]
NonFinite = Annotated[
    str, typer.Option(help="raise; or diverge, to count a prediction with NaN or infinity as divergence and go on.")
]
Samples = Annotated[int, typer.Option(help="Draws from each stochastic model.")]
Resamples = Annotated[int, typer.Option(help="Of the bootstrap.")]
Steps = Annotated[int | None, typer.Option(help="Steps in an episode; by default the time limit.")]
PlanHorizon = Annotated[int | None, typer.Option("--horizon", help="Steps in a plan; the default is the planner's.")]
StopAtSuccess = Annotated[bool, typer.Option("--stop-at-success", help="End each episode at its first success.")]
Discount = Annotated[float, typer.Option(help="For each step, of the rewards that a model predicts.")]
KeepTrajectories = Annotated[bool, typer.Option("--keep-trajectories", help="Store every step of closed loop.")]
Budgets = Annotated[str | None, typer.Option(help="Also plan with these numbers of candidates, such as 4,16,64.")]


def words(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def numbers(flag: str, text: str | None) -> list[int]:
    try:
        return [int(part) for part in words(text)]
    except ValueError:
        raise WamprobeError(f"{flag} takes whole numbers with commas between them, not {text!r}") from None


def planner_named(name: str | None, policies: Sequence[Any] = ()) -> Any:
    """`policies` holds the model that `--policy` named, if any."""
    from wamprobe_gym import planners

    if policies:
        if name not in (None, "proposals"):
            raise WamprobeError(f"--policy goes with --planner proposals, not {name}")
        return planners.PolicyProposals(policies[0])
    if name is None:
        return None
    require_choice("planner", name, planners.BUILT_IN)
    return planners.BUILT_IN[name]()


def setting(text: str) -> dict[str, Any]:
    from wamprobe_gym.cli.benchmarks import require_shallow

    values = {}
    for part in text.split(","):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or not name.isidentifier():
            raise WamprobeError(f"--setting takes NAME=VALUE, once for each value, not {text!r}")
        require_shallow(f"--setting {name}", value)
        values[name] = value
        with suppress(ValueError):
            values[name] = json.loads(value)
    return values

"""The flags that several commands share, and what they stand for."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wamprobe_gym.core.errors import WamprobeError, require_choice

if TYPE_CHECKING:
    from wamprobe_gym.studies.environment import Environment

BENCHMARKS = {
    "pointmass": "wamprobe/PointMass-v0",
    "blockpush": "wamprobe/BlockPush-v0",
    "gripper-catch": "wamprobe/GripperCatch-v0",
    "occluded-object": "wamprobe/OccludedObject-v0",
    "libero": "wamprobe/LiberoCFMini-v0",
}
# What WAMProbe 0.1's studies mean by "all".
MANIPULATION = ("blockpush", "gripper-catch")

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
SuiteName = Annotated[str | None, typer.Option("--suite", help="reference, challenge or random.")]
Contexts = Annotated[int | None, typer.Option(help="How many contexts; the default is the suite's.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same bytes.")]
Horizon = Annotated[int | None, typer.Option(help="Steps in a branch; the default is the task's.")]
Folder = Annotated[Path, typer.Option(help="The folder to write.")]
File = Annotated[Path, typer.Option(help="The file to write.")]
CacheDir = Annotated[Path | None, typer.Option(help="Keep finished work here, and resume from it.")]
Models = Annotated[
    list[str] | None, typer.Option("--model", help="FILE.py:NAME, MODULE:NAME or ws://HOST:PORT. Repeatable.")
]
Workers = Annotated[int, typer.Option(help="Local processes to work in.")]
Scheduler = Annotated[str | None, typer.Option(help="The address of a dask.distributed scheduler to work on.")]
PlannerName = Annotated[str | None, typer.Option("--planner", help="cem, mppi, shooting, fixed or proposals.")]
Policy = Annotated[str | None, typer.Option(help="The policy that proposes chunks, named as a model is.")]
Prefix = Annotated[int | None, typer.Option(help="Steps executed per decision.")]
Budgets = Annotated[str | None, typer.Option(help="Also plan with these numbers of candidates, such as 4,16,64.")]


def numbers(flag: str, text: str | None) -> list[int]:
    try:
        return [int(part) for part in (text or "").replace(",", " ").split()]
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
    known: dict[str, Any] = {"cem": planners.CEM, "mppi": planners.MPPI, "shooting": planners.RandomShooting}
    known |= {"fixed": planners.FixedCandidates, "proposals": planners.PolicyProposals}
    require_choice("planner", name, known)
    return known[name]()


def _parsed_kwargs(text: str | None) -> dict[str, Any]:
    try:
        kwargs = json.loads(text or "{}")
    except ValueError:
        kwargs = None
    if not isinstance(kwargs, dict):
        raise WamprobeError(f"--env-kwargs takes a JSON object, such as '{{\"arena\": 1.0}}', not {text!r}")
    return kwargs


def environments(
    benchmark: str | None, env: str | None = None, task: str | None = None, env_kwargs: str | None = None
) -> dict[str, Environment]:
    """The envs that the flags name, each under a name that is fit for a folder."""
    from wamprobe_gym.studies.environment import Environment

    if benchmark is not None and env is not None:
        raise WamprobeError("give --benchmark or --env, not both")
    kwargs = _parsed_kwargs(env_kwargs) | ({} if task is None else {"task": task})
    if env is not None:
        return {"env": Environment.of(env, kwargs)}
    if benchmark is None:
        raise WamprobeError(f"name the task: --benchmark ({', '.join(BENCHMARKS)}) or --env")
    require_choice("benchmark", benchmark, BENCHMARKS)
    if task is not None and benchmark != "libero":
        raise WamprobeError("--task goes with --benchmark libero")
    if benchmark != "libero" or "task" in kwargs:
        return {benchmark: Environment.of(BENCHMARKS[benchmark], kwargs)}
    from wamprobe_gym.envs.libero.tasks import PINNED_TASKS

    return {key: Environment.of(BENCHMARKS[benchmark], kwargs | {"task": key}) for key in PINNED_TASKS}


def reference_if_any(environment: Environment) -> str | None:
    return "reference" if "reference" in environment.simulator.task.suites else None


def study_environments(benchmark: str, task: str | None = None) -> dict[str, Environment]:
    names = MANIPULATION if benchmark == "all" else [benchmark]
    return {key: found for name in names for key, found in environments(name, task=task).items()}


def outputs(folder: Path, named: dict[str, Environment]) -> list[tuple[Environment, Path]]:
    """Each env with its folder: `folder` itself for one, and a subfolder each for several."""
    return [(environment, folder / name if len(named) > 1 else folder) for name, environment in named.items()]

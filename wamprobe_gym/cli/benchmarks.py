"""The envs that `--benchmark`, `--env` and `--task` stand for."""

from __future__ import annotations

import json
import re
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
_MAX_DEPTH = 32
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"?|[\[\]{}]')


def require_shallow(flag: str, text: str) -> None:
    """Catching the parser's RecursionError wouldn't do: what it can just read overflows when copied or stored."""
    steps = ((token in "[{") - (token in "]}") for token in _STRING_OR_BRACKET.findall(text))
    if max(accumulate(steps), default=0) > _MAX_DEPTH:
        raise WamprobeError(f"{flag} is nested too deeply: the limit is {_MAX_DEPTH} levels")


def _parsed_kwargs(text: str | None) -> dict[str, Any]:
    require_shallow("--env-kwargs", text or "")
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

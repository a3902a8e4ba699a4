"""The envs that `--benchmark`, `--env` and `--task` stand for."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from wamprobe_gym.core.errors import WamprobeError, require_choice
from wamprobe_gym.envs.registry import BENCHMARKS, ENTRIES
from wamprobe_gym.harness.env_handle import EnvHandle

MANIPULATION = ("blockpush", "gripper-catch")
"""What WAMProbe 0.1's studies mean by "all"."""
_MAX_DEPTH = 32
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"?|[\[\]{}]')


def require_shallow(flag: str, text: str) -> None:
    """Catching the parser's RecursionError wouldn't do: what it can just read overflows when copied or stored."""
    steps = ((token in "[{") - (token in "]}") for token in _STRING_OR_BRACKET.findall(text))
    if max(accumulate(steps), default=0) > _MAX_DEPTH:
        raise WamprobeError(f"{flag} is nested too deeply: the limit is {_MAX_DEPTH} levels")


def parsed_kwargs(text: str | None, flag: str = "--env-kwargs", example: str = '{"arena": 1.0}') -> dict[str, Any]:
    require_shallow(flag, text or "")
    try:
        kwargs = json.loads(text or "{}")
    except ValueError:
        kwargs = None
    if not isinstance(kwargs, dict):
        raise WamprobeError(f"{flag} takes a JSON object, such as '{example}', not {text!r}")
    return kwargs


def environments(
    benchmark: str | None, env: str | None = None, task: str | None = None, env_kwargs: Mapping[str, Any] = {}
) -> dict[str, EnvHandle]:
    """The envs that the flags name, each under a name that is fit for a folder."""
    if benchmark is not None and env is not None:
        raise WamprobeError("give --benchmark or --env, not both")
    kwargs = dict(env_kwargs) | ({} if task is None else {"task": task})
    if env is not None:
        return {"env": EnvHandle.of(env, kwargs)}
    if benchmark is None:
        raise WamprobeError(f"name the task: --benchmark ({', '.join(BENCHMARKS)}) or --env")
    require_choice("benchmark", benchmark, BENCHMARKS)
    entry = BENCHMARKS[benchmark]
    if task is not None and not entry.tasks:
        raise WamprobeError(
            f"--task goes with --benchmark {' or '.join(each.benchmark for each in ENTRIES if each.tasks)}"
        )
    if not entry.tasks or "task" in kwargs:
        return {benchmark: EnvHandle.of(entry.id, kwargs)}
    return {key: EnvHandle.of(entry.id, kwargs | {"task": key}) for key in entry.tasks}


def study_environments(benchmark: str, task: str | None, env_kwargs: Mapping[str, Any]) -> dict[str, EnvHandle]:
    names = MANIPULATION if benchmark == "all" else [benchmark]
    return {key: found for name in names for key, found in environments(name, None, task, env_kwargs).items()}

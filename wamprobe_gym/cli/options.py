"""The flags that name envs, models and outputs, and readers for lists."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_gym.cli.benchmarks import MANIPULATION, require_shallow
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.registry import BENCHMARKS

Benchmark = Annotated[str | None, typer.Option(help=f"One of {', '.join(BENCHMARKS)}.")]
Benchmarks = Annotated[
    str, typer.Option(help=f"One of {', '.join(BENCHMARKS)}; or all, for {' and '.join(MANIPULATION)}.")
]
EnvId = Annotated[str | None, typer.Option("--env", help="Any Gymnasium id, instead of a benchmark.")]
LiberoTask = Annotated[
    str | None,
    typer.Option("--task", help="One LIBERO task, such as object-task0 or libero_90/12; by default all four."),
]
Folder = Annotated[Path, typer.Option(help="The folder to write.")]
File = Annotated[Path, typer.Option(help="The file to write.")]
ModelNames = Annotated[
    list[str] | None, typer.Option("--model", help="FILE.py:NAME, MODULE:NAME or ws://HOST:PORT. Repeatable.")
]
OneModel = Annotated[str, typer.Option("--model", help="FILE.py:NAME, MODULE:NAME or ws://HOST:PORT.")]


def words(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def numbers(flag: str, text: str | None) -> list[int]:
    try:
        return [int(part) for part in words(text)]
    except ValueError:
        raise WamprobeError(f"{flag} takes whole numbers with commas between them, not {text!r}") from None


def setting(text: str) -> dict[str, Any]:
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

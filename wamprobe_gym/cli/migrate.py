"""The `migrate` command."""

import re
from pathlib import Path
from typing import Annotated

import typer

from wamprobe_gym.envs.registry import entry_for_id
from wamprobe_gym.storage.atomic import write_file
from wamprobe_gym.storage.documents import read_text

_OLD_ENTRY_POINT = re.compile(r"wamprobe_gym\.envs\.planar\.(?:env|vector):(\w+?)((?:Vector)?Env)\b")


def _moved(match: re.Match[str]) -> str:
    entry = entry_for_id(f"wamprobe/{match[1]}-v0")
    return match[0] if entry is None else f"{entry.env_type().__module__}:{match[1]}{match[2]}"


def migrate(
    files: Annotated[list[Path], typer.Argument(help="JSON files, such as a Minari data set's metadata.json.")],
) -> None:
    """Update the Gymnasium EnvSpecs that were stored under 0.1.0, whose env classes have moved."""
    for path in files:
        updated, count = _OLD_ENTRY_POINT.subn(_moved, read_text(path))
        if count:
            write_file(path, updated.encode())
        typer.echo(f"Updated {path}" if count else f"{path} needs no change")

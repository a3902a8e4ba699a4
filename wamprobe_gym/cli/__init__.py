"""The `wamprobe-gym` command."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from wamprobe_gym import __version__
from wamprobe_gym.core.errors import WamprobeError


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"wamprobe-gym {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Does a world model respond to actions, respond correctly, and help a robot choose?"""


def build_app() -> typer.Typer:
    # Only now, when `main` has calmed the garbage collector.
    from wamprobe_gym.cli import (
        doctor,
        logs,
        mending,
        migrate,
        profiles,
        release,
        runs,
        scorecard,
        serve,
        studies,
        videos,
    )

    commands = (
        *studies.COMMANDS,
        *(mending.mend, mending.experience),
        *profiles.COMMANDS,
        *(
            logs.record,
            videos.render,
            runs.report,
            runs.compare,
            runs.across,
            logs.dataset_export,
            logs.dataset_validate,
        ),
        *(scorecard.scorecard, serve.serve, migrate.migrate, doctor.doctor, release.release_audit),
    )
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for command in commands:
        app.command()(command)
    return app


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)


def run(arguments: Sequence[str]) -> int:
    """Run one command line. A user's mistake gets one line on stderr; the result is the exit status."""

    def show_warning(message: Any, *_: Any, **__: Any) -> None:
        _say("warning", message)

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            status = build_app()(list(arguments) or ["--help"], prog_name="wamprobe-gym", standalone_mode=False)
        except (KeyboardInterrupt, typer.Abort):
            status = 130
        except (WamprobeError, MemoryError) as error:
            if os.environ.get("WAMPROBE_TRACEBACK"):
                raise
            _say("error", error if isinstance(error, WamprobeError) else f"out of memory: {error}")
            status = 1
        except Exception as error:
            # A usage error. Its class has moved between typer's releases, so it is known by its method.
            if not hasattr(error, "format_message"):
                raise
            _say("error", error.format_message())
            status = 2
    if status == 130:
        _say("error", "interrupted")
    return status if isinstance(status, int) else 0


def main() -> None:
    # A study makes few cycles, and looking for them among all that was imported takes a twentieth of its time.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks a character shouldn't end a finished run.
        sys.stdout.reconfigure(errors="replace")
    status = run(sys.argv[1:])
    gc.freeze()  # which spares the last search, on the way out
    sys.exit(status)

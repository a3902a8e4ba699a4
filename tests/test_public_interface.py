"""What was released keeps working. `.ci/frozen` checks that the files in `tests/releases` were never edited."""

import subprocess
import sys
from importlib import import_module

import pytest
import typer
from interface import MODULES, broken_promises, interface
from support import ROOT

from wamprobe_gym.cli import build_app

RELEASES = sorted((ROOT / "tests/releases").iterdir())


def test_the_interface_is_as_listed():
    """So that no name becomes public unseen. `make docs-assets` writes the list."""
    assert list(interface()) == (ROOT / "tests/public_interface.txt").read_text().splitlines()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_interface_contains_each_released_one(release):
    released = (release / "interface.txt").read_text().splitlines()
    # CHANGELOG.md has the upgrade step for the commands' seed.
    upgraded = [line if " demo " in line else line.replace("--seed=7", "--seed=0") for line in released]
    assert broken_promises(upgraded, interface()) == []


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_program_written_against_a_release_still_runs(release, tmp_path):
    subprocess.run([sys.executable, release / "program.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("today", "is_kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, c=2, *, d=3)", True),
        ("g(a, b=1, *, c=2)", False),
        ("f(a, b=1)", False),
        ("f(a, b=0, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, d=3, b=1, *, c=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f", False),
    ],
)
def test_only_a_change_that_breaks_a_call_counts(today, is_kept):
    assert (broken_promises(["f(a, b=1, *, c=2)"], [today]) == []) == is_kept


def test_every_public_name_and_command_is_in_the_manual():
    reference, commands = ((ROOT / f"docs/{page}.md").read_text() for page in ("api", "commands"))
    names = [f"### `{name}`" for module in MODULES for name in import_module(module).__all__]
    assert sorted(line for line in reference.splitlines() if line.startswith("### ")) == sorted(names)
    assert [name for name in typer.main.get_command(build_app()).commands if f"`{name}" not in commands] == []

import os
import shutil

# The suite runs on several workers, and small matrices gain nothing from threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

from functools import cache

import pytest

import wamprobe_gym as wp


def pytest_configure(config):
    from importlib.util import find_spec

    # The LIBERO environment runs its own folder of tests, without hypothesis.
    if find_spec("hypothesis"):
        from hypothesis import settings

        settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
        settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def own_cache_folder(tmp_path_factory):
    """Studies keep their work there."""
    os.environ["XDG_CACHE_HOME"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder


@pytest.fixture(autouse=True)
def no_earlier_work(own_cache_folder):
    shutil.rmtree(own_cache_folder / "wamprobe-gym", ignore_errors=True)


@pytest.fixture(scope="session")
def challenge():
    """`challenge("BlockPush")` is that task's challenge log, recorded once."""
    return cache(lambda name, contexts=120: wp.record(f"wamprobe/{name}-v0", "challenge", contexts, seed=7))


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder. Returns its status, stdout and stderr."""
    from wamprobe_gym.cli import run

    monkeypatch.chdir(tmp_path)

    def call(line, *more):
        status = run([*line.split(), *map(str, more)])
        return status, *capsys.readouterr()

    return call

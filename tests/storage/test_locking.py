"""A writer removes the empty folders that it made, at any moment of another writer's start."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

from wamprobe_gym.storage.atomic import write_file
from wamprobe_gym.storage.cache import Cache
from wamprobe_gym.storage.errors import StorageError
from wamprobe_gym.storage.locking import locked


def come_and_go(monkeypatch, top, moment):
    """Around the call of `mkdir` number `moment`, another writer makes the same folder and then removes `top`."""
    mkdir, calls, visits = os.mkdir, itertools.count(), []

    def interrupted(path, *args, **kwargs):
        if next(calls) != moment:
            return mkdir(path, *args, **kwargs)
        visits.append(path)
        os.makedirs(path, exist_ok=True)
        try:
            return mkdir(path, *args, **kwargs)
        finally:
            shutil.rmtree(top)

    monkeypatch.setattr(os, "mkdir", interrupted)
    return visits


# Three calls make the two folders, and the fourth is the lock library's own.
@pytest.mark.parametrize("moment", range(4))
def test_a_lock_is_taken_though_its_folders_vanish(moment, monkeypatch, tmp_path):
    visits = come_and_go(monkeypatch, tmp_path / "deep", moment)
    with locked(tmp_path / "deep/er/run"):
        assert (len(visits), os.listdir(tmp_path / "deep/er")) == (1, [".run.lock"])
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("moment", range(3))
def test_a_cache_entry_is_written_though_its_folders_vanish(moment, monkeypatch, tmp_path):
    visits, cache = come_and_go(monkeypatch, tmp_path / "new", moment), Cache(tmp_path / "new")
    cache.put("abcd", [1, 2])
    assert (len(visits), cache.get("abcd")) == (1, [1, 2])


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("file/x", "Not a directory"),
        ("file/in/x", "Not a directory"),
        ("loop/x", "symbolic links"),
        pytest.param("x" * 300, "too long", id="long"),
    ],
)
def test_what_stands_in_the_way_is_named(path, cause, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(StorageError, match=f"can't write .*{path}: .*{cause}"):
        write_file(tmp_path / path, b"")


@pytest.mark.parametrize("path", ["x", "in/x"])
def test_a_removed_working_folder_is_an_error(path, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(StorageError, match=f"can't write {path}: No such file"):
        write_file(path, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("path", ["/proc/x", "/proc/in/x"])
def test_a_folder_that_takes_no_files_is_not_tried_for_ever(path):
    with pytest.raises(StorageError, match=f"can't write {path}"), locked(Path(path)):
        pass

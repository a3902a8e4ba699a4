"""More cores change no byte."""

import os
import threading
from dataclasses import replace

import pytest
from support import BLOCKPUSH, POINTMASS, Model, folder_bytes, glide
from test_frame_cache import frozen

import wamprobe_gym as wp
from wamprobe_gym.core.cores import threaded, usable_cores
from wamprobe_gym.envs.planar.canvas import Canvas
from wamprobe_gym.profiling import ahead


@pytest.fixture
def cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3))
    return lambda count: monkeypatch.setenv("OMP_NUM_THREADS", str(count))


@pytest.mark.parametrize(("asked", "usable"), [(1, 1), (2, 2), (64, 3), ("", 3), ("4,2", 3), (0, 1)])
def test_the_cores_are_those_allowed_and_asked_for(cores, asked, usable):
    cores(asked)
    assert usable_cores() == usable


def test_threads_run_at_once_and_keep_the_order(cores):
    cores(2)
    both = threading.Barrier(2, timeout=30)
    assert list(threaded(lambda number: (both.wait(), number * number)[1], range(6), 8)) == [0, 1, 4, 9, 16, 25]


def test_the_demo_writes_the_same_bytes_on_threads(cores, command):
    for count in (1, 3):
        cores(count)
        assert command(f"demo --benchmark blockpush --contexts 2100 --output {count}")[0] == 0
    assert folder_bytes("1") == folder_bytes("3")


def test_a_users_model_stays_on_the_callers_thread(cores):
    cores(3)
    callers = set()
    model = Model(lambda c, a, s: callers.add(threading.current_thread()) or {"states": glide(c, a)})
    wp.evaluate(model, POINTMASS, contexts=1100, by_step=False)
    assert callers == {threading.current_thread()}


@pytest.mark.filterwarnings("ignore:.*declares no revision")
def test_helpers_draw_ahead_and_change_nothing(cores, monkeypatch, tmp_path):
    task = replace(wp.record(BLOCKPUSH, contexts=1).task, costly=True)
    log, paint, painted = wp.record(BLOCKPUSH, contexts=24, task=task), Canvas.paint, {1: 0, 2: 0}

    def counted(*arguments):
        painted[count] += 1
        paint(*arguments)

    monkeypatch.setattr(Canvas, "paint", counted)
    monkeypatch.setattr(ahead, "_START_SECONDS", 0)
    monkeypatch.setattr("wamprobe_gym.recording.sources.piece_size", lambda *_: 4)
    for count in painted:
        cores(count)
        wp.evaluate(frozen("model"), log, task=task).save(tmp_path / str(count))
    assert folder_bytes(tmp_path / "1") == folder_bytes(tmp_path / "2")
    assert 0 < painted[2] < painted[1] / 2

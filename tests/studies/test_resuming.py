"""The cache, interruptions and workers."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from support import POINTMASS, Model, folder_bytes, glide, gliding

import wamprobe_gym as wp

# A model that notes each context it is asked about, and sends itself a signal when told to.
MODEL_FILE = """
import os, pathlib, numpy as np, wamprobe_gym as wp
HERE = pathlib.Path(__file__).parent

class Model:
    capabilities = wp.ModelCapabilities("mine", batch_size=10, revision="1")

    def __init__(self):
        with open(HERE / "built", "a") as file:
            print(os.getpid(), file=file)

    def predict_future(self, context, actions, *, seeds):
        with open(HERE / "asked", "a") as file:
            file.write("".join(name + "\\n" for name in context.ids))
        if len((HERE / "asked").read_text().split()) >= 30:
            for order in HERE.glob("signal-*"):
                order.unlink(missing_ok=True)
                os.kill(os.getpid(), int(order.name[7:]))
        return wp.Prediction(states=context.state[:, None, None] + 0.1 * actions.cumsum(axis=2))
"""
EVALUATE = "evaluate --model mine.py:Model --env Pendulum-v1 --contexts 70 --horizon 2"


def in_a_process(line, prelude=""):
    # A background job starts with Ctrl-C ignored.
    program = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
{prelude}
from wamprobe_gym.cli import main
main()
"""
    return subprocess.run([sys.executable, "-c", program, *line.split()], capture_output=True, text=True, check=False)


@pytest.fixture
def unbroken(command):
    Path("mine.py").write_text(MODEL_FILE)
    assert command(f"{EVALUATE} --output unbroken")[0] == 0
    for name in ("asked", "built"):
        Path(name).unlink()
    return folder_bytes("unbroken")


def test_the_cache_is_per_context_and_keyed_by_what_changes_the_answer(tmp_path):
    asked = []

    def predict(context, actions, seeds):
        asked.extend(context.ids)
        return {"states": glide(context, actions, 0.2)}

    def predictions(contexts=101, model_seed=0, horizon=None, **declared):
        asked.clear()
        log = wp.record(POINTMASS, contexts=contexts, horizon=horizon)
        result = wp.evaluate(
            Model(predict, **{"revision": "1"} | declared),
            log,
            seed=model_seed,
            cache_dir=tmp_path,
            by_step=False,
        )
        return len(set(asked)), result

    assert predictions(100)[0] == 100
    count, cached = predictions(101, batch_size=7)
    # The new context, and about a fifth of the old ones to see that it is the same model.
    assert wp.record(POINTMASS, contexts=101).ids[-1] in asked
    assert 10 < count < 26
    pd.testing.assert_frame_equal(cached.intervals, wp.evaluate(Model(predict), POINTMASS, contexts=101).intervals)
    changes = [
        {"revision": "2"},
        {"model_seed": 1},
        {"horizon": 3},
        {"history": 2},
        {"settings": {"steps": 4}},
    ]
    for change in changes:
        predictions(30, **change)
        assert set(wp.record(POINTMASS, contexts=30, horizon=change.get("horizon")).ids) <= set(asked)
    # Lots are drawn on the ids, whose last bits follow the CPU. Among 30 contexts, a third can be drawn.
    first, second = (predictions(100, revision=None)[0] for _ in range(2))
    assert first == 100 > 3 * second
    for path in tmp_path.glob("*/*"):
        path.write_bytes(path.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="damaged"):
        assert predictions(100)[0] == 100
    assert predictions(100)[0] < 33


def test_a_cached_baseline_follows_a_change_to_the_users_env_or_score(tmp_path):
    class Slider(gym.Env):
        observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,), float), gym.spaces.Box(-1, 1, (1,))

        def __init__(self, gain):
            self.gain = gain

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = self.np_random.random(1)
            return self.x, {}

        def step(self, action):
            self.x = self.x + self.gain * action
            return self.x, 0.0, False, False, {}

    def table(gain, sign, **cache):
        task = wp.TaskSpec(["x"], score=lambda states, goal: sign * states[..., 0])
        # With one step to an episode, no warm-up shows the gain: the contexts and their ids stay the same.
        log = wp.record(gym.wrappers.TimeLimit(Slider(gain), 1), contexts=5, task=task)
        return wp.evaluate(wp.baselines(log), log, **cache).table

    for gain, sign in ((1, 1), (2, 1), (2, -1)):
        pd.testing.assert_frame_equal(table(gain, sign, cache_dir=tmp_path), table(gain, sign))


def test_two_runs_share_one_cache(tmp_path):
    log = wp.record(POINTMASS, contexts=60)
    with ThreadPoolExecutor(2) as pool:
        runs = list(
            pool.map(lambda _: wp.evaluate(gliding(0.2, revision="1"), log, cache_dir=tmp_path).table, range(2))
        )
    pd.testing.assert_frame_equal(*runs)
    pd.testing.assert_frame_equal(wp.evaluate(gliding(0.2, revision="1"), log, cache_dir=tmp_path).table, runs[0])


@pytest.mark.parametrize(
    ("number", "status", "flag"), [(signal.SIGKILL, -9, ""), (signal.SIGINT, 130, "--cache-dir c")]
)
def test_an_interrupted_evaluation_resumes_to_the_same_bytes(unbroken, command, number, status, flag):
    Path(f"signal-{int(number)}").touch()
    stopped = in_a_process(f"{EVALUATE} {flag} --output run")
    assert stopped.returncode == status
    assert "Traceback" not in stopped.stderr
    assert not Path("run").exists()
    assert command(f"{EVALUATE} {flag} --output run")[0] == 0
    assert folder_bytes("run") == unbroken
    # The batch in flight, in each of the two runs one context again, and five of the 20 finished ones as witnesses.
    assert len(Path("asked").read_text().split()) == 70 + 10 + 2 + 5


def killed_at_rename(count):
    """Every file takes its place by a rename, so these are the moments at which the folder changes."""
    return f"""
import itertools, os, pathlib
calls = itertools.count(1)
def fatal(move):
    return lambda *paths: os.kill(os.getpid(), 9) if next(calls) == {count} else move(*paths)
pathlib.Path.replace, pathlib.Path.rename = fatal(pathlib.Path.replace), fatal(pathlib.Path.rename)
"""


@pytest.mark.parametrize(("count", "finished"), [(2, 0), (5, 1), (10, 3), (12, 3)])
def test_a_killed_recording_keeps_its_finished_pieces(command, monkeypatch, count, finished):
    from wamprobe_gym.recording.plan import RecordingPlan

    line = "record --benchmark pointmass --suite reference --contexts 1100 --output"
    command(line, "whole/log")
    command(line.replace("1100", "5"), "broken/log")
    assert in_a_process(f"{line} broken/log", killed_at_rename(count)).returncode == -9
    simulate, simulated = RecordingPlan._simulate, []
    monkeypatch.setattr(
        RecordingPlan, "_simulate", lambda self, piece: simulated.append(piece) or simulate(self, piece)
    )
    assert command(line, "broken/log")[0] == 0
    assert folder_bytes("broken") == folder_bytes("whole")
    assert len(simulated) == 3 - finished


def test_a_run_killed_between_its_files_is_not_mistaken_for_whole(command):
    command("demo --seed 1 --output whole")
    command("demo --seed 2 --output run")
    assert in_a_process("demo --seed 1 --output run", killed_at_rename(2)).returncode == -9
    assert "checksum" in command("report run --output again")[2]
    command("demo --seed 1 --output run")
    assert folder_bytes("run") == folder_bytes("whole")


def test_two_workers_give_the_same_bytes_and_build_the_model_once_each(unbroken, command):
    assert command(f"{EVALUATE} --workers 2 --output run")[0] == 0
    assert folder_bytes("run") == unbroken
    builders = Path("built").read_text().split()
    assert len(builders) == len(set(builders)) <= 3
    assert set(builders) != {str(os.getpid())}
    Path("signal-9").touch()
    status, _, err = command(f"{EVALUATE} --workers 2 --output run")
    assert (status, "worker process died" in err) == (1, True)


def test_dask_gives_the_same_bytes_even_if_a_worker_is_killed(unbroken, command):
    Path("signal-9").touch()
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as cluster:
        assert command(f"{EVALUATE} --scheduler {cluster.scheduler_address} --output run")[0] == 0
    assert not Path("signal-9").exists()
    assert folder_bytes("run") == unbroken


def test_every_study_takes_any_executor(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        log = wp.record("CartPole-v1", contexts=40, executor=pool, output=tmp_path / "log")
        spread = wp.evaluate(wp.baselines(log), log[:], executor=pool, by_step=False)
        loop = wp.evaluate_closed_loop(gliding(), POINTMASS, episodes=3, steps=2, executor=pool)
    assert np.array_equal(log.states, wp.record("CartPole-v1", contexts=40).states)
    pd.testing.assert_frame_equal(spread.intervals, wp.evaluate(wp.baselines(log), log).intervals)
    pd.testing.assert_frame_equal(loop.table, wp.evaluate_closed_loop(gliding(), POINTMASS, episodes=3, steps=2).table)

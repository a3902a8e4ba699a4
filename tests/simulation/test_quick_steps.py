"""The quick ways to step an env give what the plain one does."""

import os
import signal
import sys
import time
import warnings
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wamprobe_gym as wp
from wamprobe_gym.core import copies
from wamprobe_gym.core.actions import random_actions
from wamprobe_gym.core.copies import Copier
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.planners import CEM
from wamprobe_gym.simulation.driver import Driver

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="processes are copied only on Linux")
HIDDEN = {"physics": {"action_delay": (0, 2), "action_noise": 0.2, "speed": (0.04, 0.08)}}


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    monkeypatch.setattr(copies, "_WORTH_A_COPY", 1e-6)


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [("CartPole-v1", {}), ("Pendulum-v1", {}), ("FrozenLake-v1", {}), ("wamprobe/BlockPush-v0", HIDDEN)],
)
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6))
def test_branches_are_what_a_fresh_env_does(env_id, kwargs, seed):
    with closing(EnvHandle.of(env_id, kwargs)) as handle:
        simulator = handle.simulator
        actions = random_actions(simulator.action_space, np.array([seed]), 3, 25)
        futures = simulator.rollout(simulator.reset(np.array([seed]), 1), actions, observe=True)
    for branch, own in enumerate(actions[0]):
        env, has_ended = gym.make(env_id, **kwargs), False
        env.reset(seed=seed)
        for step, action in enumerate(own if kwargs else own.astype(env.action_space.dtype)):
            if has_ended:
                reward = 0.0
            else:
                observation, reward, has_ended, _, _ = env.step(action)
            at = 0, branch, step
            assert np.array_equal(futures.observations[at], observation)
            assert (futures.rewards[at], futures.terminated[at]) == (reward, has_ended)


def test_a_planar_task_with_hidden_state_forks_with_no_single_steps(monkeypatch):
    monkeypatch.setattr(Driver, "bare_steps", None)
    monkeypatch.setattr(Driver, "step", None)
    simulator = EnvHandle.of("wamprobe/GripperCatch-v0", {"physics": {"action_delay": 1}}).simulator
    start = simulator.reset(np.arange(1), 1)
    states = simulator.rollout(start, np.ones((1, 4, 2, 3))).states
    assert (states[0, :, 0, 0] == start.state[0, 0]).all()
    assert (states[0, :, 1, 0] > start.state[0, 0]).all()


def closed_loop(env, **options):
    planner = CEM(samples=8, iterations=2, horizon=4)
    return wp.evaluate_closed_loop([], env, planner, 5, steps=12, keep_trajectories=True, **options)


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "FrozenLake-v1"])
def test_episodes_in_envs_of_their_own_are_those_of_one_env_that_is_restored(env_id):
    assert closed_loop(env_id).trajectories.equals(closed_loop(gym.make(env_id)).trajectories)


@on_linux
def test_two_cores_write_the_same_bytes_as_one(two_cores, tmp_path, monkeypatch):
    forks, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())
    model = wp.from_step(lambda states, actions: (states, -actions[:, 0]), outputs=("states", "rewards"))
    for cores in (1, 2):
        sizes = {"episodes": 4, "steps": 8, "contexts": 12, "cache_dir": tmp_path / f"cache-{cores}"}
        wp.diagnose(model, "Pendulum-v1", cores=cores, **sizes).save(tmp_path / str(cores))
        assert (len(forks) > 3) == (cores == 2)
    for name in ("summary.json", "results.jsonl", "profile.jsonl", "report.md"):
        ours, theirs = ((tmp_path / cores / name).read_text().partition("Latency")[0] for cores in "12")
        assert ours == theirs


@on_linux
def test_copies_share_the_work_and_pass_on_their_warnings(two_cores):
    def work(number):
        time.sleep(0.02)
        warnings.warn(f"at {number}", stacklevel=1)
        return number**2, os.getpid()

    with pytest.warns(UserWarning, match="at") as said:
        squares, workers = zip(*Copier(is_safe=True).spread(work, range(12)), strict=True)
    assert squares == tuple(number**2 for number in range(12))
    assert len(set(workers)) == 2
    assert len(said) == 12


@on_linux
@pytest.mark.parametrize(
    "trouble", [lambda: 1 / 0, lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: time.sleep(60)]
)
def test_what_a_copy_fails_at_is_done_here(two_cores, monkeypatch, trouble):
    monkeypatch.setattr(copies, "_HUNG_SECONDS", 0.2)
    here, copier = os.getpid(), Copier(is_safe=True)

    def work(number):
        time.sleep(0.02) if os.getpid() == here else trouble()
        return -number

    assert list(copier.spread(work, range(6))) == [0, -1, -2, -3, -4, -5]
    assert not copier.works


@on_linux
def test_a_copy_cant_touch_this_process_files(tmp_path):
    with open(tmp_path / "log", "wb", buffering=0) as log:
        assert Copier(is_safe=True).apart(lambda: log.write(b"from a copy")) == []
    assert (tmp_path / "log").read_bytes() == b""

"""A cached number belongs to the model that would give it now."""

import os
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import POINTMASS, Policy, folder_bytes

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, PolicyProposals

QUICK = CEM(samples=32, iterations=2)


def in_an_array():
    weights = np.zeros(1)
    return lambda: weights[0], weights.fill


def in_an_attribute():
    holder = SimpleNamespace()
    return lambda: holder.gain, lambda gain: setattr(holder, "gain", gain)


def out_of_sight():
    """As in a server, or in compiled code."""
    store = sqlite3.connect(":memory:")
    store.execute("create table weights as select 0.0 as gain")
    return (
        lambda: store.execute("select gain from weights").fetchone()[0],
        lambda gain: store.execute("update weights set gain = ?", [gain]),
    )


@pytest.mark.parametrize("revision", ["1", None])
@pytest.mark.parametrize("kept", [in_an_array, in_an_attribute, out_of_sight])
def test_a_model_that_was_trained_gets_its_new_results(kept, revision, tmp_path):
    read, write = kept()
    model = wp.from_step(lambda states, actions: states + read() * actions, revision=revision)
    for gain, episodes, effect, success in ((-0.25, 4, -1, 0), (0.25, 8, 1, 1), (-0.25, 8, -1, 0)):
        write(gain)
        profile = wp.evaluate(model, POINTMASS, contexts=10, cache_dir=tmp_path, by_step=False)
        assert profile.table.effect_gain["model"] == pytest.approx(effect, abs=0.1)
        loop = wp.evaluate_closed_loop(model, POINTMASS, episodes=episodes, controls=[], cache_dir=tmp_path)
        assert loop.table.closed_loop_success["model"] == success


def test_hidden_training_of_a_beliefs_update_shows(tmp_path):
    read, write = out_of_sight()
    model = wp.from_recurrent(
        lambda seen: seen[:, :2],
        lambda belief, actions, seen: belief + read() * (seen[:, :2] - belief),
        lambda belief, actions: belief + 0.25 * actions,
        lambda belief: belief,
    )
    for gain in (1, 0):
        write(gain)
        loop = wp.evaluate_closed_loop(model, POINTMASS, episodes=10, controls=[], cache_dir=tmp_path)
        assert loop.table.closed_loop_success["model"] == gain


def test_predictions_that_were_written_again_get_their_new_results(tmp_path):
    log = wp.record(POINTMASS, contexts=10)
    for shift in (0, 3):
        np.savez(tmp_path / "ours.npz", ids=np.array(log.ids), states=log.states + np.array([shift, 0]))
        model = wp.models.from_predictions(tmp_path / "ours.npz", log)
        assert wp.evaluate(model, log, cache_dir=tmp_path / "cache").table.state_fde.item() == pytest.approx(shift)


def test_hidden_training_shows_even_if_it_changed_only_one_region(tmp_path):
    read, write = out_of_sight()
    model = wp.from_step(lambda states, actions: states + np.where(states[:, :1] > 0.5, read(), 0.25) * actions)
    log = wp.record(POINTMASS, contexts=100)
    before = wp.evaluate(model, log, cache_dir=tmp_path, by_step=False).table
    write(0.25)
    after = wp.evaluate(model, log, cache_dir=tmp_path, by_step=False).table
    pd.testing.assert_frame_equal(after, wp.evaluate(model, log, by_step=False).table)
    assert after.state_fde["model"] < before.state_fde["model"]


@pytest.mark.parametrize("proposes", [False, True])
def test_a_policy_that_was_trained_gets_its_new_results(proposes, tmp_path):
    read, write = out_of_sight()

    def act(context, seeds):
        return np.clip(read() * (context.goal - context.state), -1, 1)[:, None].repeat(4, axis=1)

    model, planner = Policy(act), None
    if proposes:
        model, planner = (
            wp.from_step(lambda states, actions: states + 0.25 * actions),
            PolicyProposals(model, samples=2),
        )
    for gain, success in ((-4, 0), (4, 1)):
        write(gain)
        loop = wp.evaluate_closed_loop(model, POINTMASS, planner, episodes=4, controls=[], cache_dir=tmp_path)
        assert loop.table.closed_loop_success.iloc[0] == success


def test_a_model_that_is_the_same_is_spared_most_of_its_episodes(tmp_path):
    calls = 0

    def step(states, actions):
        nonlocal calls
        calls += len(states)
        return states + 0.2 * actions

    def played():
        before = calls
        loop = wp.evaluate_closed_loop(wp.from_step(step), POINTMASS, QUICK, episodes=20, cache_dir=tmp_path)
        return calls - before, loop.table

    (first, table), (second, cached) = played(), played()
    assert 0 < second < first / 5
    pd.testing.assert_frame_equal(table, cached)


MINE = """
import dataclasses
import pathlib, gymnasium as gym, numpy as np, wamprobe_gym as wp

class Slider(gym.Env):
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,), float), gym.spaces.Box(-1, 1, (2,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=2)
        return self.x, {}

    def step(self, action):
        self.x = self.x + 0.25 * action
        return self.x, -float(self.x @ self.x), False, False, {}

if "Slider-v0" not in gym.registry:
    gym.register("Slider-v0", Slider, max_episode_steps=3)

def moved(states, actions, gain):
    ends = states + gain * actions
    return ends, -(ends**2).sum(axis=1)

def counted(states, actions):
    with open("calls", "a") as file:
        print(len(states), file=file)
    return moved(states, actions, float(pathlib.Path("gain").read_text()))

task = dataclasses.replace(gym.make("wamprobe/PointMass-v0").unwrapped.task_spec, horizon=3)


def stopping(states, actions):
    if pathlib.Path("stop").exists() and asked() >= int(pathlib.Path("stop").read_text()):
        raise KeyboardInterrupt
    return moved(states, actions, 0.25)

def asked():
    return sum(map(int, pathlib.Path("calls").read_text().split()))

first, second = (wp.from_step(each, each.__name__, outputs=("states", "rewards")) for each in (counted, stopping))
"""
MODELS = "--model mine.py:first --model mine.py:second"


def asked():
    count = sum(map(int, Path("calls").read_text().split()))
    Path("calls").write_text("")
    return count


@pytest.fixture
def interrupted(command):
    """Runs a command whole, and again until the first model has done most of its work. Returns that work."""

    def run(line):
        for name, text in (("mine.py", MINE), ("gain", "0.2"), ("calls", "")):
            Path(name).write_text(text)
        assert command(f"{line} {MODELS} --output whole")[0] == 0
        Path("stop").write_text(str(int(0.8 * (whole := asked()))))
        assert command(f"{line} {MODELS} --output run")[0] == 130
        Path("stop").unlink()
        asked()
        return whole

    return run


@pytest.mark.parametrize(
    "line",
    [
        f"diagnose --env {POINTMASS} --episodes 10 --contexts 10",
        f"rank-models --env {POINTMASS} --budget 20",
        "diagnose --env Slider-v0 --episodes 10 --contexts 10",
        f"rank-models --env {POINTMASS} --budget 20 --task-spec mine.py:task",
    ],
)
def test_an_interrupted_command_resumes_unasked(interrupted, command, line):
    whole = interrupted(line)
    assert command(f"{line} {MODELS} --output run")[0] == 0
    assert asked() < whole / 2
    assert Path("run/report.html").read_text() == Path("whole/report.html").read_text()
    pd.testing.assert_frame_equal(wp.Result.load("run").per_context, wp.Result.load("whole").per_context)


def test_a_command_does_not_resume_with_another_model_and_leaves_nothing_behind(
    interrupted, command, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", os.fspath(tmp_path / "cache"))
    interrupted(line := f"diagnose --env {POINTMASS} --episodes 10 --contexts 10")
    assert folder_bytes("cache")
    Path("gain").write_text("-0.2")
    assert command(f"{line} {MODELS} --output run")[0] == 0
    assert wp.Result.load("run").table.closed_loop_success[["counted", "stopping"]].tolist() == [0, 1]
    assert not folder_bytes("cache")

"""A diagnosis does no work twice, says how long it has left, and has an answer whenever it is stopped."""

import os
import re
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from agents import LINE, Line, agent, step
from gymnasium.envs.classic_control import pendulum

import wamprobe_gym as wp
from wamprobe_gym.control import resuming
from wamprobe_gym.planners import CEM, MCTS, FixedCandidates
from wamprobe_gym.simulation.branches import Brancher
from wamprobe_gym.storage.cache import cache_key
from wamprobe_gym.storage.user_cache import BoundedCache

SMALL = {"planner": CEM(samples=8, iterations=2, horizon=4), "episodes": 16, "steps": 8, "contexts": 12}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "wamprobe-gym"


@pytest.fixture
def simulated(monkeypatch):
    """The steps of every fork."""
    steps, rollout = [], Brancher.rollout

    def counting(self, starts, actions, *others, **named):
        steps.append(np.prod(actions.shape[:3]))
        return rollout(self, starts, actions, *others, **named)

    monkeypatch.setattr(Brancher, "rollout", counting)
    return steps


def swinging(model_id="model", gain=3.0):
    def predict(states, actions):
        angle, speed = np.arctan2(states[:, 1], states[:, 0]), states[:, 2]
        rewards = -(angle**2 + 0.1 * speed**2 + 0.001 * actions[:, 0] ** 2)
        speed = (speed + 0.05 * (15 * states[:, 1] + gain * actions[:, 0])).clip(-8, 8)
        return np.c_[np.cos(angle + 0.05 * speed), np.sin(angle + 0.05 * speed), speed], rewards

    return wp.from_step(predict, model_id, outputs=("states", "rewards"))


def test_a_second_model_gets_the_contexts_and_controls_of_the_first(simulated, cache, monkeypatch):
    wp.diagnose(swinging("first", 2.9), "Pendulum-v1", **SMALL)
    cold, simulated[:] = sum(simulated), []
    warm = wp.diagnose(swinging(), "Pendulum-v1", **SMALL)
    assert sum(simulated) < cold / 5
    assert not any((cache / "unfinished").iterdir())
    monkeypatch.setenv("WAMPROBE_CACHE_MB", "0")
    assert warm.table.equals(wp.diagnose(swinging(), "Pendulum-v1", **SMALL).table)


@pytest.mark.parametrize(
    "patch",
    [
        (pendulum, "angle_normalize", lambda angle: 2 * (((angle + np.pi) % (2 * np.pi)) - np.pi)),
        (pendulum, "DEFAULT_Y", 4.0),
    ],
)
def test_an_env_whose_code_has_changed_gets_nothing_stale(monkeypatch, patch):
    before = wp.diagnose(swinging(), "Pendulum-v1", **SMALL).table.closed_loop_return
    monkeypatch.setattr(*patch)
    assert (wp.diagnose(swinging(), "Pendulum-v1", **SMALL).table.closed_loop_return != before).all()


@pytest.mark.parametrize("env", [LINE, gym.make("Pendulum-v1")])
def test_nothing_is_kept_of_an_env_that_we_cant_vouch_for(env, cache):
    wp.diagnose(agent() if env is LINE else swinging(), env, **SMALL | {"episodes": 3})
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_the_cache_drops_what_has_gone_unused_for_longest(tmp_path):
    cache, keys = BoundedCache(tmp_path, most_bytes=50_000), list(map(cache_key, range(30)))
    for place, key in enumerate(keys):
        cache.put(key, np.random.default_rng(place).random(500))
        os.utime(cache._path(key), (place, place))
        cache.get(keys[0])
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 50_000
    assert [cache.has(key) for key in (keys[0], keys[1], keys[-1])] == [True, False, True]


def test_the_oracle_stops_once_a_verdict_is_decided():
    env = gym.wrappers.TimeLimit(Line(), 24)
    backward = wp.from_step(lambda states, actions: step(states, 2 - actions), outputs=("states", "rewards"))
    result = wp.diagnose(backward, env, FixedCandidates(), 24, contexts=12, horizon=12)
    assert result.verdicts.useful["model"] == "fails"
    played = result.per_context.groupby("model_id").closed_loop_return.count()
    assert played["oracle-simulator"] < played["model"] == 24
    assert f"The oracle played only the first {played['oracle-simulator']} of the 24" in " ".join(repr(result).split())


class Slow:
    """An agent's step, which takes a while, or is interrupted."""

    def __init__(self, seconds=0.0, interrupted_at=None):
        self.calls, self._seconds, self._interrupted_at = 0, int(seconds * 1000), interrupted_at

    def __call__(self, latents, actions):
        self.calls += 1
        time.sleep(self._seconds / 1000 * (self.calls < 100))
        if self.calls == self._interrupted_at:
            raise KeyboardInterrupt
        return step(latents, actions)[0], 50.0 * (actions == 1)


def of_an_agent(slow, **options):
    mild = agent(step=slow, policy=None)
    return wp.diagnose(mild, LINE, MCTS(simulations=6), 4, contexts=12, **options)


def test_it_says_how_long_it_will_take_and_gives_the_verdict_before_the_cause(capsys):
    of_an_agent(Slow(0.004))
    assert re.search(
        r"(?s)^wamprobe-gym: This will take about \d+ s\..*Does agent control\? No\.", capsys.readouterr().err
    )
    of_an_agent(Slow(), progress=False, steps=2)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("share", [0.02, 0.3, 0.95])
def test_ctrl_c_gives_what_is_known_and_the_same_call_goes_on(share, cache, capsys, monkeypatch):
    monkeypatch.setattr(resuming, "_NOTE_EVERY_SECONDS", 0.0)
    whole = of_an_agent(counted := Slow())
    stopped = of_an_agent(Slow(interrupted_at=int(share * counted.calls)))
    assert not stopped.is_complete
    assert "It was interrupted" in repr(stopped)
    saved = wp.Result.load(Path(re.search(r"saved in (\S+),", capsys.readouterr().err)[1]))
    assert saved.table.equals(stopped.table)
    assert ("agent" in stopped.verdicts.query("useful == 'fails'").index) == (share > 0.1)
    resumed = of_an_agent(again := Slow())
    assert resumed.is_complete
    assert resumed.table.equals(whole.table)
    assert resumed.causes.equals(whole.causes)
    assert again.calls < (1.15 - share) * counted.calls


def test_minutes_end_it_as_ctrl_c_does_but_a_command_then_ends_well(command, tmp_path):
    (tmp_path / "mine.py").write_text("from agents import agent\nmodel = agent()\n")
    status, out, _ = command(f"diagnose --model mine.py:model --env {LINE} --minutes 0.0001 --output run")
    assert (status, "The time was up" in out) == (0, True)
    assert not wp.Result.load("run").is_complete


@pytest.mark.parametrize("minutes", [0, -1, float("nan"), "5", True])
def test_minutes_must_be_a_positive_number(minutes):
    with pytest.raises(wp.WamprobeError, match="minutes must be a positive number"):
        of_an_agent(Slow(), minutes=minutes)

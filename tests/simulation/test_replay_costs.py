"""What an env that is restored by replay costs, and what the user is told of it."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from support import Model, Policy, Walk, reasons

import wamprobe_gym as wp
from wamprobe_gym.harness import workers
from wamprobe_gym.planners import RandomShooting


class Opaque(Walk):
    steps_taken = 0

    def __init__(self):
        super().__init__()
        self.engine = object()

    def step(self, action):
        Opaque.steps_taken += 1
        return super().step(action)


def walker(context, actions, seeds):
    return {"rewards": context.state[:, None] + 0.1 * actions[..., 0].cumsum(-1)}


def test_without_the_oracle_nothing_is_replayed_and_the_episodes_are_the_same():
    model, planner, Opaque.steps_taken = Model(walker, outputs="rewards"), RandomShooting(samples=4, horizon=2), 0
    live = wp.evaluate_closed_loop(model, Opaque(), planner, 3, steps=20, controls=[])
    assert Opaque.steps_taken == 60 + 2  # two try whether zero holds still
    assert "never forked" in reasons(live, "model")["optimism"]
    assert live.table.optimism.isna().all()
    forked = wp.evaluate_closed_loop(model, Opaque(), planner, 3, steps=20, controls=["oracle"])
    assert forked.table.closed_loop_return["model"] == live.table.closed_loop_return["model"]
    assert forked.table.optimism["model"] == pytest.approx(0)


def test_a_model_that_steps_the_env_itself_does_not_move_the_episode():
    env = gym.wrappers.TimeLimit(Opaque(), 50)

    def meddling(context, seeds):
        env.step(np.ones(1))
        return np.zeros((len(context), 1, 1))

    result = wp.evaluate_closed_loop(Policy(meddling), env, episodes=2, steps=3, controls=["no-op"])
    assert result.table.closed_loop_return.nunique() == 1


def test_a_slow_recording_warns_before_it_starts(monkeypatch):
    monkeypatch.setattr("wamprobe_gym.recording.plan.fork_draws", None)
    # 1,000 contexts of 16 branches, each 15 steps into its episode on average.
    with pytest.warns(UserWarning, match="about 240,000 steps beside the 80,000"), pytest.raises(TypeError):
        wp.record(Opaque(), contexts=1000)


def test_long_work_shows_progress_and_short_work_none(monkeypatch, capsys):
    wp.record(Walk(), contexts=70, horizon=1)
    assert capsys.readouterr().err == ""
    clock = itertools.count(step=20)
    monkeypatch.setattr(workers, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    wp.record(Walk(), contexts=70, horizon=1)
    assert capsys.readouterr().err.splitlines()[0] == "wamprobe-gym: 1 of 3 pieces done, about 0:00:40 left"


def test_starts_that_one_seed_does_not_repeat_are_refused():
    class Careless(Walk):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.x = np.random.default_rng().normal()
            return np.array([self.x]), {}

    with pytest.raises(wp.SnapshotError, match="two different starts, since Careless's attribute 'x'"):
        wp.evaluate_closed_loop([], Careless(), episodes=2, steps=2, controls=["random"])

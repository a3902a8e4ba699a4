"""The wrapper and the study play through one loop, from any suite's starts."""

import gymnasium as gym
import numpy as np
import pytest
from support import BLOCKPUSH, POINTMASS, gliding

import wamprobe_gym as wp
from wamprobe_gym.control.episodes import episode_seeds
from wamprobe_gym.planners import CEM
from wamprobe_gym.wrappers import ClosedLoopWrapper


@pytest.mark.parametrize("prefix", [1, 4])
def test_the_wrapper_and_the_study_agree(prefix):
    model, planner = gliding(speed=2.0), CEM(samples=16, horizon=6)
    study = wp.evaluate_closed_loop(model, POINTMASS, planner, 3, 5, execute_prefix=prefix, controls=[])
    env, returns = ClosedLoopWrapper(gym.make(POINTMASS), model, planner, prefix), []
    for seed in episode_seeds(np.arange(3), 5).tolist():
        env.reset(seed=seed)
        while not any(env.cycle()[2:4]):
            pass
        returns.append(-np.linalg.norm(env.unwrapped.state - env.unwrapped.goal))
    assert len(set(returns)) == 3
    assert study.per_context.closed_loop_return.tolist() == pytest.approx(returns, abs=1e-11)


@pytest.mark.parametrize("suite", ["challenge", "random", "reference"])
def test_closed_loop_starts_from_any_suite(suite):
    log = wp.record(BLOCKPUSH, suite, 6, seed=2)
    idle = wp.evaluate_closed_loop([], BLOCKPUSH, episodes=6, seed=2, suite=suite, controls=["no-op"])
    distances = np.linalg.norm(log.context.state[:, 2:4] - log.context.goal, axis=1)
    assert idle.per_context.closed_loop_return.tolist() == pytest.approx(-distances)

"""Episodes run to the env's own end, and identical ones count once."""

import gymnasium as gym
import numpy as np
import pytest
from support import Policy

import wamprobe_gym as wp
from wamprobe_gym.planners import RandomShooting


class Road(gym.Env):
    """The car moves on by itself, and is paid for being in the open lane."""

    observation_space, action_space = gym.spaces.Box(0, 1000, (1,), np.float64), gym.spaces.Discrete(2)

    def __init__(self, starts=5, luck=0.0):
        self.starts, self.luck = starts, luck

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = float(self.np_random.integers(self.starts))
        return np.array([self.x]), {}

    def step(self, action):
        is_open = bool(action == self.x // 7 % 2) and not (self.luck and self.np_random.random() < self.luck)
        self.x += 1
        return np.array([self.x]), float(is_open), False, False, {"is_success": is_open}


def driver(context, seeds):
    return (context.state // 7 % 2).astype(int)


def test_a_model_that_fails_late_does_not_pass():
    def step(states, actions):
        return states + 1, ((actions == states[:, 0] // 7 % 2) == (states[:, 0] < 205)).astype(float)

    model, planner = wp.from_step(step, outputs=("states", "rewards")), RandomShooting(samples=10, horizon=1)
    result = wp.diagnose(model, gym.wrappers.TimeLimit(Road(), 300), planner, episodes=9, contexts=4)
    assert result.verdicts.useful["model"] != "no fault found"
    assert result.table.closed_loop_return["model"] == pytest.approx(203, abs=3)
    assert result.table.closed_loop_return.max() == pytest.approx(300, abs=3)


def test_a_one_step_policy_is_diagnosed_over_all_of_cart_pole():
    agent = Policy(lambda context, seeds: (context.observation @ [0.1, 0.5, 3.0, 1.0] > 0).astype(int)[:, None])
    result = wp.diagnose(agent, "CartPole-v1", RandomShooting(samples=3, horizon=1), episodes=1, contexts=2)
    assert result.table.closed_loop_return["policy"] == 500


def test_an_env_with_no_end_says_where_it_was_cut():
    result = wp.diagnose(Policy(driver), Road(), RandomShooting(samples=3, horizon=1), episodes=2, contexts=2)
    assert result.table.closed_loop_return["policy"] == 200
    assert "stopped after 200 steps" in " ".join(str(result).split())


def success(env, act=driver):
    result = wp.evaluate_closed_loop(Policy(act), gym.wrappers.TimeLimit(env, 3), episodes=20, controls=[])
    return result, result.intervals.set_index("metric").loc["closed_loop_success"]


@pytest.mark.parametrize(("starts", "lowest"), [(1, 0.2065), (2, 0.3424), (900, 0.8389)])
def test_the_interval_is_wilsons_for_the_number_of_different_starts(starts, lowest, tmp_path):
    result, row = success(Road(starts))
    assert (row.lower, row.upper) == pytest.approx((lowest, 1), abs=1e-3)
    result.save(tmp_path)
    assert wp.Result.load(tmp_path).intervals.equals(result.intervals)
    assert ("count once" in (tmp_path / "report.md").read_text()) == (starts < 20)


def test_episodes_from_one_start_all_count_if_the_env_or_the_policy_is_random():
    def erratic(context, seeds):
        return np.array([np.random.default_rng(seed).integers(2, size=1) for seed in seeds])

    for _, row in (success(Road(1, luck=0.5)), success(Road(1), erratic)):
        assert 0.3 < row.upper - row.lower < 0.45

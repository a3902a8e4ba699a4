"""Stopping at success, discounted and terminal values, and kept trajectories."""

import gymnasium as gym
import numpy as np
import pytest
from support import POINTMASS, Model, Policy, Walk, glide, gliding

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, UNUSABLE, FixedCandidates, Plan
from wamprobe_gym.wrappers import ClosedLoopWrapper

QUICK = CEM(samples=16, horizon=4, iterations=2)


def overshooting(context, seeds):
    """Goes straight to the goal, and leaves it at step 20."""
    toward = np.clip(4 * (context.goal - context.state), -1, 1)
    return np.where(context.elapsed[:, None] < 20, toward, -np.sign(context.goal))[:, None]


def test_stopping_at_the_first_success():
    arguments = {"episodes": 6, "controls": (), "keep_trajectories": True}
    to_the_end = wp.evaluate_closed_loop(Policy(overshooting), POINTMASS, **arguments)
    stopped = wp.evaluate_closed_loop(Policy(overshooting), POINTMASS, stop_at_success=True, **arguments)
    assert [each.table.closed_loop_success.item() for each in (to_the_end, stopped)] == [0, 1]
    lengths = stopped.trajectories.groupby("context_id", sort=False).step.max()
    assert lengths.tolist() == to_the_end.per_context.steps_to_success.tolist()
    assert "stopped at their first success" in repr(stopped)
    with pytest.raises(wp.WamprobeError, match="success judged 'when first reached' against 'at the end'"):
        stopped.compare("policy", "policy", "closed_loop_success", other=to_the_end)


def test_episodes_under_another_protocol_are_not_taken_from_the_cache(tmp_path):
    policy, arguments = Policy(overshooting, revision="1"), {"episodes": 2, "controls": (), "cache_dir": tmp_path}
    results = [wp.evaluate_closed_loop(policy, POINTMASS, stop_at_success=stop, **arguments) for stop in (False, True)]
    assert [each.table.closed_loop_success.item() for each in results] == [0, 1]


def earning(ends=False):
    """Predicts each action as its reward. From 0, the candidates earn 1, 0, 0 and 0, 0, 0.9 + 0.6."""

    def predict(context, actions, seeds):
        rewards = actions[..., 0] + 0.6 * (actions[..., 0] == 0.9)
        return {"states": 0.1 * actions.cumsum(axis=2), "rewards": rewards, "terminated": np.full(rewards.shape, ends)}

    return Model(predict, outputs=("states", "rewards", "terminated"))


SOON_OR_LATE = FixedCandidates(np.array([[1.0, 0, 0], [0, 0, 0.9]])[..., None])


def times_ten(states, goal):
    return 10 * states[..., 0]


@pytest.mark.parametrize(
    ("options", "ends", "values"),
    [
        ({}, False, [1, 1.5]),
        ({"discount": 0.5}, False, [1, 1.5 / 4]),
        ({"terminal_value": times_ten}, False, [1 + 1, 1.5 + 0.9]),
        ({"discount": 0.5, "terminal_value": times_ten}, False, [1 + 1 / 8, 1.5 / 4 + 0.9 / 8]),
        ({"discount": 0.5, "terminal_value": times_ten}, True, [1, 0]),
    ],
)
def test_values_by_hand(options, ends, values):
    env = ClosedLoopWrapper(Walk(), earning(ends), SOON_OR_LATE, **options)
    env.reset(seed=0)
    assert env.plan().scores == pytest.approx(values)


def test_the_oracle_and_optimism_use_the_same_values():
    def exact(context, actions, seeds):
        states = glide(context, actions, 0.1)
        return {"states": states, "rewards": states[..., 0]}

    options = {"discount": 0.8, "terminal_value": lambda states, goal: -50 * states[..., 0], "steps": 5}
    table = wp.evaluate_closed_loop(Model(exact, outputs=("states", "rewards")), Walk(), QUICK, 3, **options).table
    assert table.loc["model", ["optimism", "planning_gap"]].tolist() == pytest.approx([0, 0], abs=1e-9)
    assert table.closed_loop_return["model"] < table.closed_loop_return["no-op"]


@pytest.mark.parametrize(
    ("model", "env", "options", "message"),
    [
        (earning(), Walk(), {"discount": 0}, "above 0 and at most 1"),
        (earning(), Walk(), {"discount": "0.9"}, "above 0 and at most 1"),
        (earning(), Walk(), {"terminal_value": 3}, "must be a function"),
        (gliding(), POINTMASS, {"stop_at_success": "no"}, "True or False"),
        (gliding(), POINTMASS, {"discount": 0.9}, "none here is"),
        (Model(None, outputs="rewards"), Walk(), {"terminal_value": times_ten}, "needs predicted states"),
        (gliding(), POINTMASS, {"keep_trajectories": True, "episodes": 100_000, "steps": 1000}, "the limit is"),
    ],
)
def test_options_that_cannot_work_are_refused(model, env, options, message):
    with pytest.raises(wp.WamprobeError, match=message):
        wp.evaluate_closed_loop(model, env, **{"steps": 3} | options)


@pytest.fixture(scope="module")
def kept():
    return wp.evaluate_closed_loop(gliding(-0.25), POINTMASS, QUICK, 3, steps=6, keep_trajectories=True)


def test_a_kept_episode_is_what_the_env_does(kept, tmp_path):
    kept.save(tmp_path)
    loaded, env = wp.Result.load(tmp_path), gym.make(POINTMASS, render_mode="rgb_array")
    assert loaded.trajectories.equals(kept.trajectories)
    worst = loaded.per_context.query("model_id == 'glide'").sort_values("closed_loop_return").iloc[0]
    steps = loaded.trajectories.query("model_id == 'glide' and context_id == @worst.context_id")
    env.reset(seed=int(steps.seed.iloc[0]))
    for row in steps[1:].itertuples():
        observation, reward, *_ = env.step(np.array([row.action_0, row.action_1]))
        assert [*observation[:2], reward] == [row.x, row.y, row.reward]
    assert -np.linalg.norm(observation[:2] - observation[2:]) == pytest.approx(worst.closed_loop_return)
    last = env.render()
    frames = loaded.replay("glide", worst.context_id, env)
    assert len(frames) == 7
    assert np.array_equal(frames[-1], last)


def test_discrete_episodes_of_unequal_length_replay():
    result = wp.evaluate_closed_loop(
        [], "CartPole-v1", episodes=3, steps=60, controls=["random"], keep_trajectories=True
    )
    assert (
        result.trajectories.groupby("context_id", sort=False).reward.sum().tolist()
        == result.per_context.closed_loop_return.tolist()
    )
    assert result.replay("random", result.per_context.context_id[1], gym.make("CartPole-v1")) == []


def test_a_replay_that_would_go_elsewhere_is_refused(kept):
    episode = kept.per_context.context_id[0]
    with pytest.raises(wp.WamprobeError, match="at step 1 this env is not in the kept state"):
        kept.replay("glide", episode, gym.wrappers.TransformAction(gym.make(POINTMASS), lambda action: -action, None))
    with pytest.raises(wp.WamprobeError, match="a single Gymnasium env"):
        kept.replay("glide", episode, POINTMASS)
    with pytest.raises(wp.WamprobeError, match="keep_trajectories=True"):
        _ = wp.evaluate_closed_loop(gliding(), POINTMASS, QUICK, 1, steps=1, controls=()).trajectories


def test_altered_trajectories_are_refused_and_outdated_ones_removed(kept, tmp_path):
    kept.save(tmp_path)
    (tmp_path / "trajectories.npz").write_bytes((tmp_path / "trajectories.npz").read_bytes()[:-9])
    with pytest.raises(wp.WamprobeError, match="doesn't match the checksum"):
        wp.Result.load(tmp_path)
    wp.evaluate_closed_loop(gliding(), POINTMASS, QUICK, 1, steps=1, controls=()).save(tmp_path)
    assert not (tmp_path / "trajectories.npz").exists()


def test_a_planner_can_tell_which_rollouts_blew_up():
    def predict(context, actions, seeds):
        return {"states": np.where(actions[:, :, :1, :1] > 0, np.nan, glide(context, actions))}

    class Asking:
        horizon, scores = 2, None

        def plan(self, problem):
            candidates = np.broadcast_to(np.array([-1.0, 1.0])[:, None, None], (1, 2, problem.horizon, 2))
            Asking.scores = problem.score(candidates)
            return Plan(candidates)

    wp.evaluate_closed_loop(Model(predict), POINTMASS, Asking(), 1, steps=2, non_finite="diverge", controls=())
    assert (Asking.scores == UNUSABLE).tolist() == [[False, True]]

"""One contract for every registered env. LIBERO's needs its own install, and is held to it in tests/envs/libero."""

import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import sampled, trace

import wamprobe_gym as wp

IDS = [name for name, spec in gym.registry.items() if name.startswith("wamprobe/") and spec.vector_entry_point]
pytestmark = pytest.mark.parametrize("env_id", IDS)


@pytest.mark.parametrize("obs_type", ["state", "pixels", "pixels_state"])
def test_passes_gymnasiums_checker_without_warnings_and_ours(env_id, obs_type):
    env = gym.make(env_id, obs_type=obs_type)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped, skip_render_check=obs_type != "state")
        wp.check_snapshot(env)
    assert env.reset(seed=0)[0] in env.observation_space


def test_continues_bit_for_bit_in_another_process(env_id, tmp_path):
    env = gym.make(env_id)
    env.reset(seed=3)
    trace(env, sampled(env, 5))
    wp.snapshot(env).save(tmp_path / "saved.json")
    (tmp_path / "pickled").write_bytes(pickle.dumps(wp.snapshot(env)))
    program = f"""
import pickle, gymnasium as gym, wamprobe_gym as wp
for saved in wp.Snapshot.load("saved.json"), pickle.load(open("pickled", "rb")):
    env = gym.make({env_id!r})
    wp.restore(env, saved)
    env.action_space.seed(1)
    print([env.step(env.action_space.sample())[0].tolist() for _ in range(6)], env.reset()[0].tolist())
"""
    there = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    here = f"{[env.step(action)[0].tolist() for action in sampled(env, 6, seed=1)]} {env.reset()[0].tolist()}"
    assert there.stdout.splitlines() == [here, here]


def test_rewards_sum_to_the_gain_in_score_and_the_time_limit_truncates(env_id):
    env = gym.make(env_id)
    base = env.unwrapped
    assert not env.reset(seed=1)[1]["is_success"]
    before = base.task_spec.score(base.state, base.goal)
    _, rewards, terminated, truncated, _ = zip(*trace(env, sampled(env, env.spec.max_episode_steps)), strict=True)
    assert sum(rewards) == pytest.approx(base.task_spec.score(base.state, base.goal) - before)
    assert not any(terminated)
    assert truncated.index(True) == len(truncated) - 1


@pytest.mark.parametrize("bad", [np.nan, np.inf, "text", "short", "nested"])
def test_a_bad_action_names_its_fault_and_changes_nothing(env_id, bad):
    env = gym.make(env_id, disable_env_checker=True)
    env.reset(seed=0)
    before, size = wp.snapshot(env), env.action_space.shape[0]
    action = {"text": ["a"] * size, "short": [0.0], "nested": np.zeros((1, size))}.get(bad, np.full(size, bad))
    with pytest.raises(wp.WamprobeError, match=r"^actions must [^\n]*$"):
        env.step(action)
    assert wp.snapshot(env) == before


def test_the_vector_env_equals_single_envs_bit_for_bit(env_id):
    envs = gym.make_vec(env_id, num_envs=16)
    assert not isinstance(envs, gym.vector.SyncVectorEnv)
    envs.reset(seed=0)
    singles = [gym.make(env_id) for _ in range(16)]
    for single, state, goal in zip(singles, envs.unwrapped.state, envs.unwrapped.goal, strict=True):
        single.reset(options={"state": state, "goal": goal})
    for actions in sampled(envs, singles[0].spec.max_episode_steps):
        observations, rewards, _, truncated, info = envs.step(1.5 * actions)
        expected = [single.step(1.5 * action) for single, action in zip(singles, actions, strict=True)]
        assert observations.tolist() == [step[0].tolist() for step in expected]
        assert rewards.tolist() == [step[1] for step in expected]
        assert truncated.tolist() == [step[3] for step in expected]
        assert info["is_success"].tolist() == [step[4]["is_success"] for step in expected]
    restarted, rewards, _, truncated, _ = envs.step(actions)
    assert restarted in envs.observation_space
    assert not truncated.any()
    assert not rewards.any()
    assert np.abs(restarted - observations).max(axis=1).min() > 0


def test_the_vector_env_draws_and_checks_its_actions(env_id):
    envs = gym.make_vec(env_id, num_envs=2, obs_type="pixels_state", render_mode="rgb_array")
    assert envs.reset(seed=0)[0] in envs.observation_space
    assert [frame.shape for frame in envs.render()] == [(480, 480, 3)] * 2
    with pytest.raises(wp.WamprobeError, match="2 rows"):
        envs.step(envs.action_space.sample()[:1])


def test_a_seed_for_each_copy_gives_the_single_envs_starts(env_id):
    starts = gym.make_vec(env_id, num_envs=2).reset(seed=[5, 9])[0]
    assert starts.tolist() == [gym.make(env_id).reset(seed=seed)[0].tolist() for seed in (5, 9)]


def test_envs_and_logs_can_be_pickled(env_id):
    env, log = gym.make(env_id), wp.record(env_id, contexts=2)
    env.reset(seed=0)
    copy, envs, same_log = pickle.loads(pickle.dumps((env, gym.make_vec(env_id, num_envs=2), log)))
    assert trace(copy, sampled(env, 3)) == trace(env, sampled(env, 3))
    assert (envs.num_envs, same_log.fingerprint) == (2, log.fingerprint)


def test_human_mode_shows_the_frame(env_id):
    import pygame

    env = gym.make(env_id, render_mode="human")
    env.reset(seed=0)
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    env.close()
    offscreen = gym.make(env_id, render_mode="rgb_array")
    offscreen.reset(seed=0)
    assert np.array_equal(shown, offscreen.render())


def test_a_masked_reset_reports_as_gymnasiums_own_vector_env_does(env_id):
    mask, infos = np.array([True, False, True]), []
    for mode in ("vector_entry_point", "sync"):
        envs = gym.make_vec(env_id, 3, vectorization_mode=mode)
        assert envs.reset(seed=[0, 1, 2])[1]["_is_success"].all()
        infos.append(envs.reset(seed=[3, 4, 5], options={"reset_mask": mask})[1])
        assert envs.step(np.zeros(envs.action_space.shape))[-1]["_is_success"].all()
    np.testing.assert_equal(*infos)
    assert infos[0]["_is_success"].tolist() == [True, False, True]
    with pytest.raises(gym.error.ResetNeeded):
        gym.make_vec(env_id, 3).reset(options={"reset_mask": mask})

"""The planar rules, against hand arithmetic."""

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from support import POINTMASS, dynamics

import wamprobe_gym as wp


@pytest.mark.parametrize(
    ("name", "state", "action", "expected"),
    [
        ("PointMass", [0, 1], [0.4, -3], [0.1, 0.75]),
        ("PointMass", [1.9, 0], [1, 0], [2, 0]),
        ("BlockPush", [0, 0, 0.132, 0, 0, 0, 0], [1, 0.5], [0.06, 0.03, 0.192, 0.03, 0, 0, 1]),
        ("BlockPush", [0, 0, 0.133, 0, 0, 0, 0], [1, 0], [0.06, 0, 0.133, 0, 0, 0, 0]),
        ("BlockPush", [0, 0, 0.1, 0, 0, 0, 1], [0, 1], [0, 0.06, 0.1, 0, 0, 0, 0]),
        ("BlockPush", [0.62, 0, 0.72, 0, 0, 0, 0], [1, 0], [0.68, 0, 0.75, 0, 0, 0, 1]),
        ("GripperCatch", [0, 0, 0.04, 0.13, 0, 0, 0], [1, 0, 1], [0.04, 0, 0.04, 0, 1, 1, 1]),
        ("GripperCatch", [0, 0, 0.04, 0.14, 0, 0, 0], [1, 0, 1], [0.04, 0, 0.04, 0.08, 1, 0, 0]),
        ("GripperCatch", [0, 0.3, 0, 0.3, 1, 1, 1], [0, 1, 0.1], [0, 0.34, 0, 0.34, 1, 1, 1]),
        ("GripperCatch", [0, 0.04, 0, 0.04, 1, 1, 1], [0, 0, 0], [0, 0.04, 0, 0, 0, 0, 0]),
        (
            "OccludedObject",
            [0.2, 0, -0.18, 0, 0.05, 0.01, 1, 0],
            [0, 1],
            [0.2, 0.04, -0.13, 0.01, 0.05, 0.01, 0, 0],
        ),
        ("OccludedObject", [0.2, 0, 0.12, 0, 0.05, 0, 0, 0], [0, 0], [0.2, 0, 0.17, 0, 0, 0, 1, 1]),
        ("OccludedObject", [-0.2, 0, -0.25, 0, 0.05, 0, 1, 0], [0, 0], [-0.2, 0, -0.2, 0, 0.05, 0, 1, 0]),
    ],
)
def test_one_step(name, state, action, expected):
    env = gym.make(f"wamprobe/{name}-v0")
    env.reset(options={"state": state})
    assert env.unwrapped.state.tolist() == state
    env.step(action)
    assert env.unwrapped.state == pytest.approx(expected)
    assert dynamics(name)(state, action).tolist() == env.unwrapped.state.tolist()


def starts(name):
    envs = gym.make_vec(f"wamprobe/{name}-v0", num_envs=5000)
    assert not envs.reset(seed=0)[1]["is_success"].any()
    return envs.unwrapped.state, envs.unwrapped.goal


def spans(values, low, high):
    margin = 0.02 * (high - low)
    return low <= values.min() < low + margin and high - margin < values.max() <= high


def test_random_starts_fill_their_ranges():
    state, goal = starts("PointMass")
    assert spans(state, -1.5, 1.5)
    assert spans(goal, -1.5, 1.5)
    assert np.linalg.norm(state - goal, axis=1).min() >= 0.5
    state, goal = starts("BlockPush")
    assert spans(state[:, 2:4], -0.3, 0.3)
    assert all(spans(np.linalg.norm(other - state[:, 2:4], axis=1), 0.15, 0.35) for other in (state[:, :2], goal))
    state, goal = starts("GripperCatch")
    ranges = [
        (state[:, [0, 2]], -0.25, 0.25),
        (state[:, 3], 0.3, 0.45),
        (goal[:, 0], -0.3, 0.3),
        (goal[:, 1], 0.1, 0.3),
    ]
    assert all(spans(*each) for each in ranges)


@pytest.mark.parametrize("obs_type", ["state", "pixels"])
def test_the_screen_hides_the_object(obs_type):
    env = gym.make("wamprobe/OccludedObject-v0", obs_type=obs_type)

    def seen(x, y, visible):
        return env.reset(options={"state": [0.25, 0, x, y, 0.05, y / 10, visible, 0]})[0]

    assert np.array_equal(seen(0.1, 0.2, 0), seen(-0.14, -0.1, 0))
    assert not np.array_equal(seen(-0.2, 0.2, 1), seen(-0.2, -0.1, 1))


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ({"arena": -1}, None, "arena"),
        ({"obs_type": "pixel"}, None, "did you mean 'pixels'"),
        ({}, {"state": [0, 0, 0]}, "shape"),
        ({}, {"state": [np.nan, 0]}, "finite"),
        ({}, {"goal": [5, 0]}, "arena"),
        ({}, {"gaol": [0, 0]}, "unknown reset option"),
    ],
)
def test_bad_arguments_are_refused(arguments, options, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        gym.make(POINTMASS, **arguments).reset(options=options)


def test_record_video_writes_a_playable_file(tmp_path):
    env = gym.wrappers.RecordVideo(gym.make(POINTMASS, render_mode="rgb_array"), str(tmp_path / "videos"))
    env.reset(seed=0)
    for _ in range(5):
        env.step(np.ones(2, np.float32))
    env.close()
    header, *frames = imageio_ffmpeg.read_frames(str(next(tmp_path.glob("videos/*.mp4"))))
    assert header["size"] == (480, 480)
    assert len(frames) == 6
    assert frames[0] != frames[-1]


@pytest.mark.parametrize(("limit", "truncations"), [(None, [30, 61]), (-1, []), (25, [25, 51])])
def test_the_vector_env_reads_a_time_limit_as_gymnasium_does(limit, truncations):
    for mode in ("vector_entry_point", "sync"):
        envs = gym.make_vec("wamprobe/PointMass-v0", 2, mode, max_episode_steps=limit)
        envs.reset(seed=0)
        assert [step for step in range(1, 65) if envs.step(np.ones((2, 2)))[3].all()] == truncations


@pytest.mark.parametrize("limit", [0, -5, 2.5, "5"])
def test_the_vector_env_refuses_a_senseless_time_limit(limit):
    with pytest.raises(wp.WamprobeError, match="max_episode_steps"):
        gym.make_vec("wamprobe/PointMass-v0", 2, max_episode_steps=limit)


def test_the_vector_env_takes_the_seeds_that_gymnasium_does():
    envs, single = gym.make_vec("wamprobe/PointMass-v0", 3), gym.make("wamprobe/PointMass-v0")
    assert np.array_equal(envs.reset(seed=np.int64(3))[0], envs.reset(seed=3)[0])
    first, second = (envs.reset(seed=[1, None, 2**100])[0] for _ in range(2))
    assert np.array_equal(second[::2], [single.reset(seed=seed)[0] for seed in (1, 2**100)])
    assert not np.array_equal(first[1], second[1])
    with pytest.raises(wp.WamprobeError, match="seed must be"):
        envs.reset(seed=[1, -2, 3])
    with pytest.raises(wp.WamprobeError, match="reset_mask"):
        envs.reset(options={"reset_mask": [True]})

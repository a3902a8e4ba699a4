import gc
import io
import pickle
import re
import tomllib
import zipfile
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from libero_support import SEEDS, expert_steps, make

import wamprobe_gym as wp
from wamprobe_gym.envs.libero.files import load_task_files, read_init_states
from wamprobe_gym.envs.libero.tasks import PINNED_TASKS, find_task


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_gymnasiums_checker_and_the_first_observation(shared):
    env = shared("object-task0")
    check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
    observation, info = env.reset(seed=0)
    np.testing.assert_array_equal(observation, np.concatenate([env.unwrapped.state, env.unwrapped.goal]))
    assert info == {
        "is_success": False,
        "instruction": "pick up the alphabet soup and place it in the basket",
    }


def test_pinned_tasks_have_their_init_states():
    assert list(PINNED_TASKS) == list(SEEDS)
    shapes = [load_task_files(task).init_states.shape for task in PINNED_TASKS.values()]
    assert shapes == [(50, 92), (50, 110), (50, 79), (50, 123)]
    assert find_task("libero_10/0") is PINNED_TASKS["long-horizon-task0"]


@pytest.mark.parametrize("field", ["problem_sha256", "init_states_sha256"])
def test_a_changed_task_file_is_refused(field):
    with pytest.raises(wp.WamprobeError, match="not the pinned file"):
        load_task_files(replace(PINNED_TASKS["goal-task0"], **{field: "0" * 64}))


def test_init_states_are_read_only_if_they_are_a_plain_array():
    def zipped(value):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(value, protocol=2))
        return content.getvalue()

    np.testing.assert_array_equal(read_init_states(zipped(np.eye(2)), "file"), np.eye(2))
    with pytest.raises(wp.WamprobeError, match=r"refers to fractions\.Fraction"):
        read_init_states(zipped([[Fraction(1, 2)]]), "file")
    with pytest.raises(wp.WamprobeError, match="no plain array"):
        read_init_states(b"not a zip", "file")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"task": "spatial"}, "unknown LIBERO task 'spatial'"),
        ({"task": "libero_90/90"}, "0 to 89"),
        ({"task": "libero_90/1", "reward_type": "dense"}, "no dense reward"),
        ({"obs_type": "pixel"}, "did you mean 'pixels'"),
        ({"image_size": 0}, "image_size"),
        ({"render_quality": "best"}, "render_quality"),
        ({"stepper": "slow"}, "stepper"),
        ({"terminate_on_success": "no"}, "True or False"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        make(**{"task": "goal-task0"} | arguments)


def test_bad_actions_and_options_leave_the_env_alone(shared):
    env = shared("object-task0")
    env.reset(seed=0)
    env.step(np.zeros(7))
    before = wp.snapshot(env)
    for action in (np.zeros(6), np.zeros((1, 7)), np.full(7, np.nan), "left", None):
        with pytest.raises(wp.WamprobeError, match="actions must"):
            env.step(action)
    assert wp.snapshot(env) == before
    for options in ({"init_state": 50}, {"init_state": -1}, {"init_state": 1.5}, {"init": 0}):
        with pytest.raises(wp.WamprobeError, match="init_state"):
            env.unwrapped.reset(seed=1, options=options)
    assert wp.snapshot(env) == before


def test_a_blow_up_is_an_error_and_not_a_silent_restart(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs into the working folder
    env = shared("object-task0")
    start = env.reset(seed=0)[0]
    env.unwrapped._world.scene.data.qvel[-1] = 1e12
    with pytest.raises(wp.WamprobeError, match="unstable"):
        env.step(np.zeros(7))
    np.testing.assert_array_equal(env.unwrapped.observe(), start)


def test_numpys_global_generator_is_untouched():
    legacy = np.random
    legacy.seed(3)
    expected = legacy.random_sample()
    legacy.seed(3)
    make("goal-task0").reset(seed=2**40)
    assert legacy.random_sample() == expected


def test_rewards_and_termination(shared):
    sparse, dense = shared("goal-task0"), make("goal-task0", reward_type="dense", terminate_on_success=False)
    for env in (sparse, dense):
        env.reset(seed=0)
    base = dense.unwrapped
    first = base.task_spec.score(base.state, base.goal)
    actions = [action for _, action in expert_steps(sparse)]
    sparse.reset(seed=0)
    outcomes = [sparse.step(action)[1:3] for action in actions]
    assert outcomes == [(0.0, False)] * (len(actions) - 1) + [(1.0, True)]
    rewards, terminated = zip(*(dense.step(action)[1:3] for action in actions), strict=True)
    assert sum(rewards) == pytest.approx(1.0 - first)
    assert not any(terminated)


def test_drawing_other_states_leaves_the_simulation_alone(shared):
    env = shared("spatial-task0", obs_type="pixels_state")
    seen, _ = env.reset(seed=0)
    assert seen in env.observation_space
    base, before = env.unwrapped, wp.snapshot(env)
    states = np.stack([base.task_spec.solved(base.state, base.goal), base.state])
    frames = base.draw_states(states, (256, 256), ("agentview", "wrist"))
    np.testing.assert_array_equal(frames[1], np.hstack([seen["agentview"], seen["wrist"]]))
    assert (frames[0] != frames[1]).any(axis=-1).mean() > 0.005
    assert wp.snapshot(env) == before

    # Larger than MuJoCo's default buffer: the top rows must be drawn too.
    large = base.draw_states(base.state[None], (512, 512), ())[0]
    assert np.abs(large.reshape(256, 2, 256, 2, 3).mean(axis=(1, 3)) - seen["agentview"]).mean() < 3
    with pytest.raises(wp.WamprobeError, match="unknown camera 'top'"):
        base.draw_states(states, (64, 64), ("top",))
    with pytest.raises(wp.WamprobeError, match="finite"):
        base.draw_states(states * np.nan, (64, 64), ())


def test_closing_or_dropping_an_env_leaves_anothers_frames_intact(shared, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = shared("spatial-task0", obs_type="pixels_state")
    before = env.reset(seed=0)[0]

    closed = make("spatial-task0", render_mode="human", render_quality="fast")
    closed.reset(seed=0)
    import pygame

    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    assert 0 < np.abs(shown.astype(float) - before["agentview"]).mean() < 5
    closed.close()
    closed.close()
    np.testing.assert_equal(env.unwrapped.observe(), before)

    dropped = make("goal-task0", obs_type="pixels", render_mode="rgb_array", image_size=32)
    np.testing.assert_array_equal(dropped.reset(seed=0)[0]["agentview"], dropped.render())
    del dropped
    gc.collect()
    np.testing.assert_equal(env.unwrapped.observe(), before)


def resident_megabytes():
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def test_memory_stays_flat_over_a_thousand_resets_and_forks(shared):
    from wamprobe_gym.simulation.stepping import SteppingSimulator

    simulator, actions = SteppingSimulator(shared("object-task0")), np.full((1, 2, 1, 7), 0.5)
    for seed in range(1100):
        if seed == 100:
            before = resident_megabytes()
        simulator.rollout(simulator.reset(np.array([seed]), 1), actions)
    assert resident_megabytes() - before < 3


@pytest.mark.parametrize("package", ["mujoco", "robosuite", "hf-libero"])
def test_another_version_than_the_pinned_one_warns(monkeypatch, package):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    pins = dict(line.split("==") for line in project["optional-dependencies"]["libero"] if "==" in line)
    monkeypatch.setattr("wamprobe_gym.envs.libero.install.installed_version", (pins | {package: "9.9"}).get)
    with pytest.warns(UserWarning, match="pinned") as caught:
        make("goal-task0")
    (message,) = (str(warning.message) for warning in caught if "pinned" in str(warning.message))
    assert f"{package} {pins[package]}, but 9.9 is installed" in message

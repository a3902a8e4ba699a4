import os
import threading
from copy import deepcopy

import numpy as np
import pytest
from libero_support import ENV_ID, REFERENCE_ACTIONS, expert_steps, make, physics, run_python

import wamprobe_gym as wp
from wamprobe_gym.envs.libero.steppers import FastStepper

# With no rotation or gripper command at first, so that the controller's memory decides what happens.
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (10, 7)) * (np.arange(10)[:, None] + 2 >= np.arange(7) // 3 * 6)
ACTIONS[7:, 6] = -1.0


def play(env, actions=ACTIONS):
    return np.array([env.step(action)[0] for action in actions])


def robot_touches_something(env):
    model, data = physics(env)
    is_gripper = np.array([model.geom(index).name.startswith("gripper0") for index in range(model.ngeom)])
    return (is_gripper[data.contact.geom].sum(axis=1) == 1).any()


def reach_grasp(env):
    env.reset(seed=1, options={"init_state": 4})
    steps = expert_steps(env)
    next(phase for phase, _ in steps if phase in ("carry", "pull"))
    for _ in range(3):
        next(steps)
    assert robot_touches_something(env)


def reach_collision(env):
    env.reset(seed=1, options={"init_state": 4})
    for _ in range(40):
        env.step([0.1, 0.0, -1.0, 0.0, 0.0, 0.05, 0.0])
    assert robot_touches_something(env)


def check_restores(env):
    saved, seen = wp.snapshot(env), env.unwrapped.observe()
    expected = play(env)
    np.testing.assert_array_equal(wp.restore(env, saved), seen)
    np.testing.assert_array_equal(play(env), expected)
    env.reset(seed=2, options={"init_state": 9})
    play(env, -ACTIONS)
    wp.restore(env, saved)
    np.testing.assert_array_equal(play(env), expected)


@pytest.mark.parametrize("reach", [reach_grasp, reach_collision])
def test_exact_in_contact_and_after_another_reset(shared, task, reach):
    reach(shared(task))
    check_restores(shared(task))


def test_exact_with_robosuites_step(shared):
    env = shared("goal-task0", stepper="robosuite")
    reach_grasp(env)
    check_restores(env)
    with pytest.raises(wp.WamprobeError, match="stepper='robosuite'"):
        wp.restore(shared("goal-task0"), wp.snapshot(env))


def test_exact_in_another_process(shared, tmp_path):
    env = shared("spatial-task0")
    reach_grasp(env)
    wp.snapshot(env).save(tmp_path / "snapshot.json")
    np.save(tmp_path / "actions.npy", ACTIONS)
    done = run_python(
        """
import os, sys, gymnasium as gym, numpy as np, wamprobe_gym as wp
os.chdir(sys.argv[1])
env = gym.make("wamprobe/LiberoCFMini-v0")
wp.restore(env, wp.Snapshot.load("snapshot.json"))
np.save("seen.npy", [env.step(action)[0] for action in np.load("actions.npy")])
""",
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "seen.npy"), play(env))


def test_a_copy_of_the_env_runs_on_by_itself(shared):
    env = shared("goal-task0")
    reach_grasp(env)
    np.testing.assert_array_equal(play(deepcopy(env)), play(env))


def test_branch_order_changes_no_state_and_no_pixel(shared):
    env = shared("spatial-task0", obs_type="pixels_state")
    env.reset(seed=42, options={"init_state": 0})
    start = wp.snapshot(env)

    def branch(action):
        wp.restore(env, start)
        return env.step(action)[0]

    forward = [branch(action) for action in REFERENCE_ACTIONS[1:]]
    backward = [branch(action) for action in REFERENCE_ACTIONS[:0:-1]]
    np.testing.assert_equal(forward, backward[::-1])
    assert not np.array_equal(forward[0]["wrist"], forward[1]["wrist"])


def test_reset_depends_only_on_its_arguments(shared):
    env, fresh = shared("goal-task0"), make("goal-task0")
    reach_collision(env)
    first = env.reset(seed=8, options={"init_state": 4})[0], play(env)
    np.testing.assert_equal((fresh.reset(seed=8, options={"init_state": 4})[0], play(fresh)), first)
    np.testing.assert_equal((env.reset(seed=8, options={"init_state": 4})[0], play(env)), first)
    assert not np.array_equal(env.reset(seed=9, options={"init_state": 4})[0], first[0])


@pytest.mark.parametrize(
    "name",
    ["libero_spatial/4", "libero_goal/7", "libero_10/9", "libero_90/0", "libero_90/12", "libero_90/89"],
)
def test_a_sample_of_the_other_tasks(name):
    with make(name) as env:
        wp.check_snapshot(env)
        observation, info = env.reset(seed=0)
        assert observation in env.observation_space
        assert info["instruction"].islower()
        assert list(env.unwrapped.task_spec.suites) == ["reference"]


def test_a_snapshot_saved_under_another_mujoco_warns(shared, tmp_path, monkeypatch):
    env = shared("object-task0")
    env.reset(seed=0)
    with monkeypatch.context() as patch:
        patch.setattr("wamprobe_gym.core.versions.installed_version", lambda package: "3.1.0")
        wp.snapshot(env).save(tmp_path / "old.json")
    with pytest.warns(UserWarning, match=r"MuJoCo 3\.1\.0, but 3\.3\.2"):
        wp.Snapshot.load(tmp_path / "old.json")


@pytest.mark.parametrize("task", ["object-task0", "goal-task0"])
def test_branches_on_threads_are_those_on_one_core(task, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(2))
    drive, drivers, logs = FastStepper.drive, set(), []
    monkeypatch.setattr(FastStepper, "drive", lambda *a, **k: drivers.add(threading.get_ident()) or drive(*a, **k))
    for cores in (1, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
        logs.append(wp.record(ENV_ID, contexts=3, env_kwargs={"task": task}))
        assert (len(drivers) > 1) == (cores > 1)
    assert logs[0].states.tobytes() == logs[1].states.tobytes()
    assert logs[0].all_rewards.tobytes() == logs[1].all_rewards.tobytes()

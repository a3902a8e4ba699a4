import gymnasium as gym
import numpy as np
import pytest
from support import BLOCKPUSH, POINTMASS, TASKS, gliding, homing, sampled, trace

import wamprobe_gym as wp
from wamprobe_gym.wrappers import ClosedLoopWrapper, CounterfactualWrapper


@pytest.mark.parametrize("name", [*TASKS, "OccludedObject"])
def test_arrays_equal_restoring_and_stepping_one_branch_at_a_time(name):
    env = CounterfactualWrapper(gym.make(f"wamprobe/{name}-v0"))
    env.reset(seed=0)
    trace(env, sampled(env, 3))
    actions = np.reshape(sampled(env, 42), (6, 7, -1))
    branches, saved = env.fork(actions), wp.snapshot(env)
    for branch, sequence in enumerate(actions):
        wp.restore(env, saved)
        for step, action in enumerate(sequence):
            assert env.step(action)[1] == branches.rewards[branch, step]
            assert env.unwrapped.state.tolist() == branches.states[branch, step].tolist()

    # A wrapper that we don't know forces the path that restores and steps.
    stepped = wp.record(gym.Wrapper(gym.make(f"wamprobe/{name}-v0")), "challenge", 9, seed=3)
    together = wp.record(f"wamprobe/{name}-v0", "challenge", 9, seed=3)
    assert stepped.starts.snapshots is not None
    assert together.starts.snapshots is None
    assert stepped.fingerprint == together.fingerprint
    for part in ("states", "rewards", "returns", "actions"):
        assert np.array_equal(getattr(stepped, part), getattr(together, part))
    for part in ("states", "observations", "actions", "elapsed"):
        assert np.array_equal(getattr(stepped.context, part), getattr(together.context, part))


def test_the_default_fork_and_its_tidy_frame():
    env = CounterfactualWrapper(gym.make(POINTMASS))
    env.reset(options={"state": [0, 0], "goal": [1, 0]})
    branches = env.fork()
    assert branches.states[:, -1].tolist() == [[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]]
    assert branches.returns == pytest.approx([-1, 0, -2, -(2**0.5), -(2**0.5)])
    frame = env.log.to_frame()
    assert len(frame) == 5 * 4
    assert frame.query("branch == 2 and step == 3")[["action_0", "x", "reward", "return"]].values.tolist() == [
        [-1, -0.75, -0.25, -2]
    ]


def test_forks_of_different_shapes_are_all_kept():
    env = CounterfactualWrapper(gym.make(POINTMASS))
    env.reset(seed=0)
    assert len(env.log) == 0
    env.fork()
    env.fork(np.eye(2)[:, None])
    assert len(env.log.to_frame()) == 5 * 4 + 2
    assert wp.evaluate(gliding(), env.log).per_context.state_fde.tolist() == [0, 0]
    with pytest.raises(AttributeError, match=r"use log\.parts"):
        _ = env.log.states


def test_forks_stop_at_termination_and_ignore_the_time_limit():
    env = CounterfactualWrapper(gym.make("CartPole-v1", max_episode_steps=3))
    env.reset(seed=0)
    branches = env.fork([[1] * 20, [0, 1] * 10])
    fell = branches.terminated[0].argmax()
    assert 3 < fell < 19
    assert (branches.states[0, fell:] == branches.states[0, fell]).all()
    assert branches.returns.tolist() == [fell + 1, 20]
    assert [step[3] for step in trace(env, [0, 1, 0])] == [False, False, True]


def test_orders_that_would_give_wrong_results_are_refused(tmp_path):
    def made():
        return gym.make(POINTMASS, render_mode="rgb_array")

    with pytest.raises(wp.WamprobeError, match=r"RecordVideo\(CounterfactualWrapper\(env\)\)"):
        CounterfactualWrapper(gym.wrappers.RecordVideo(made(), str(tmp_path / "videos")))
    with pytest.raises(wp.WamprobeError, match=r"ClosedLoopWrapper\(CounterfactualWrapper"):
        CounterfactualWrapper(ClosedLoopWrapper(made(), gliding()))
    with pytest.raises(wp.WamprobeError, match="StickyAction changes steps that forks would miss"):
        ClosedLoopWrapper(gym.wrappers.StickyAction(CounterfactualWrapper(made()), 0.5), gliding())
    env = CounterfactualWrapper(made())
    env.reset(seed=0)
    env.env.step(np.ones(2))
    with pytest.raises(wp.WamprobeError, match="outermost wrapper"):
        env.fork()


@pytest.mark.parametrize(
    "actions", [np.zeros((3, 2)), np.full((2, 3, 2), np.nan), np.zeros((0, 3, 2)), np.zeros((2, 3, 5))]
)
def test_bad_candidates_log_nothing(actions):
    env = CounterfactualWrapper(gym.make(POINTMASS))
    env.reset(seed=0)
    with pytest.raises(wp.WamprobeError, match="actions must"):
        env.fork(actions)
    assert len(env.log) == 0


def test_fork_every_groups_contexts_by_episode():
    env = CounterfactualWrapper(gym.make(POINTMASS), fork_every=4)
    for seed in range(3):
        env.reset(seed=seed)
        trace(env, sampled(env, 10, seed))
    assert env.log.context.elapsed.tolist() == [0, 4, 8] * 3
    assert np.unique(env.log.episodes, return_counts=True)[1].tolist() == [3, 3, 3]


@pytest.mark.parametrize("policy", [lambda observation: np.clip(observation[2:] - observation[:2], -1, 1), homing(1)])
def test_a_policys_contexts_hold_what_it_did_next(policy):
    log = wp.record(POINTMASS, policy=policy, fork_every=4, contexts=20, seed=1)
    assert log.context.elapsed.tolist() == [*range(0, 30, 4)] * 2 + [0, 4, 8, 12]
    assert len(set(log.episodes)) == 3
    assert (log.states[0, :, -1] == log.context.state[1]).all(axis=-1).any()
    assert wp.record(POINTMASS, policy=policy, fork_every=4, contexts=5, seed=1).fingerprint == log[:5].fingerprint


def test_actions_are_in_the_space_of_the_wrapped_env():
    env = gym.wrappers.RescaleAction(gym.make(POINTMASS, arena=20), np.float32(0), np.float32(10))
    log = wp.record(env, contexts=3, horizon=1)
    assert log.states[:, :, 0] == pytest.approx(
        log.context.state[:, None] + 0.25 * (log.actions[:, :, 0] / 5 - 1), abs=1e-6
    )


def test_a_long_reference_horizon_widens_the_arena():
    log = wp.record(BLOCKPUSH, "reference", 8, horizon=30)
    assert log.returns.max(axis=1) == pytest.approx(0, abs=0.061)
    assert np.abs(log.states[:, 1:, -1, :2] - log.context.state[:, None, :2]).max(axis=-1) == pytest.approx(1.8)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"contexts": 0}, "contexts must be a whole number from 1"),
        ({"contexts": 10**12}, "1,000,000"),
        ({"contexts": 2.5}, "whole number"),
        ({"contexts": 10**6, "horizon": 50}, "GB of memory"),
        ({"suite": "chalenge"}, "did you mean 'challenge'"),
        ({"seed": -1}, "seed"),
        ({"horizon": 0}, "horizon"),
        ({"fork_every": 2}, "needs a policy"),
        ({"policy": lambda observation: [np.nan, 0]}, "policy failed at step 0"),
        ({"env_kwargs": {"arenaa": 1}}, "can't make the env"),
        ({"image_size": (8, 8)}, "output"),
        ({"task": wp.TaskSpec(["x"])}, "names 1 fields"),
    ],
)
def test_record_refuses_bad_arguments(arguments, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        wp.record(POINTMASS, **arguments)


def test_a_wrapper_that_would_write_forked_steps_is_refused_with_a_remedy_that_fits(tmp_path):
    class Monitor(gym.Wrapper):
        def __init__(self, env, results_writer):
            super().__init__(env)
            self.results_writer = results_writer

    with pytest.raises(wp.WamprobeError, match=r"Monitor\(CounterfactualWrapper\(env\)\)"):
        CounterfactualWrapper(Monitor(gym.make("CartPole-v1"), object()))
    wp.check_snapshot(Monitor(gym.make("CartPole-v1"), None))
    forking = CounterfactualWrapper(gym.make(POINTMASS, render_mode="rgb_array"))
    filmed = gym.wrappers.RecordVideo(forking, str(tmp_path / "videos"))
    for use in (wp.check_snapshot, wp.record):
        with pytest.raises(wp.WamprobeError, match="RecordVideo would record forked steps: pass the env without it"):
            use(filmed)

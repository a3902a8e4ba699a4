"""A log, an episode, an env and a column stay what they are, or are refused."""

import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from support import BLOCKPUSH, POINTMASS, Walk, findings, gliding

import wamprobe_gym as wp
from wamprobe_gym.models import from_predictions
from wamprobe_gym.wrappers import CounterfactualWrapper

FUNCTIONS = ("visible", "score", "success", "solved", "guidance", "candidates")


def task_of(env_id):
    return gym.make(env_id).unwrapped.task_spec


@pytest.mark.parametrize("dropped", FUNCTIONS)
def test_a_function_that_the_task_lacked_does_not_come_back(dropped, tmp_path):
    env_id = "wamprobe/OccludedObject-v0"
    log = wp.record(env_id, contexts=6, task=replace(task_of(env_id), costly=True, **{dropped: None}))
    log.save(tmp_path)
    with warnings.catch_warnings(action="error"):
        loaded = wp.BranchLog.load(tmp_path)
    assert [name for name in FUNCTIONS if getattr(loaded.task, name) is None] == [dropped]
    assert loaded.task.costly
    assert np.array_equal(loaded.context.states, log.context.states)


@pytest.mark.parametrize("score", [task_of(POINTMASS).score, task_of(BLOCKPUSH).guidance, lambda s, goal: s[..., 0]])
def test_a_log_with_another_score_asks_for_it_and_refuses_a_wrong_one(score, tmp_path):
    task = replace(task_of(BLOCKPUSH), score=score)
    wp.record(BLOCKPUSH, contexts=6, task=task, output=tmp_path)
    with pytest.warns(UserWarning, match="had your own score.*task="):
        assert wp.BranchLog.load(tmp_path).task.score is None
    assert wp.BranchLog.load(tmp_path, task=task).task is task
    with pytest.raises(wp.WamprobeError, match="not this task's scores"):
        wp.BranchLog.load(tmp_path, task=task_of(BLOCKPUSH))


@pytest.mark.parametrize("env_id", [POINTMASS, "FrozenLake-v1"])
def test_episodes_of_separate_wrappers_are_separate_and_repeatable(env_id):
    def episodes(seed):
        env = CounterfactualWrapper(gym.make(env_id))
        env.reset(seed=seed)
        env.fork(np.zeros((2, 1, *env.action_space.shape)))
        env.fork(np.ones((2, 1, *env.action_space.shape)))
        return frozenset(env.log.episodes)

    assert [len(each) for each in {episodes(seed) for seed in (0, 1, 2, 2)}] == [1, 1, 1]


@pytest.mark.parametrize("route", ["log", "folder", "env"])
def test_noise_that_starts_late_is_drawn_and_the_oracle_gets_no_finding(route, tmp_path):
    env, options = gym.wrappers.TimeLimit(Walk(noise_from=20), 50), {"contexts": 12, "horizon": 2}
    oracle = wp.baselines(env)[0]
    if route == "env":
        result = wp.evaluate(oracle, env, **options)
    else:
        log = wp.record(env, **options, output=tmp_path if route == "folder" else None)
        assert log.all_states.shape[1] == 64
        result = wp.evaluate(oracle, log)
    assert result.table.sample_spread.item() > 0
    assert findings(result, "oracle-simulator") == set()


def test_a_wrapper_meets_late_noise_and_keeps_its_earlier_forks():
    env = CounterfactualWrapper(Walk(noise_from=12), fork_every=6, task=wp.TaskSpec(["x"], horizon=2))
    env.reset(seed=0)
    for _ in range(13):
        env.step(np.zeros(1))
    assert (np.ptp(env.log.all_states, axis=1).max(axis=(1, 2, 3)) > 0).tolist() == [False, False, True]


def test_closed_loop_looks_for_noise_through_the_whole_episode():
    planner = wp.planners.FixedCandidates([[[1.0]], [[-1.0]]])
    table = wp.evaluate_closed_loop([], Walk(noise_from=12), planner, 1, steps=14, controls="oracle").table
    assert table.model_calls.item() == 14 * 8


@pytest.mark.parametrize("how", ["subclass", "assignment"])
def test_overridden_dynamics_drive_steps_and_forks(how):
    nominal = type(gym.make(POINTMASS).unwrapped)

    class Slow(nominal):
        def dynamics(self, states, actions):
            return super().dynamics(states, actions / 2)

    env = gym.wrappers.TimeLimit(Slow(), 30) if how == "subclass" else gym.make(POINTMASS)
    if how == "assignment":
        env.unwrapped.dynamics = Slow().dynamics
    env.reset(options={"state": [0, 0]})
    assert env.step([4, 0])[0][0] == 0.125
    log = wp.record(env, "reference", 4)
    assert wp.evaluate([gliding(0.125), wp.baselines(log)[0]], log).table.state_fde.tolist() == [0, 0]


@pytest.mark.parametrize(
    "fields", [("step", "sample"), ("Branch", "reward"), ("x", "state_x"), ("step", "state_step"), ("x", "X")]
)
def test_a_logs_table_is_a_template_whatever_the_fields_are_called(fields, tmp_path):
    log = wp.record(POINTMASS, "random", 3, task=wp.TaskSpec(fields))
    log.to_frame().to_csv(tmp_path / "p.csv", index=False)
    assert log.to_frame().step.max() == 5
    assert wp.evaluate(from_predictions(tmp_path / "p.csv", log), log).table.state_ade.item() == 0


def test_a_field_under_both_its_names_is_refused(tmp_path):
    log = wp.record(POINTMASS, contexts=3)
    log.to_frame().rename(columns={"x": "state_x"}).to_csv(tmp_path / "p.csv", index=False)
    assert wp.evaluate(from_predictions(tmp_path / "p.csv", log), log).table.state_ade.item() == 0
    log.to_frame().assign(state_x=0.0).to_csv(tmp_path / "p.csv", index=False)
    with pytest.raises(wp.WamprobeError, match="'x' and 'state_x'"):
        from_predictions(tmp_path / "p.csv", log)


@pytest.mark.parametrize("group", ["permutation_effect", "permutation_p_value", "without_flags"])
def test_a_group_may_not_take_a_metrics_name(group):
    log = wp.record(POINTMASS, "random", 2, task=wp.TaskSpec(["x", "y"], groups={group: [0]}))
    with pytest.raises(wp.WamprobeError, match=f"rename the group '{group}'"):
        wp.evaluate(gliding(), log)


@pytest.mark.parametrize(
    ("ours", "same", "other"),
    [
        ({"a": 1, "b": [2]}, {"b": [2], "a": 1}, {"a": 1, "b": [3]}),
        (np.zeros(2000), np.zeros(2000), np.eye(2000)[1000]),
        ([{"lanes": 2}], [{"lanes": 2}], [{"lanes": 4}]),
    ],
)
def test_a_snapshot_fits_only_an_env_with_the_same_arguments(ours, same, other):
    spec = gym.envs.registration.EnvSpec("Walk-v0", Walk)
    env = gym.make(spec, config=ours)
    observation, _ = env.reset(seed=3)
    saved, twin = wp.snapshot(env), gym.make(spec, config=same)
    wp.restore(twin, saved)
    assert twin.step(np.zeros(1))[0] == observation
    with pytest.raises(wp.WamprobeError, match="had another config="):
        wp.restore(gym.make(spec, config=other), saved)


def test_a_wrappers_array_arguments_count_too():
    first, second = (gym.wrappers.RescaleAction(gym.make(POINTMASS), -np.full(2, np.float32(top)), 1) for top in (1, 2))
    first.reset(seed=0)
    with pytest.raises(wp.WamprobeError, match="RescaleAction had another min_action="):
        wp.restore(second, wp.snapshot(first))


def test_a_missing_log_folder_is_not_taken_for_an_env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(wp.WamprobeError, match="logs/point-v2 is not a branch log: there is no such folder"):
        wp.evaluate(gliding(), "logs/point-v2")

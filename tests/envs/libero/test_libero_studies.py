"""LIBERO through the same wrappers, evaluators and commands as every other task."""

import functools
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from libero_support import ENV_ID, REFERENCE_ACTIONS, Recorded, challenge_shares, run_python

import wamprobe_gym as wp
from wamprobe_gym.core.suite import SuiteRequest
from wamprobe_gym.simulation.stepping import SteppingSimulator
from wamprobe_gym.wrappers import CounterfactualWrapper


@functools.cache
def challenge(task):
    return wp.record(ENV_ID, suite="challenge", contexts=16, env_kwargs={"task": task})


def test_the_challenge_suite_ranks_actions_and_exposes_a_frozen_object(task):
    log = challenge(task)
    assert log.actions.shape == (16, 16, 8, 7)
    noop = (log.actions == 0).all(axis=(2, 3))
    assert (noop.sum(axis=1) == 1).all()
    assert len(set(noop.argmax(axis=1))) > 4
    late = {"pull"} if task == "goal-task0" else {"carry", "release"}
    assert set(log.phases) == {"approach", "grasp", *late}
    assert np.unique(log.episodes, return_counts=True)[1].tolist() == [4] * 4
    assert not log.task.success(log.context.state, log.context.goal).any()
    assert not log.terminated.any()

    unequal, moving = challenge_shares(log)
    assert unequal >= 0.9
    assert moving >= 0.5
    findings = wp.evaluate([Recorded(log, frozen=True), Recorded(log, frozen=False)], log).findings
    assert set(findings.model_id) == {"frozen-object"}


def test_a_context_is_the_same_whatever_else_is_requested(shared):
    log, simulator = challenge("goal-task0"), SteppingSimulator(shared("goal-task0"))
    probes = simulator.task.suites["challenge"].build(simulator, SuiteRequest(np.array([9, 2]), 0, 8, 1))
    np.testing.assert_array_equal(probes.starts.state, log.context.state[[9, 2]])
    np.testing.assert_array_equal(probes.actions, log.actions[[9, 2]])


def test_a_fork_gives_the_reference_branches_and_leaves_the_episode_alone(shared):
    log = wp.record(ENV_ID, suite="reference", env_kwargs={"task": "object-task0"})
    np.testing.assert_array_equal(log.actions[0], np.repeat(REFERENCE_ACTIONS[:, None], 8, axis=1))

    env = CounterfactualWrapper(shared("object-task0"))
    env.reset(seed=43, options={"init_state": 0})
    np.testing.assert_array_equal(env.fork().states, log.states[0])
    np.testing.assert_array_equal(env.fork(log.actions[0, ::-1]).states, log.states[0, ::-1])
    np.testing.assert_array_equal(env.step(REFERENCE_ACTIONS[1])[0], log.states[0, 1, 0])


def test_a_stored_log_is_scored_with_no_simulator(tmp_path):
    log = challenge("goal-task0")
    log.save(tmp_path / "log")
    still = wp.from_step(lambda states, actions: states, model_id="still")
    done = run_python(
        """
import sys
sys.modules.update(dict.fromkeys(["libero", "robosuite", "mujoco", "numba"]))
import wamprobe_gym as wp
log = wp.BranchLog.load(sys.argv[1])
still = wp.from_step(lambda states, actions: states, model_id="still")
result = wp.evaluate([still, *wp.baselines(log)], log)
assert "oracle-simulator" in set(result.skipped.model_id)
print(result.table.loc["still", "optimism"])
""",
        tmp_path / "log",
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == wp.evaluate(still, log).table.loc["still", "optimism"]


def test_a_version_1_log_still_forks_from_its_snapshots():
    log = wp.BranchLog.load(Path(__file__).parents[2] / "fixtures/v1/libero-log")
    errors = wp.evaluate(wp.baselines(log), log).table.state_fde
    assert errors["oracle-simulator"] < 1e-6 < 1e-3 < errors["copy-last-frame"]


def test_a_log_from_another_mujoco_warns(tmp_path, monkeypatch):
    challenge("goal-task0").save(tmp_path / "log")
    monkeypatch.setattr("wamprobe_gym.core.versions.installed_version", lambda package: "3.4.0")
    with pytest.warns(UserWarning, match=r"MuJoCo 3\.3\.2, but 3\.4\.0"):
        wp.BranchLog.load(tmp_path / "log")


def test_choosing_proposals_with_the_oracle_beats_the_policy_alone():
    table = wp.evaluate_closed_loop(
        [],
        ENV_ID,
        episodes=3,
        steps=96,
        controls=["oracle", "policy-alone"],
        env_kwargs={"task": "goal-task0"},
    ).table
    oracle, alone = table.loc["oracle-simulator"], table.loc["policy-alone"]
    assert oracle.closed_loop_success > alone.closed_loop_success
    assert oracle.closed_loop_return > alone.closed_loop_return


def test_the_demo_command(tmp_path):
    arguments = "demo", "--benchmark", "libero", "--output", tmp_path
    done = run_python("from wamprobe_gym.cli import main; main()", *arguments)
    assert done.returncode == 0, done.stderr
    rows = [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]
    errors = {
        model: [row["metrics"]["state_fde"] for row in rows if row["model_id"] == model]
        for model in ("oracle-simulator", "copy-last-frame")
    }
    assert errors["oracle-simulator"] == [0.0] * 4
    assert min(errors["copy-last-frame"]) > 0.01


def test_the_examples_model_learns_how_the_arm_and_the_can_respond():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "libero_state_model.py"))
    log = challenge("object-task0")
    model = wp.from_step(example["train"](log[:8]), model_id="ridge")
    profile = wp.evaluate(model, log[8:]).table.loc["ridge"]
    # 1 is what a model that ignores the action gets.
    assert profile.effect_error_effector < 0.3
    assert profile.effect_error_object < 0.9


def test_a_task_with_no_policy_is_never_planned_by_sampling_unasked():
    class Still:
        capabilities = wp.ModelCapabilities("still", ("actions",))

        def predict_action(self, context, *, seeds):
            return np.zeros((len(context), 8, 7))

    result = wp.evaluate_closed_loop(Still(), ENV_ID, steps=8, env_kwargs={"task": "libero_goal/7"})
    assert list(result.table.index) == ["still", "no-op", "random", "best-fixed-action"]
    assert result.per_context.episode.nunique() == 5
    assert "no policy of its own" in result.skipped.query("model_id == 'oracle-simulator'").reason.iloc[0]


def test_diagnosing_a_model_that_is_fed_reversed_moves():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "libero_state_model.py"))
    step = example["train"](challenge("object-task0")[:8])
    model = wp.from_step(lambda states, actions: step(states, actions * [-1, -1, -1, 1, 1, 1, 1]))
    result = wp.diagnose(model, ENV_ID, episodes=6, steps=16, contexts=4, env_kwargs={"task": "object-task0"})
    repairs = result.causes.query("cause == 'wiring'").detail
    assert repairs.item().startswith("give it actions * [-1, -1, -1")
    assert result.causes.detail.str.contains("in the phase 'approach'").any()

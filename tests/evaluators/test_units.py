"""Flags, angles and quaternions don't add up with positions."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from support import FIXTURES, Model, dynamics, findings, glide

import wamprobe_gym as wp


@pytest.mark.parametrize("flag", [0.0, 1.0, 5.0])
def test_a_wrong_flag_raises_no_finding_and_does_not_lead_the_headline(challenge, flag):
    step = dynamics("BlockPush")
    models = [
        wp.from_step(lambda s, a: step(s, a) * [1, 1, 1, 1, 0, 0, 0] + [0, 0, 0, 0, 0, 0, flag], "flag"),
        wp.from_step(lambda s, a: np.where([0, 0, 1, 1, 0, 0, 0], s, step(s, a)), "frozen"),
    ]
    result = wp.evaluate(models, challenge("BlockPush"), by_step=False)
    assert findings(result, "flag") == set()
    assert result.table.state_fde["flag"] == result.table.state_fde_flags["flag"] > 0
    header, flagged, frozen = repr(result).split("\n\n")[2].splitlines()[:3]
    assert header.split()[:5] == ["model", "object", "err", "effector", "err"]
    assert flagged.split() == ["flag", "0", "0", "1", "0", "1", "0", "1"]
    assert frozen.split()[1] == "1"


def test_flags_do_not_hide_a_fault_in_fields_of_no_group(challenge):
    step = dynamics("BlockPush")
    task = replace(challenge("BlockPush").task, groups={"flags": [4, 5, 6]}, resolution={})
    model = wp.from_step(lambda s, a: np.where([1, 1, 1, 1, 0, 0, 0], s, step(s, a)))
    result = wp.evaluate(model, wp.record("wamprobe/BlockPush-v0", contexts=30, task=task))
    assert result.findings.set_index("finding").metric["ignores_action"] == "action_dependence_without_flags"


def spelled(angle):
    """An angle from −π to π, and the same turn about z as a quaternion with w ≥ 0."""
    angle = (angle + np.pi) % (2 * np.pi) - np.pi
    return np.stack([angle, 0 * angle, 0 * angle, np.sin(angle / 2), np.cos(angle / 2)], axis=-1)


class Dial(gym.Env):
    observation_space = gym.spaces.Box(-4, 4, (5,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle = self.np_random.uniform(-np.pi, np.pi)
        return spelled(self.angle), {}

    def step(self, action):
        self.angle += 0.5 * float(action[0])
        return spelled(self.angle), 0.0, False, False, {}


DIAL = wp.TaskSpec(list("axyzw"), groups={"angle": [0], "turn": [1, 2, 3, 4]}, noop=[0.0])


@pytest.fixture(scope="module")
def dial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dial")
    wp.record(Dial(), contexts=40, task=replace(DIAL, angles=[0], quaternions=[[1, 2, 3, 4]]), output=folder)
    return folder


def turning(speed=0.5, offset=0.0):
    """It spells each prediction in one of several ways."""

    def predict(context, actions, seeds):
        states = spelled(glide(context, actions, speed)[..., 0] + offset)
        way = np.round(1000 * actions[..., 0]) % 3 - 1
        states[..., 0] += 2 * np.pi * way
        states[..., 1:] *= np.where(way, -1, 1.5)[..., None]
        return {"states": states}

    return Model(predict)


def test_a_model_that_is_exact_as_a_rotation_is_exact(dial):
    result = wp.evaluate(turning(), dial)
    assert result.findings.empty
    assert result.table[["state_ade", "effect_error", "energy_score"]].values.max() < 1e-9
    assert "wrong_effect" in findings(wp.evaluate(turning(), wp.record(Dial(), contexts=20, task=DIAL)), "model")


def test_wrong_rotations_are_still_wrong(dial):
    table = wp.evaluate(turning(offset=3.0), dial).table
    assert table[["state_fde_angle", "state_fde_turn"]].values[0] == pytest.approx([3, 2 * np.sin(3 / 4)])
    assert wp.evaluate(turning(-0.5), dial).table.effect_gain_angle.item() == pytest.approx(-1)
    assert wp.evaluate(turning(0.0, offset=3.0), dial).table.action_dependence.item() == 0


def test_closed_loop_compares_rotations_too():
    task = replace(DIAL, angles=[0], quaternions=[[1, 2, 3, 4]], score=lambda states, goal: -np.cos(states[..., 0]))
    result = wp.evaluate_closed_loop(turning(), Dial(), episodes=2, steps=6, task=task, controls=())
    assert result.table.trace_consistency.item() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:.*recorded under MuJoCo")
def test_libero_declares_its_rotations_even_in_a_version_1_log():
    log = wp.BranchLog.load(FIXTURES / "v1/libero-log")
    signs = [-1 if name[-3:] in ("_qx", "_qy", "_qz", "_qw") else 1 for name in log.task.fields]
    turns = [2 * np.pi * (name in {f"joint_{number}" for number in range(1, 8)}) for name in log.task.fields]
    table = wp.evaluate(Model(lambda context, actions, seeds: {"states": log.states * signs + turns}), log).table
    assert table[["state_fde_orientation", "state_fde_joints", "top1_regret"]].values.max() < 1e-9
    assert table.effect_gain_orientation.item() == pytest.approx(1)


@pytest.mark.parametrize("wrong", [{"angles": [5]}, {"quaternions": [1, 2, 3, 4]}, {"quaternions": [[1, 2, 3]]}])
def test_bad_rotations_are_refused(wrong):
    with pytest.raises(wp.WamprobeError, match=r"angles|quaternion"):
        replace(DIAL, **wrong)


@pytest.mark.parametrize(("speed", "ignores"), [(0.25, False), (0.0, True)])
def test_a_wide_ensemble_ignores_the_action_only_if_its_mean_does(challenge, speed, ignores):
    def wide(context, actions, seeds):
        noise = np.stack([np.random.default_rng(seed).normal(0, 2, actions.shape[1:]) for seed in seeds])
        return {"states": glide(context, actions, speed) + noise}

    result = wp.evaluate(Model(wide, stochastic=True), challenge("PointMass"), by_step=False)
    assert result.table.action_dependence.item() < 0.2
    assert ("ignores_action" in findings(result, "model")) == ignores
    assert ("samples spread widely" in " ".join(repr(result).split())) != ignores

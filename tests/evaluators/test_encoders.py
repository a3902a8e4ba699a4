"""Latent diagnostics, on planted encoders whose faults are known."""

import numpy as np
import pytest
from support import BLOCKPUSH, POINTMASS, Model, dynamics, findings, reasons

import wamprobe_gym as wp
from wamprobe_gym.models.baselines.lineups import pixel_baselines

TASKS = ("BlockPush", "GripperCatch")
TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(16, 16)))[0][:7]
SOUND = {
    "plain": np.eye(7),
    "rotated": TURN,
    "tiny": 1e-3 * TURN,
    "huge": 1e3 * TURN,
    "faint object": np.diag([1, 1, 0.01, 0.01, 1, 1, 1]),
}
BLIND = {
    "no object": ("object", np.diag([1.0, 1, 0, 0, 1, 1, 1])),
    "no object, rotated": ("object", np.diag([1.0, 1, 0, 0, 1, 1, 1]) @ TURN),
    "no effector": ("effector", np.diag([0.0, 0, 1, 1, 1, 1, 1]) @ TURN),
}


def linear(task, name, matrix, gain=1.0, **options):
    """Its latents are the state times a matrix. It moves `gain` times too far."""
    move, back = dynamics(task), np.linalg.pinv(matrix)

    def rollout(latents, actions):
        start = states = (latents @ back).round(9)
        path = np.stack([states := move(states, action) for action in actions.swapaxes(0, 1)], axis=1)
        path[..., :4] = start[:, None, :4] + gain * (path - start[:, None])[..., :4]
        return path @ matrix

    return wp.from_latent(lambda states: states @ matrix, rollout=rollout, model_id=name, inputs="states", **options)


@pytest.fixture(scope="module", params=TASKS)
def result(request):
    task = request.param
    models = [linear(task, name, matrix) for name, matrix in SOUND.items()]
    models += [linear(task, name, matrix) for name, (_, matrix) in BLIND.items()]
    models += [linear(task, name, TURN, gain) for name, gain in (("half", 0.5), ("backwards", -1), ("still", 0))]
    return wp.evaluate(models, f"wamprobe/{task}-v0", contexts=40)


@pytest.mark.parametrize("name", SOUND)
def test_a_rotated_or_rescaled_space_is_sound(result, name):
    assert findings(result, name) == set()
    assert result.verdicts.correct[name] == "no fault found"
    assert result.table.probe_error_object[name] < 0.01


@pytest.mark.parametrize("name", BLIND)
def test_a_blind_encoder_is_told_which_group_it_cannot_see(result, name):
    found = result.findings.query("model_id == @name and finding == 'blind_encoder'")
    assert found.metric.tolist() == [f"encoder_sensitivity_{BLIND[name][0]}"]
    assert result.table.loc[name, found.metric.item()] == pytest.approx(0, abs=1e-6)


def test_sizes_and_directions_are_judged_through_the_probe(result):
    gains = result.table.effect_gain_effector_probed[["plain", "half", "backwards", "still"]]
    assert gains.tolist() == pytest.approx([1, 0.5, -1, 0], abs=0.01)
    assert result.table.effect_error_effector_probe_floor["half"] < 0.01
    assert "wrong_magnitude" in findings(result, "half")
    assert "reversed" in findings(result, "backwards")
    assert "linear probe" in result.findings.query("model_id == 'half'").message.iloc[0]


def test_a_group_that_the_probe_cannot_read_gets_no_probed_finding_or_horizon(result):
    assert not result.findings.query("model_id == 'no object'").metric.str.endswith("object_probed").any()


def test_latent_error_is_over_that_of_standing_still_at_each_step():
    models = [linear("PointMass", f"{gain}", TURN[:2], gain) for gain in (1, 0.75, 0, -1)]
    by_step = wp.evaluate(models, POINTMASS, contexts=12, suite="reference").by_step.query("metric == 'latent_error'")
    for name, expected in (("1", 0), ("0.75", 0.25), ("0", 1), ("-1", 2)):
        assert by_step[by_step.model_id == name].estimate.tolist() == pytest.approx([expected] * 4, abs=1e-6)


def test_the_probe_is_scored_on_contexts_that_it_never_saw():
    """Wide enough to fit any states by heart."""
    waves = np.random.default_rng(0).normal(size=(7, 400)) * 1e4
    hashing = wp.from_latent(lambda states: np.sin(states @ waves), lambda latents, _: latents, inputs="states")
    assert wp.evaluate(hashing, BLOCKPUSH, contexts=20).table.probe_error_effector.item() > 0.9


def test_a_probe_needs_ten_episodes():
    result = wp.evaluate(linear("PointMass", "few", TURN[:2]), POINTMASS, contexts=5)
    assert "10 episodes" in reasons(result, "few")["probe_error"]


def test_true_futures_tell_a_bad_cost_from_a_bad_predictor():
    def cost(sign):
        return lambda future, goal: sign * np.linalg.norm(future.latents[:, -1] - goal, axis=1)

    models = [
        linear("PointMass", "bad cost", np.eye(2), score=cost(1)),
        linear("PointMass", "bad predictor", np.eye(2), -1, score=cost(-1)),
    ]
    result = wp.evaluate(models, POINTMASS, contexts=20)
    assert result.table.true_future_ranking.tolist() == [0, 1]
    cost_said, predictor_said = result.findings.query("finding == 'poor_ranking'").message
    assert "a fault in that cost" in cost_said
    assert "its predictions are at fault" in predictor_said


def test_a_model_class_with_an_encode_method_gets_the_same():
    model = Model(lambda context, actions, seeds: {"latents": 0.25 * actions.cumsum(2)}, outputs=("latents",))
    model.encode = lambda observations: observations[:, :2]
    assert "probe_error" in wp.evaluate(model, POINTMASS, contexts=12).table


def disc_centre(frames):
    blue = np.maximum(frames[..., 2] - frames[..., 1].astype(float) - 20, 0)
    weights = blue / blue.sum(axis=(1, 2), keepdims=True)
    return np.stack([weights.sum(axis=axis) @ np.arange(frames.shape[1]) for axis in (1, 2)], axis=1)


def test_frame_models_are_probed_through_the_users_encoder():
    models = [model for model in pixel_baselines() if model.capabilities.model_id != "oracle-inverted"]
    result = wp.evaluate(models, POINTMASS, contexts=16, suite="reference", frame_encoder=disc_centre)
    gains = result.table.effect_gain_probed[["oracle-pixels", "wrong-direction", "copy-last-frame"]]
    assert gains.tolist() == pytest.approx([1, -1, 0], abs=0.05)
    assert findings(result, "oracle-pixels") == set()
    assert "reversed" in findings(result, "wrong-direction")


def test_a_frame_encoder_that_fails_is_named():
    with pytest.raises(wp.WamprobeError, match="frame_encoder must give a row"):
        wp.evaluate(pixel_baselines()[0], POINTMASS, contexts=2, frame_encoder=lambda frames: np.zeros(1))


def test_on_an_env_with_no_groups_the_probe_judges_the_whole_state():
    encoders = {"whole": lambda seen: np.tanh(seen / 4), "no velocity": lambda seen: seen[:, :2]}
    models = [wp.from_latent(encode, lambda latents, _: latents, name) for name, encode in encoders.items()]
    result = wp.evaluate(models, "Pendulum-v1", contexts=60, horizon=2)
    assert ["blind_encoder" in findings(result, name) for name in encoders] == [False, True]

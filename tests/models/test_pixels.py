"""Frame and latent models."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, uniform_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from support import BLOCKPUSH, POINTMASS, Model, findings, glide

import wamprobe_gym as wp
from wamprobe_gym.envs.planar import canvas
from wamprobe_gym.models.baselines.lineups import pixel_baselines
from wamprobe_gym.planners import FixedCandidates

SIDE = 32
PIXELS = {"inputs": "frames", "image_size": (SIDE, SIDE)}


def painted(states, goals):
    """Frames of `states[B, ...]`, as the env itself observes them."""
    env = gym.make(POINTMASS, obs_type="pixels", image_size=SIDE).unwrapped
    frames = [
        [env.reset(options={"state": state.clip(-2, 2), "goal": goal})[0] for state in own.reshape(-1, 2)]
        for own, goal in zip(states, goals, strict=True)
    ]
    return np.reshape(frames, (*states.shape[:-1], SIDE, SIDE, 3))


def painter(retouch=lambda frames: frames, **declared):
    return Model(
        lambda c, a, s: {"frames": retouch(painted(glide(c, a), c.goal))},
        outputs="frames",
        **PIXELS | declared,
    )


@pytest.fixture(scope="module")
def log():
    return wp.record(POINTMASS, "reference", 12)


def test_history_and_goal_frames_are_what_the_env_shows(challenge):
    def check(context, actions, seeds):
        assert np.array_equal(
            context.frames, np.moveaxis(painted(context.states, context.goal), -1, -3) / np.float32(255)
        )
        assert np.array_equal(
            context.goal_image, np.moveaxis(painted(context.goal, context.goal), -1, -3) / np.float32(255)
        )
        assert context.frames.shape == (6, 3, 3, SIDE, SIDE)
        return {"scores": np.zeros(actions.shape[:2])}

    model = Model(
        check,
        outputs="scores",
        inputs=("frames", "goal_image"),
        image_size=(SIDE, SIDE),
        history=3,
        frame_format="chw_float",
    )
    assert wp.evaluate(model, challenge("PointMass")[:6]).table.candidate_ranking_spearman.item() == 0


def test_nothing_is_drawn_for_a_state_model(log, monkeypatch):
    monkeypatch.setattr(canvas, "draw", None)
    assert len(wp.evaluate(wp.baselines(log), log).table) == 5
    with pytest.raises(TypeError):
        wp.evaluate(pixel_baselines(), log)


def test_video_diagnostics_agree_with_scikit_image(log):
    true = painted(log.states[:2], log.context.goal[:2])
    predicted = (0.8 * true + np.random.default_rng(0).integers(0, 40, true.shape)).astype(np.uint8)
    row = wp.evaluate(Model(lambda *_: {"frames": predicted}, outputs="frames", **PIXELS), log[:2]).table.iloc[0]
    pairs = list(zip(true.reshape(-1, SIDE, SIDE, 3), predicted.reshape(-1, SIDE, SIDE, 3), strict=True))
    assert row.psnr == pytest.approx(np.mean([peak_signal_noise_ratio(*pair) for pair in pairs]))
    assert row.ssim == pytest.approx(
        np.mean([structural_similarity(*pair, channel_axis=-1) for pair in pairs]), abs=1e-6
    )
    changed = (true != true[:, :1]).any(axis=-1)
    where_changed = [peak_signal_noise_ratio(true[i][changed[i]], predicted[i][changed[i]]) for i in range(2)]
    assert row.action_psnr == pytest.approx(np.mean(where_changed))


def test_whole_frame_ssim_is_scikit_images_with_one_window(log):
    true = gym.make(POINTMASS).unwrapped
    true.reset(options={"goal": log.context.goal[0]})
    frames = true.draw_states(log.states[:1], (31, 31))
    predicted = frames.copy()
    predicted[..., 12:20, 3:9, :] //= 2
    row = wp.evaluate(
        Model(lambda *_: {"frames": predicted}, outputs="frames", image_size=(31, 31)), log[:1]
    ).table.iloc[0]
    pairs = list(zip(frames.reshape(-1, 31, 31, 3), predicted.reshape(-1, 31, 31, 3), strict=True))
    one_window = [
        structural_similarity(*pair, win_size=31, channel_axis=-1, use_sample_covariance=False) for pair in pairs
    ]
    assert row.global_ssim == pytest.approx(np.mean(one_window), abs=1e-6)
    assert row.ssim == pytest.approx(
        np.mean([structural_similarity(*pair, channel_axis=-1) for pair in pairs]), abs=1e-6
    )


def retouched_oracle(model_id, retouch, frozen=()):
    env = gym.make(BLOCKPUSH).unwrapped
    oracle = wp.baselines(BLOCKPUSH)[0]

    def predict(context, actions, seeds):
        states, frames = oracle.predict_future(context, actions, seeds=seeds).states, []
        drawn = states.copy()
        drawn[..., frozen] = context.state[:, None, None, frozen]
        for own, goal in zip(drawn, context.goal, strict=True):
            env.reset(options={"goal": goal})
            frames.append(retouch(env.draw_states(own, (64, 64))))
        return {"frames": frames, "scores": env.task_spec.score(states[:, :, -1], context.goal[:, None])}

    return Model(predict, model_id, ("frames", "scores"))


@pytest.mark.parametrize("suite", ["reference", "challenge"])
def test_broken_pixel_models_get_a_finding_and_the_oracle_none(suite):
    rng = np.random.default_rng(0)
    blurred = retouched_oracle("blurred", lambda frames: gaussian_filter(frames, (0, 0, 2.5, 2.5, 0)))
    grainy = retouched_oracle("oracle-grainy", lambda frames: (frames + rng.integers(-5, 6, frames.shape)).clip(0, 255))
    result = wp.evaluate([*pixel_baselines(), blurred, grainy], BLOCKPUSH, suite=suite, contexts=12, by_step=False)
    assert findings(result, "oracle-pixels") == findings(result, "oracle-grainy") == set()
    assert findings(result, "blurred") == {"washed_out"}
    assert all("ignores_action" in findings(result, name) for name in ("copy-last-frame", "action-agnostic"))
    assert "wrong_future" in findings(result, "wrong-direction")
    table = result.table
    assert table.loc["oracle-pixels", ["psnr", "ssim", "branch_retrieval"]].tolist() == [100, 1, 1]
    assert table.psnr["oracle-inverted"] < 3 < 25 < table.psnr["copy-last-frame"]
    assert table.top1_regret["oracle-inverted"] == 0 < table.top1_regret["copy-last-frame"]
    assert "effect_gain" not in table


def test_frames_in_which_only_the_object_is_frozen_are_caught():
    result = wp.evaluate(
        retouched_oracle("frozen", lambda frames: frames, [2, 3]), BLOCKPUSH, contexts=16, by_step=False
    )
    assert "missed_motion" in findings(result, "frozen")
    assert result.table.missed_motion.item() == 1


def test_a_pass_on_frames_is_not_overstated(log):
    text = repr(wp.evaluate(painter(goal_distance=True), log))
    assert "Partly tested: Is the response correct?" in text
    assert "distance to the goal image" in " ".join(text.split())


def test_other_blur_and_noise_are_judged_alike(log):
    rng = np.random.default_rng(0)
    models = [
        painter(lambda frames: uniform_filter(frames, (1, 1, 1, 5, 5, 1)), model_id="box-blur"),
        painter(lambda frames: (frames + rng.normal(0, 3, frames.shape)).clip(0, 255), model_id="noisy"),
        painter(lambda frames: rng.integers(0, 256, frames.shape), model_id="static", stochastic=True),
    ]
    result = wp.evaluate(models, log, samples=4)
    assert findings(result, "box-blur") == {"washed_out"}
    assert findings(result, "noisy") == set()
    assert "ignores_action" in findings(result, "static")


@pytest.mark.parametrize(
    ("retouch", "frame_format", "cause"),
    [
        (lambda frames: np.moveaxis(frames, -1, -3), "chw_uint8", "declare its image_size and frame_format"),
        (lambda frames: frames / 255, "hwc_float", "look like 0 to 1"),
    ],
)
def test_other_layouts_are_converted_where_declared_and_otherwise_refused(log, retouch, frame_format, cause):
    assert wp.evaluate(painter(retouch, frame_format=frame_format), log[:2]).table.psnr.item() == 100
    with pytest.raises(wp.ModelError, match=cause):
        wp.evaluate(painter(retouch), log[:2])


@pytest.mark.parametrize("retouch", [lambda frames: frames, lambda frames: frames / 127.5 - 1])
def test_frames_outside_their_declared_range_are_refused(log, retouch):
    with pytest.raises(wp.ModelError, match="means 0 to 1"):
        wp.evaluate(painter(retouch, frame_format="hwc_float"), log[:2])


def blue_centre(frames):
    blue = np.maximum(frames[..., 2].astype(float) - frames[..., 1], 0)
    return np.einsum("...hw,dhw->...d", blue, np.indices((SIDE, SIDE))) / blue.sum(axis=(-1, -2))[..., None]


def test_a_users_distance_ranks_by_the_goal_image(log):
    def apart(first, second):
        return np.linalg.norm(blue_centre(first) - blue_centre(second), axis=-1)

    model = painter(goal_distance=True)
    table = wp.evaluate(model, log, frame_distance=apart).table
    assert table[["candidate_ranking_pairwise_accuracy", "top1_regret", "action_dependence"]].values.tolist() == [
        [1, 0, 1]
    ]
    loop = wp.evaluate_closed_loop(model, POINTMASS, episodes=4, suite="reference", controls=(), frame_distance=apart)
    assert loop.table.closed_loop_success.item() == 1
    with pytest.raises(wp.WamprobeError, match="one number for each pair"):
        wp.evaluate(model, log, frame_distance=lambda first, second: 1.0)


def latent_model(encode, model_id, speed=0.25, **declared):
    def predict(context, actions, seeds):
        return {"latents": encode(painted(glide(context, actions, speed), context.goal))}

    model = Model(predict, model_id, "latents", goal_distance=True, **PIXELS | declared)
    model.encode = encode
    return model


def test_latent_models_are_judged_in_their_own_space_and_collapse_is_named(log):
    rng = np.random.default_rng(0)
    models = [
        latent_model(blue_centre, "exact"),
        latent_model(blue_centre, "reversed", speed=-0.25),
        latent_model(lambda frames: np.ones((*frames.shape[:-3], 4)), "constant"),
        latent_model(lambda frames: 1 + rng.normal(0, 1e-3, (*frames.shape[:-3], 16)), "jitter"),
    ]
    result = wp.evaluate(models, log)
    assert findings(result, "exact") == set()
    assert {"wrong_future", "poor_ranking"} <= findings(result, "reversed")
    assert all("collapsed" in findings(result, name) for name in ("constant", "jitter"))
    assert result.table.branch_retrieval[["exact", "constant"]].tolist() == [1, 0.2]
    loop = wp.evaluate_closed_loop(models[0], POINTMASS, FixedCandidates(), 4, suite="reference", controls=())
    assert loop.table.closed_loop_success.item() == 1


def test_latents_of_observations_and_a_second_output(log):
    model = Model(
        lambda c, a, s: {"latents": 3 * glide(c, a), "states": glide(c, a, 0.0)},
        outputs=("latents", "states"),
    )
    model.encode = lambda observations: 3 * observations[:, :2]
    row = wp.evaluate(model, log).table.iloc[0]
    assert row[["action_dependence", "action_dependence_latents", "encoder_separation_latents"]].tolist() == [
        0,
        1,
        1,
    ]

import imageio_ffmpeg
import numpy as np
import pytest
from every_kind import SMALL, half_blind
from PIL import Image
from support import BLOCKPUSH, POINTMASS, Model, Walk, gliding, homing

import wamprobe_gym as wp
from wamprobe_gym.models.baselines.lineups import pixel_baselines
from wamprobe_gym.reports.framing import GHOST, TRAIL_COLOURS
from wamprobe_gym.reports.video import Tile, compose, write_video
from wamprobe_gym.studies.videos import episodes, forks


@pytest.mark.parametrize("kind", ["episode", "branches", "prediction", "planning", "failure"])
def test_videos_play_and_move(command, kind, monkeypatch):
    monkeypatch.setenv("PATH", "")
    line = f"render --benchmark pointmass --kind {kind} --size 64 --model support:gliding --planner shooting --output"
    assert command(line, "a.mp4")[0] == command(line, "a.gif")[0] == 0
    header, *frames = imageio_ffmpeg.read_frames("a.mp4")
    with Image.open("a.gif") as gif:
        assert gif.size == header["size"]
        assert gif.n_frames >= 5
    assert header["fps"] == 24
    assert header["duration"] >= 4
    assert len(set(frames)) > 48
    first, last = (
        np.frombuffer(frame, np.uint8).reshape(*header["size"][::-1], 3)[44:108].astype(int)
        for frame in (frames[0], frames[-1])
    )
    assert np.abs(first - last).max() > 100


def test_a_frame_models_predictions_are_shown_and_bad_requests_refused(tmp_path):
    wp.render_video(POINTMASS, tmp_path / "a.gif", "prediction", model=pixel_baselines()[1], size=64)
    with Image.open(tmp_path / "a.gif") as gif:
        gif.seek(4)
        frame = np.array(gif.convert("L"))
    assert np.median(frame[140:195, 12:70]) < 30 < 220 < np.median(frame[48:104, 12:70])
    scores = Model(lambda c, a, s: {"scores": a[:, :, 0, 0]}, outputs="scores")
    for name, kind, model, cause in [
        ("b.avi", "episode", None, "mp4 or .gif"),
        ("b.gif", "prediction", None, "needs a model"),
        ("b.gif", "failure", None, "needs a model"),
        ("b.gif", "prediction", homing(), "nothing to show"),
        ("b.gif", "prediction", scores, "nothing to show"),
    ]:
        with pytest.raises(wp.WamprobeError, match=cause):
            wp.render_video(POINTMASS, tmp_path / name, kind, model=model)
    assert [path.name for path in tmp_path.iterdir()] == ["a.gif"]


def test_a_gif_keeps_a_thin_trail_on_a_busy_scene(tmp_path):
    scene = np.random.default_rng(0).integers(0, 150, (200, 200, 1)) + np.random.default_rng(1).integers(
        0, 20, (200, 200, 3)
    )
    trail = np.array([[90, 100], [110, 100]]), TRAIL_COLOURS[0], 4
    write_video(tmp_path / "a.gif", [compose("title", [[Tile(scene.astype(np.uint8), "", trails=[trail])]])])
    pixels = np.array(Image.open(tmp_path / "a.gif").convert("RGB"))
    assert (pixels == TRAIL_COLOURS[0]).all(axis=-1).sum() >= 20
    assert pixels[0, 0].tolist() == [255, 255, 255]


@pytest.fixture
def sheets(monkeypatch, tmp_path):
    """Films, and returns what each frame was made of: its title, its rows of tiles, and its legend."""
    made = []
    for module in (episodes, forks):
        monkeypatch.setattr(module, "compose", lambda *parts: made.append(parts) or np.zeros((16, 16, 3), np.uint8))

    def film(env, kind, model, **options):
        made.clear()
        wp.render_video(env, tmp_path / "a.gif", kind, model=model, size=128, planner=SMALL["planner"], **options)
        return list(made)

    return film


def has_ghost(tile):
    return (np.abs(tile.frame.astype(int) - GHOST).sum(axis=-1) < 130).any()


def test_a_wrong_prediction_has_a_ghost_and_another_return(sheets):
    title, (wrong,), _ = sheets(POINTMASS, "prediction", gliding(-0.25))[-1]
    assert "step 4" in title
    assert has_ghost(wrong[0])
    assert len(set(wrong[0].caption.split("return ")[1].split(", predicted "))) == 2
    _, (right,), _ = sheets(BLOCKPUSH, "prediction", wp.baselines(BLOCKPUSH)[0])[-1]
    assert not any(map(has_ghost, right))
    assert all(len(set(tile.caption.split("return ")[1].split(", predicted "))) == 1 for tile in right)


def test_a_failure_stands_beside_the_oracles_success(sheets):
    title, ((ours, theirs),), *_ = sheets(POINTMASS, "failure", gliding(-0.25))[-1]
    assert "same start" in title
    assert ours.caption.endswith(", not solved")
    assert theirs.caption.endswith(", solved")
    assert "failed on none of 10 starts" in sheets(POINTMASS, "failure", gliding())[0][0]


def test_what_cannot_be_drawn_is_said(sheets):
    scores = Model(lambda c, a, s: {"scores": a[:, :, 0, 0]}, outputs="scores")
    assert "its candidates can't be drawn" in sheets(POINTMASS, "planning", scores)[0][-1]
    assert "Latents can't be drawn" in sheets(BLOCKPUSH, "prediction", half_blind())[0][-1]


def test_a_video_follows_one_whose_env_has_quit_pygame(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        assert wp.render_video("CartPole-v1", tmp_path / name, "branches", size=64).stat().st_size > 1000


def test_with_no_success_test_a_failure_is_a_lower_return(sheets):
    def pushing(gain):
        return Model(lambda c, a, s: {"scores": gain * a.sum(axis=(2, 3))}, outputs="scores")

    class Drawn(Walk):
        def draw_states(self, states, size, cameras=()):
            return np.zeros((len(states), *size, 3), np.uint8)

    assert "same start" in sheets(Drawn(), "failure", pushing(-1), steps=4)[0][0]
    assert "not clearly worse on any of 3 starts" in sheets(Drawn(), "failure", wp.baselines(Drawn())[0], steps=4)[0][0]


@pytest.mark.parametrize("kind", ["prediction", "planning", "failure"])
def test_a_model_of_goal_images_is_filmed_with_its_goal(sheets, kind):
    model = wp.from_latent(
        lambda frames: frames.reshape(len(frames), -1) / 255,
        lambda latents, actions: latents,
        inputs="frames",
        image_size=(16, 16),
        goal_distance=True,
    )
    goals = wp.Goals.collect("Pendulum-v1", pairs=2, ahead=3)
    _, (row,), *_ = sheets("Pendulum-v1", kind, model, suite=goals, execute_prefix=3)[-1]
    assert row[-1].caption == "the goal"
    assert row[-1].frame.std() > 10

import re
from html import unescape

import imageio_ffmpeg
import markdown
import numpy as np
import pytest
from PIL import Image
from support import HOSTILE, POINTMASS, Model, gliding

import wamprobe_gym as wp
from wamprobe_gym.models.baselines.lineups import pixel_baselines
from wamprobe_gym.reports.video import TRAIL_COLOURS, Tile, compose, write_video
from wamprobe_gym.results.result import run_of


def test_a_model_id_stays_text(tmp_path):
    result = wp.evaluate([gliding(0.1, HOSTILE), gliding()], POINTMASS, contexts=12)
    result.save(tmp_path)
    rendered = markdown.markdown((tmp_path / "report.md").read_text(), extensions=["tables"])
    for page in (rendered, (tmp_path / "report.html").read_text(), result._repr_html_()):
        assert "<script" not in page
        assert not re.search(r"<(strong|em|a|img)\b", page)
        assert HOSTILE in unescape(page)
    assert HOSTILE in map(unescape, re.findall("<th>([^<]*)</th>", rendered))
    assert wp.Result.load(tmp_path).table.index[0] == HOSTILE


def test_the_report_has_its_sections_in_order(tmp_path):
    wp.evaluate([gliding(0.1), pixel_baselines()[2]], POINTMASS, contexts=12, seed=5).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page) == [
        *(
            "Findings",
            "Does the action matter?",
            "Is the response correct?",
            "Is the future useful?",
            "Video diagnostics",
        ),
        *(
            "Predicted and true futures",
            "Error against horizon",
            "Trust horizon, in steps",
            "By phase",
            "Skipped",
            "Versions and seeds",
        ),
    ]
    assert page.count("data:image/png") == 2
    assert not re.search(r"(src|href)=\"(?!data:)", page)
    assert f"<td>numpy</td><td>{np.__version__}</td>" in page


def test_the_worst_context_shown_is_the_worst():
    result = wp.evaluate(gliding(0.1), POINTMASS, contexts=700, by_step=False)
    errors = result.per_context.set_index("context_id").state_fde
    worst, typical = run_of(result).record.examples
    assert worst.context_id == errors.idxmax()
    assert 0.4 < (errors < errors[typical.context_id]).mean() < 0.6


def test_closed_loop_reports_have_their_plots(command, tmp_path):
    line = "evaluate --model support:gliding --benchmark pointmass --contexts 12 --closed-loop --episodes 3"
    assert command(f"{line} --planner shooting --budgets 4,8 --output run")[0] == 0
    page = (tmp_path / "run/report.html").read_text()
    assert all(
        title in page
        for title in ("<h2>Control", "Optimism against candidates per decision", "Do offline metrics predict")
    )
    assert wp.Result.load("run/open-loop").kind == "open_loop"


@pytest.mark.parametrize("kind", ["episode", "branches", "prediction", "planning"])
def test_videos_play_and_move(command, kind, monkeypatch):
    monkeypatch.setenv("PATH", "")
    line = f"render --benchmark pointmass --kind {kind} --size 96 --model support:gliding --planner shooting --output"
    assert command(line, "a.mp4")[0] == command(line, "a.gif")[0] == 0
    header, *frames = imageio_ffmpeg.read_frames("a.mp4")
    with Image.open("a.gif") as gif:
        assert gif.size == header["size"]
        assert gif.n_frames >= 5
    first, last = (
        np.frombuffer(frame, np.uint8).reshape(*header["size"][::-1], 3)[44:140].astype(int)
        for frame in (frames[0], frames[-1])
    )
    assert np.abs(first - last).max() > 100


def test_a_frame_models_predictions_are_shown_and_bad_requests_refused(tmp_path):
    wp.render_video(POINTMASS, tmp_path / "a.gif", "prediction", model=pixel_baselines()[1], size=64)
    with Image.open(tmp_path / "a.gif") as gif:
        gif.seek(2)
        frame = np.array(gif.convert("L"))
    assert np.median(frame[140:195, 12:70]) < 30 < 220 < np.median(frame[48:104, 12:70])
    scores = Model(lambda c, a, s: {"scores": a[:, :, 0, 0]}, outputs="scores")
    for name, kind, model, cause in [
        ("b.avi", "episode", None, "mp4 or .gif"),
        ("b.gif", "prediction", None, "needs a model"),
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
    write_video(tmp_path / "a.gif", [compose("title", [[Tile(scene.astype(np.uint8), "", trails=[trail])]])], 1)
    pixels = np.array(Image.open(tmp_path / "a.gif").convert("RGB"))
    assert (pixels == TRAIL_COLOURS[0]).all(axis=-1).sum() >= 20
    assert pixels[0, 0].tolist() == [255, 255, 255]

"""Navigation on the real miniworld, and the perceptual distances with their real weights."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from test_docs import run_blocks
from test_examples import run_example

import wamprobe_gym as wp
from wamprobe_gym.core.mesa import context_kept
from wamprobe_gym.envs.navigation.layout import layout_of
from wamprobe_gym.experiments.causes.wiring import find_repair
from wamprobe_gym.models.distances import NamedDistance, lpips_network
from wamprobe_gym.reports.cause_sentences import repair_text
from wamprobe_gym.simulation.forking import simulator_for

ENV = "wamprobe/ImageGoalNav-v0"


def views(count, side=32):
    env = gym.make(ENV, image_size=side)
    return np.array([env.reset(seed=seed)[0]["front"] for seed in range(count)])


def test_it_is_an_ordinary_env_with_exact_snapshots():
    check_env(gym.make(ENV, obs_type="pixels_state").unwrapped, skip_render_check=True)
    wp.check_snapshot(gym.make(ENV))


def test_the_goal_image_is_the_view_from_the_goal():
    env = gym.make(ENV)
    first, goal = env.reset(seed=3)[0], env.unwrapped.goal
    assert not np.array_equal(first["front"], first["goal"])
    assert np.array_equal(env.reset(options={"state": goal[:3], "goal": goal})[0]["front"], first["goal"])


def test_a_frame_is_the_same_whatever_was_drawn_before():
    first = views(3)
    views(70, 16)  # more scenes than are kept
    assert np.array_equal(views(3), first)


def test_the_view_is_ninety_degrees_across():
    """So a quarter turn to the left brings what was at the left edge to the right edge."""
    env = gym.make(ENV).unwrapped
    env.reset(options={"goal": [1.6, 1.6, 0, 0]})
    now, turned, less = env.draw_states([[1.6, 1.6, math.radians(each)] for each in (0, 90, 70)], (64, 128)) * 1.0
    assert np.abs(now[:, 0] - turned[:, -1]).mean() < min(12, np.abs(now[:, 0] - less[:, -1]).mean())


@pytest.mark.parametrize("number", range(4))
def test_we_bump_into_what_miniworld_does(number):
    views(1)
    from wamprobe_gym.envs.navigation import scene

    with context_kept(scene.EGL):
        house, layout = scene.house(), layout_of(number)
        house.shadow_window.switch_to()
        house.number = number
        house.reset()
    points = np.random.default_rng(number).uniform(0, (layout.rooms[-1].east, layout.rooms[-1].north), (600, 2))
    theirs = [not house.intersect(house.agent, np.array([x, 0, -y]), 0.2) for x, y in points]
    assert layout.is_free(points).tolist() == theirs
    assert 0.5 < np.mean(theirs) < 0.9


def test_each_room_looks_like_no_other():
    env = gym.make(ENV).unwrapped
    for seed in range(10):
        env.reset(seed=seed)
        middles = [
            ((room.west + room.east) / 2, (room.south + room.north) / 2) for room in layout_of(int(env.goal[3])).rooms
        ]
        frames = env.draw_states([[[*middle, turn] for turn in (0, 1.6, 3.1, -1.6)] for middle in middles], (16, 16))
        colours = np.c_[frames[:, :, 5:10].mean(axis=(1, 2, 3)), frames[:, :, -2:].mean(axis=(1, 2, 3))]
        assert np.linalg.norm(colours[:, None] - colours, axis=-1)[np.triu_indices(4, 1)].min() > 20


def test_it_draws_beside_mujoco(monkeypatch):
    code = f"""
import gymnasium as gym, numpy as np, wamprobe_gym
arm = gym.make("Reacher-v5", render_mode="rgb_array", width=32, height=32)
arm.reset(seed=0)
before, house = arm.render(), gym.make("{ENV}")
view = house.reset(seed=0)[0]["front"]
assert np.array_equal(arm.render(), before)
arm.close()
assert np.array_equal(house.unwrapped.draw_states(house.unwrapped.state + [0, 0, 1e-12], (64, 64)), view)
"""
    monkeypatch.setenv("MUJOCO_GL", "egl")
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_it_draws_on_after_a_window_has_closed(monkeypatch):
    """Ours leaves every renderer alone. With no screen, Gymnasium's ends them all, and the house is rebuilt."""
    code = f"""
import os, gymnasium as gym, numpy as np, wamprobe_gym
from wamprobe_gym.envs.navigation.pictures import _first_person
def views():
    _first_person.cache_clear()
    return np.array([house.reset(seed=seed)[0]["front"] for seed in range(3)])
def watch(name):
    with gym.make(name, render_mode="human") as env:
        env.reset(seed=0)
arm, house = gym.make("Reacher-v5", render_mode="rgb_array", width=32, height=32), gym.make("{ENV}", image_size=32)
arm.reset(seed=0)
arm_before, before = arm.render(), views()
watch("{ENV}")
assert np.array_equal(arm.render(), arm_before) and np.array_equal(views(), before)
arm.close()
os.environ["SDL_FRAMEBUFFER_ACCELERATION"] = "1"
watch("CartPole-v1")
assert np.array_equal(views(), before)
"""
    monkeypatch.setenv("MUJOCO_GL", "egl")
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_threads_see_what_one_thread_does():
    def walk(seed):
        env = gym.make(ENV, image_size=24)
        return [env.reset(seed=seed)[0]["front"], *(env.step(1)[0]["front"] for _ in range(15))]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(walk, range(8)))
    assert np.array_equal(together, [walk(seed) for seed in range(8)])


class Panning:
    """It slides the frame sideways for a turn, and does nothing for a step."""

    capabilities = wp.ModelCapabilities(
        "panning", ("frames",), inputs=("frames",), image_size=(32, 32), goal_distance=True
    )

    def __init__(self, pixels_for_a_left_turn):
        self.slides = np.array([0, 1, -1]) * pixels_for_a_left_turn

    def predict_future(self, context, actions, *, seeds):
        columns = (np.arange(32) - self.slides[actions].cumsum(axis=2)[..., None]).clip(0, 31)
        frames = [np.moveaxis(frame[:, own], 0, 3) for frame, own in zip(context.frames[:, -1], columns, strict=True)]
        return wp.Prediction(frames=np.array(frames))


def test_a_rough_video_model_with_its_turns_swapped_gets_that_repair():
    log, simulator = wp.record(ENV, contexts=32), simulator_for(gym.make(ENV))
    assert find_repair(Panning(7), log, simulator) is None
    assert repair_text(asdict(find_repair(Panning(-7), log, simulator).repair)) == (
        "give it the actions [0, 1, 2] as [0, 2, 1]"
    )


def test_a_report_shows_views_from_two_places_side_by_side(tmp_path):
    wp.evaluate(Panning(-7), ENV, contexts=3).save(tmp_path / "run")
    assert "the ghost is on the right" in (tmp_path / "run/report.html").read_text()


def test_forked_workers_draw_or_say_why_not():
    code = f"""
import gymnasium as gym, wamprobe_gym
def workers():
    return gym.make_vec("{ENV}", 2, vectorization_mode="async").reset(seed=0)[0]["front"]
assert (workers()[0] == gym.make("{ENV}").reset(seed=0)[0]["front"]).all()
print("drew")
gym.make_vec("{ENV}", 2, vectorization_mode="async").reset(seed=5)
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert "drew" in ran.stdout
    assert "'context': 'spawn'" in ran.stderr


def test_a_video_has_the_view_the_map_and_the_goal(tmp_path):
    path = wp.render_video(ENV, tmp_path / "walk.mp4", size=96, steps=6)
    width, height = next(imageio_ffmpeg.read_frames(str(path)))["size"]
    assert width >= 3 * 96 > height


def test_lpips_is_the_packages():
    frames = views(4)
    first, second = frames[[0, 1, 2, 2]], frames[[1, 3, 3, 2]]
    with torch.no_grad():
        theirs = lpips_network()(*(torch.tensor(each).movedim(-1, 1) / 255 for each in (first, second)), normalize=True)
    assert NamedDistance.ready("lpips")(first, second) == pytest.approx(theirs.ravel().numpy(), abs=1e-5)
    assert 0.3 < theirs[0] < 1


@pytest.mark.parametrize("name", ["dinov2", "lpips"])
def test_a_step_is_nearer_than_another_house(name):
    env = gym.make(ENV, image_size=56)
    pairs = np.array([[env.reset(seed=seed)[0]["front"], env.step(0)[0]["front"]] for seed in range(6)])
    apart = NamedDistance.ready(name)
    assert (apart(pairs[:, 0], pairs[:, 1]) < apart(pairs[:, 0], np.roll(pairs[:, 1], 1, axis=0))).all()
    assert not apart(pairs[:, 0], pairs[:, 0]).any()


def test_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_blocks("docs/navigation.md")
    assert names["result"].table.spl["oracle-simulator"] > 0.2 > names["result"].table.spl["frozen"]


def test_the_example(tmp_path):
    run_example("navigation_video.py", "--walks", 4, "--updates", 20, "--episodes", 2, "--output", tmp_path)
    assert "spl" in wp.Result.load(tmp_path).table

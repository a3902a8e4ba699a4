"""Frames of envs that can't draw given states. `Dot` paints its place, so every frame is known by hand."""

import gymnasium as gym
import numpy as np
import pytest
from support import BLOCKPUSH, Model, findings

import wamprobe_gym as wp
from wamprobe_gym.planners import RandomShooting
from wamprobe_gym.wrappers import ClosedLoopWrapper, CounterfactualWrapper

SIDE = 16
IMAGE = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)


def painted(places):
    """A red column at each place."""
    return (
        ((np.arange(SIDE) == np.asarray(places)[..., None])[..., None, :, None] * [255, 0, 0])
        .repeat(SIDE, -3)
        .astype(np.uint8)
    )


class Dot(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    action_space = gym.spaces.Discrete(3, start=-1)
    steps_taken = 0

    def __init__(self, pixels=False, opaque=False, render_mode=None):
        self.pixels, self.engine, self.render_mode = pixels, object() if opaque else None, render_mode
        self.observation_space = IMAGE if pixels else gym.spaces.Box(0, SIDE, (1,), np.float64)

    def seen(self):
        return painted(self.x) if self.pixels else np.array([float(self.x)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = int(self.np_random.integers(SIDE))
        return self.seen(), {}

    def step(self, action):
        Dot.steps_taken += 1
        self.x = int(self.x + np.sum(action)) % SIDE
        return self.seen(), float(self.x), False, False, {"success": self.x > 11}

    def render(self):
        return painted(self.x) if self.render_mode == "rgb_array" else None


def watcher(seen, speed=1, **declared):
    """Reads the place off the newest frame, and moves it on."""

    def predict(context, actions, seeds):
        seen.append(context)
        moves = speed * actions.reshape(*actions.shape[:3], -1).sum(-1).cumsum(-1)
        places = (context.frames[:, -1, 0, :, 0].argmax(-1)[:, None, None] + moves) % SIDE
        return {"frames": painted(places), "scores": places.sum(-1)}

    return Model(predict, f"speed {speed}", ("frames", "scores"), inputs="frames", image_size=(SIDE, SIDE), **declared)


def limited(**settings):
    return gym.wrappers.TimeLimit(Dot(**settings), 12)


@pytest.mark.parametrize("settings", [{}, {"opaque": True}, {"pixels": True}, {"pixels": True, "opaque": True}])
def test_an_exact_frame_model_is_exact_and_a_frozen_one_is_caught(settings, tmp_path):
    models = [watcher([], history=3), watcher([], speed=0)]
    live = wp.evaluate(models, wp.record(limited(**settings), contexts=12, horizon=2))
    assert (findings(live, "speed 1"), "ignores_action" in findings(live, "speed 0")) == (set(), True)
    assert live.table.ssim["speed 1"] == pytest.approx(1)
    wp.record(limited(**settings), contexts=12, horizon=2, output=tmp_path, image_size=(SIDE, SIDE))
    assert wp.evaluate(models, tmp_path).table.psnr.equals(live.table.psnr)


def test_the_frames_of_a_history_are_those_of_its_states():
    seen = []
    wp.evaluate(watcher(seen, history=4), wp.record(limited(), contexts=8, horizon=1))
    assert np.ptp(seen[0].states, axis=1).any()
    assert np.array_equal(seen[0].frames, painted(seen[0].states[..., 0]))


@pytest.mark.parametrize("prefix", [1, 2, 3])
def test_closed_loop_steps_a_replayed_env_once_for_each_executed_step(prefix):
    seen, Dot.steps_taken = [], 0
    planner = RandomShooting(samples=4, horizon=3)
    result = wp.evaluate_closed_loop(
        watcher(seen, history=3), limited(opaque=True), planner, 3, execute_prefix=prefix, controls=[]
    )
    assert Dot.steps_taken == 3 * 12
    assert all(np.array_equal(context.frames, painted(context.states[..., 0])) for context in seen)
    assert result.table.closed_loop_success.notna().all()


def test_the_wrappers_give_a_model_its_past_frames():
    seen = []
    env = ClosedLoopWrapper(
        CounterfactualWrapper(limited(render_mode="rgb_array")),
        watcher(seen, history=3),
        RandomShooting(samples=4, horizon=2),
    )
    env.reset(seed=0)
    for _ in range(4):
        env.cycle()
    env.env.fork()
    wp.evaluate(watcher(seen, history=3), env.env.log)
    assert np.ptp(seen[-1].states) > 0
    assert all(np.array_equal(context.frames, painted(context.states[..., 0])) for context in seen)


def test_past_frames_that_were_not_kept_are_refused():
    env = CounterfactualWrapper(limited())
    env.reset(seed=0)
    env.step(1)
    env.fork()
    wp.evaluate(watcher([]), env.log)
    with pytest.raises(wp.WamprobeError, match="render_mode='rgb_array'"):
        wp.evaluate(watcher([], history=2), env.log)


def transformed(change, shape, dtype=np.uint8, high=255):
    return lambda env: gym.wrappers.TransformObservation(env, change, gym.spaces.Box(0, high, shape, dtype))


class Inverting(gym.Wrapper):
    def render(self):
        return 255 - self.env.render()


@pytest.mark.parametrize(
    ("pixels", "wrap", "expected"),
    [
        (True, transformed(lambda x: 255 - x, IMAGE.shape), lambda x: 255 - x),
        (True, transformed(lambda x: x.transpose(2, 0, 1) / 255, (3, SIDE, SIDE), np.float64, 1), lambda x: x),
        (True, lambda env: gym.wrappers.FrameStackObservation(env, 3), lambda x: x),
        # 0.2125 × 255, as Gymnasium weighs red.
        (
            True,
            lambda env: gym.wrappers.FrameStackObservation(gym.wrappers.GrayscaleObservation(env), 3),
            lambda x: (x[..., :1] // 255 * 54).repeat(3, -1),
        ),
        (False, Inverting, lambda x: 255 - x),
    ],
)
def test_frames_pass_through_the_users_wrappers(pixels, wrap, expected):
    env, seen = CounterfactualWrapper(wrap(limited(pixels=pixels))), []
    env.reset(seed=0)
    env.step(1)
    env.fork()
    wp.evaluate(watcher(seen), env.log)
    assert np.array_equal(seen[0].frames[0, -1], expected(painted(env.unwrapped.x)))


@pytest.mark.parametrize("change", [lambda x: 255 - x, lambda x: x[::-1]])
def test_so_they_do_where_the_env_could_draw_beneath_them(change):
    env, seen = (
        gym.wrappers.TransformObservation(gym.make(BLOCKPUSH, obs_type="pixels", image_size=SIDE), change, None),
        [],
    )
    log = wp.record(env, contexts=2)
    wp.evaluate(watcher(seen), log)
    assert np.array_equal(seen[0].frames[:, -1], log.context.observation)


def test_normalised_images_and_an_env_with_no_pictures_are_refused():
    space = gym.spaces.Box(-1, 1, IMAGE.shape, np.float64)
    centred = gym.wrappers.TransformObservation(limited(pixels=True), lambda x: x / 255 - 0.5, space)
    blind = type("Blind", (Dot,), {"metadata": {}})()
    for env, message in ((centred, "values from -0.5 to 0.5"), (blind, "no image observations")):
        with pytest.raises(wp.WamprobeError, match=message):
            wp.evaluate(watcher([]), wp.record(env, contexts=1, horizon=1))


def test_rendering_that_changes_the_env_is_refused():
    class Shy(Dot):
        def render(self):
            self.x = (self.x + 1) % SIDE
            return super().render()

    with pytest.raises(wp.SnapshotError, match="rendering changes this env"):
        wp.evaluate(watcher([]), wp.record(Shy(), contexts=1, horizon=2))


def test_several_choices_at_once_are_recorded_stored_and_planned(tmp_path):
    env = limited()
    env.unwrapped.action_space = gym.spaces.MultiDiscrete([3, 2], start=[-1, 0])
    wp.record(env, contexts=10, horizon=2, output=tmp_path)
    log = wp.BranchLog.load(tmp_path)
    assert {tuple(action) for action in log.actions.reshape(-1, 2)} == {(a, b) for a in (-1, 0, 1) for b in (0, 1)}
    assert np.array_equal(log.states[..., 0], (log.context.state[:, None] + log.actions.sum(-1).cumsum(-1)) % SIDE)
    result = wp.diagnose([watcher([]), watcher([], speed=-1)], env, episodes=30, contexts=10, horizon=4)
    assert result.table.closed_loop_success["speed 1"] == 1
    assert result.verdicts.useful["speed -1"] == "fails"


@pytest.mark.parametrize("kind", ["episode", "branches", "prediction", "planning"])
def test_videos_need_no_draw_states(kind, tmp_path):
    from PIL import Image

    path = wp.render_video(
        limited(), tmp_path / "video.gif", kind, model=watcher([]), planner=RandomShooting(samples=4), size=64
    )
    with Image.open(path) as video:
        red = np.array(video.convert("RGB")).astype(int) @ [1, -1, -1] > 150
    assert red.sum(axis=0).max() >= 50


def test_a_goal_dict_gives_the_goal():
    parts = dict.fromkeys(("observation", "achieved_goal", "desired_goal"), Dot().observation_space)
    env = gym.wrappers.TransformObservation(
        limited(),
        lambda x: {"observation": x, "achieved_goal": x, "desired_goal": np.array([7.0])},
        gym.spaces.Dict(parts),
    )
    assert wp.record(env, contexts=2).context.goal.tolist() == [[7], [7]]

"""A family that the user registers."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from support import Model

import wamprobe_gym as wp
from wamprobe_gym.wrappers import CounterfactualWrapper


class Engine:
    x = 0.0


def fresh_class():
    """Registration is for good, so each test has a class of its own."""

    class Slider(gym.Env):
        """Its actions are places, which it goes halfway to. It shows only which side it is on."""

        observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Box(-8, 8, (1,), np.float64)
        steps_taken = 0

        def __init__(self):
            self.engine = Engine()

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.engine.x = self.np_random.uniform(-8, 8)
            return int(self.engine.x > 0), {}

        def step(self, action):
            type(self).steps_taken += 1
            self.engine.x += (action[0] - self.engine.x) / 2
            return int(self.engine.x > 0), 0.0, False, False, {}

    return Slider


def registered():
    kind = fresh_class()
    wp.register_family(
        kind,
        task=wp.TaskSpec(["x"], holding=[0], score=lambda states, goal: -np.abs(states[..., 0] - goal[..., 0])),
        state=lambda env: [env.engine.x],
        goal=lambda env: [4],
        save=lambda env: env.engine.x,
        load=lambda env, saved: setattr(env.engine, "x", saved),
        render=lambda env, size: np.full((*size, 3), 100 + round(env.engine.x), np.uint8),
    )
    return kind


def test_its_state_goal_no_op_and_snapshots_are_used():
    kind = type("Subclass", (registered(),), {})
    env = CounterfactualWrapper(kind())
    env.reset(seed=0)
    for _ in range(60):
        env.step([2.0])
    kind.steps_taken = 0
    saved = wp.snapshot(env)
    env.step([8.0])
    wp.restore(env, saved)
    assert kind.steps_taken == 1
    branches = env.fork()
    assert branches.actions[:, 0, 0] == pytest.approx([2, -8, 8])
    assert branches.states[:, 0, 0] == pytest.approx([2, -3, 5])
    assert branches.returns[0] == pytest.approx(-2)
    seen = []
    model = Model(
        lambda context, actions, seeds: seen.append(context) or {"scores": actions[:, :, 0, 0]},
        outputs="scores",
        inputs="frames",
    )
    wp.evaluate(model, env.log)
    assert np.unique(seen[0].frames).tolist() == [102]


def test_the_no_op_control_holds_each_start():
    result = wp.evaluate_closed_loop(
        [], registered()(), episodes=5, steps=3, controls=["no-op"], keep_trajectories=True
    )
    assert result.trajectories.groupby("context_id").x.nunique().tolist() == [1] * 5


def test_it_reaches_workers():
    env = registered()()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert wp.record(env, contexts=2, executor=pool).fingerprint == wp.record(env, contexts=2).fingerprint


def test_a_save_that_misses_something_is_caught():
    wp.register_family(
        kind := fresh_class(),
        task=wp.TaskSpec(["x"]),
        state=lambda env: [env.engine.x],
        save=lambda env: 0,
        load=lambda env, saved: None,
    )
    with pytest.raises(wp.SnapshotError):
        wp.record(kind(), contexts=2)


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (Engine, {}, "class of an unwrapped env"),
        (gym.wrappers.TimeLimit, {}, "class of an unwrapped env"),
        (None, {"save": len}, "both save and load"),
        (None, {"state": len}, "both task and state"),
        (None, {"render": 3}, "render must be a function"),
    ],
)
def test_bad_declarations_are_refused(kind, given, message):
    with pytest.raises(wp.WamprobeError, match=message):
        wp.register_family(kind or fresh_class(), **given)


def test_a_missing_package_is_named_with_its_extra():
    with pytest.raises(wp.WamprobeError, match=r"pip install 'wamprobe-gym\[minigrid\]'"):
        wp.evaluate(Model(len), "MiniGrid-Empty-5x5-v0")


def test_a_model_is_shown_the_goal_image_that_the_family_gives():
    wp.register_family(
        kind := fresh_class(),
        task=wp.TaskSpec(["x"], score=lambda states, goal: -np.abs(states[..., 0])),
        state=lambda env: [env.engine.x],
        render=lambda env, size: np.zeros((*size, 3), np.uint8),
        goal_image=lambda env: np.full((8, 8, 3), 77, np.uint8),
    )
    seen = []

    def predict(context, actions, seeds):
        seen.append(context.goal_image)
        return {"scores": actions[:, :, 0, 0]}

    model = Model(predict, outputs="scores", inputs=("frames", "goal_image"), image_size=(8, 8))
    wp.evaluate_closed_loop(model, kind(), episodes=2, steps=2, controls=())
    assert np.unique(np.concatenate(seen)).tolist() == [77]

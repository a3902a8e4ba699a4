"""True frames in the cache."""

import numpy as np
import pytest
from support import BLOCKPUSH, Model

import wamprobe_gym as wp
from wamprobe_gym.envs.planar.canvas import Canvas
from wamprobe_gym.simulation.cameras import EnvCamera

pytestmark = pytest.mark.filterwarnings("ignore:.*declares no revision")


def frozen(name, side=16, **declared):
    def predict(context, actions, seeds):
        return {"frames": np.broadcast_to(context.frames[:, -1, None, None], (*actions.shape[:3], side, side, 3))}

    return Model(predict, name, ("frames",), inputs=("frames",), image_size=(side, side), **declared)


@pytest.mark.parametrize(("env", "declared"), [(BLOCKPUSH, {"goal_distance": True}), ("CartPole-v1", {})])
def test_a_second_model_draws_nothing_and_gets_the_same_figures(env, declared, tmp_path, monkeypatch):
    options = {"contexts": 2, "horizon": 2}
    uncached = wp.evaluate(frozen("second", **declared), env, **options).table
    wp.evaluate(frozen("first", **declared), env, cache_dir=tmp_path, **options)
    for owner, name in ((Canvas, "paint"), (EnvCamera, "past"), (EnvCamera, "film")):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("a frame was drawn"))
    assert wp.evaluate(frozen("second", **declared), env, cache_dir=tmp_path, **options).table.equals(uncached)


def test_other_sizes_looks_and_physics_get_frames_of_their_own(tmp_path):
    changes = ({}, {"appearance": {"background": "black"}}, {"physics": {"speed": 0.1}})
    for side, kwargs in [(16, each) for each in changes] + [(24, {})]:
        tables = (
            wp.evaluate(frozen("model", side), BLOCKPUSH, contexts=2, env_kwargs=kwargs, cache_dir=folder).table
            for folder in (tmp_path, None)
        )
        assert next(tables).equals(next(tables))

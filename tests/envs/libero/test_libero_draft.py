"""Draft frames."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
from libero_support import expert_steps, make, physics

from wamprobe_gym.envs.libero.gl import _on_the_given_gpu

SIZE, CAMERAS = (128, 128), ("agentview", "wrist")


@pytest.fixture(scope="module")
def draft():
    with make("goal-task0", render_quality="draft") as env:
        yield env


@pytest.fixture(scope="module")
def states(shared):
    (env := shared("goal-task0")).reset(seed=0)
    return np.array([env.unwrapped.state for _ in expert_steps(env)])[::-15]


def test_both_cameras_are_near_stocks_and_the_model_is_left_as_it_was(draft, shared, states):
    frames = []
    for env in (draft, shared("goal-task0")):
        env.reset(seed=0)
        frames.append(env.unwrapped.draw_states(states, SIZE, CAMERAS).astype(float))
    for errors in np.split((frames[0] - frames[1]) ** 2, 2, axis=2):
        assert (10 * np.log10(255**2 / errors.mean(axis=(1, 2, 3))) > 28).all()
    for name in ("mesh_vert", "mesh_face", "mesh_facenum", "geom_group"):
        assert np.array_equal(getattr(physics(draft)[0], name), getattr(physics(shared("goal-task0"))[0], name))


def test_a_frame_depends_on_its_state_and_not_on_what_was_drawn_before(draft, states):
    def drawn(seed, some):
        draft.reset(seed=seed)
        return draft.unwrapped.draw_states(some, SIZE, CAMERAS)

    trembling = states + 1e-5 * np.random.default_rng(0).normal(size=states.shape)
    elsewhere = drawn(1, states)
    drawn(0, trembling)
    after_others = drawn(0, states[::-1])[::-1]
    draft.unwrapped._world.close()
    assert np.array_equal(drawn(0, states), after_others)
    assert not np.array_equal(elsewhere, after_others)


@pytest.mark.parametrize(
    ("visible", "own", "expected"), [("2,3", None, "2"), ("2", "1", "1"), ("7", None, None), ("GPU-8f", None, None)]
)
def test_a_worker_draws_on_the_gpu_that_it_was_given(monkeypatch, visible, own, expected):
    monkeypatch.setattr(
        os, "environ", {"CUDA_VISIBLE_DEVICES": visible} | ({"MUJOCO_EGL_DEVICE_ID": own} if own else {})
    )
    with _on_the_given_gpu(SimpleNamespace(eglQueryDevicesEXT=lambda: range(4))):
        assert os.environ.get("MUJOCO_EGL_DEVICE_ID") == expected
    assert os.environ.get("MUJOCO_EGL_DEVICE_ID") == own

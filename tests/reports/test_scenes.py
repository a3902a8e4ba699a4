"""Pictures of the truth with a prediction over it."""

import base64
import io

import gymnasium as gym
import numpy as np
import pytest
from every_kind import half_blind
from PIL import Image
from support import BLOCKPUSH, POINTMASS, Walk, gliding

import wamprobe_gym as wp
from wamprobe_gym.reports.framing import GHOST, Window, ghosted
from wamprobe_gym.results.result import run_of


def square_at(left, top):
    frame = np.full((200, 200, 3), 240, np.uint8)
    frame[top : top + 20, left : left + 20] = (30, 100, 200)
    return frame


def test_only_the_ghost_is_outlined():
    picture = ghosted(square_at(10, 10), square_at(100, 150))
    rows, columns = np.nonzero((picture == GHOST).all(axis=-1))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (149, 170, 99, 120)
    assert picture[20, 20].sum() < picture[160, 110].sum() < picture[0, 0].sum() == 3 * 240


def test_the_window_holds_what_moves():
    assert Window.around([[square_at(60, 20), square_at(140, 60)]]) == pytest.approx((0.25, 0.0, 0.6))
    assert Window.around([[square_at(60, 20)] * 2]) == (0, 0, 1)


def worst_of(model, env, **options):
    record = run_of(wp.evaluate(model, env, contexts=12, **options)).record.study
    return next(each for each in record.examples if each.kind == "worst"), record.unpictured


def centre_of(example, colour, within):
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(example.scene_jpeg)))).astype(int)
    return np.argwhere(np.abs(pixels - colour).sum(axis=-1) < within).mean(axis=0)[::-1] * [1, -1]


def test_the_ghost_lies_where_the_model_puts_the_effector():
    example, _ = worst_of(gliding(-0.25), POINTMASS)
    (panel,) = example.panels
    expected = np.subtract(panel.predicted[0][-1], panel.true[0][-1])
    seen = centre_of(example, GHOST, 120) - centre_of(example, (97, 145, 210), 30)
    assert seen @ expected / np.linalg.norm(seen) / np.linalg.norm(expected) > 0.99


def test_a_latent_model_is_shown_by_the_nearest_true_future():
    exact = wp.from_latent(lambda states: states, gym.make(BLOCKPUSH).unwrapped.dynamics, inputs="states")
    assert "its own" in worst_of(exact, BLOCKPUSH)[0].caption
    example, _ = worst_of(half_blind(), BLOCKPUSH)
    assert "another action's" in example.caption
    assert np.isfinite(centre_of(example, GHOST, 120)).all()


def test_an_env_that_cannot_be_drawn_gets_plots_and_a_reason():
    example, reason = worst_of(wp.from_step(lambda states, actions: states - 0.1 * actions), Walk())
    assert example.panels
    assert example.scene_jpeg is None
    assert "has no frames" in reason


@pytest.mark.parametrize(("speed", "is_said"), [(0.1, False), (5.0, True)])
def test_a_ghost_beyond_the_edge_is_said_to_be_there(speed, is_said):
    examples = run_of(wp.evaluate(gliding(speed), POINTMASS, contexts=12)).record.study.examples
    assert ["beyond the edge" in each.caption for each in examples if each.kind == "worst"] == [is_said]

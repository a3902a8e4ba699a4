"""`from_latent`, on NumPy arrays. tests/heavy has it on torch."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support import POINTMASS, findings

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, RandomShooting


def position(observations):
    return observations[:, :2]


def moved(latents, actions):
    return np.clip(latents + 0.25 * actions, -2, 2)


def rolled(latents, actions):
    return np.stack([latents := moved(latents, action) for action in actions.swapaxes(0, 1)], axis=1)


def near_goal(future, goal):
    return -np.linalg.norm(future.latents[:, -1, :2] - goal, axis=1)


def profile(model, **options):
    return wp.evaluate(model, POINTMASS, contexts=12, suite="reference", **options)


def test_step_and_rollout_are_one_model_and_it_controls():
    models = [
        wp.from_latent(position, moved, "step", score=near_goal),
        wp.from_latent(position, rollout=rolled, model_id="rollout", score=near_goal),
        wp.from_latent(position, moved, "one at a time", score=near_goal, batch_size=1),
    ]
    table = profile(models).table
    assert table.latent_error.max() < 1e-5
    assert (table.candidate_ranking_pairwise_accuracy == 1).all()
    assert len(table.round(6).drop_duplicates()) == 1
    assert (wp.evaluate_closed_loop(models, POINTMASS, episodes=5, controls=()).table.closed_loop_success == 1).all()


def test_latents_may_be_a_dict_and_heads_ride_along():
    def step(latents, actions):
        ahead = moved(latents["at"], actions)
        return latents | {"at": ahead}, -np.linalg.norm(ahead - latents["goal"], axis=1), ahead

    def encode(seen):
        return {"at": seen[:, :2], "goal": seen[:, 2:]}

    row = profile(wp.from_latent(encode, step, outputs=("latents", "rewards", "states"))).table.iloc[0]
    assert (row.state_fde, row.latent_error) == pytest.approx((0, 0), abs=1e-5)


@pytest.mark.parametrize("way", ["step", "rollout"])
def test_history_and_blocks_of_actions_line_up_with_the_latents(way):
    def check(latents, actions):
        assert latents.shape[1:] == (3, 2)
        assert actions.shape[2:] == (2, 2)
        np.testing.assert_allclose(rolled(latents[:, 1], actions[:, 1])[:, -1], latents[:, 2], atol=1e-5)

    def step(latents, actions):
        check(latents, actions)
        return rolled(latents[:, -1], actions[:, -1])[:, -1]

    def rollout(latents, actions):
        check(latents, actions)
        return rolled(latents[:, -1], actions[:, 2:].reshape(len(actions), -1, 2))[:, 1::2]

    model = wp.from_latent(position, **{way: locals()[way]}, score=near_goal, history=3, frame_skip=2)
    assert wp.evaluate(model, POINTMASS, contexts=12, suite="random", horizon=4).table.latent_error.item() < 1e-5
    loop = wp.evaluate_closed_loop(model, POINTMASS, CEM(horizon=4), execute_prefix=2, episodes=3, controls=())
    assert loop.table.closed_loop_success.item() == 1


@pytest.mark.parametrize("iterations", [1, 5])
def test_the_present_and_the_goal_are_encoded_once_for_each_decision(iterations):
    encoded = []

    def encode(frames):
        encoded.append(len(frames))
        return frames.mean(axis=(1, 2))[:, :2]

    model = wp.from_latent(encode, moved, inputs="frames", image_size=(16, 16), goal_distance=True)
    planner = CEM(samples=8, horizon=2, iterations=iterations)
    wp.evaluate_closed_loop(model, POINTMASS, planner, episodes=3, steps=4, controls=())
    assert sum(encoded) == 2 * 3 * 4


def test_functions_that_edit_their_arguments_or_reuse_a_buffer_change_nothing():
    buffers = {}

    def careless(latents, actions):
        actions *= 0.25
        latents += actions
        return np.clip(latents, -2, 2, out=buffers.setdefault(len(latents), np.empty_like(latents)))

    tables = (profile(wp.from_latent(position, step, score=near_goal)).table for step in (careless, moved))
    pd.testing.assert_frame_equal(*tables, atol=1e-5)


def test_noise_in_an_encoder_is_reported():
    noise = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="answered one query in two ways"):
        profile(wp.from_latent(lambda seen: position(seen) + noise.normal(size=(len(seen), 2)), moved))


def test_a_constant_encoder_has_collapsed():
    model = wp.from_latent(lambda seen: np.ones((len(seen), 3)), lambda latents, actions: latents)
    assert "collapsed" in findings(profile(model), "model")


def wide_model(width, **declared):
    def encode(seen):
        return np.pad(seen.reshape(len(seen), -1)[:, :2].astype(np.float32), ((0, 0), (0, width - 2)))

    def step(latents, actions):
        latents[:, :2] += 0.25 * actions
        return latents

    return wp.from_latent(encode, step, **declared)


@pytest.mark.parametrize(
    ("model", "planner", "episodes"),
    [
        (wide_model(4096, score=near_goal), RandomShooting(samples=32), 100),
        (wide_model(256 * 384, inputs="frames", goal_distance=True), RandomShooting(), 1),
    ],
)
def test_wide_latents_are_planned_with_in_portions(model, planner, episodes):
    tracemalloc.start()
    wp.evaluate_closed_loop(model, POINTMASS, planner, episodes=episodes, steps=12, execute_prefix=12, controls=())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # All at once, either would be 1.2 GB in double precision, before any copy.
    assert peak < 1e9


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either step or rollout"),
        ({"step": moved, "rollout": rolled}, "either step or rollout"),
        ({"step": "moved"}, "step must be a function"),
        ({"step": moved, "outputs": ("rewards", "latents")}, "must begin with 'latents'"),
        ({"step": moved, "inputs": "pixels"}, "pixels"),
        ({"step": moved, "frameskip": 2}, "frame_skip"),
        ({"step": lambda latents, actions: latents[:, :1]}, r"its step function returned latents of shape"),
        ({"step": lambda latents, actions: latents[0]}, r"its step function returned shape \[2\]"),
        ({"step": lambda latents, actions: None}, "its step function returned a NoneType"),
        ({"step": moved, "outputs": ("latents", "rewards")}, "must return a tuple"),
        ({"rollout": lambda latents, actions: latents}, "its rollout function returned shape"),
        ({"step": moved, "score": lambda future, goal: 0.0}, "its score function returned a float"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(wp.WamprobeError, match=cause):
        profile(wp.from_latent(position, **arguments))

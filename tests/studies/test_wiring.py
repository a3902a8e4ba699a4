"""The repair that is found is the inverse, worked out by hand, of the fault that was planted."""

from dataclasses import asdict

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import POINTMASS, Model, dynamics, glide

import wamprobe_gym as wp
from wamprobe_gym.experiments.causes.wiring import find_repair
from wamprobe_gym.models.valuation import Valuation
from wamprobe_gym.planners import CEM
from wamprobe_gym.reports.cause_sentences import repair_text
from wamprobe_gym.simulation.forking import simulator_for


def repair_of(model, log, env):
    found = find_repair(model, log, simulator_for(gym.make(env)))
    return found and found.repair


def worded(repair):
    return repair_text(asdict(repair))


def fed(name, change):
    true = dynamics(name)
    return wp.from_step(lambda states, actions: true(states, change(actions)))


@pytest.mark.parametrize(
    ("name", "change", "repair"),
    [
        ("BlockPush", lambda a: a[:, ::-1], "give it actions[..., [1, 0]]"),
        ("BlockPush", lambda a: a[:, ::-1] * [1, -1], "give it actions[..., [1, 0]] * [-1, 1]"),
        ("BlockPush", lambda a: 2 * a - 1, "give it actions * 0.5 + 0.5"),
        ("BlockPush", lambda a: a * [0.1, -5], "give it actions * [10, -0.2]"),
        ("PointMass", lambda a: a + np.array([0.5, 0]), "give it actions + [-0.5, 0]"),
        ("GripperCatch", lambda a: a * [1, 1, -1], "give it actions * [1, 1, -1]"),
        ("GripperCatch", lambda a: a[:, [2, 0, 1]], "give it actions[..., [1, 2, 0]]"),
    ],
)
def test_actions(name, change, repair, challenge):
    assert worded(repair_of(fed(name, change), challenge(name, 48), f"wamprobe/{name}-v0")) == repair


@settings(max_examples=5)
@given(
    st.permutations([0, 1]), st.tuples(*[st.sampled_from([-4, -1, -0.25, 0.05, 2.5])] * 2), st.sampled_from([0, 0.4])
)
def test_any_order_scale_and_offset_is_undone(challenge, order, scale, offset):
    def change(actions):
        return actions[..., order] * scale + offset

    model = Model(lambda context, actions, seeds: {"states": glide(context, change(actions))})
    probe = np.array([[1.0, -0.5], [-0.3, 0.8]])
    assert change(repair_of(model, challenge("PointMass", 48), POINTMASS).actions(probe)) == pytest.approx(
        probe, abs=0.12
    )


def test_a_shift_of_one_step(challenge):
    def with_the_present(context, actions, seeds):
        return {"states": glide(context, actions) - 0.25 * actions}

    def without_the_first(context, actions, seeds):
        return {"states": glide(context, np.concatenate([actions[:, :, 1:], 0 * actions[:, :, :1]], axis=2))}

    found = [
        worded(repair_of(Model(each), challenge("PointMass", 48), POINTMASS))
        for each in (with_the_present, without_the_first)
    ]
    assert found == ["drop its first predicted step", "put one more action before the first"]


def test_discrete_actions():
    physics = gym.make("CartPole-v1").unwrapped

    def step(states, actions):
        following = []
        for state, action in zip(states, actions.tolist(), strict=True):
            physics.state, physics.steps_beyond_terminated = state, None
            following.append(physics.step(1 - action)[0])
        return np.array(following)

    log = wp.record("CartPole-v1", contexts=6, horizon=3)
    assert worded(repair_of(wp.from_step(step), log, "CartPole-v1")) == "give it the actions [0, 1] as [1, 0]"


def locating(edit):
    """Finds the blue disc in the frame, and predicts its states from there."""
    cells = (np.arange(48) + 0.5) / 48 - 0.5

    def where(frames):
        blue = np.maximum(frames[..., 2].astype(float) - frames[..., :2].max(axis=-1) - 30, 0) + 1e-9
        return np.stack([blue.sum(axis=1) @ cells, -blue.sum(axis=2) @ cells], axis=1) / blue.sum(axis=(1, 2))[:, None]

    env = gym.make(POINTMASS).unwrapped
    env.reset(seed=0)
    metres = 1 / where(env.draw_states(np.array([[1.0, 0.0]]), (48, 48)))[0, 0]

    def predict(context, actions, seeds):
        return {"states": metres * where(edit(context.frames[:, -1]))[:, None, None] + 0.25 * actions.cumsum(axis=2)}

    return Model(predict, inputs="frames", image_size=(48, 48))


@pytest.mark.parametrize(
    ("edit", "repair"),
    [
        (lambda frames: frames[..., ::-1], "give it frames with the channel order reversed"),
        (lambda frames: frames[:, ::-1], "give it frames upside down"),
        (lambda frames: frames[:, ::-1, ::-1], "give it frames upside down and mirrored left to right"),
    ],
)
def test_frames_that_go_in(edit, repair, challenge):
    assert worded(repair_of(locating(edit), challenge("PointMass", 12), POINTMASS)) == repair


def test_a_model_that_is_right_or_merely_wrong_gets_no_repair(challenge):
    true, log = dynamics("BlockPush"), challenge("BlockPush", 48)

    def frozen(states, actions):
        return np.concatenate([true(states, actions)[:, :2], states[:, 2:]], axis=1)

    for step in (true, frozen, lambda states, actions: states, lambda s, a: true(s, np.sin(1e3 * a))):
        assert repair_of(wp.from_step(step), log, "wamprobe/BlockPush-v0") is None


def test_a_repair_that_holds_only_where_it_was_fitted_is_not_reported(challenge):
    log = challenge("PointMass", 48)

    def predict(context, actions, seeds):
        return {
            "states": glide(
                context, actions * np.where(np.isin(context.ids, log.ids[:24]), -1, 0.5)[:, None, None, None]
            )
        }

    assert repair_of(Model(predict), log, POINTMASS) is None


def noisily_encoded(states):
    return np.concatenate([states, 8 * np.sin(1e3 * states)], axis=1)


def with_noisy_encoder(sign, score=None):
    """A latent model whose encoder gives the position, and beside it noise that nothing can predict."""

    def step(latents, actions):
        return latents + np.pad(0.25 * actions * sign, [(0, 0), (0, 2)])

    def value(future, goal):
        return score * np.linalg.norm(future.latents[:, -1, :2] - goal, axis=1)

    return wp.from_latent(noisily_encoded, step, inputs="states", score=value)


def test_under_a_noisy_encoder_the_ranking_shows_the_repair(challenge):
    log, simulator = challenge("PointMass", 48), simulator_for(gym.make(POINTMASS))
    miswired = with_noisy_encoder([1, -1], -1)
    assert find_repair(miswired, log, simulator) is None
    assert worded(find_repair(miswired, log, simulator, None, Valuation()).repair) == "give it actions * [1, -1]"
    # Negated actions would mend the ranking of the second as well.
    for wired_right in (with_noisy_encoder(1, -1), with_noisy_encoder(1, 1)):
        assert find_repair(wired_right, log, simulator, None, Valuation()) is None


def test_under_a_noisy_encoder_a_cost_is_told_from_negated_actions():
    cost, negated = (
        wp.diagnose(with_noisy_encoder(*signs), POINTMASS, CEM(samples=16, iterations=2), 8, contexts=48).causes
        for signs in ((1, 1), (-1, -1))
    )
    assert (cost.cause[0], cost.detail[0]) == ("value", "its scores negated")
    assert (negated.cause[0], negated.detail[0]) == ("wiring", "give it actions * -1")
    assert "wiring" not in set(cost.cause)
    assert "value" not in set(negated.cause)


@pytest.mark.parametrize(
    ("change", "repair"),
    [(lambda a: a[..., ::-1], "actions[..., [1, 0]]"), (lambda a: a * [-1, 1], "actions * [-1, 1]")],
)
def test_a_frame_model_that_is_a_little_off_gets_the_repair_of_its_actions(change, repair, challenge):
    env, size = gym.make(POINTMASS).unwrapped, (32, 32)

    def drawn(state, goal, actions):
        env.reset(options={"state": state, "goal": goal})
        return env.draw_states(state + 0.15 + 0.25 * change(actions).cumsum(axis=1), size)

    def predict(context, actions, seeds):
        return {"frames": np.stack(list(map(drawn, context.state, context.goal, actions)))}

    model = Model(predict, outputs=("frames",), inputs=("frames", "states"), image_size=size)
    assert worded(repair_of(model, challenge("PointMass", 8), POINTMASS)).startswith(f"give it {repair}")


def test_a_repair_that_does_as_much_as_true_futures_comes_before_them():
    """Its actions are negated, and its score knows only one axis of the goal."""

    def value(future, goal):
        return -np.abs(future.latents[:, -1, 0] - goal[:, 0])

    def step(latents, actions):
        return latents - np.pad(0.25 * actions, [(0, 0), (0, 2)])

    model = wp.from_latent(noisily_encoded, step, inputs="states", score=value)
    said = str(wp.diagnose(model, POINTMASS, CEM(samples=16, iterations=2), 24, contexts=48))
    assert "Likeliest cause: perhaps wiring" in said

"""No blame that the evidence doesn't carry."""

import math
from itertools import accumulate

import gymnasium as gym
import numpy as np
import pytest
from support import BLOCKPUSH, POINTMASS, Model, findings

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM

SMALL = {"episodes": 12, "contexts": 20}


def blurred(frames, reach):
    for axis in (-3, -2):
        frames = np.mean([np.roll(frames, shift, axis) for shift in range(-reach, reach + 1)], axis=0)
    return frames.round().astype(np.uint8)


def test_exact_frames_choose_well_and_no_worse_than_blurred_ones():
    env, size = gym.make(POINTMASS).unwrapped, (48, 48)

    def drawn(state, goal, actions):
        env.reset(options={"state": state, "goal": goal})
        path = list(accumulate(actions.swapaxes(0, 1), env.dynamics, initial=np.tile(state, (len(actions), 1))))
        return env.draw_states(np.stack(path[1:], axis=1).reshape(-1, 2), size).reshape(*actions.shape[:2], *size, 3)

    def model(reach):
        def predict(context, actions, seeds):
            return {"frames": blurred(np.stack(list(map(drawn, context.state, context.goal, actions))), reach)}

        declared = {"inputs": ("frames", "states"), "image_size": size, "goal_distance": True}
        return Model(predict, f"reach-{reach}", ("frames",), **declared)

    exact, blurry = wp.evaluate([model(0), model(3)], POINTMASS, contexts=30, by_step=False).table.top1_regret
    assert exact < min(0.1, blurry + 0.02)


def test_every_kind_of_exact_model_plans_as_the_oracle_does():
    slow = {"physics": {"speed": 0.02}}
    env = gym.make(BLOCKPUSH, **slow).unwrapped
    latent = wp.from_latent(
        lambda frames, states: states,
        env.dynamics,
        "latent",
        inputs=("frames", "states"),
        image_size=(8, 8),
        scores_are_returns=True,
        score=lambda future, goal: env.task_spec.score(future.latents[:, -1], goal),
    )
    models, planner = [wp.from_step(env.dynamics, "state"), latent], CEM(samples=32, iterations=2)
    for some in (models, models[:1], models[1:]):
        loop = wp.evaluate_closed_loop(some, BLOCKPUSH, planner, env_kwargs=slow, episodes=4, controls=["oracle"])
        returns = loop.table.closed_loop_return
        assert returns.tolist() == pytest.approx([returns["oracle-simulator"]] * len(returns), abs=1e-4)


def coded(gain, own_code):
    """With `own_code`, imagined latents have x and y the other way round from encoded ones, and a flag that says so."""

    def position(latents):
        return np.where(latents[:, 2:] > 0, latents[:, 1::-1], latents[:, :2])

    def step(latents, actions):
        ends = position(latents) + gain * actions
        return np.c_[ends[:, ::-1] if own_code else ends, np.full(len(ends), own_code)]

    return wp.from_latent(
        lambda seen: np.c_[seen[:, :2], np.zeros(len(seen))],
        step,
        score=lambda future, goal: -np.linalg.norm(position(future.latents[:, -1]) - goal, axis=1),
    )


def test_latents_in_a_code_of_their_own_are_not_said_to_move_the_wrong_way():
    result = wp.diagnose(coded(0.25, True), POINTMASS, episodes=12, contexts=40)
    assert result.verdicts.useful["model"] == "no fault found"
    assert result.findings.empty
    assert result.causes.empty


@pytest.mark.parametrize("own_code", [False, True])
def test_a_latent_model_that_does_move_the_wrong_way_still_fails(own_code):
    result = wp.evaluate(coded(-0.25, own_code), POINTMASS, contexts=40)
    assert result.verdicts.useful["model"] == "fails"
    assert own_code or "reversed" in findings(result, "model")


def turning(states, actions):
    """Reversing its actions halves its error, by chance."""
    move = 0.25 * (actions @ [1, 1j]) * np.exp(2.5j * np.linalg.norm(states, axis=1))
    return states + np.c_[move.real, move.imag]


def uneven(states, actions):
    """Larger actions would halve its error, but it controls as it is if it may replan."""
    return states + 0.25 * actions * (0.7 + 0.3 * np.sin(9 * states[:, :1] + [0, 1]))


@pytest.mark.parametrize(("step", "prefix", "cause"), [(turning, 1, "dynamics"), (uneven, 12, "horizon")])
def test_a_repair_that_leaves_much_of_the_error_does_not_take_the_blame(step, prefix, cause):
    result = wp.diagnose(wp.from_step(step), POINTMASS, execute_prefix=prefix)
    assert result.causes.cause[0] == cause
    assert "It is fed the wrong thing" not in " ".join(result.causes.message)


class Swapped:
    def __init__(self, fails_at=math.inf, mends=False):
        self.calls, self.fails_at, self.mends = 0, fails_at, mends

    def __call__(self, states, actions):
        self.calls += 1
        if self.calls == self.fails_at or (self.calls > self.fails_at and not self.mends):
            raise RuntimeError("the server went away")
        return states + 0.25 * actions[:, ::-1]


def test_an_error_while_causes_are_sought_is_raised():
    def cause(step):
        # Under one name, each would go on from where the last one failed.
        model = wp.from_step(step, next(names))
        return wp.diagnose(model, POINTMASS, CEM(samples=32, iterations=2), **SMALL).causes.cause[0]

    sound, names = Swapped(), iter("abcde")
    assert cause(sound) == "wiring"
    for share, mends in ((0.4, False), (0.6, True), (0.8, True), (0.99, False)):
        with pytest.raises(wp.ModelError, match="the server went away"):
            cause(Swapped(int(share * sound.calls), mends))


def test_no_note_says_that_states_are_unused_where_rewards_follow_from_them():
    def step(states, actions):
        return states + [0, 0, 0.15] * actions, -(states[:, 2] ** 2)

    model = wp.from_step(step, outputs=("states", "rewards"))
    result = wp.evaluate_closed_loop(model, "Pendulum-v1", episodes=2, steps=3, controls=[])
    assert "rests on the states" not in " ".join(str(result).split())


def test_a_model_that_ignores_its_actions_is_not_sent_to_its_value_first():
    """Most of its latent is noise, so true futures don't rescue it."""

    def encode(states):
        return np.concatenate([states, 8 * np.sin(1e3 * states)], axis=1)

    frozen = wp.from_latent(encode, lambda latents, actions: latents, inputs="states", goal_distance=True)
    said = str(wp.diagnose(frozen, POINTMASS, CEM(samples=16, iterations=2), **SMALL))
    assert "Likeliest cause: perhaps dynamics" in said

"""Reward and termination heads."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from support import POINTMASS, Walk, findings

import wamprobe_gym as wp


def pendulum(states, actions):
    angle, speed, torque = np.arctan2(states[:, 1], states[:, 0]), states[:, 2], actions[:, 0]
    reward = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    speed = np.clip(speed + (15 * np.sin(angle) + 3 * torque) * 0.05, -8, 8)
    return np.stack([np.cos(angle + 0.05 * speed), np.sin(angle + 0.05 * speed), speed], axis=1), reward


def walk(states, actions):
    return states + 0.1 * actions, states[:, 0] + 0.1 * actions[:, 0]


HEADS = {
    "exact": lambda reward: reward,
    "nearly": lambda reward: 1.02 * reward + 0.01,
    "garbage": lambda reward: np.sin(1e4 * reward),
    "negated": lambda reward: -reward,
    "silent": lambda reward: 0 * reward,
    "shifted": lambda reward: reward + 10,
}


def with_head(step, name):
    def changed(states, actions):
        following, reward = step(states, actions)
        return following, HEADS[name](reward)

    return wp.from_step(changed, name, outputs=("states", "rewards"))


@pytest.mark.parametrize(("step", "env"), [(pendulum, gym.make("Pendulum-v1")), (walk, Walk())])
def test_wrong_rewards_are_found_beside_exact_states(step, env):
    log = wp.record(env, contexts=24)
    result = wp.evaluate([with_head(step, name) for name in HEADS], log)
    assert {name for name in HEADS if "wrong_reward" in findings(result, name)} == set(HEADS) - {"exact", "nearly"}
    assert result.verdicts.correct.tolist() == ["no fault found"] * 2 + ["fails"] * 4
    table = result.table
    assert table.reward_gain[["exact", "nearly", "negated", "silent"]].tolist() == pytest.approx(
        [1, 1.02, -1, 0], abs=1e-4
    )
    assert table.loc["shifted", ["reward_error", "reward_bias"]].tolist() == pytest.approx([10 / log.rewards.std()] * 2)
    assert table.reward_effect_error[["shifted", "silent", "negated"]].tolist() == pytest.approx([0, 1, 2], abs=1e-2)


def test_a_reward_that_is_right_but_for_the_action_is_found():
    def idle(states, actions):
        return np.stack([states[:, 0] + 0.1 * actions[:, 0], states[:, 1]], axis=1), states[:, 1]

    model = wp.from_latent(lambda seen: seen[:, [0, 0]], idle, outputs=("latents", "rewards"))
    found = wp.evaluate(model, wp.record(Walk(), contexts=24)).findings
    assert found.query("finding == 'wrong_reward'").metric.tolist() == ["reward_effect_error"]


def cartpole(states, actions):
    env, following = CartPoleEnv(), []
    for state, action in zip(states, actions, strict=True):
        env.state, env.steps_beyond_terminated = state, None
        following.append(env.step(int(action))[:3])
    return tuple(map(np.array, zip(*following, strict=True)))


class Cliff(Walk):
    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, self.x > 0.3, False, {}

    def reset(self, **options):
        super().reset(**options)
        self.x = float(self.np_random.uniform(-0.3, 0.3))
        return np.array([self.x]), {}


def cliff(states, actions):
    following, reward = walk(states, actions)
    return following, reward, following[:, 0] > 0.3


ENDINGS = {
    "exact": lambda ended: ended,
    "hedging": lambda ended: 0.1 + 0.8 * ended,
    "never": lambda ended: 0 * ended,
    "always": lambda ended: 1 + 0 * ended,
    "inverted": lambda ended: 1 - ended,
}


@pytest.mark.parametrize(("step", "env"), [(cartpole, gym.make("CartPole-v1")), (cliff, Cliff())])
def test_wrong_endings_are_found(step, env):
    def model(name):
        def changed(states, actions):
            *others, ended = step(states, actions)
            return *others, ENDINGS[name](1.0 * ended)

        return wp.from_step(changed, name, outputs=("states", "rewards", "terminated"))

    result = wp.evaluate(list(map(model, ENDINGS)), wp.record(env, contexts=24, horizon=8))
    assert {name for name in ENDINGS if "wrong_termination" in findings(result, name)} == {
        "never",
        "always",
        "inverted",
    }
    table = result.table
    assert table.termination_brier[["exact", "hedging", "inverted"]].tolist() == pytest.approx([0, 0.01, 1])
    assert table.termination_calibration[["exact", "never"]].tolist() == [1, 0]
    assert (table.missed_termination["never"], table.false_termination["always"]) == (1, 1)


def test_an_exact_sampler_of_a_random_env_has_no_wrong_reward():
    def sampled(states, actions, seeds):
        noise = np.array([np.random.default_rng(seed).normal(size=1) for seed in np.unique(seeds)])
        return walk(states + 0.2 * noise[np.unique(seeds, return_inverse=True)[1]], actions)

    model = wp.from_step(sampled, outputs=("states", "rewards"), stochastic=True)
    result = wp.evaluate(model, wp.record(Walk(noise_from=0), contexts=12, horizon=3))
    assert findings(result, "model") == set()
    assert result.table.coverage.item() == pytest.approx(0.9, abs=0.04)


def test_an_output_that_planning_leaves_unused_is_named():
    model = wp.from_step(lambda states, actions: (states + actions, actions[:, 0]), outputs=("states", "rewards"))
    said = " ".join(str(wp.evaluate_closed_loop(model, POINTMASS, episodes=1, steps=1, controls=())).split())
    assert "No choice in closed loop rests on the rewards of model" in said


def test_logits_in_place_of_probabilities_get_a_warning():
    model = wp.from_step(lambda s, a: (*walk(s, a), np.full(len(s), -5.0)), outputs=("states", "rewards", "terminated"))
    with pytest.warns(UserWarning, match="apply a sigmoid"):
        wp.evaluate(model, wp.record(Cliff(), contexts=2))

"""Small trained agents with every part that a MuZero or a TD-MPC2 has, and faults to plant in each part."""

import sys
from copy import deepcopy
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from mlp import MLP

DISCOUNT, SAMPLES = 0.98, 12_000


def swing_up(seen):
    angle, speed = np.arctan2(seen[:, 1], seen[:, 0]), seen[:, 2]
    pumped = 2 * np.tanh(speed * (15 - speed**2 / 2 - 15 * seen[:, 0]))
    return np.where(seen[:, 0] > 0.85, -10 * angle - 2 * speed, pumped).clip(-2, 2)[:, None]


# For each env: the corners of the states that it learns from, and the teacher whose actions and returns it learns.
ENVS = {
    "CartPole-v1": ([-2.5, -2, -0.22, -2], [2.5, 2, 0.22, 2], lambda seen: (seen @ [0.04, 0.08, 1, 0.3] > 0) * 1),
    "MountainCar-v0": ([-1.2, -0.07], [0.55, 0.07], lambda seen: 2 * (seen[:, 1] > 0.02 * (seen[:, 0] + 0.48))),
    "Pendulum-v1": ([-np.pi, -8], [np.pi, 8], swing_up),
}


def transitions(env_id, rng):
    env, (low, high, _), rows = gym.make(env_id).unwrapped, ENVS[env_id], []
    env.action_space.seed(int(rng.integers(2**31)))
    for _ in range(SAMPLES):
        env.reset()
        env.state = rng.uniform(low, high) * rng.choice([1, 1, 0.3])
        seen, action = env._get_obs() if hasattr(env, "_get_obs") else env.state, env.action_space.sample()
        rows.append((np.array(seen), action, *env.step(action)[:3]))
    return [np.array(part, dtype=float) for part in zip(*rows, strict=True)]


class Agent:
    """Its latents are standardised observations, times a matrix that is the identity until a fault is planted."""

    def __init__(self, env_id, seed):
        seen, actions, following, rewards, ends = transitions(env_id, np.random.default_rng(seed))
        self.choices, teacher = getattr(gym.make(env_id).action_space, "n", 0), ENVS[env_id][2]
        self.mean, self.scale, self.matrix = seen.mean(axis=0), seen.std(axis=0), np.eye(seen.shape[1])
        latents, learn = self.encode(seen), lambda *data, **more: MLP(*data, hidden=(32, 32), seed=seed, **more)
        self.dynamics_net = learn(self.inputs(latents, actions), self.encode(following) - latents)
        self.ending_net = learn(self.encode(following), ends[:, None], huber=np.inf)
        self.reward_net = learn(self.inputs(latents, actions), rewards[:, None])
        self.reward_net.target_scale = np.maximum(self.reward_net.target_scale, 1e-3)
        taught = teacher(seen)
        self.policy_net = learn(latents, np.eye(self.choices)[taught] if self.choices else taught, huber=np.inf)
        returns, goes_on, ahead = 0.0, np.ones(SAMPLES), latents
        for step in range(200):
            ahead, rewards, ends = self.step(ahead, teacher(ahead * self.scale + self.mean))
            returns, goes_on, ahead = (
                returns + DISCOUNT**step * goes_on * rewards,
                goes_on * (ends < 0.5),
                ahead.clip(-3, 3),
            )
        self.value_net = learn(latents, returns[:, None], updates=8000)

    def inputs(self, latents, actions):
        return np.c_[latents, np.eye(self.choices)[actions.astype(int)] if self.choices else actions]

    def encode(self, seen):
        return (seen - self.mean) / self.scale @ self.matrix

    def step(self, latents, actions):
        ahead = latents + self.dynamics_net(inputs := self.inputs(latents, actions))
        return ahead, self.reward_net(inputs)[:, 0], self.ending_net(ahead)[:, 0].clip(0, 1)

    def policy(self, latents):
        if not self.choices:
            return self.policy_net(latents)
        odds = np.exp(self.policy_net(latents).clip(-9, 9))
        return odds / odds.sum(axis=1, keepdims=True)

    def adapted(self, model_id):
        heads = {"policy": self.policy, "value": self.value_net, "discount": DISCOUNT}
        return wp.from_latent(self.encode, self.step, model_id, outputs=("latents", "rewards", "terminated"), **heads)


trained = cache(Agent)


def scrambled(network, rng):
    """Each layer's weights change places."""
    network.layers = [[rng.permuted(weights), bias] for weights, bias in network.layers]


def with_fault(agent, part, kind, seed):
    """`kind` is "scrambled", or "plain" for a slip such as a wrong sign."""
    agent, rng = deepcopy(agent), np.random.default_rng(seed)
    if part == "encoder":
        size = len(agent.matrix)
        agent.matrix = (
            rng.normal(0, size**-0.5, (size, size))
            if kind == "scrambled"
            else np.diag(np.arange(size) < size // 2 + size % 2) * 1.0
        )
        return agent
    network = getattr(agent, f"{part.split()[0].removesuffix('s') if part != 'dynamics' else part}_net")
    if part == "rewards":
        # Beside a sound value head, a few rewards of the usual size change no choice. These have the values' spread.
        network.target_scale = np.maximum(network.target_scale, agent.value_net.target_scale)
    if kind == "scrambled":
        scrambled(network, rng)
    else:
        network.target_scale = -network.target_scale
    return agent

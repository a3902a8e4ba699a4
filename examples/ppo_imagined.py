"""Train Stable-Baselines3's PPO inside a learned PointMass model, and then try it in the real env.

Needs `pip install stable-baselines3`.
"""

import argparse

import gymnasium as gym
import numpy as np
from mlp import MLP
from stable_baselines3 import PPO

import wamprobe_gym as wp

ENV = "wamprobe/PointMass-v0"


def learned_model(transitions):
    envs = gym.make_vec(ENV, transitions)
    states, actions = envs.reset(seed=0)[0][:, :2], np.random.default_rng(0).uniform(-1, 1, (transitions, 2))
    network = MLP(np.c_[states, actions], envs.step(actions)[0][:, :2] - states, seed=0)
    return wp.from_step(lambda states, actions: states + network(np.c_[states, actions]), f"mlp-{transitions}")


def frozen(agent):
    policy = type(agent.policy)(agent.observation_space, agent.action_space, agent.lr_schedule)
    policy.load_state_dict(agent.policy.state_dict())
    return lambda observation: policy.predict(observation, deterministic=True)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--transitions", type=int, default=200)
    parser.add_argument("--output", default="runs/ppo-imagined")
    args = parser.parse_args()
    model = learned_model(args.transitions)
    agent, checkpoints = PPO("MlpPolicy", wp.imagine(ENV, model), gamma=0.9, seed=0), {}
    for steps in (2048, 4096, 8192, 16_384, 32_768, 102_400):
        agent.learn(steps - agent.num_timesteps, reset_num_timesteps=False)
        checkpoints[f"{steps} steps"] = frozen(agent)
    result = wp.rank_policies(checkpoints, model, ENV, episodes=200)
    result.save(args.output)
    print(result)

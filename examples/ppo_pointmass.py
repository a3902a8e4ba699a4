"""Train Stable-Baselines3's PPO on PointMass, with no glue code. Needs `pip install stable-baselines3`."""

import gymnasium as gym
from stable_baselines3 import PPO

import wamprobe_gym  # noqa: F401 - registers the ids

agent = PPO("MlpPolicy", gym.make("wamprobe/PointMass-v0"), gamma=0.9, seed=0).learn(100_000)

env, episodes, successes = gym.make("wamprobe/PointMass-v0"), 200, 0
for seed in range(1000, 1000 + episodes):
    observation, info = env.reset(seed=seed)
    truncated = False
    while not truncated:
        observation, _, _, truncated, info = env.step(agent.predict(observation, deterministic=True)[0])
    successes += info["is_success"]
print(f"Success at the last step: {successes} of {episodes} episodes")

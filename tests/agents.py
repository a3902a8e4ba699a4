"""An agent whose every part is known in closed form, on a line: walk to the far end, where the reward is."""

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp

END, STEPS, DISCOUNT = 12.0, 24, 0.9


class Line(gym.Env):
    """Actions 0, 1 and 2 go left, stay and go right. Each step at the end earns 1."""

    observation_space, action_space = gym.spaces.Box(-50, 50, (1,), np.float64), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # The end lies on either side, so that no fixed action will do.
        self.x = float(self.np_random.choice([-1, 1]) * self.np_random.uniform(6, END))
        return np.array([self.x]), {}

    def step(self, action):
        self.x = float(self.x + action - 1)
        return np.array([self.x]), float(abs(self.x) < 1), False, False, {}


LINE = "tests/Line-v0"
gym.register(LINE, Line, max_episode_steps=STEPS, reward_threshold=15.0)


def step(latents, actions):
    ahead = latents + actions[:, None] - 1
    return ahead, (np.abs(ahead[:, 0]) < 1) * 1.0


def policy(latents):
    best = np.where(np.abs(latents[:, 0]) < 1, 1, 1 - np.sign(latents[:, 0])).astype(int)
    return 0.1 + 0.7 * np.eye(3)[best]


def value(latents):
    return DISCOUNT ** np.maximum(np.floor(np.abs(latents[:, 0])) - 1, 0) / (1 - DISCOUNT)


def agent(model_id="agent", encode=lambda seen: seen, step=step, **changes):
    heads = {"policy": policy, "value": value, "discount": DISCOUNT} | changes
    return wp.from_latent(encode, step, model_id, outputs=("latents", "rewards"), **heads)

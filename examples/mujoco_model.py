"""Profile a learned model on an env that knows nothing of this package. Needs `pip install mujoco`."""

import argparse

import gymnasium as gym
import numpy as np
from mlp import MLP

import wamprobe_gym as wp

ENV = "HalfCheetah-v5"
# Optional: without it, the whole observation is one undivided state.
TASK = wp.TaskSpec(
    fields=[*(f"position_{i}" for i in range(8)), *(f"velocity_{i}" for i in range(9))],
    groups={"pose": range(8), "velocity": range(8, 17)},
    secondary=["velocity"],
    resolution={"pose": 1e-3, "velocity": 1e-2, "returns": 1e-3},
    noop=np.zeros(6),
    horizon=4,
)


def train(transitions):
    env = gym.make(ENV, max_episode_steps=50)
    env.action_space.seed(0)
    state, inputs, targets = env.reset(seed=0)[0], [], []
    for _ in range(transitions):
        action = env.action_space.sample()
        following, reward, _, truncated, _ = env.step(action)
        inputs.append([*state, *action])
        targets.append([*(following - state), reward])
        state = env.reset()[0] if truncated else following
    network = MLP(np.array(inputs), np.array(targets), hidden=(128, 128), updates=transitions // 4)

    def step(states, actions):
        output = network(np.concatenate([states, actions], axis=1))
        return states + output[:, :-1], output[:, -1]

    return wp.from_step(step, model_id="mlp", outputs=("states", "rewards"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transitions", type=int, default=40_000)
    parser.add_argument("--output", default="runs/halfcheetah")
    args = parser.parse_args()
    log = wp.record(ENV, task=TASK, contexts=100, seed=7)
    result = wp.evaluate([train(args.transitions), *wp.baselines(log)], log)
    result.save(args.output)
    print(result)

"""What the two pixel examples share: PointMass clips to train on, and an evaluation in open and closed loop."""

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp
from wamprobe_gym.planners import RandomShooting

ENV = "wamprobe/PointMass-v0"


def collect_clips(clips, steps, side, seed=0):
    """Frames `[clips, steps + 1, side, side, 3]`, and the random actions `[clips, steps, 2]` between them."""
    envs = gym.make_vec(ENV, num_envs=clips, obs_type="pixels", image_size=side)
    actions = np.random.default_rng(seed).uniform(-1, 1, (clips, steps, 2)).astype(np.float32)
    frames = [envs.reset(seed=seed)[0], *(envs.step(actions[:, step])[0] for step in range(steps))]
    return np.stack(frames, axis=1), actions


def evaluate_both_ways(model, output, contexts, episodes, frame_distance=None):
    log = wp.record(ENV, contexts=contexts, seed=7)
    result = wp.evaluate(model, log, by_step=False, frame_distance=frame_distance)
    planner = RandomShooting(samples=32, horizon=4)
    loop = wp.evaluate_closed_loop(model, ENV, planner, episodes, seed=7, frame_distance=frame_distance)
    result.save(output)
    loop.save(f"{output}/closed-loop")
    print(f"{result}\n\n{loop}\n")

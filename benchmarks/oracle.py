"""A step of the oracle against the env's own, and two cores against one. Rewrites a table in docs/performance.md."""

import time

import gymnasium as gym
import numpy as np
from pages import rewrite_table

import wamprobe_gym as wp

EPISODES, STEPS, TURNS = 2, 50, 2
PLANNER = wp.planners.CEM(samples=32, iterations=2)


def plain_step(env_id):
    env = gym.make(env_id, max_episode_steps=-1)
    actions = np.array([env.action_space.sample() for _ in range(4000)])
    env.reset(seed=0)
    began = time.perf_counter()
    for action in actions:
        env.step(action)
    return (time.perf_counter() - began) / len(actions)


def oracle_step(env_id, cores):
    """In its decisions, with the planner's own work; and in the whole study. Plans get shorter toward the end."""
    began = time.perf_counter()
    result = wp.evaluate_closed_loop([], env_id, PLANNER, EPISODES, steps=STEPS, controls=["oracle"], cores=cores)
    seconds = (result.latency.calls * result.latency.mean_seconds).item(), time.perf_counter() - began
    return np.divide(seconds, EPISODES * 64 * sum(min(12, left) for left in range(1, STEPS + 1)))


if __name__ == "__main__":
    rows = []
    for env_id in ("Pendulum-v1", "Reacher-v5", "HalfCheetah-v5"):
        turns = [(plain_step(env_id), *oracle_step(env_id, 1), oracle_step(env_id, 2)[1]) for _ in range(TURNS)]
        plain, step, one, two = np.min(turns, axis=0) * 1e6
        rows.append([env_id, f"{plain:.0f}", f"{step:.0f}", f"{step / plain:.2f}", f"{one / two:.2f}"])
    rewrite_table(
        "oracle", ["Env", "Its own step", "The oracle's", "Ratio", "Gain from two cores"], rows, "performance.md"
    )

"""The planar vector envs against release 0.1.0's, whose observations must be the same."""

import subprocess
import sys

from timing import compared, first_release

PROGRAM = """
import hashlib, sys, time, gymnasium as gym, numpy as np, wamprobe_gym
task, obs_type, copies, steps = *sys.argv[1:3], *map(int, sys.argv[3:])
envs, seen, seconds = gym.make_vec(f"wamprobe/{task}-v0", copies, obs_type=obs_type), hashlib.sha256(), 0
envs.reset(seed=0), envs.action_space.seed(0)
for actions in [envs.action_space.sample() for _ in range(20)] * (steps // 20):
    began = time.process_time()
    observations = envs.step(actions)[0]
    seconds += time.process_time() - began
    seen.update(observations)
print(seconds / steps * 1e6, seen.hexdigest())
"""
TASKS = ("PointMass", "BlockPush", "GripperCatch")


def microseconds(released, *arguments):
    """Of a step, here and in the release: the best of nine turns."""
    command = [sys.executable, "-P", "-c", PROGRAM, *map(str, arguments)]
    turns = [subprocess.check_output(command, env=each).split() for each in (None, released) * 9]
    assert len({observed for _, observed in turns}) == 1
    return [min(float(time) for time, _ in turns[side::2]) for side in (0, 1)]


def measure():
    with first_release() as released:
        for task in TASKS:
            ours, theirs = (each / 256 for each in microseconds(released, task, "pixels", 256, 40))
            yield compared(f"A 64 px observation in {task}'s vector env, against 0.1.0", ours, theirs, "µs", 3)
        for task in TASKS:
            times = microseconds(released, task, "state", 4096, 1000)
            yield compared(f"A step of 4,096 {task} copies, against 0.1.0", *times, "µs", 0.9)

"""Planar pixel observations against release 0.1.0's, which must be the same pixels."""

import subprocess
import sys

from timing import first_release, speed_up

PROGRAM = """
import hashlib, sys, time, gymnasium as gym, numpy as np, wamprobe_gym
envs = gym.make_vec(f"wamprobe/{sys.argv[1]}-v0", 256, obs_type="pixels")
envs.reset(seed=0), envs.action_space.seed(0)
actions, began = [envs.action_space.sample() for _ in range(40)], time.process_time()
frames = [envs.step(each)[0] for each in actions]
print((time.process_time() - began) / 256 / 40 * 1e6, hashlib.sha256(np.array(frames)).hexdigest())
"""


def measure():
    with first_release() as released:
        for task in ("PointMass", "BlockPush", "GripperCatch"):
            command = [sys.executable, "-P", "-c", PROGRAM, task]
            turns = [subprocess.check_output(command, env=each).split() for each in (None, released) * 3]
            assert len({pixels for _, pixels in turns}) == 1
            ours, theirs = (min(float(time) for time, _ in turns[side::2]) for side in (0, 1))
            yield speed_up(f"A 64 px observation in {task}'s vector env, against 0.1.0", ours, theirs, "µs", 3)

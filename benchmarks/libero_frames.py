"""Draft frames against stock's. It prints a JSON list.

It needs LIBERO. Each camera's PSNR goes to stderr.
"""

import json
import sys
import time
from statistics import geometric_mean

import gymnasium as gym
import numpy as np
from timing import compared

import wamprobe_gym as wp
from wamprobe_gym.envs.libero.tasks import PINNED_TASKS

# The file libero.py beside this one would hide the `libero` package.
sys.path.pop(0)

ENV_ID, SIZE, CAMERAS = "wamprobe/LiberoCFMini-v0", (128, 128), ("agentview", "wrist")


def drawn(env, states, camera):
    began = time.process_time()
    frames = env.unwrapped.draw_states(states, SIZE, (camera,))
    return frames, 1e3 * (time.process_time() - began) / states[..., 0].size


def timed_frames(task):
    """For each camera: draft's time on the branches of four contexts, stock's on a sample, and their PSNR."""
    with gym.make(ENV_ID, task=task, render_quality="draft") as draft, gym.make(ENV_ID, task=task) as stock:
        log, found = wp.record(ENV_ID, contexts=4, env_kwargs={"task": task}), {name: [] for name in CAMERAS}
        for env in (draft, stock):
            env.reset(seed=0)
            env.unwrapped.draw_states(env.unwrapped.state, SIZE)
        for branches in log.states:
            for camera, some in zip(CAMERAS, (branches, branches[:4]), strict=True):
                (ours, our_time), (theirs, their_time) = drawn(draft, some, camera), drawn(stock, some[::2, -1], camera)
                errors = ((ours[::2, -1] - theirs.astype(float)) ** 2).mean(axis=(1, 2, 3))
                found[camera].append((our_time, their_time, 10 * np.log10(255**2 / errors)))
    return found


def frame_rows():
    tasks = [timed_frames(task) for task in PINNED_TASKS]
    for camera in CAMERAS:
        ours, theirs = (
            geometric_mean(np.mean([row[side] for row in task[camera]]) for task in tasks) for side in (0, 1)
        )
        psnr = np.concatenate([row[2] for task in tasks for row in task[camera]])
        print(f"{camera}: PSNR {psnr.mean():.1f} dB, and at least {psnr.min():.1f}", file=sys.stderr)
        yield compared(
            f"LIBERO 128 px draft frame of the {camera} camera, against stock quality",
            ours,
            theirs,
            "ms",
            8 if camera == CAMERAS[0] else 1,
        )


if __name__ == "__main__":
    print(json.dumps(list(frame_rows()), indent=2, default=np.generic.item))

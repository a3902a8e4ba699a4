"""LIBERO's speed against stock LIBERO, in the same run: `python benchmarks/libero.py` prints one JSON list.

It needs LIBERO and its assets (docs/libero.md). Each figure is a geometric mean over the four pinned tasks.
Except for the workers' row, it is CPU time, and the least of several interleaved repeats. `ratio` is
peer / ours, so that higher is better; `met` says whether it reaches `target`.
"""

import json
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import geometric_mean
from typing import Any

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp
from wamprobe_gym.envs.libero.files import load_task_files
from wamprobe_gym.envs.libero.install import load_libero
from wamprobe_gym.envs.libero.tasks import PINNED_TASKS

# This file's name would hide the `libero` package from the import system.
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != os.path.dirname(os.path.abspath(__file__))]

ENV_ID = "wamprobe/LiberoCFMini-v0"
REPEATS = 4
WAIT_OPEN = [0.0] * 6 + [-1.0]


def cpu_ms(work: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    work(*arguments)
    return 1e3 * (time.process_time() - start)


def time_task(key: str) -> dict[str, float]:
    """Milliseconds for each operation. Steps are those of a whole expert episode, contacts included."""
    task = PINNED_TASKS[key]
    files = load_task_files(task)
    stock = load_libero().ControlEnv(str(files.problem), use_camera_obs=False, has_offscreen_renderer=False)
    import mujoco

    env = gym.make(ENV_ID, task=key, terminate_on_success=False)
    base: Any = env.unwrapped
    times: dict[str, list[Any]] = defaultdict(list)

    def stock_reset(init_state: int) -> float:
        stock.seed(task.seed)
        rebuilding = cpu_ms(stock.reset)
        stock.set_init_state(files.init_states[init_state])
        for _ in range(30):
            stock.step(WAIT_OPEN)
        return rebuilding

    def our_reset(init_state: int) -> None:
        env.reset(seed=task.seed, options={"init_state": init_state})

    our_reset(0)
    actions, info = [], {"is_success": False}
    while not info["is_success"]:
        actions.append(base.task_spec.policy.skill.expert(base.state, base.goal))
        info = env.step(actions[-1])[-1]

    for repeat in range(REPEATS):
        # An init state not seen before, since the env remembers the settled ones.
        times["reset"].append(cpu_ms(our_reset, 1 + repeat))
        start = time.process_time()
        times["stock rebuild"].append(stock_reset(0))
        times["stock reset"].append(1e3 * (time.process_time() - start))
        our_reset(0)
        model, data = stock.sim.model._model, stock.sim.data._data
        scratch, rows = mujoco.MjData(model), []
        for action in actions:
            # The bare calls start where stock's step does, and hold the mean of the torques that it applies.
            before = np.empty(mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION))
            mujoco.mj_getState(model, data, before, mujoco.mjtState.mjSTATE_INTEGRATION)
            ours, theirs = cpu_ms(env.step, action), cpu_ms(stock.step, action)
            mujoco.mj_setState(model, scratch, before, mujoco.mjtState.mjSTATE_INTEGRATION)
            scratch.ctrl[:] = (scratch.ctrl + data.ctrl) / 2
            bare = cpu_ms(mujoco.mj_step, model, scratch, 25)
            rows.append((ours, theirs, bare, cpu_ms(lambda: wp.restore(env, wp.snapshot(env)))))
        for name, column in zip(("step", "stock step", "bare", "snapshot"), np.transpose(rows), strict=True):
            times[name].append(column)
    env.close()

    for quality in ("stock", "fast"):
        env = gym.make(ENV_ID, task=key, render_mode="rgb_array", render_quality=quality)
        our_reset(0)
        times[f"{quality} frame"] = [cpu_ms(env.render) for _ in range(REPEATS)]
        env.close()
    return {name: float(np.min(values, axis=0).mean()) for name, values in times.items()}


def time_recording(key: str) -> dict[str, float]:
    """Wall seconds to record 32 challenge contexts, on workers that have already imported the simulator."""
    os.environ["OMP_NUM_THREADS"] = "1"  # or one worker would use both cores too
    seconds = {}
    for workers in (1, 2):
        with ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("spawn")) as pool:
            record = partial(wp.record, ENV_ID, env_kwargs={"task": key}, executor=pool)
            record(suite="reference", contexts=4 * workers)  # one piece of work for each
            start = time.perf_counter()
            record(suite="challenge", contexts=32)
            seconds[f"{workers} workers"] = time.perf_counter() - start
    return seconds


def measure(*, workers: bool = True) -> list[dict[str, Any]]:
    tasks = [time_task(key) | (time_recording(key) if workers else {}) for key in PINNED_TASKS]
    comparisons = [
        ("LIBERO step against stock's", "step", "stock step", "ms", 3.5),
        ("LIBERO step against its 25 bare mj_step calls", "step", "bare", "ms", 1 / 1.25),
        ("LIBERO reset against stock's, both with the 30 settling steps", "reset", "stock reset", "ms", 5.0),
        ("LIBERO reset with settling against stock's reset() alone", "reset", "stock rebuild", "ms", 5.0),
        ("LIBERO snapshot plus restore against one step", "snapshot", "step", "ms", 1.0),
        ("LIBERO 256×256 frame, fast quality against stock quality", "fast frame", "stock frame", "ms", 1.0),
        ("Recording LIBERO with two workers against one, each on one thread", "2 workers", "1 workers", "s", 1.6),
    ]
    rows = []
    for name, our_key, peer_key, unit, target in comparisons:
        if our_key in tasks[0]:
            ours, peer = (geometric_mean(task[key] for task in tasks) for key in (our_key, peer_key))
            rows.append({"name": name, "ours": ours, "peer": peer, "unit": unit, "target": target})
    return rows


if __name__ == "__main__":
    print(json.dumps(measure(workers="--no-workers" not in sys.argv[1:]), indent=2))

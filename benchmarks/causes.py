"""Does `diagnose` name the planted cause first, and none where there is no fault? Rewrites docs/validity.md's table."""

from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
from pages import rewrite_table
from planted import TASKS, faults

import wamprobe_gym as wp

SEEDS = 20


def diagnosed(job):
    task, number = job
    fault = list(faults(task))[number]
    causes = wp.diagnose(fault.model, f"wamprobe/{task}-v0", **fault.arguments).causes
    named = None if causes.empty else "none" if causes.message[0].startswith("No single") else causes.cause[0]
    print(f"{task}, {fault.name} ({fault.cause}): {'it controls' if named is None else causes.message[0]}", flush=True)
    return fault.cause, named


def is_cleared(job):
    task, seed = job
    model = wp.from_step(gym.make(f"wamprobe/{task}-v0").unwrapped.dynamics)
    return wp.diagnose(model, f"wamprobe/{task}-v0", seed=seed).causes.empty


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        found = list(pool.map(diagnosed, [(task, number) for task in TASKS for number, _ in enumerate(faults(task))]))
        cleared = [sum(pool.map(is_cleared, [(task, seed) for seed in range(SEEDS)])) for task in TASKS]
    rows = []
    for cause in [*dict.fromkeys(planted for planted, _ in found), "all"]:
        named = [(planted, named) for planted, named in found if cause in (planted, "all")]
        harmful = [planted == named for planted, named in named if named is not None]
        rows.append([cause, len(named), len(harmful), sum(harmful)])
    rewrite_table("causes", ["Planted cause", "Faults", "Those that spoil control", "Named first"], rows)
    rewrite_table("cleared", ["", *TASKS], [[f"Seeds of {SEEDS} in which the true dynamics get no cause", *cleared]])

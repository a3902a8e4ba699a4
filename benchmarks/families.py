"""What each family gives, and what it costs. `make bench-families` runs this, and rewrites the tables in the manual."""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from pages import rewrite_table

ROOT = Path(__file__).parents[1]


def seconds(work, repeats):
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - began) / repeats


def snapshot_cost(case):
    """A snapshot and a restore at step 200, in steps from there on. The median of several pairs of timings."""
    from wamprobe_gym import restore, snapshot
    from wamprobe_gym.snapshots.journal import followed

    env = followed(case.make(max_episode_steps=-1))
    env.reset(seed=0)
    space = env.action_space
    space.seed(0)
    for _ in range(200):
        env.step(space.sample())
    start, ratios, actions = snapshot(env), [], [space.sample() for _ in range(20)]
    for _ in range(9):
        restore(env, start)
        pair = seconds(lambda: restore(env, snapshot(env)), 5)
        ratios.append(pair / seconds(lambda: [env.step(action) for action in actions], 1) * len(actions))
    return statistics.median(ratios)


def steps_per_executed_step(case):
    import numpy as np

    import wamprobe_gym as wp
    from wamprobe_gym.planners import RandomShooting
    from wamprobe_gym.simulation.description import time_limit_of

    class Still:
        capabilities = wp.ModelCapabilities("still", outputs=("states", "rewards"))

        def predict_future(self, context, actions, *, seeds):
            states = np.broadcast_to(context.state[:, None, None], (*actions.shape[:3], context.state.shape[-1]))
            return wp.Prediction(states=states, rewards=np.zeros(actions.shape[:3]))

    env, taken = case.make(), []
    steps = min(time_limit_of(env) or 200, 200)
    kind = type(env.unwrapped)
    step = kind.step
    kind.step = lambda self, action: taken.append(action) or step(self, action)
    try:
        result = wp.evaluate_closed_loop(
            Still(), env, RandomShooting(samples=4), 2, steps=steps, controls=[], keep_trajectories=True
        )
    finally:
        kind.step = step
    return len(taken) / (result.trajectories.step > 0).sum()


def measured():
    sys.path.insert(0, str(ROOT / "tests/families"))
    from family_cases import installed

    from wamprobe_gym.core.actions import resting_actions
    from wamprobe_gym.core.task import position_groups
    from wamprobe_gym.harness.env_handle import EnvHandle

    for case in installed():
        simulator = EnvHandle.of(case.id, case.kwargs).simulator
        task = simulator.task
        start = simulator.reset([0], 1)
        told = simulator.advance(start, resting_actions(task, simulator.action_space, start.state)).success[0]
        yield [
            f"`{case.id}`",
            "replay" if simulator.replays else "its state",
            f"{len(task.fields)}: {', '.join(position_groups(task)) or 'no groups'}",
            "distance" if task.score else "rewards",
            "of states" if task.success else "none" if math.isnan(told) else "the env's own",
            f"{snapshot_cost(case):.1f}",
            f"{steps_per_executed_step(case):.2f}",
        ]


def run(venv, *arguments):
    settings = os.environ | {"FAMILIES": venv, "OPENBLAS_NUM_THREADS": "1"}
    command = [ROOT / f".venv-{venv}/bin/python", "-W", "ignore", *arguments]
    return subprocess.run(command, env=settings, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(list(measured())))
    else:
        rows = [
            row
            for venv in ("farama", "control")
            for row in json.loads(run(venv, __file__, "--measure").splitlines()[-1])
        ]
        header = [
            "Env",
            "Restored by",
            "State's size, and judged groups",
            "Score",
            "Success test",
            "Snapshot and restore",
            "Closed loop",
        ]
        rewrite_table("families", header, rows, "families.md")

"""One CEM solve against stable-worldmodel's, which runs in its own environment. Both use one thread."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from timing import compared

HERE = Path(__file__).parent
EPISODES, SAMPLES, HORIZON, ITERATIONS = 50, 300, 10, 5


def solve():
    import gymnasium as gym
    import numpy as np

    import wamprobe_gym as wp
    from wamprobe_gym.control.controller import Controller, decision_ids
    from wamprobe_gym.core.situations import Situations
    from wamprobe_gym.planners import CEM
    from wamprobe_gym.simulation.forking import simulator_for

    class PointMassCost:
        """The peer's cost: step through the horizon, then take the distance to the goal."""

        capabilities, seconds = wp.ModelCapabilities("cost", ("scores",)), 0.0

        def predict_future(self, context, actions, *, seeds):
            began = time.perf_counter()
            # As complex numbers, x and y move in one operation.
            moves, position = actions.view(complex)[..., 0], (context.state - context.goal).view(complex)
            for step in range(actions.shape[2]):
                position = position + 0.25 * moves[:, :, step]
            scores = -np.abs(position)
            self.seconds += time.perf_counter() - began
            return wp.Prediction(scores=scores)

    simulator, seeds, model = (
        simulator_for(gym.make("wamprobe/PointMass-v0")),
        np.arange(EPISODES),
        PointMassCost(),
    )
    situations = Situations(simulator.reset(seeds, 1), decision_ids(seeds, 0), simulator.task, simulator.action_space)
    controller = Controller.of(
        model, simulator.task, simulator.action_space, CEM(samples=SAMPLES, horizon=HORIZON, iterations=ITERATIONS)
    )
    times = []
    for _ in range(30):
        model.seconds, began = 0.0, time.perf_counter()
        controller.decide(situations, None, None)
        times.append((time.perf_counter() - began, model.seconds))
    return dict(zip(("seconds", "model_seconds"), min(times), strict=True))


def measure():
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    peer_python = os.environ.get("SWM_PYTHON", HERE.parent / ".venv-swm/bin/python")
    commands = [sys.executable, __file__], [peer_python, HERE / "peers/stable_worldmodel_cem.py"]
    rounds = [
        [json.loads(subprocess.check_output(each, env=one_thread).splitlines()[-1]) for each in commands]
        for _ in range(3)
    ]
    ours, peer = (min(side, key=lambda times: times["seconds"]) for side in zip(*rounds, strict=True))
    name = "One CEM solve, 50 episodes × 300 samples × horizon 10 × 5 iterations, against stable-worldmodel 0.1.1"
    yield compared(name, 1000 * ours["seconds"], 1000 * peer["seconds"], "ms", 1)
    rest = (1000 * (side["seconds"] - side["model_seconds"]) for side in (ours, peer))
    yield compared("That solve without the model's own time", *rest, "ms", 1)


if __name__ == "__main__":
    print(json.dumps(solve()))

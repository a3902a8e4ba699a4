"""Time stable-worldmodel's own CEM on a point-mass cost, and print the result as JSON.

Run it with the Python of the environment that stable-worldmodel.txt describes. The solver takes a number of
envs to plan at once; each of several is tried, and the fastest solve is reported.
"""

import contextlib
import io
import json
import time

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_worldmodel import PlanConfig
from stable_worldmodel.solver import CEMSolver

ENVS, SAMPLES, HORIZON, ITERATIONS, ELITES = 50, 300, 10, 5, 30
BATCH_SIZES = (1, 10, 25, ENVS)
REPEATS = 7


class PointMassCost:
    def __init__(self) -> None:
        self.seconds = 0.0

    def get_cost(self, info: dict[str, torch.Tensor], actions: torch.Tensor) -> torch.Tensor:
        start = time.perf_counter()
        position = info["position"]
        # Step by step, as a learned model has to.
        for step in range(actions.shape[2]):
            position = position + 0.25 * actions[:, :, step].clamp(-1.0, 1.0)
        cost = torch.linalg.vector_norm(position - info["goal"], dim=-1)
        self.seconds += time.perf_counter() - start
        return cost


def solve_once(batch_size: int, info: dict[str, torch.Tensor]) -> dict[str, float]:
    model = PointMassCost()
    solver = CEMSolver(model, batch_size=batch_size, num_samples=SAMPLES, n_steps=ITERATIONS, topk=ELITES)
    config = PlanConfig(horizon=HORIZON, receding_horizon=1)
    solver.configure(action_space=Box(-1.0, 1.0, (ENVS, 2)), n_envs=ENVS, config=config)
    with contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        plan = solver.solve(dict(info))["actions"]
        seconds = time.perf_counter() - start
    end = info["position"] + 0.25 * plan.clamp(-1.0, 1.0).sum(dim=1)
    if (end - info["goal"]).norm(dim=-1).mean() > (info["position"] - info["goal"]).norm(dim=-1).mean() / 2:
        raise SystemExit("the solver's plans don't approach their goals, so its time means nothing")
    return {"seconds": seconds, "model_seconds": model.seconds}


def main() -> None:
    torch.set_num_threads(1)
    points = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (2, ENVS, 2))).float()
    info = {"position": points[0], "goal": points[1]}
    solves = [solve_once(size, info) for _ in range(REPEATS) for size in BATCH_SIZES]
    print(json.dumps(min(solves, key=lambda solve: solve["seconds"])))


if __name__ == "__main__":
    main()

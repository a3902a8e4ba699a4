"""Judge released latent models of pixels, on their own PyBullet env and under their own MPPI.

FOLDER is a copy of PratikShiv/Sparse-Identification-of-Nonlinear-Dynamical-systems-SINDy-, with its requirements.
"""

import argparse
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch

import wamprobe_gym as wp
from wamprobe_gym.planners import UNUSABLE, Plan
from wamprobe_gym.wrappers import CounterfactualWrapper

ORDERS, STEPS, TARGET = (1, 2, 3, 4), 20, np.array([0.7, 0.0])
# Without a visualiser, their env opens a window. What it films for one is kept as small as can be.
UNWATCHED = {"visualizer": SimpleNamespace(set_data=id), "camera_heigh": 1, "camera_width": 1, "grayscale": True}
UNWATCHED |= {"render_non_push_motions": False, "render_every_n_steps": 1000}


def pushing_env(folder):
    sys.path.insert(0, str(folder))
    from panda_pushing_env import BOX_SIZE, PandaImageSpacePushingEnv

    class Pushing(gym.Env):
        """Theirs, with Gymnasium's `reset` and `step`."""

        def __init__(self):
            self.theirs = PandaImageSpacePushingEnv(**UNWATCHED)
            self.observation_space, self.action_space = self.theirs.observation_space, self.theirs.action_space
            self.theirs.reset()
            self.target = self.theirs.get_target_state()

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.theirs.frames.clear()
            return self.theirs.reset(), {}

        def step(self, action):
            observation, reward, done, info = self.theirs.step(action)
            return observation, reward, bool(done), False, info

    task = wp.TaskSpec(
        ["x", "y", "angle"],
        groups={"object": [0, 1], "angle": [2]},
        angles=[2],
        noop=[0, 0, 0],
        score=lambda states, goal: -np.linalg.norm(states[..., :2] - TARGET, axis=-1),
        success=lambda states, goal: np.linalg.norm(states[..., :2] - TARGET, axis=-1) < BOX_SIZE,
        costly=True,  # a step takes half a second
    )
    wp.register_family(
        Pushing, task=task, state=lambda env: env.theirs.get_object_pos_planar(), goal_image=lambda env: env.target
    )
    return gym.wrappers.TimeLimit(Pushing(), STEPS)


def loaded(folder, order):
    from learning_latent_dynamics import SINDyModel

    net = SINDyModel(16, 3, order, include_sine=True, num_channels=1)
    weights = Path(folder, f"single_step_sindy_dynamics_model_polyorder{order}.pt")
    net.load_state_dict(torch.load(weights, weights_only=True))
    return net.eval(), torch.load(Path(folder, "norm_constants.pt"), weights_only=True)


def adapted(net, levels):
    return wp.from_latent(
        lambda frames: net.encode((frames[:, None, :, :, 0].float() - levels["mean"]) / levels["std"]),
        net.sindy_dynamics,
        f"order {net.poly_order}",
        score=lambda future, goal: -(future.latents - goal[:, None]).square().sum((1, 2)),
        goal_distance=True,
        inputs="frames",
        image_size=(32, 32),
        device=net,
    )


class TheirMPPI:
    """Their class, which asks the study for the cost of each rollout."""

    horizon, revision = 10, "1"

    def chosen(self, problem):
        from mppi import MPPI

        if problem.carried and not problem.previous.any():
            return problem.previous  # once their plan holds NaN, it does so for good, and they play zeros
        torch.manual_seed(int(problem.seeds[0]))
        limits = {"u_min": torch.tensor(problem.action_space.low), "u_max": torch.tensor(problem.action_space.high)}
        limits = {name: limit.float() for name, limit in limits.items()}
        search = MPPI(None, None, 1, 0.1 * torch.eye(3), 100, problem.horizon, lambda_=0.01, **limits)
        search.U = torch.tensor(problem.previous[0]).float() if problem.carried else search.U

        def rollout_costs(plans):
            scores = torch.tensor(problem.score(plans[None].numpy())[0])
            # The study gives a rollout that blew up its lowest score. Their own cost is NaN there.
            return torch.where(scores <= UNUSABLE, torch.nan, -scores).float(), None, plans.clone()

        search._compute_rollout_costs = rollout_costs
        search._command(torch.zeros(1))
        return search.U.nan_to_num(0.0, 0.0, 0.0)[None].numpy()

    def plan(self, problem):  # an env that is restored by replay plays one episode at a time
        return Plan(self.chosen(problem)[:, None])


def steered(folder, env, orders=ORDERS, episodes=10, controls=("random",)):
    models = [adapted(*loaded(folder, order)) for order in orders]
    rules = {"execute_prefix": 1, "stop_at_success": True, "non_finite": "diverge", "controls": controls}
    return wp.evaluate_closed_loop(models, env, TheirMPPI(), episodes, **rules)


def profiled(folder, env, orders=ORDERS, contexts=12):
    """A fork plays its episode again, so these come after one push, and have three branches."""
    forking, rng = CounterfactualWrapper(env), np.random.default_rng(0)
    pushes = rng.uniform(env.action_space.low, env.action_space.high, (contexts, 4, 1, 3))
    for seed, (first, *branches) in enumerate(pushes):
        forking.reset(seed=seed)
        forking.step(first[0])
        forking.fork(np.array(branches))
    return wp.evaluate([adapted(*loaded(folder, order)) for order in orders], forking.log, non_finite="diverge")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    env = pushing_env(folder)
    print(profiled(folder, env), steered(folder, env), sep="\n\n")

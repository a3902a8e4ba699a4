"""Four released pixel models under their own controller, and under a study of ours. Rewrites docs/validity.md's table.

Usage: sindy_exam.py FOLDER, as for examples/released_sindy.py. It takes about twenty minutes.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from pages import rewrite_table
from scipy.stats import binomtest

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from released_sindy import ORDERS, STEPS, TARGET, loaded, profiled, pushing_env, steered

EPISODES = 10


def their_episode(env, net, levels, seed):
    """By their own controller, and their script's test of success."""
    from learning_latent_dynamics import PushingLatentController, latent_space_pushing_cost_function

    torch.manual_seed(seed)
    frame, controller = env.reset(), PushingLatentController(env, net, latent_space_pushing_cost_function, levels)
    for _ in range(STEPS):
        frame, _, done, _ = env.step(controller.control(frame))
        if (reached := np.linalg.norm(env.get_object_pos_planar()[:2] - TARGET) < 0.1) or done:
            break
    return reached


def with_interval(successes):
    lower, upper = binomtest(int(sum(successes)), len(successes)).proportion_ci(method="wilson")
    return f"{np.mean(successes):.2f} ({lower:.2f} to {upper:.2f})"


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    env = pushing_env(folder := sys.argv[1])
    print(profile := profiled(folder, env), loop := steered(folder, env, episodes=EPISODES), sep="\n\n", flush=True)
    ours = loop.per_context.groupby("model_id").closed_loop_success.agg(list).to_dict()
    theirs = {
        f"order {order}": [
            their_episode(env.unwrapped.theirs, *loaded(folder, order), seed) for seed in range(EPISODES)
        ]
        for order in ORDERS
    }
    findings = profile.findings.groupby("model_id").finding.first()
    rows = [
        [name, with_interval(theirs[name]), with_interval(ours[name]), f"`{findings.get(name)}`"] for name in theirs
    ]
    pooled = (with_interval([each for name in theirs for each in side[name]]) for side in (theirs, ours))
    rows += [["All four", *pooled, ""], ["Random actions", "", with_interval(ours["random"]), ""]]
    rewrite_table("sindy", ["Model", "Success under their script", "Success in our study", "First finding"], rows)

"""Profile a published RSSM checkpoint for LunarLander, from a file that you name, and let it steer.

The checkpoints are Nikolai Smolyanskiy's (nsmoly/LunarLander_RSSM, arXiv 2607.01736). So are the planner's settings.
"""

import argparse
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, Plan

ENV, STEPS, HORIZON = "LunarLander-v3", 600, 25
ACTIONS, LATENT, HIDDEN = 4, 16, 256


class Lander:
    """The belief is the recurrent state h and the mean of the latent z. Weights load where they are first used."""

    def __init__(self, path, device):
        self.path, self.device = path, device

    @cached_property
    def weights(self):
        stored = torch.load(self.path, map_location=self.device, weights_only=True)
        return stored.get("state_dict", stored)

    def linear(self, name, x):
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def two_layers(self, name, x):
        for layer in (0, 3):
            scale, shift = (self.weights[f"{name}.{layer + 1}.{part}"] for part in ("weight", "bias"))
            x = functional.silu(functional.layer_norm(self.linear(f"{name}.{layer}", x), scale.shape, scale, shift))
        return x

    def network(self, name, x):
        return self.linear(f"{name}.6", self.two_layers(name, x))

    def advanced(self, belief, actions):
        h, z = belief
        gates = (self.weights[f"rssm.gru.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        chosen = actions[:, None] == torch.arange(ACTIONS, device=h.device)
        return torch.gru_cell(torch.cat([z, chosen], 1), h, *gates)

    def begin(self, observations):
        blank = tuple(observations.new_zeros(len(observations), size) for size in (HIDDEN, LATENT))
        return self.update(blank, observations.new_zeros(len(observations)), observations)

    def update(self, belief, actions, observations):
        h, seen = self.advanced(belief, actions), self.two_layers("rssm.obs_encoder", observations)
        return h, self.network("rssm.post_net", torch.cat([h, seen], 1))[:, :LATENT]

    def step(self, belief, actions):
        h = self.advanced(belief, actions)
        return h, self.network("rssm.prior_net", h)[:, :LATENT]

    def decode(self, belief):
        features = self.two_layers("decoder_backbone", joint := torch.cat(belief, 1))
        motion, contacts, done = (self.linear(f"{name}_head", features) for name in ("physics", "contact", "done"))
        return torch.cat([motion, contacts.sigmoid()], 1), self.network("reward_head", joint), done.sigmoid()


def score(future, goal):
    by_step = 0.2 * future.rewards - 2.5 * future.terminated
    return by_step @ 0.97 ** torch.arange(by_step.shape[1], device=by_step.device)


def epoch_of(path):
    return int(path.stem.rpartition("_")[2])


def adapted(path, device="cpu"):
    net, outputs = Lander(path, device), ("states", "rewards", "terminated")
    functions = net.begin, net.update, net.step, net.decode
    return wp.from_recurrent(
        *functions, f"epoch-{epoch_of(path)}", outputs=outputs, score=score, device=device, revision=path.name
    )


class UntilLanded:
    """CEM, with the engines off once both legs stand still on the ground."""

    horizon = HORIZON

    def __init__(self, samples=384, iterations=4):
        self.search = CEM(samples=samples, iterations=iterations, horizon=HORIZON, elite_share=1 / 8)
        self.samples, self.revision = samples, f"{samples} x {iterations}"

    def plan(self, problem):
        seen = problem.context.observation
        landed = (seen[:, 6:] > 0.5).all(axis=1) & (np.abs(seen[:, 2:4]) < 0.05).all(axis=1)
        if landed.all():
            return Plan(np.zeros_like(problem.previous)[:, None])
        plan = self.search.plan(problem)
        return Plan(plan.candidates * ~landed[:, None, None], plan.choice)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--episodes", type=int, default=10)
    args = parser.parse_args()
    model = adapted(args.checkpoint, args.device)
    print(wp.evaluate(model, ENV, contexts=48, horizon=HORIZON))
    print(wp.evaluate_closed_loop(model, ENV, UntilLanded(), episodes=args.episodes, steps=STEPS, controls=()))

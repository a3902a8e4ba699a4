"""Diagnose a released MuZero under its own kind of search. FOLDER is a copy of michaelnny/muzero."""

import argparse
import sys
from pathlib import Path

import gymnasium as gym
import torch

import wamprobe_gym as wp

CHECKPOINTS = {"CartPole-v1": "CartPole-v1_train_steps_44800", "LunarLander-v3": "LunarLander-v2_train_steps_58400"}
STACK, SUPPORT = 4, 31


def loaded(folder, env_id):
    sys.path.insert(0, str(folder))
    from muzero.network import MuZeroMLPNet

    env = gym.make(env_id)
    net = MuZeroMLPNet((STACK, env.observation_space.shape[0] + 1), int(env.action_space.n), 512, SUPPORT, SUPPORT, 64)
    saved = torch.load(Path(folder, "saved_checkpoints", CHECKPOINTS[env_id]), "cpu", weights_only=True)
    net.load_state_dict(saved["network"])
    return net.eval()


def adapted(net, model_id="muzero"):
    from muzero.util import logits_to_transformed_expected_value as as_number

    def encode(observations, actions):  # it wants the newest first, each beside the action that led to it
        return net.represent(torch.cat([observations, (actions[..., None] + 1) / net.num_actions], 2).flip(1))

    def step(latents, actions):
        latents, rewards = net.dynamics(latents, actions[:, None])
        return latents, as_number(rewards, SUPPORT)

    heads = {
        "policy": lambda latents: net.prediction_net.policy_net(latents).softmax(1),
        "value": lambda latents: as_number(net.prediction_net.value_net(latents), SUPPORT),
    }
    layout = {"inputs": ("observations", "actions"), "history": STACK, "outputs": ("latents", "rewards")}
    return wp.from_latent(encode, step, model_id, discount=0.997, device=net, **heads, **layout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--env", choices=CHECKPOINTS, default="CartPole-v1")
    parser.add_argument("--output", type=Path, default=Path("runs/muzero"))
    args = parser.parse_args()
    planner = wp.planners.MCTS(keeps_root_prior=True)  # as its own code searches
    result = wp.diagnose(adapted(loaded(args.folder, args.env)), args.env, planner)
    result.save(args.output)
    print(result)

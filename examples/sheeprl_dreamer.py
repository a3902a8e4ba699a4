"""Train a small DreamerV3 on Pendulum with sheeprl's own command, and diagnose it as it acts: by its actor."""

import argparse
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import torch
import yaml
from lightning import Fabric
from sheeprl.algos.dreamer_v3.agent import build_agent
from sheeprl.utils.distribution import TwoHotEncodingDistribution
from sheeprl.utils.utils import dotdict, symexp
from torch.nn import functional

import wamprobe_gym as wp

ENV, MOST_TORQUE = "Pendulum-v1", 2.0
SETTINGS = f"""
    exp=dreamer_v3 env=gym env.id={ENV} env.num_envs=1 env.sync_env=True env.capture_video=False seed=0
    algo.cnn_keys.encoder=[] algo.cnn_keys.decoder=[] algo.mlp_keys.encoder=[state]
    algo.dense_units=128 algo.mlp_layers=2 algo.world_model.recurrent_model.recurrent_state_size=128
    algo.world_model.transition_model.hidden_size=128 algo.world_model.representation_model.hidden_size=128
    algo.world_model.stochastic_size=16 algo.world_model.discrete_size=16 algo.world_model.optimizer.lr=1e-3
    algo.per_rank_sequence_length=24 algo.horizon=8 algo.replay_ratio=0.5 algo.learning_starts=2000
    algo.run_test=False buffer.size=20000 buffer.checkpoint=False buffer.memmap=False
    checkpoint.every=1000000 checkpoint.save_last=True fabric.accelerator=cpu metric.log_every=1000
"""


def trained(folder, steps):
    """The world model, actor and critic of the run in `folder`, which is trained first if there is none."""
    if not any(folder.rglob("*.ckpt")):
        settings = [*SETTINGS.split(), f"algo.total_steps={steps}", f"root_dir={folder.resolve()}", "run_name=run"]
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", "sheeprl", *settings], check=True, cwd=folder)
    checkpoint = max(folder.rglob("*.ckpt"))
    settings = dotdict(yaml.safe_load((checkpoint.parents[1] / "config.yaml").read_text()))
    weights = torch.load(checkpoint, weights_only=True)
    observations = gym.spaces.Dict(state=gym.make(ENV).observation_space)
    parts = (weights[name] for name in ("world_model", "actor", "critic"))
    return *build_agent(Fabric(accelerator="cpu"), (1,), True, settings, observations, *parts)[:3], settings.algo.gamma


def adapted(world, actor, critic, discount):
    """The belief is the latent z and the recurrent state h. Both follow their likeliest path."""
    rssm = world.rssm

    def advanced(belief, actions):
        z, h = belief
        return rssm.recurrent_model(torch.cat([z, actions / MOST_TORQUE], 1)[None], h[None])[0]

    def likeliest(logits):
        return functional.one_hot(logits.unflatten(1, (-1, rssm.discrete)).argmax(2), rssm.discrete).flatten(1).float()

    def update(belief, actions, observations):
        h = advanced(belief, actions)
        return likeliest(rssm._representation(h[None], world.encoder({"state": observations})[None])[0][0]), h

    def begin(observations):
        h, z = rssm.get_initial_states((1, len(observations)))
        return update((z[0].flatten(1), h[0]), torch.zeros(len(observations), 1), observations)

    def step(belief, actions):
        h = advanced(belief, actions)
        return likeliest(rssm.transition_model(h)), h

    def decode(belief):
        latents = torch.cat(belief, 1)
        rewards = TwoHotEncodingDistribution(world.reward_model(latents), dims=1).mean
        return symexp(world.observation_model(latents)["state"]), rewards, latents

    def policy(belief, noise):
        spread = actor(torch.cat(belief, 1)[None])[1][0]
        return MOST_TORQUE * (spread.mean + noise * spread.stddev)[0].clip(-1, 1)

    def value(belief):
        return TwoHotEncodingDistribution(critic(torch.cat(belief, 1)), dims=1).mean

    heads = {"policy": policy, "value": value, "discount": discount}
    outputs = ("states", "rewards", "latents")
    return wp.from_recurrent(begin, update, step, decode, "dreamer-v3", outputs=outputs, device=world, **heads)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--training-steps", type=int, default=12_000)
    parser.add_argument("--contexts", type=int)
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--output", type=Path, default=Path("runs/dreamer"))
    args = parser.parse_args()
    model = adapted(*trained(args.output / "training", args.training_steps))
    result = wp.diagnose(model, ENV, episodes=args.episodes, contexts=args.contexts)
    result.save(args.output / "diagnosis")
    print(result)

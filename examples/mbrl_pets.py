"""Train a PETS ensemble on Pendulum with mbrl's own model, buffer and trainer, and diagnose it."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from mbrl.models import GaussianMLP, ModelTrainer, OneDTransitionRewardModel
from mbrl.util.common import get_basic_buffer_iterators
from mbrl.util.replay_buffer import ReplayBuffer

import wamprobe_gym as wp

ENV, MEMBERS = "Pendulum-v1", 5


def random_play(transitions):
    env, buffer = gym.make(ENV), ReplayBuffer(transitions, (3,), (1,), rng=np.random.default_rng(0))
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    for _ in range(transitions):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        buffer.add(observation, action, following, reward, terminated, truncated)
        observation = env.reset()[0] if truncated else following
    return buffer


def train(transitions, epochs):
    torch.manual_seed(0)
    buffer, activation = random_play(transitions), {"_target_": "torch.nn.SiLU"}
    ensemble = GaussianMLP(4, 4, "cpu", num_layers=3, ensemble_size=MEMBERS, hid_size=64, activation_fn_cfg=activation)
    pets = OneDTransitionRewardModel(ensemble, normalize=True)
    pets.update_normalizer(buffer.get_all())
    training, validation = get_basic_buffer_iterators(buffer, 32, 0.1, ensemble_size=MEMBERS)
    ModelTrainer(pets, optim_lr=1e-3, weight_decay=3e-5).train(training, validation, num_epochs=epochs, silent=True)
    return pets


def adapted(pets, model_id):
    """Each step draws one member and its Gaussian noise, both by the row's seed."""
    noise = torch.randn(2**16, 4, generator=torch.Generator().manual_seed(0))

    def step(states, actions, seeds):
        mean, log_variance = pets(pets.input_normalizer.normalize(torch.cat([states, actions], 1)))
        drawn = (mean + (log_variance / 2).exp() * noise[seeds % len(noise)])[seeds % MEMBERS, range(len(seeds))]
        return states + drawn[:, :3], drawn[:, 3]

    return wp.from_step(step, model_id, outputs=("states", "rewards"), stochastic=True, device=pets)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transitions", type=int, nargs="+", default=[200, 4000])
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--contexts", type=int)
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--output", default="runs/pets")
    args = parser.parse_args()
    models = [adapted(train(count, args.epochs), f"pets-{count}") for count in args.transitions]
    result = wp.diagnose(models, ENV, episodes=args.episodes, contexts=args.contexts, steps=args.steps)
    result.save(args.output)
    print(result)

"""Collect BlockPush transitions with the vector env, train small networks on them, and evaluate those.

python examples/train_blockpush.py --closed-loop
wamprobe-gym evaluate --benchmark blockpush --model examples/train_blockpush.py:train
"""

import argparse
from itertools import pairwise

import gymnasium as gym
import numpy as np
from mlp import MLP

import wamprobe_gym as wp

ENV = "wamprobe/BlockPush-v0"
EPISODE_STEPS = 10


def collect(transitions, seed):
    envs = gym.make_vec(ENV, num_envs=-(-transitions // EPISODE_STEPS))
    rng = np.random.default_rng(seed)
    envs.reset(seed=seed)
    steps = []
    for _ in range(EPISODE_STEPS):
        states = envs.unwrapped.state
        # Purely random actions would seldom touch the block.
        toward_block = states[:, 2:4] - states[:, :2]
        actions = np.clip(2.5 * toward_block + rng.normal(0, 0.6, toward_block.shape), -1, 1)
        # Gentle actions and no-ops too: contact switches off exactly there, and effects are measured from it.
        actions *= np.clip(rng.uniform(-0.3, 2, (len(actions), 1)), 0, 1)
        envs.step(actions)
        steps.append((states, actions, envs.unwrapped.state))
    return [np.concatenate(part)[:transitions] for part in zip(*steps, strict=True)]


def features(states, actions):
    return np.concatenate([states[:, 2:4] - states[:, :2], actions], axis=1)


def train(transitions=20_000, seed=0):
    states, actions, following = collect(transitions, seed)
    # Positions are predicted as changes, and flags as they are.
    is_position = np.arange(7) < 4
    network = MLP(features(states, actions), following - states * is_position, seed=seed)

    def step(states, actions):
        output = network(features(states, actions))
        return np.where(is_position, states + output, output > 0.5)

    return wp.from_step(step, model_id=f"mlp-{transitions}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--transitions", type=int, nargs="+", default=[200, 2000, 20_000])
    parser.add_argument("--contexts", type=int, default=200)
    parser.add_argument("--closed-loop", action="store_true")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--output", default="runs/blockpush-mlp")
    args = parser.parse_args()

    models = [train(transitions) for transitions in args.transitions]
    log = wp.record(ENV, suite="challenge", contexts=args.contexts, seed=7)
    result = wp.evaluate([*models, *wp.baselines(log)], log)
    result.save(args.output)
    print(result, end="\n\n")
    pairs = list(pairwise(model.capabilities.model_id for model in models))
    report(result, pairs, "effect_error_object")
    if args.closed_loop:
        loop = wp.evaluate_closed_loop(models, ENV, episodes=args.episodes, seed=7)
        loop.save(f"{args.output}/closed-loop")
        print(f"\n{loop}\n")
        report(loop, pairs, "closed_loop_return")


def report(result, pairs, metric):
    for smaller, larger in pairs:
        change = result.compare(larger, smaller, metric)
        print(
            f"{metric} from {smaller} to {larger}: {change.right:.4f} to {change.left:.4f}, "
            f"a change of {change.estimate:+.4f} (95% interval {change.lower:+.4f} to {change.upper:+.4f})"
        )


if __name__ == "__main__":
    main()

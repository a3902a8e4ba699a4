"""Small networks that differ in data, coverage, features, size and loss: the subjects of the validity study."""

import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp
from wamprobe_gym.envs.planar.blockpush import BlockPush
from wamprobe_gym.envs.planar.grippercatch import GripperCatch
from wamprobe_gym.envs.planar.pointmass import PointMass

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from mlp import MLP

RULES = {"PointMass": PointMass(), "BlockPush": BlockPush(), "GripperCatch": GripperCatch()}
# PointMass is linear, and takes far less data.
AMOUNTS = {
    "PointMass": (8, 16, 32, 200),
    "BlockPush": (300, 1500, 6000, 30_000),
    "GripperCatch": (300, 1500, 6000, 30_000),
}
EPISODE_STEPS = {"PointMass": 8, "BlockPush": 15, "GripperCatch": 20}
# The share of steps on which the scripted expert acts, and its noise.
COVERAGE = {"random": (0.0, 0.0), "mixed": (0.6, 0.5), "demonstrations": (1.0, 0.1)}
HUBER = {"squared": np.inf, "huber": 0.3}


class Recipe(NamedTuple):
    task: str
    transitions: int
    coverage: str
    features: str
    width: int
    loss: str
    seed: int

    @property
    def name(self):
        return "-".join(map(str, self[1:-1]))


def env_id(task):
    return f"wamprobe/{task}-v0"


def recipes(task):
    """Every mix of amount, coverage and features. Widths and losses are dealt evenly among them, by a fixed seed."""
    mixes = [(n, coverage, kind) for n in AMOUNTS[task] for coverage in COVERAGE for kind in ("absolute", "relative")]
    rng = np.random.default_rng(0)
    widths, losses = rng.permutation([16, 32, 64] * 8).tolist(), rng.permutation(list(HUBER) * 12).tolist()
    return [Recipe(task, *mix, widths[seed], losses[seed], seed) for seed, mix in enumerate(mixes)]


def collect(task, transitions, coverage, seed):
    rules, steps, (share, noise) = RULES[task], EPISODE_STEPS[task], COVERAGE[coverage]
    envs, rng, rows = gym.make_vec(env_id(task), num_envs=-(-transitions // steps)), np.random.default_rng(seed), []
    envs.reset(seed=seed)
    for _ in range(steps):
        states = envs.unwrapped.state
        expert = np.stack(np.broadcast_arrays(*rules.expert(*rules.named(states, envs.unwrapped.goal))), axis=1)
        shown = np.clip(expert + rng.normal(0, noise, expert.shape), -1, 1)
        actions = np.where(rng.random((len(states), 1)) < share, shown, rng.uniform(-1, 1, expert.shape))
        envs.step(actions)
        rows.append((states, actions, envs.unwrapped.state))
    return [np.concatenate(part)[:transitions] for part in zip(*rows, strict=True)]


def _features(kind, states, actions):
    if kind == "absolute":
        return np.concatenate([states, actions], axis=1)
    if states.shape[1] == 2:
        return actions
    return np.concatenate([states[:, 2:4] - states[:, :2], states[:, 3:6], actions], axis=1)


def fitted(recipe, states, actions, following, **settings):
    """A step function."""
    # Positions are predicted as changes, and flags as they are.
    is_position = np.arange(states.shape[1]) < 4
    inputs, targets = _features(recipe.features, states, actions), following - states * is_position
    usual = {"hidden": (recipe.width,) * 2, "huber": HUBER[recipe.loss], "seed": recipe.seed}
    network = MLP(inputs, targets, **usual | settings)

    def step(states, actions):
        output = network(_features(recipe.features, states, actions))
        return np.where(is_position, states + output, output > 0.5)

    return step


@cache
def train(recipe):
    """The step function, and its one-step squared error on new data of the kind that it was trained on."""
    step = fitted(recipe, *collect(recipe.task, recipe.transitions, recipe.coverage, recipe.seed))
    states, actions, following = collect(recipe.task, 5000, recipe.coverage, 1000 + recipe.seed)
    return step, float(((step(states, actions) - following)[:, :4] ** 2).mean())


def model_of(recipe):
    return wp.from_step(train(recipe)[0], recipe.name)

"""A sound and a failing network for each of six outside envs. Run as a script, it diagnoses one, on any release."""

import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from mlp import MLP


class Subject(NamedTuple):
    env: str
    venv: str  # that has the env
    steps: int | None  # of the episodes that are compared with the last release; None for whole ones
    package: str = "gymnasium"


SUBJECTS = {
    "Reacher": Subject("Reacher-v5", "heavy", None),
    "HalfCheetah": Subject("HalfCheetah-v5", "heavy", 100),
    "cartpole": Subject("dm_control/cartpole-swingup-v0", "control", 100, "shimmy"),
    "TwoRoom": Subject("swm/TwoRoom-v1", "control", None, "stable_worldmodel"),
    "PushT": Subject("gym_pusht/PushT-v0", "heavy", 60, "gym_pusht"),
    "LunarLander": Subject("LunarLander-v3", "heavy", 200),
}
TRANSITIONS = {"sound": 20_000, "second": 19_000, "failing": 30}


def collect(name, count):
    """Random actions that are held for a few steps. On PushT they aim near the block."""
    env, rng, rows = gym.make(f"{SUBJECTS[name].package}:{SUBJECTS[name].env}"), np.random.default_rng(0), []
    env.action_space.seed(0)
    for step in range(count):
        if not rows or rows[-1][-1] or step % (50 if name == "Reacher" else 200) == 0:
            state, action = gym.spaces.flatten(env.observation_space, env.reset(seed=step)[0]), None
        if action is None or rng.random() < 0.5:
            action = env.action_space.sample()
            action = action * rng.random() ** 2 if name == "Reacher" else action
        if name == "PushT":
            action = (state[:2] + 0.3 * (state[2:4] - state[:2]) + rng.normal(0, 60, 2)).clip(0, 512).astype("f")
        observation, reward, terminated, _, _ = env.step(action)
        rows.append(
            (state, action, state := gym.spaces.flatten(env.observation_space, observation), reward, terminated)
        )
    return [np.array(part, dtype=float) for part in zip(*rows, strict=True)]


def features(name, states, actions):
    if name == "PushT":
        cosine, sine = np.cos(states[:, 4:]), np.sin(states[:, 4:])
        return np.c_[states[:, 2:4] - states[:, :2], cosine, sine, actions - states[:, :2]]
    return np.c_[states, np.eye(4)[actions.astype(int)] if actions.ndim == 1 else actions]


def train(name, folder):
    states, actions, following, rewards, ends = collect(name, max(TRANSITIONS.values()))
    if name == "TwoRoom":
        states, following = states[:, :2], following[:, :2]
    changes = following - states
    if name == "PushT":
        changes[:, 4] = (changes[:, 4] + np.pi) % (2 * np.pi) - np.pi
    inputs, targets = features(name, states, actions), np.c_[changes, rewards, ends]
    for kind, count in TRANSITIONS.items():
        count = 3 if (name, kind) == ("TwoRoom", "failing") else count  # its dynamics are all but linear
        rows = np.random.default_rng(count).permutation(len(inputs))[:count]
        network = MLP(inputs[rows], targets[rows], updates=min(20 * count, 12_000))
        parts = {key: np.array(each) for key, each in vars(network).items() if key != "layers"}
        parts |= {
            f"{side}{place}": array
            for place, layer in enumerate(network.layers)
            for side, array in zip("wb", layer, strict=True)
        }
        np.savez(Path(folder, f"{name}-{kind}.npz"), **parts)


def where_the_agent_is(frames):
    """In the room's own pixels, by the red in a frame."""
    red = (frames[..., 0].astype(float) - frames[..., 1:].max(axis=-1)).clip(0) ** 2 + 1e-9
    places = (np.arange(32) + 0.5) * 7
    return np.c_[red.sum(axis=1) @ places, red.sum(axis=2) @ places] / red.sum(axis=(1, 2))[:, None]


def model_of(name, kind, folder):
    network, saved = object.__new__(MLP), dict(np.load(Path(folder, f"{name}-{kind}.npz")))
    vars(network).update(saved, layers=[(saved[f"w{place}"], saved[f"b{place}"]) for place in range(3)])

    def step(states, actions):
        output = network(features(name, states, actions))
        return states + output[:, :-2], output[:, -2], output[:, -1].clip(0, 1)

    if name == "TwoRoom":
        layout = {"inputs": "frames", "image_size": (32, 32), "goal_distance": True}
        return wp.from_latent(where_the_agent_is, lambda *both: step(*both)[0], kind, **layout)
    return wp.from_step(step, kind, outputs=("states", "rewards", "terminated"))


if __name__ == "__main__":
    name, kind, folder, *steps = sys.argv[1:]
    if kind == "train":
        train(name, folder)
        sys.exit()
    if kind == "part":
        # A sixteenth of the profile and of the oracle's episodes.
        wp.evaluate(model_of(name, "sound", folder), SUBJECTS[name].env, contexts=3)
        planning = {"planner": wp.planners.CEM(samples=32, iterations=2), "controls": ["oracle"]}
        planning["execute_prefix"] = min(-(-int(steps[0]) // 50), 4)
        wp.evaluate_closed_loop([], SUBJECTS[name].env, episodes=1, steps=int(steps[0]), **planning)
        sys.exit()
    options = {"steps": int(steps[0])} if steps else {}
    options |= {"suite": "goals"} if name == "TwoRoom" else {}
    options |= {"non_finite": "diverge"} if (name, kind) == ("LunarLander", "failing") else {}  # its rollouts blow up
    if kind == "own":
        # What no diagnosis can do without: the second model's episodes, and its profile.
        model, env = model_of(name, "second", folder), SUBJECTS[name].env
        prefix = min(-(-options.get("steps", 50) // 50), 4)
        wp.evaluate_closed_loop(
            model, env, wp.planners.CEM(samples=32, iterations=2), 16, controls=(), execute_prefix=prefix, **options
        )
        wp.evaluate(model, env, contexts=48, suite=options.get("suite"), by_step=name != "TwoRoom")
        sys.exit()
    print(wp.diagnose(model_of(name, kind, folder), SUBJECTS[name].env, **options))

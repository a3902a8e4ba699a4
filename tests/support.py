"""Models and helpers that several test files use."""

from pathlib import Path

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
TASKS = ("PointMass", "BlockPush", "GripperCatch")
POINTMASS, BLOCKPUSH = "wamprobe/PointMass-v0", "wamprobe/BlockPush-v0"
HOSTILE = "<script>alert(1)</script> | **b** _i_ [l](http://a.b) `c` ![x](y) &amp; \\ # </svg>"


class Model:
    """A model from `predict(context, actions, seeds) -> dict of outputs`."""

    def __init__(self, predict, model_id="model", outputs=("states",), **declared):
        self.predict = predict
        self.capabilities = wp.ModelCapabilities(model_id, outputs, **declared)

    def predict_future(self, context, actions, *, seeds):
        return wp.Prediction(**self.predict(context, actions, seeds))


class Policy:
    def __init__(self, act, model_id="policy", **declared):
        self.act = act
        self.capabilities = wp.ModelCapabilities(model_id, ("actions",), **declared)

    def predict_action(self, context, *, seeds):
        return self.act(context, seeds)


def dynamics(name):
    return gym.make(f"wamprobe/{name}-v0").unwrapped.dynamics


def glide(context, actions, speed=0.25):
    """PointMass's futures, by hand, with no walls."""
    return context.state[:, None, None] + speed * np.cumsum(actions, axis=2)


def gliding(speed=0.25, model_id="glide", **declared):
    return Model(lambda context, actions, seeds: {"states": glide(context, actions, speed)}, model_id, **declared)


def homing(steps=4, noise=0.0, **declared):
    """A PointMass policy that heads for the goal."""

    def act(context, seeds):
        action = np.clip((context.goal - context.state) / (0.25 * steps), -1, 1)[:, None].repeat(steps, axis=1)
        return action + noise * np.stack([np.random.default_rng(seed).normal(size=2) for seed in seeds])[:, None]

    return Policy(act, **declared)


def knowing(log, frozen=(), name="model"):
    """It is exact, but for some fields, which stay where they are."""
    rows = {each: row for row, each in enumerate(log.ids)}

    def predict(context, actions, seeds):
        states = np.array(log.states[[rows[each] for each in context.ids]])
        states[..., list(frozen)] = context.state[:, None, None, list(frozen)]
        return {"states": states}

    return Model(predict, name)


def findings(result, model_id):
    table = result.findings
    return set(table[table.model_id == model_id].finding)


def reasons(result, model_id):
    table = result.skipped
    return table[table.model_id == model_id].set_index("metric").reason


def folder_bytes(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in sorted(Path(folder).rglob("*")) if path.is_file()
    }


def trace(env, actions):
    """Everything that stepping shows, in a form that compares with `==`."""
    steps = []
    for action in actions:
        observation, reward, terminated, truncated, info = env.step(action)
        info.get("episode", {}).pop("t", None)
        flat = gym.spaces.flatten(env.observation_space, observation)
        steps.append((flat.tobytes(), float(reward), bool(terminated), bool(truncated), repr(info)))
    return steps


def sampled(env, count, seed=0):
    env.action_space.seed(seed)
    return [env.action_space.sample() for _ in range(count)]


class Walk(gym.Env):
    """Moves 0.1 × the action, and earns its position. Full speed ahead costs `crash`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, noise_from=1000, crash=0.0, config=None):
        self.noise_from, self.crash = noise_from, crash

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = float(self.np_random.normal()), 0
        return np.array([self.x]), {}

    def step(self, action):
        self.t += 1
        self.x += 0.1 * float(action[0]) + (0.2 * self.np_random.normal() if self.t >= self.noise_from else 0)
        return np.array([self.x]), self.x - self.crash * float(action[0] == 1), False, False, {}

"""Faults planted in the true dynamics, each with the cause that a diagnosis should name first."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp
from wamprobe_gym.planners import CEM, FixedCandidates, RandomShooting

TASKS = ("PointMass", "BlockPush", "GripperCatch")


class Fault(NamedTuple):
    cause: str
    name: str
    model: Any
    arguments: dict  # for `diagnose`


class Planted:
    """Rolls `step` out on what `feed` makes of the actions. `alter` then edits the path, and `value` scores it."""

    def __init__(self, step, feed=None, alter=None, value=None):
        self.step, self.feed, self.alter, self.value = step, feed, alter, value
        self.capabilities = wp.ModelCapabilities("planted", ("states", "scores") if value else ("states",))

    def predict_future(self, context, actions, *, seeds):
        fed = actions if self.feed is None else self.feed(actions)
        state, path = context.state[:, None].repeat(actions.shape[1], axis=1), []
        for step in range(actions.shape[2]):
            path.append(state := self.step(state, fed[:, :, step]))
        states = np.stack(path, axis=2)
        if self.alter is not None:
            states = self.alter(states, context, actions)
        return wp.Prediction(states=states, scores=self.value and self.value(states, context.goal[:, None, None]))


def _wiring(task):
    def late(actions):
        return np.concatenate([np.zeros_like(actions[:, :, :1]), actions[:, :, :-1]], axis=2)

    yield "x and y swapped", lambda a: a[..., [1, 0, *range(2, a.shape[-1])]]
    yield "y reversed", lambda a: a * [1, -1, 1][: a.shape[-1]]
    yield "expects actions from 0 to 1", lambda a: 2 * a - 1
    yield "expects actions 50 times as large", lambda a: a / 50
    yield "skips the first action", lambda a: np.concatenate([a[:, :, 1:], a[:, :, -1:]], axis=2)
    if task == "GripperCatch":
        yield "gripper reversed", lambda a: a * [1, 1, -1]
        yield "a step late", late


def _dynamics(task, true):
    def changed(edit):
        def step(states, actions):
            following = true(states, actions)
            edit(states, actions, following)
            return following

        return step

    def still_object(states, actions, following):
        following[..., 2:4] = states[..., 2:4]

    def pulled(states, actions, following):
        following[..., 2:4] = 2 * states[..., 2:4] - following[..., 2:4]

    def from_afar(states, actions, following):
        following[..., 2:4] = states[..., 2:4] + following[..., :2] - states[..., :2]
        following[..., 5] = task == "GripperCatch"

    def never_holds(states, actions, following):
        following[...] = true(states, actions * [1, 1, 0])

    def mirrored_half(states, actions, following):
        following[...] = np.where(states[..., :1] > 0, 2 * states - following, following)

    def swirl(states, actions, following):
        angle = 2.5 * np.linalg.norm(states, axis=-1)
        move = (following - states).view(complex)[..., 0] * np.exp(1j * angle)
        following[...] = states + np.stack([move.real, move.imag], axis=-1)

    def absolute(states, actions, following):
        following[...] = true(states, np.abs(actions))

    edits = {
        "PointMass": {"reversed in one half": mirrored_half, "turns with position": swirl, "loses the sign": absolute},
        "BlockPush": {
            "the block never moves": still_object,
            "pulls the block": pulled,
            "moves it from afar": from_afar,
        },
        "GripperCatch": {
            "the object never moves": still_object,
            "never holds": never_holds,
            "holds from afar": from_afar,
        },
    }
    return {name: changed(edit) for name, edit in edits[task].items()}.items()


def _value(task, spec):
    yield "a cost taken for a score", lambda states, goal: -spec.score(states, goal)[..., -1]
    yield "the goal mirrored", lambda states, goal: spec.score(states, -goal)[..., -1]
    if task == "PointMass":
        yield "ignores y", lambda states, goal: -np.abs(states - goal)[..., 0].sum(axis=-1)
    else:
        yield (
            "takes the effector to the goal",
            lambda states, goal: -np.linalg.norm(states[..., :2] - goal, axis=-1)[..., -1],
        )


def _horizon(task, true):
    def drifts(states, context, actions):
        sideways = np.arange(states.shape[-1]) % 2 * (np.arange(states.shape[-1]) < 4)
        return states + sideways * (np.arange(states.shape[2])[:, None] / 12) ** 3 * (12 if task == "PointMass" else 3)

    def uneven(states, actions):
        return true(states, actions * (0.7 + 0.3 * np.sin(9 * states[..., :1] + np.arange(actions.shape[-1]))))

    def blows_up(states, context, actions):
        noise = np.sin(1e4 * actions[..., :1] + np.arange(states.shape[-1]))
        return states + noise * np.maximum(np.arange(states.shape[2]) - 3, 0)[:, None] * (
            1.0 if task == "PointMass" else 0.3
        )

    yield "noise after four steps", Planted(true, alter=blows_up), {}
    yield "drifts ever faster", Planted(true, alter=drifts), {}
    yield "uneven speed, and never replans", Planted(uneven), {"execute_prefix": 12}


def _search(task, true, spec):
    def hole(states, context, actions):
        """One plan in sixty seems to solve the task at once, whatever its first action."""
        lucky = np.sin(1e4 * actions[:, :, -1, :2].sum(axis=-1) + 1e3 * actions[:, :, 0, 0]) > np.cos(np.pi / 60)
        return np.where(lucky[..., None, None], spec.solved(states, context.goal[:, None, None]), states)

    yield "three random candidates", Planted(true), {"planner": RandomShooting(samples=3)}
    yield "one round of four", Planted(true), {"planner": CEM(samples=4, iterations=1)}
    yield "a few fixed candidates", Planted(true), {"planner": FixedCandidates(), "horizon": 12}
    yield "rare plans seem to solve it", Planted(true, alter=hole), {}


def faults(task):
    env = gym.make(f"wamprobe/{task}-v0").unwrapped
    true, spec = env.dynamics, env.task_spec
    yield from (Fault("wiring", name, Planted(true, feed), {}) for name, feed in _wiring(task))
    yield from (Fault("dynamics", name, Planted(step), {}) for name, step in _dynamics(task, true))
    yield from (Fault("value", name, Planted(true, value=value), {}) for name, value in _value(task, spec))
    yield from (Fault("horizon", *fault) for fault in _horizon(task, true))
    yield from (Fault("search", *fault) for fault in _search(task, true, spec))

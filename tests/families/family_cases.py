"""An env or two of each family, with a way to bring it into contact. `FAMILIES` names the virtual environment."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np

import wamprobe_gym as wp
from wamprobe_gym.envs.families import import_package_of

os.environ.setdefault("MUJOCO_GL", "egl")


def toward(effector, thing, gain, size):
    """Steer the fields `effector` of the observation to the fields `thing`, with any gripper closed."""

    def act(env, observation):
        numbers = gym.spaces.flatten(env.observation_space, observation)
        move = np.clip(gain * (numbers[thing] - numbers[effector]), -1, 1)
        return np.concatenate([move, [0, 1][2 - size + len(move) :]])

    return act


def steadily(*action):
    return lambda env, observation: np.array(action, dtype=float) if len(action) > 1 else action[0]


def touches(first, second):
    """Whether MuJoCo has a contact between bodies whose names hold these words."""

    def test(base, info):
        names = [
            [base.model.body(base.model.geom_bodyid[geom]).name for geom in pair] for pair in base.data.contact.geom
        ]
        return any(first in one and second in other for pair in names for one, other in (pair, pair[::-1]))

    return test


def pushes_the_tee(base, info):
    return info["n_contacts"] > 0


def has_contact(base, info):
    return base.physics.data.ncon > 0


@dataclass(frozen=True)
class Case:
    family: str
    id: str
    act: Callable
    in_contact: Callable | None = None  # None where nothing collides
    kwargs: dict = field(default_factory=dict)
    seed: int = 0
    steps_to_show: int = 1  # until actions make a visible difference

    def make(self, **kwargs):
        import_package_of(self.id)
        return gym.make(self.id, disable_env_checker=True, **self.kwargs | kwargs)


XYZ = slice(0, 3)
CASES = {
    "farama": [
        Case(
            "gym-pusht",
            "gym_pusht/PushT-v0",
            lambda env, seen: np.array(env.unwrapped.block.local_to_world((0, 45))),
            pushes_the_tee,
        ),
        Case(
            "Meta-World",
            "Meta-World/MT1",
            toward(XYZ, slice(4, 7), 20, 4),
            touches("pad", "obj"),
            {"env_name": "push-v3", "seed": 0},
        ),
        Case("Gymnasium-Robotics", "FetchPush-v4", toward(slice(6, 9), XYZ, 10, 4), touches("gripper", "object")),
        Case(
            "Gymnasium-Robotics", "PointMaze_UMaze-v3", steadily(-1, 0.1), touches("particle", "world"), steps_to_show=5
        ),
        Case(
            "Atari",
            "ALE/Breakout-v5",
            lambda env, seen: 1 + env.unwrapped.ale.getFrameNumber() // 4 % 3,
            steps_to_show=2,
        ),
        Case("MiniGrid", "MiniGrid-DoorKey-5x5-v0", lambda env, seen: env.unwrapped.step_count % 3),
    ],
    "control": [
        Case("stable-worldmodel", "swm/PushT-v1", toward(slice(4, 6), slice(6, 8), 0.01, 2), pushes_the_tee),
        Case("stable-worldmodel", "swm/TwoRoom-v1", steadily(0.1, 1), lambda base, info: base.agent_position[1] > 202),
        Case(
            "stable-worldmodel",
            "swm/OGBCube-v0",
            toward(slice(12, 15), slice(19, 22), 2, 5),
            touches("robotiq", "object"),
            {"env_type": "single", "ob_type": "states"},
        ),
        Case("stable-worldmodel", "swm/ReacherDMControl-v0", steadily(0.5, 1)),
        Case("dm_control", "dm_control/cheetah-run-v0", steadily(1, -1, 1, -1, 1, -1), has_contact),
        Case("dm_control", "dm_control/reacher-easy-v0", steadily(0.5, 1)),
        Case("OGBench", "pointmaze-medium-v0", steadily(-1, 0.1), touches("torso", "world"), steps_to_show=2),
        Case("OGBench", "cube-single-v0", toward(slice(12, 15), slice(19, 22), 2, 5), touches("robotiq", "object")),
    ],
}


def installed():
    return CASES[os.environ["FAMILIES"]]


class Frozen:
    """A frame model that predicts no change, and values nothing."""

    def __init__(self, side=32, history=1):
        self.capabilities = wp.ModelCapabilities(
            "frozen", ("frames", "scores"), inputs=("frames",), image_size=(side, side), history=history, revision="1"
        )
        self.contexts = []

    def predict_future(self, context, actions, *, seeds):
        self.contexts.append(context)
        frames = np.broadcast_to(context.frames[:, -1, None, None], (*actions.shape[:3], *context.frames.shape[2:]))
        return wp.Prediction(frames=frames, scores=np.zeros(actions.shape[:2]))

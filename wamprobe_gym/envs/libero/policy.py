"""Chunks of expert actions, planned from a state alone, and the noisy policy made of them."""

from dataclasses import dataclass

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.context import Context
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.envs.libero.controls import GRIP_RATE, HORIZON, RATE, SUBSTEPS, TURN
from wamprobe_gym.envs.libero.geometry import compose, from_rotation_vector
from wamprobe_gym.envs.libero.skill import COMMAND, FINGERS, ORIENTATION, POSITION, VELOCITY, Skill

# The free arm's response over one step, roughly: from (velocity × step, command) to (shift, velocity × step).
_RESPONSE = np.array([[0.5, 0.006], [0.25, 0.009]])
_TURN_RESPONSE = 0.2
_FINGER_RESPONSE = 0.33
_FINGER_TRAVEL = np.array([0.02, -0.02])  # for each unit of the command


def expert_chunk(skill: Skill, state: Array, goal: Array, horizon: int) -> Array:
    """The expert's next actions `[horizon, 7]`, supposing that the arm moves freely and grips hold."""
    state = np.array(state, dtype=np.float64)
    actions = np.empty((horizon, 7))
    for action in actions:
        action[:] = skill.expert(state, goal)
        shift, pace = _RESPONSE[:, :1] * state[VELOCITY] / RATE + _RESPONSE[:, 1:] * action[:3]
        skill.drag(state, goal, shift)
        state[POSITION] += shift
        state[VELOCITY] = pace * RATE
        state[ORIENTATION] = compose(from_rotation_vector(_TURN_RESPONSE * TURN * action[3:6]), state[ORIENTATION])
        state[COMMAND] = np.clip(state[COMMAND] + SUBSTEPS * GRIP_RATE * action[6], -1.0, 1.0)
        state[FINGERS] += _FINGER_RESPONSE * (_FINGER_TRAVEL * (1.0 - state[COMMAND]) - state[FINGERS])
    return actions


def perturbed(chunks: Array, keys: Array, *, drift: float, jitter: float) -> Array:
    """`chunks[..., H, 7]` with a steady error in translation and a fresh one each step, by `keys[...]`."""
    noise = jitter * seeding.normal(seeding.derive(keys, "jitter"), chunks.shape[-2], 7)
    noise *= [1.0, 1.0, 1.0, 0.2, 0.2, 0.2, 0.0]
    noise[..., :3] += drift * seeding.normal(seeding.derive(keys, "drift"), 1, 3)
    return np.asarray(np.clip(chunks + noise, -1.0, 1.0))


@dataclass(frozen=True, eq=False)
class NoisyExpert:
    """Proposes the expert's chunk, pushed off course, and one time in five with the gripper the wrong way."""

    skill: Skill
    capabilities = ModelCapabilities("noisy-expert", ("actions",), stochastic=True, revision="1")

    def predict_action(self, context: Context, *, seeds: Array) -> Array:
        chunks = np.empty((len(context), HORIZON, 7))
        for row, (state, goal) in enumerate(zip(context.state, context.goal, strict=True)):
            chunks[row] = expert_chunk(self.skill, state, goal, HORIZON)
        keys = seeding.derive(np.asarray(seeds), "noisy expert")
        chunks[seeding.uniform(keys) < 0.2, :, 6] *= -1.0
        return perturbed(chunks, keys, drift=0.3, jitter=0.1)

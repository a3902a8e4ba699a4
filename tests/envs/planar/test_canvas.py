"""Frames are put together from remembered tiles, which must never show."""

import gymnasium as gym
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import TASKS

from wamprobe_gym.envs.planar.canvas import Canvas


def drawn_whole(env, state, size):
    canvas = Canvas(env._rules, size)
    env._rules.paint(canvas, *env._rules.named_floats(state.tolist(), env.goal.tolist()))
    return canvas._still(canvas._placed).shrunk


@given(
    st.sampled_from([*TASKS, "OccludedObject"]),
    st.tuples(st.integers(8, 140), st.integers(8, 140)),
    st.sampled_from([None, {"distractors": 20, "effector_size": 3}]),
    st.integers(0, 1000),
)
def test_a_frame_equals_one_that_is_drawn_whole(task, size, appearance, seed):
    env = gym.make(f"wamprobe/{task}-v0", appearance=appearance).unwrapped
    env.reset(seed=seed)
    states = np.random.default_rng(seed).uniform(-1.2, 1.2, (40, len(env.state))) * env.observation_space.high[0]
    assert np.array_equal(env.draw_states(states, size), [drawn_whole(env, state, size) for state in states])

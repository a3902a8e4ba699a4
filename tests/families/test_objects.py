"""On each family that has an object, default contexts move it, and a model that freezes it fails."""

import os

import gymnasium as gym
import numpy as np
import pytest
from support import knowing

import wamprobe_gym as wp
from wamprobe_gym.envs.families import import_package_of

os.environ.setdefault("MUJOCO_GL", "egl")
PUSH = {"env_name": "push-v3"}
# With the object's place in the state, or None for the family's own group.
OBJECTS = {
    "farama": [
        ("Meta-World/MT1", PUSH, [4, 5, 6]),
        ("Meta-World/MT1", {"env_name": "drawer-open-v3"}, [4, 5, 6]),
        ("gym_pusht/PushT-v0", {}, None),
        ("FetchPush-v4", {}, None),
        ("MiniGrid-DoorKey-5x5-v0", {}, [3, 4, 5]),
        ("Pusher-v5", {}, [17, 18]),
    ],
    "control": [
        ("swm/PushT-v1", {}, None),
        ("swm/OGBCube-v0", {"env_type": "single", "ob_type": "states"}, None),
        ("dm_control/finger-spin-v0", {}, [2, 3]),
        ("cube-single-v0", {}, None),
    ],
}[os.environ["FAMILIES"]]


def assert_that_it_is_tested(log, fields):
    fields = list(fields or log.task.groups["object"])
    spread = np.ptp(log.states[..., fields], axis=1).max(axis=(1, 2))
    assert (spread > 1e-3).mean() > 1 / 3
    result = wp.evaluate([knowing(log, name="exact"), knowing(log, fields, "frozen")], log, by_step=False)
    assert result.verdicts.correct["frozen"] == "fails"
    assert set(result.findings.model_id) == {"frozen"}


@pytest.mark.parametrize(("env_id", "kwargs", "fields"), OBJECTS)
def test_default_contexts_move_the_object(env_id, kwargs, fields):
    assert_that_it_is_tested(wp.record(env_id, env_kwargs=kwargs, contexts=25), fields)


def test_they_do_under_a_normaliser_too():
    env_id, kwargs, fields = OBJECTS[0]
    import_package_of(env_id)
    env = gym.make(env_id, disable_env_checker=True, **kwargs)
    env = gym.wrappers.NormalizeObservation(gym.wrappers.FlattenObservation(env))
    for seed in range(10):
        env.reset(seed=seed)
        env.step(env.action_space.high)
    assert_that_it_is_tested(wp.record(env, contexts=25), fields)

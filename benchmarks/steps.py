"""Env steps against Gymnasium's own."""

import gymnasium as gym
from timing import compared, interleaved

import wamprobe_gym  # noqa: F401 - registers the ids

TASKS = ("PointMass", "BlockPush", "GripperCatch")
SINGLE_STEPS, COPIES, VECTOR_STEPS = 6000, 4096, 600


def single(env_id):
    env = gym.make(env_id)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(SINGLE_STEPS)]

    def run():
        env.reset(seed=0)
        for action in actions:
            env.step(action)

    return run


def vector(env_id):
    envs = gym.make_vec(env_id, num_envs=COPIES, vectorization_mode="vector_entry_point")
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(20)] * (VECTOR_STEPS // 20)

    def run():
        envs.reset(seed=0)
        for action in actions:
            envs.step(action)

    return run


def measure():
    ours = [f"wamprobe/{name}-v0" for name in TASKS]
    for make, peer_id, steps, label, target in (
        (single, "Pendulum-v1", SINGLE_STEPS, "One step of {}, against Pendulum-v1", 1),
        (
            vector,
            "CartPole-v1",
            VECTOR_STEPS,
            "A step of 4,096 {} copies, against CartPole's vector env",
            0.5,
        ),
    ):
        peer, *times = (1e6 * seconds / steps for seconds in interleaved([make(each) for each in (peer_id, *ours)]))
        yield from (
            compared(label.format(name), time, peer, "µs", target) for name, time in zip(TASKS, times, strict=True)
        )

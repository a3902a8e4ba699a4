"""What LIBERO's seven action values mean, and the timing of its controller."""

import numpy as np

from wamprobe_gym.core.arrays import sealed_copy

RATE = 20  # actions a second
SUBSTEPS = 25  # physics steps an action
REACH = 0.05  # metres from the effector to its target, at a command of 1
TURN = 0.5  # radians, likewise
STIFFNESS = 150.0
GRIP_RATE = 0.01  # change of the gripper's accumulated command in a physics step
OPEN, CLOSE = -1.0, 1.0
HORIZON = 8
SETTLING_STEPS = 30

NOOP = sealed_copy(np.zeros(7))
WAIT_OPEN = sealed_copy(np.array([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, OPEN]))

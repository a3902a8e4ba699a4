"""The two ways to carry out an action: the compiled controller, and robosuite's own.

`first_step` is the first settling step, in which stock's controller still believes the arm to be at home.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.envs.libero import kernel
from wamprobe_gym.envs.libero.controls import OPEN, REACH, SUBSTEPS, TURN, WAIT_OPEN
from wamprobe_gym.envs.libero.scene import Scene


class Command(NamedTuple):
    target: Array  # where the effector is to go
    closing: float


class FastStepper:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        model, data = scene.model, scene.data
        # Nothing reads the wrist's force sensors, and they don't act on the motion.
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR
        # Stock solves each physics step three times, each from the last answer, and so ends far inside the
        # solver's tolerance. One solve has to be told to go as far, or settling objects drift from stock's.
        model.opt.tolerance = 1e-12
        # MuJoCo takes dense matrices below 60 degrees of freedom, but here most of those are separate objects'.
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
        self._position, self._frame = data.site_xpos[scene.site], data.site_xmat[scene.site].reshape(3, 3)
        centre = data.subtree_com[model.body_rootid[scene.hand]]
        self._views = (
            *(data.qpos, data.qvel, data.ctrl, model.actuator_ctrlrange, data.qfrc_bias, data.qM, data.cdof),
            *(centre, self._position, self._frame),
        )

    def drive(self, command: Command, substeps: int, coasting: int = 0) -> None:
        scene = self._scene
        addresses = scene.model._address, scene.data._address
        memory = scene.home_joints, command.target, scene.aim, scene.grip
        kernel.drive(*addresses, self._views, *memory, command.closing, substeps, coasting)

    def first_step(self) -> None:
        self.drive(Command(self._scene.home_position, OPEN), SUBSTEPS, coasting=1)

    def command(self, action: Array) -> Command:
        """It also turns the scene's `aim`."""
        mujoco.mj_kinematics(self._scene.model, self._scene.data)
        if action[3:6].any():
            kernel.turn(TURN * action[3:6], self._frame, self._scene.aim)
        return Command(self._position + REACH * action[:3], float(np.sign(action[6])))

    def step(self, action: Array) -> None:
        self.drive(self.command(action), SUBSTEPS)


class RobosuiteStepper:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    def first_step(self) -> None:
        scene = self._scene
        saved = scene.save()
        scene.data.qpos[: kernel.JOINTS], scene.data.qvel[:] = scene.home_joints, 0.0
        scene.robot.controller.update(force=True)
        scene.load(saved)
        self._step(WAIT_OPEN)

    def step(self, action: Array) -> None:
        self._scene.robot.controller.new_update = True
        self._step(action)

    def _step(self, action: Array) -> None:
        scene = self._scene
        controller, gripper = scene.robot.controller, scene.robot.gripper
        controller.goal_ori = scene.aim.copy()
        gripper.current_action = np.array([-scene.grip[0], scene.grip[0]])
        scene.stock.step(action)
        scene.aim[:], scene.grip[:] = controller.goal_ori, gripper.current_action[1]

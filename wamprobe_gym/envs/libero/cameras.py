"""Drawing a scene in any pose, from LIBERO's two cameras."""

import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import mujoco
import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.mesa import is_inherited
from wamprobe_gym.envs.libero.geometry import rotate
from wamprobe_gym.envs.libero.gl import GLContext, no_gl
from wamprobe_gym.envs.libero.scene import Scene

MODEL_CAMERAS = {"agentview": "agentview", "wrist": "robot0_eye_in_hand"}
_MAX_GEOMS = 2000


def _release(gl: GLContext, resources: Any) -> None:
    if is_inherited():
        return  # the context is the parent's
    with gl.current():
        resources.free()
    gl.free()


class Cameras:
    def __init__(self, scene: Scene, *, fast: bool) -> None:
        self._scene = scene
        model = scene.model
        self._view, self._options = mujoco.MjvScene(model, maxgeom=_MAX_GEOMS), mujoco.MjvOption()
        self._options.geomgroup[0] = False  # the collision shapes
        if fast:
            model.vis.quality.offsamples = 0
            self._view.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED

        self._gl = GLContext(model.vis.global_.offwidth, model.vis.global_.offheight)
        try:
            with self._gl.current(), self._uploading():
                self._resources = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        except (mujoco.FatalError, RuntimeError) as error:
            self._gl.free()
            raise no_gl(self._gl.backend, error) from error
        self._finalizer = weakref.finalize(self, _release, self._gl, self._resources)
        self._finalizer.atexit = False  # by then the display may have been shut down

    def close(self) -> None:
        self._finalizer()

    def _uploading(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _render(self, camera: str, frame: Array, depth: Array | None = None) -> None:
        """Into `frame[height, width, 3]`, upside down."""
        model, resources, (height, width, _) = self._scene.model, self._resources, frame.shape
        # Every frame clears the whole buffer, so one that is larger than the frame wastes time.
        if (width, height) != (resources.offWidth, resources.offHeight):
            mujoco.mjr_resizeOffscreen(width, height, resources)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, resources)
        self._camera.fixedcamid, viewport = model.camera(MODEL_CAMERAS[camera]).id, mujoco.MjrRect(0, 0, width, height)
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, self._scene.data, self._options, None, self._camera, everything, self._view)
        mujoco.mjr_render(viewport, self._view, resources)
        mujoco.mjr_readPixels(frame, depth, viewport, resources)

    def _picture(self, qpos: Array, cameras: Sequence[str], frames: Array) -> None:
        self._pose(qpos)
        for camera, frame in zip(cameras, frames, strict=True):
            self._render(camera, frame)

    def draw(self, poses: Sequence[Array], size: tuple[int, int], cameras: Sequence[str]) -> Array:
        """Upright frames `[pose, camera, height, width, 3]` for each `qpos` in `poses`."""
        data = self._scene.data
        frames, present = np.empty((len(poses), len(cameras), *size, 3), dtype=np.uint8), data.qpos.copy()
        try:
            with self._gl.current():
                for qpos, views in zip(poses, frames, strict=True):
                    self._picture(qpos, cameras, views)
        finally:
            data.qpos[:] = present
        return np.ascontiguousarray(frames[:, :, ::-1])

    def project(self, points: Array, size: tuple[int, int]) -> Array:
        """Pixels (x, y) of `points[..., 3]` in an upright frame of the agent view, which is fixed in the world."""
        camera = self._scene.model.camera(MODEL_CAMERAS["agentview"])
        seen = rotate(np.roll(camera.quat, -1) * [-1, -1, -1, 1], points - camera.pos)
        focal = size[0] / 2 / np.tan(np.radians(camera.fovy[0]) / 2)
        # The camera looks along its negative z. A predicted point may lie behind it.
        return np.asarray(np.array(size[::-1]) / 2 + focal * seen[..., :2] * [1, -1] / np.maximum(-seen[..., 2:], 1e-3))

    def _pose(self, qpos: Array) -> None:
        model, data = self._scene.model, self._scene.data
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        self._scene.stock._post_process()  # lights a stove's burner by the angle of its knob

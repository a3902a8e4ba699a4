"""Draft frames. Drawing is bound by triangles, so it draws fewer, and draws again only what moved.

The agent view is put together by depth from layers: the room, each object, and the arm. A layer is a function of a
pose that is first snapped to a fine grid, so a frame is the same whether its layers were kept or drawn anew.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import mujoco
import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.envs.libero.cameras import MODEL_CAMERAS, Cameras
from wamprobe_gym.envs.libero.meshes import simplified
from wamprobe_gym.envs.libero.scene import Scene

# The grids, in metres, on which meshes are simplified. Textures show a coarse one sooner, and so do small parts.
_ARM_CELL, _OBJECT_CELL, _CELLS_IN_RADIUS = 0.008, 0.0025, 16
# Things at rest tremble by far less than this, in metres or in a quaternion's units. A pixel is several millimetres.
_SNAP = 2.0**-11
_KEPT_BYTES = 64 * 2**20
_HIDDEN_GROUP = 5


def _filled(depths: Array) -> Array:
    """A pixel on an edge has the depth of one sample, which may have missed. It then takes its nearest neighbour's."""
    around = np.pad(depths, 1, constant_values=1)
    rows = np.minimum(np.minimum(around[:-2], around[1:-1]), around[2:])
    return np.where(depths < 1, depths, np.minimum(np.minimum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:]))


class _Layer(NamedTuple):
    window: tuple[slice, slice]  # the part of the frame that it covers
    colours: Array  # with a fourth channel for the share of each pixel that it covers
    depths: Array

    @property
    def bytes(self) -> int:
        """With room for its key."""
        return self.colours.nbytes + self.depths.nbytes + 4000

    def over(self, colours: Array, depths: Array) -> None:
        """Its colours were drawn on black, so they are already weighted by that share."""
        cover = self.colours[..., 3]
        shows = np.nonzero((cover > 0) & (self.depths < depths[self.window]))
        behind, own = colours[self.window], self.colours[shows].astype(np.int32)
        behind[shows] = np.minimum(own + (behind[shows] * (255 - own[:, 3:]) + 127) // 255, 255)
        np.copyto(depths[self.window], self.depths, where=(cover > 127) & (self.depths < depths[self.window]))


class DraftCameras(Cameras):
    def __init__(self, scene: Scene) -> None:
        model = scene.model
        roots, arm_root = model.body_rootid[model.geom_bodyid], model.body_rootid[scene.hand]
        self._visual = (model.geom_group > 0) & (model.geom_group < 3)
        self._arm = self._visual & (roots == arm_root) & (model.body_weldid[model.geom_bodyid] > 0)
        ends = np.append(model.jnt_qposadr, model.nq)
        owners = np.repeat(model.body_rootid[model.jnt_bodyid], np.diff(ends))
        self._things = {
            root: (self._visual & (roots == root), owners == root) for root in set(owners.tolist()) - {arm_root}
        }
        self._snapped, self._of_room = owners != arm_root, np.zeros(model.nq, dtype=bool)
        # A shiny box, such as the stove, takes its colour from the room that it mirrors.
        mirrors = (
            (model.geom_type == mujoco.mjtGeom.mjGEOM_BOX)
            & (model.geom_matid >= 0)
            & (model.mat_reflectance[model.geom_matid] > 0)
        )
        for root in set(roots[mirrors & self._visual].tolist()) & set(self._things):
            self._of_room |= self._things.pop(root)[1]
        self._room = self._visual & ~self._arm & ~np.isin(roots, list(self._things))
        self._kept: dict[Hashable, _Layer] = {}
        self._kept_bytes = 0
        super().__init__(scene, fast=False)

    def _uploading(self) -> AbstractContextManager[None]:
        model = self._scene.model
        cells, is_mesh = np.full(model.nmesh, _OBJECT_CELL), model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
        arm = self._arm & is_mesh
        cells[model.geom_dataid[arm]] = (model.geom_rbound[arm] / _CELLS_IN_RADIUS).clip(_OBJECT_CELL, _ARM_CELL)
        return simplified(model, cells * np.isin(np.arange(model.nmesh), model.geom_dataid[self._visual & is_mesh]))

    def _in_view(self, camera: str, shape: tuple[int, int]) -> Array:
        """Which geoms' bounding boxes reach into the camera's pyramid."""
        model, data = self._scene.model, self._scene.data
        number = model.camera(MODEL_CAMERAS[camera]).id
        up = np.tan(np.radians(model.cam_fovy[number]) / 2)
        side = up * shape[1] / shape[0]
        outward = (
            np.array([[1, 0, side], [-1, 0, side], [0, 1, up], [0, -1, up]]) @ data.cam_xmat[number].reshape(3, 3).T
        )
        along = outward @ data.geom_xmat.reshape(-1, 3, 3)
        centres = (data.geom_xpos - data.cam_xpos[number]) @ outward.T + np.vecdot(along, model.geom_aabb[:, None, :3])
        is_outside = (centres > np.vecdot(np.abs(along), model.geom_aabb[:, None, 3:])).any(axis=1)
        return np.asarray(~is_outside | (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE))

    def _drawn(self, geoms: Array, camera: str, shape: tuple[int, int], *, is_whole: bool) -> _Layer:
        from OpenGL import GL

        model, colours, depths = self._scene.model, np.empty((*shape, 4), np.uint8), np.empty(shape, np.float32)
        groups, flags = model.geom_group.copy(), self._view.flags
        # A stove's flame is a site, and belongs to the room's layer alone.
        flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = self._options.sitegroup[:3] = is_whole
        flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = reflects = geoms is self._room
        model.geom_group[~(geoms if reflects else geoms & self._in_view(camera, shape))] = _HIDDEN_GROUP
        try:
            self._render(camera, np.empty((*shape, 3), np.uint8), depths)
        finally:
            model.geom_group[:] = groups
        # MuJoCo reads no fourth channel, but has just resolved one into this buffer.
        GL.glBindFramebuffer(GL.GL_READ_FRAMEBUFFER, self._resources.offFBO_r)
        GL.glReadPixels(0, 0, shape[1], shape[0], GL.GL_RGBA, GL.GL_UNSIGNED_BYTE, colours)
        if is_whole:
            return _Layer((slice(None), slice(None)), colours, depths)
        spans = (np.flatnonzero(colours[..., 3].any(axis=axis)) for axis in (1, 0))
        rows, columns = (slice(span[0], span[-1] + 1) if len(span) else slice(0) for span in spans)
        return _Layer((rows, columns), colours[rows, columns].copy(), _filled(depths[rows, columns]))

    def _remembered(self, key: Hashable, make: Callable[[], _Layer]) -> _Layer:
        if (layer := self._kept.pop(key, None)) is None:
            layer = make()
            self._kept_bytes += layer.bytes
            while self._kept_bytes > _KEPT_BYTES and self._kept:
                self._kept_bytes -= self._kept.pop(next(iter(self._kept))).bytes
        self._kept[key] = layer
        return layer

    def _all_but_the_arm(self, qpos: Array, shape: tuple[int, int]) -> _Layer:
        model, camera = self._scene.model, self._scene.model.camera(MODEL_CAMERAS["agentview"])
        settings = (
            camera.pos,
            camera.quat,
            model.light_diffuse,
            model.vis.headlight.diffuse,
            model.body_pos,
            model.body_quat,
        )
        setting = shape, b"".join(each.tobytes() for each in settings)

        def room() -> _Layer:
            return self._drawn(self._room, "agentview", shape, is_whole=True)

        def together() -> _Layer:
            window, *empty = self._remembered((setting, qpos[self._of_room].tobytes(), None), room)
            colours, depths = (each.copy() for each in empty)
            for root, (geoms, own) in sorted(self._things.items()):
                thing = partial(self._drawn, geoms, "agentview", shape, is_whole=False)
                self._remembered((setting, root, qpos[own].tobytes()), thing).over(colours, depths)
            return _Layer(window, colours, depths)

        return self._remembered((setting, qpos[self._snapped].tobytes()), together)

    def _picture(self, qpos: Array, cameras: Sequence[str], frames: Array) -> None:
        qpos = np.where(self._snapped, np.round(qpos / _SNAP) * _SNAP + 0.0, qpos)
        self._pose(qpos)
        shape = frames.shape[1:3]
        for camera, frame in zip(cameras, frames, strict=True):
            if camera == "wrist":
                colours = self._drawn(self._visual, camera, shape, is_whole=True).colours
            else:
                colours, depths = (each.copy() for each in self._all_but_the_arm(qpos, shape)[1:])
                self._drawn(self._arm, camera, shape, is_whole=False).over(colours, depths)
            frame[:] = colours[..., :3]

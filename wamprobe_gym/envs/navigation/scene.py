"""A layout as a miniworld scene, seen from any pose. Importing this opens OpenGL, with no display on Linux."""

import io
import math
import sys
from collections import OrderedDict
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

import numpy as np
import pyglet

if sys.platform == "linux" and "pyglet.gl" not in sys.modules:
    pyglet.options.update(headless=True, debug_gl=False, shadow_window=False)

from miniworld.entity import Box, ImageFrame, MeshEnt
from miniworld.miniworld import MiniWorldEnv
from miniworld.objmesh import ObjMesh
from miniworld.opengl import FrameBuffer, Texture
from PIL import Image
from pyglet import gl
from pyglet.image import ImageData

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.envs.navigation.layout import DOOR, RADIUS, Layout, layout_of

# The wall, the floor and the picture of each look.
_LOOKS = (
    ("brick_wall", "marble", "water"),
    ("wood_planks", "floor_tiles_bw", "slime"),
    ("water", "wood", "lava"),
    ("stucco", "grass", "door_doom"),
    ("cardboard", "asphalt", "water"),
    ("slime", "concrete_tiles", "lava"),
    ("cinder_blocks", "lava", "slime"),
    ("drywall", "water", "brick_wall"),
)
_PIECES = ("office_desk", "office_chair", "barrel", "cone", "tree_pine", "duckie", "red", "purple")
_EYE_HEIGHT, _DOOR_HEIGHT, _KEPT_SCENES = 1.2, 2.2, 32


def _rgba_image(path: str) -> Any:
    """pyglet takes seconds to add an alpha channel to one texture."""
    image = Image.open(path).convert("RGBA").transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return ImageData(*image.size, "RGBA", image.tobytes())


def _piece(name: str, radius: float) -> Any:
    if name in ("red", "purple"):
        return Box(name, [radius * math.sqrt(2), 1.5, radius * math.sqrt(2)])
    return MeshEnt(name, radius / MeshEnt(name, 1.0).radius)


class House(MiniWorldEnv):  # type: ignore[misc]
    """In miniworld, z points south. Each scene is kept as a display list, since episodes take their steps in turn."""

    def __init__(self) -> None:
        self._lists, self._buffers = OrderedDict[int, int](), dict[tuple[int, int], Any]()
        self.number = 0
        super().__init__(obs_width=8, obs_height=8, window_width=8, window_height=8)

    def _furnish(self, layout: Layout) -> None:
        for x, y, radius, piece in layout.furniture:
            facing = math.atan2(4.0 - y, 4.0 - x)
            self.place_entity(_piece(_PIECES[piece], radius), pos=np.array([x, 0, -y]), dir=facing)
        for place, (west, east, south, north, look) in enumerate(layout.rooms):
            # On the room's two outer walls.
            across, up = place % 2, place // 2
            hung = [((west, east)[across], (south + north) / 2, math.pi * across)]
            hung += [((west + east) / 2, (south, north)[up], math.pi * (0.5 - up))]
            for (x, y, facing), width in zip(hung, (1.3, 0.7), strict=True):
                self.entities.append(ImageFrame(np.array([x, 1.5, -y]), facing, _LOOKS[look][2], width))

    def _gen_world(self) -> None:
        layout = layout_of(self.number)
        for west, east, south, north, look in layout.rooms:
            self.add_rect_room(west, east, -north, -south, wall_tex=_LOOKS[look][0], floor_tex=_LOOKS[look][1])
        for (first, second), along, begins in layout.doors:
            span = {"min_z": -begins - DOOR, "max_z": -begins} if along else {"min_x": begins, "max_x": begins + DOOR}
            self.connect_rooms(self.rooms[first], self.rooms[second], max_y=_DOOR_HEIGHT, **span)
        with shadowed(sys.modules["pyglet.image"], load=_rgba_image):
            self._furnish(layout)
        self.place_agent(pos=np.array([1.6, 0, -1.6]), dir=0.0).radius = RADIUS

    def _render_static(self) -> None:
        # miniworld's own envs in this process all take list 1.
        names = set(range(1000, 1000 + _KEPT_SCENES)) - {*self._lists.values()}
        self._lists[self.number] = min(names) if names else self._lists.popitem(last=False)[1]
        gl.glNewList(self._lists[self.number], gl.GL_COMPILE)
        light = {
            gl.GL_POSITION: (0.5, 0.8, 0.25, 0),
            gl.GL_AMBIENT: (0.6, 0.6, 0.6, 1),
            gl.GL_DIFFUSE: (0.4, 0.4, 0.4, 1),
        }
        for name, values in light.items():
            gl.glLightfv(gl.GL_LIGHT0, name, (gl.GLfloat * 4)(*values))
        for feature in (gl.GL_LIGHTING, gl.GL_LIGHT0, gl.GL_COLOR_MATERIAL, gl.GL_NORMALIZE, gl.GL_TEXTURE_2D):
            gl.glEnable(feature)
        for room in self.rooms:
            room._render()
        for entity in self.entities[:-1]:  # the last is the agent
            entity.render()
        gl.glEndList()

    def _render_world(self, frame_buffer: Any, render_agent: bool) -> Any:
        gl.glCallList(self._lists[self.number])
        return frame_buffer.resolve()

    def seen_from(self, number: int, pose: tuple[float, ...], size: tuple[int, int]) -> Array:
        self.number = number
        self.shadow_window.switch_to()
        if number not in self._lists:
            self.reset(seed=0)
        self._lists.move_to_end(number)
        if size not in self._buffers:
            with redirect_stdout(io.StringIO()):
                self._buffers[size] = FrameBuffer(*size[::-1], 4)
        agent = self.agent
        agent.pos, agent.dir, agent.cam_height = np.array([pose[0], 0, -pose[1]]), pose[2], _EYE_HEIGHT
        agent.cam_fov_y = 2 * math.degrees(math.atan(size[0] / size[1]))  # so that it is 90° across
        return np.asarray(self.render_obs(self._buffers[size]))


EGL: Any = import_module("pyglet.libs.egl.egl") if pyglet.options["headless"] else None


_houses: list[House] = []  # the last serves every env of the process; pyglet mustn't tidy up after a lost one


def _is_lost(house: House) -> bool:
    """Without a screen, SDL ends every EGL context when a pygame window closes. OpenGL then draws nothing, silently."""
    context = house.shadow_window.context
    return EGL is not None and not EGL.eglMakeCurrent(
        context.display_connection, context.egl_surface, context.egl_surface, context.egl_context
    )


def house() -> House:
    if _houses and _is_lost(_houses[-1]):
        EGL.eglInitialize(_houses[-1].shadow_window.context.display_connection, None, None)
        gl.current_context = None
        Texture.tex_cache.clear()
        ObjMesh.cache.clear()
    elif _houses:
        return _houses[-1]
    with redirect_stdout(io.StringIO()):  # where it says how many samples a pixel gets
        _houses.append(House())
    return _houses[-1]

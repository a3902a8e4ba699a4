"""An off-screen GL context that is current only while it is used.

MuJoCo frees textures in whichever context is current, so a context left current can be damaged by the
clean-up of any other renderer in the process, and would damage theirs.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from wamprobe_gym.core.errors import MissingDependencyError, one_line


def _backend() -> str:
    named = os.environ.get("MUJOCO_GL", "").strip().lower()
    if named in ("", "enable", "enabled", "on", "true", "1"):
        return {"linux": "egl", "darwin": "cgl"}.get(sys.platform, "glfw")
    if named in ("glx", "wgl"):
        return "glfw"
    if named not in ("egl", "osmesa", "glfw", "cgl"):
        raise MissingDependencyError(f"frames need OpenGL, but MUJOCO_GL is {named!r}; unset it, or set it to egl")
    return named


def no_gl(backend: str, error: Exception) -> MissingDependencyError:
    return MissingDependencyError(
        f"frames need OpenGL, and {backend} gave none ({one_line(error)}); on Debian or Ubuntu run `apt-get "
        "install libegl1 libgl1 libegl-mesa0 libgl1-mesa-dri`, or name another back end in MUJOCO_GL"
    )


class GLContext:
    def __init__(self, width: int, height: int) -> None:
        self.backend = _backend()
        try:
            module = import_module(f"mujoco.{self.backend}")
            self._egl: Any = module.EGL if self.backend == "egl" else None
            # MuJoCo's own destructor prints a traceback after a failed start, and at the interpreter's exit.
            quiet = type("GLContext", (module.GLContext,), {"__del__": lambda _: None})
            with self._previous_kept():
                self._context = quiet(width, height)
        except Exception as error:
            # A missing library shows as anything from an AttributeError to a GL error.
            raise no_gl(self.backend, error) from error

    @contextmanager
    def _previous_kept(self) -> Iterator[None]:
        egl = self._egl
        if egl is None:
            yield
            return
        display, context = egl.eglGetCurrentDisplay(), egl.eglGetCurrentContext()
        surfaces = egl.eglGetCurrentSurface(egl.EGL_DRAW), egl.eglGetCurrentSurface(egl.EGL_READ)
        try:
            yield
        finally:
            if context:
                egl.eglBindAPI(egl.EGL_OPENGL_API)
                egl.eglMakeCurrent(display, *surfaces, context)
            else:
                egl.eglReleaseThread()

    @contextmanager
    def current(self) -> Iterator[None]:
        with self._previous_kept():
            self._context.make_current()
            yield

    def free(self) -> None:
        with self._previous_kept():
            self._context.free()

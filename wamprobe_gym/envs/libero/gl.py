"""An off-screen GL context that is current only while it is used.

MuJoCo frees textures in whichever context is current, so a context left current can be damaged by the
clean-up of any other renderer in the process, and would damage theirs.
"""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from wamprobe_gym.core.errors import MissingDependencyError, one_line
from wamprobe_gym.core.mesa import context_kept, is_in_use, note_opened, refuse_inherited, shield_triton

_TRIAL = """
import importlib, os, sys, mujoco
context = importlib.import_module("mujoco." + sys.argv[1]).GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), mujoco.mjtFontScale.mjFONTSCALE_50)
os._exit(0)
"""
_TRIAL_SECONDS = 60
_EGL_DEVICE = "MUJOCO_EGL_DEVICE_ID"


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


@functools.cache
def _opens_in_another_process(backend: str) -> bool:
    command = [sys.executable, "-P", "-c", _TRIAL, backend]
    try:
        trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TRIAL_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return trial.returncode == 0


def known_to_open() -> bool:
    """Whether there is GL, found without starting a driver in this process."""
    backend = _backend()
    try:
        import_module(f"mujoco.{backend}")
    except Exception as error:
        raise no_gl(backend, error) from error
    return is_in_use() or _opens_in_another_process(backend)


@contextmanager
def _on_the_given_gpu(egl: Any) -> Iterator[None]:
    """MuJoCo takes the first GPU, whichever a scheduler gave this worker. robosuite reads the variable as we do."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip()
    is_another = egl is not None and first.isdigit() and 0 < int(first) < len(egl.eglQueryDevicesEXT())
    if chosen := is_another and _EGL_DEVICE not in os.environ:
        os.environ[_EGL_DEVICE] = first
    try:
        yield
    finally:
        if chosen:
            del os.environ[_EGL_DEVICE]


class GLContext:
    def __init__(self, width: int, height: int) -> None:
        refuse_inherited()
        shield_triton()
        self.backend = _backend()
        try:
            module = import_module(f"mujoco.{self.backend}")
            self._egl: Any = module.EGL if self.backend == "egl" else None
            # MuJoCo's own destructor prints a traceback after a failed start, and at the interpreter's exit.
            quiet = type("GLContext", (module.GLContext,), {"__del__": lambda _: None})
            with context_kept(self._egl), _on_the_given_gpu(self._egl):
                self._context = quiet(width, height)
        except Exception as error:
            # A missing library shows as anything from an AttributeError to a GL error.
            raise no_gl(self.backend, error) from error
        note_opened()

    @contextmanager
    def current(self) -> Iterator[None]:
        refuse_inherited()
        with context_kept(self._egl):
            self._context.make_current()
            yield

    def free(self) -> None:
        with context_kept(self._egl):
            self._context.free()

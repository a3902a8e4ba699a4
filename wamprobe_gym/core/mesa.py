"""Keeping OpenGL from crashing a later import, hanging a forked process, or upsetting another renderer.

A driver's threads don't survive a fork, and the child then waits for them for ever. So nothing is opened before
the first frame, and a process that was forked after that refuses to draw.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from wamprobe_gym.core.errors import WamprobeError

# Other renderers in this process keep their EGL display in one of these.
_DISPLAY_MODULES = ("mujoco.egl", "robosuite.renderers.context.egl_context", "dm_control._render.pyopengl.egl_renderer")
_opened = _inherited = False


def is_in_use() -> bool:
    return _opened or any(getattr(sys.modules.get(name), "EGL_DISPLAY", None) for name in _DISPLAY_MODULES)


def _after_fork() -> None:
    global _inherited
    _inherited = is_in_use()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def is_inherited() -> bool:
    return _inherited


def refuse_inherited() -> None:
    if _inherited:
        raise WamprobeError(
            "this process was forked from one that had already used OpenGL, and can't draw: start the workers "
            "before the first frame is drawn, or spawn them. An async vector env takes vector_kwargs={'context': "
            "'spawn'}, and a ProcessPoolExecutor takes mp_context=multiprocessing.get_context('spawn')"
        )


def note_opened() -> None:
    global _opened
    _opened = True


@contextmanager
def context_kept(egl: Any) -> Iterator[None]:
    """MuJoCo draws, and frees its textures, in whichever context is current. `egl` is a binding, if EGL is used."""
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


@cache
def shield_triton() -> None:
    """Mesa shows its LLVM to the whole process. Triton, which torch imports for its optimisers, would then bind to that
    in place of its own, and abort. So its library is loaded now: first, or else preferring its own symbols."""
    spec = find_spec("triton") if sys.platform == "linux" and "triton" not in sys.modules else None
    if spec is not None and spec.origin is not None:
        is_late = hasattr(ctypes.CDLL(None), "LLVMContextCreate")
        with suppress(OSError):
            ctypes.CDLL(str(Path(spec.origin).parent / "_C" / "libtriton.so"), os.RTLD_NOW | is_late * os.RTLD_DEEPBIND)

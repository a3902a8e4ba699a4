"""Keeping Mesa's software drawing from crashing a later import."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def shield_triton() -> None:
    """Mesa shows its LLVM to the whole process. Triton, which torch imports for its optimisers, would then bind to that
    in place of its own, and abort. So its library is loaded now: first, or else preferring its own symbols."""
    spec = find_spec("triton") if sys.platform == "linux" and "triton" not in sys.modules else None
    if spec is not None and spec.origin is not None:
        is_late = hasattr(ctypes.CDLL(None), "LLVMContextCreate")
        with suppress(OSError):
            ctypes.CDLL(str(Path(spec.origin).parent / "_C" / "libtriton.so"), os.RTLD_NOW | is_late * os.RTLD_DEEPBIND)

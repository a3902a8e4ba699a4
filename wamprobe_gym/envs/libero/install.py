"""Finding LIBERO and its assets, and importing it with no prompt, output or need for GL."""

import functools
import io
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

from wamprobe_gym.core.errors import MissingDependencyError, one_line
from wamprobe_gym.core.versions import installed_version

ASSETS_VARIABLE = "WAMPROBE_LIBERO_ASSETS"
_ASSET_FOLDERS = (
    *("articulated_objects", "scenes", "stable_hope_objects", "stable_scanned_objects"),
    *("textures", "turbosquid_objects"),
)
_INSTALL = "in a clone of wamprobe-gym, run: pip install '.[libero]'"
_PINNED = {"mujoco": "3.3.2", "robosuite": "1.4.0", "hf-libero": "0.1.6"}
_IMPORTING = threading.Lock()


def package_folder(name: str) -> Path:
    """Where a package lies, found without importing it."""
    spec = util.find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise MissingDependencyError(f"LIBERO needs the package {name!r}, which is missing; {_INSTALL}")
    return Path(next(iter(spec.submodule_search_locations)))


def libero_folder() -> Path:
    folder = package_folder("libero") / "libero"
    if not (folder / "bddl_files").is_dir():
        raise MissingDependencyError(f"the package 'libero' at {folder.parent} is not hf-libero; {_INSTALL}")
    return folder


def assets_folder() -> Path:
    """The meshes and textures: in the named folder, or else where hf-libero itself keeps them."""
    cache = Path(os.path.expanduser("~/.cache/libero/assets"))
    named = os.environ.get(ASSETS_VARIABLE)
    places = [Path(os.path.expanduser(named))] if named else [libero_folder() / "assets", cache]
    for place in places:
        if all((place / name).is_dir() for name in _ASSET_FOLDERS):
            return place.resolve()
    raise MissingDependencyError(
        f"LIBERO's meshes and textures are not in {places[-1]}; fetch them with `hf download "
        f"lerobot/libero-assets --repo-type dataset --local-dir {places[-1]}`, or set {ASSETS_VARIABLE} to a "
        "folder that holds them"
    )


def warn_if_not_pinned() -> None:
    for package, pinned in _PINNED.items():
        if (found := installed_version(package)) not in (None, pinned):
            warnings.warn(
                f"LIBERO is pinned to {package} {pinned}, but {found} is installed, so motion, frames and success "
                f"rates may differ from the benchmark's: pip install {package}=={pinned}",
                stacklevel=2,
            )


def load_libero() -> Any:
    """LIBERO's `env_wrapper` module, set to read its assets from `assets_folder()`."""
    for name in ("libero", "robosuite", "mujoco", "numba"):
        package_folder(name)
    assets = assets_folder()
    with _IMPORTING:
        try:
            wrapper = _import_all()
        except ImportError as error:
            raise MissingDependencyError(f"LIBERO can't be imported ({one_line(error)}); {_INSTALL}") from error
    vars(sys.modules["libero.libero"])["_assets_path_cache"] = str(assets)
    return wrapper


@contextmanager
def environment_variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


@functools.cache
def _import_all() -> ModuleType:
    # LIBERO changes the warning filters, and prompts only if stdout is a terminal.
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        _import_mujoco()
        with _opencv_optional():
            if "robosuite" not in sys.modules:
                _import_robosuite()
            if "libero.libero" not in sys.modules:
                _import_libero_root()
            return import_module("libero.libero.envs.env_wrapper")


def _import_mujoco() -> None:
    try:
        import_module("mujoco")
    except Exception:
        # MuJoCo loads the GL library that MUJOCO_GL names, and each missing one fails in its own way.
        with environment_variable("MUJOCO_GL", "disable"):
            import_module("mujoco")


@contextmanager
def _opencv_optional() -> Iterator[None]:
    """OpenCV's usual build links to libGL, and serves only a robosuite window that is never opened here."""
    try:
        import_module("cv2")
    except ImportError:
        sys.modules["cv2"] = ModuleType("cv2")
        try:
            yield
        finally:
            del sys.modules["cv2"]
    else:
        yield


def _import_robosuite() -> None:
    # Its settings are read while the package imports, so they have to be in place before.
    folder = package_folder("robosuite")
    spec = util.spec_from_file_location("robosuite.macros", folder / "macros.py")
    assert spec is not None
    assert spec.loader is not None
    macros = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(macros)
    vars(macros).update(
        MUJOCO_GPU_RENDERING=False,
        FILE_LOGGING_LEVEL=None,
        CACHE_NUMBA=os.access(folder, os.W_OK) or os.access(os.path.expanduser("~"), os.W_OK),
    )
    if not (folder / "macros_private.py").exists():
        sys.modules["robosuite.macros_private"] = ModuleType("robosuite.macros_private")
    with environment_variable("MUJOCO_GL", "disable"):
        vars(import_module("robosuite"))["macros"] = macros
    vars(sys.modules["robosuite.utils.binding_utils"]).setdefault("GLContext", _robosuite_gl_context)


def _robosuite_gl_context(**arguments: Any) -> Any:
    """Loads robosuite's GL on first use, so that its own envs still render in this process."""
    backend = "OSMesa" if os.environ.get("MUJOCO_GL") == "osmesa" else "EGL"
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL") == "glx":
        backend = "GLFW"
    module = import_module(f"robosuite.renderers.context.{backend.lower()}_context")
    return getattr(module, f"{backend}GLContext")(**arguments)


def _import_libero_root() -> None:
    config = Path(os.environ.get("LIBERO_CONFIG_PATH", os.path.expanduser("~/.libero"))) / "config.yaml"
    if config.exists():
        import_module("libero.libero")
        return
    # With no config it would write one into the home folder. Its default paths serve without a file.
    with tempfile.TemporaryDirectory() as scratch, environment_variable("LIBERO_CONFIG_PATH", scratch):
        root: Any = import_module("libero.libero")
    root.get_libero_path = root.get_default_path_dict().__getitem__

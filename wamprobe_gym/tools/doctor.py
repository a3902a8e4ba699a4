"""What is installed, what is missing, and whether model files are the pinned ones."""

import platform
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path

from packaging.requirements import Requirement

from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.versions import installed_version
from wamprobe_gym.envs.libero.install import assets_folder
from wamprobe_gym.tools.model_files import Check, check_models

_DISTRIBUTION = "wamprobe-gym"
_DEVELOPMENT_EXTRAS = ("test", "lint")
_WAMPROBE_MANIFEST = Path("configs/models/upstream_models.json")
_STARWAM_MANIFEST = Path("environments/starwam/manifest.json")
_GL_SECONDS = 60
_GL_PROBE = """
import sys
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.envs.libero.gl import GLContext
try:
    context = GLContext(16, 16)
except WamprobeError as error:
    sys.exit(str(error))
with context.current():
    print(context.backend)
context.free()
"""


def check_install(
    manifest: Path | None = None, store_root: Path | None = None, verify_hashes: bool = False
) -> list[Check]:
    """Check the install and, given a manifest, its model files. Optional parts never fail."""
    wanted = store_root is not None or verify_hashes
    defaults = [_WAMPROBE_MANIFEST, _STARWAM_MANIFEST] if wanted else [_WAMPROBE_MANIFEST]
    manifest = manifest or next(filter(Path.is_file, defaults), None)
    if manifest is None and wanted:
        raise WamprobeError("--store-root and --verify-hashes check model files: name them with --manifest")
    models = check_models(manifest, store_root, verify_hashes) if manifest else []
    return [*_packages(), _ffmpeg(), _gl(), _assets(), *models]


def _packages() -> Iterator[Check]:
    yield Check("install", "python", "ok", f"{platform.python_version()} on {sys.platform}")
    if (own := installed_version(_DISTRIBUTION)) is None:
        yield Check("install", _DISTRIBUTION, "warn", "not installed as a package, so its needs are unknown")
        return
    yield Check("install", _DISTRIBUTION, "ok", own)
    extras = metadata.metadata(_DISTRIBUTION).get_all("Provides-Extra", [])
    for needed in map(Requirement, metadata.requires(_DISTRIBUTION) or ()):
        name, versions = needed.name, needed.specifier
        extra = next((each for each in extras if needed.marker and needed.marker.evaluate({"extra": each})), None)
        if needed.marker and extra is None:
            yield Check("extras", name, "absent", f"not for this Python: {needed.marker}")
        if extra in _DEVELOPMENT_EXTRAS or (needed.marker and extra is None):
            continue
        section, version = f"extra: {extra}" if extra else "install", installed_version(name)
        if version is None:
            yield Check(section, name, "absent" if extra else "fail", f"not installed: pip install '{name}{versions}'")
        elif not versions.contains(version, prereleases=True):
            yield Check(section, name, "warn", f"{version}, but {name}{versions} is asked for")
        else:
            yield Check(section, name, "ok", version)
    if installed_version("pygame") and installed_version("pygame-ce"):
        yield Check("install", "pygame", "warn", "it overwrites pygame-ce: uninstall both, then install pygame-ce")


def _ffmpeg() -> Check:
    try:
        return Check("system", "ffmpeg", "ok", import_module("imageio_ffmpeg").get_ffmpeg_version())
    except (ImportError, RuntimeError, OSError, subprocess.SubprocessError) as error:
        return Check("system", "ffmpeg", "warn", f"videos can't be written ({one_line(error)})")


def _gl() -> Check:
    if installed_version("mujoco") is None:
        return Check("system", "OpenGL", "absent", "not tried: only MuJoCo's frames need it")
    # In a process of its own, since a bad driver crashes or hangs its caller.
    try:
        command = [sys.executable, "-P", "-c", _GL_PROBE]
        probe = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_GL_SECONDS)
    except subprocess.TimeoutExpired:
        return Check("system", "OpenGL", "warn", f"no context after {_GL_SECONDS} s")
    if probe.returncode:
        reason = probe.stderr.strip().splitlines() or [f"the driver crashed with status {probe.returncode}"]
        return Check("system", "OpenGL", "warn", next((line for line in reason if "OpenGL, " in line), reason[-1]))
    return Check("system", "OpenGL", "ok", f"an off-screen context opens through {probe.stdout.split()[-1]}")


def _assets() -> Check:
    try:
        return Check("system", "LIBERO assets", "ok", str(assets_folder()))
    except WamprobeError as error:
        return Check("system", "LIBERO assets", "warn" if installed_version("hf-libero") else "absent", str(error))

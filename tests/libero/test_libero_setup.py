"""What a user meets on a bare or incomplete machine. Each case is a new process."""

import os

import pytest
from libero_support import run_python

TRY = """
import sys, gymnasium as gym, numpy as np, wamprobe_gym as wp
from wamprobe_gym.core.errors import MissingDependencyError
def attempt(**arguments):
    try:
        env = gym.make("wamprobe/LiberoCFMini-v0", task="goal-task0", **arguments)
        env.reset(seed=0)
        env.step(np.zeros(7))
    except MissingDependencyError as error:
        print(error)
"""


def only_line(done):
    assert (done.returncode, done.stderr) == (0, "")
    (line,) = done.stdout.splitlines()
    return line


def test_silent_with_closed_stdin_and_an_empty_home(tmp_path):
    code = """
import os, warnings
attempt(obs_type="pixels", image_size=32)
assert "MUJOCO_GL" not in os.environ and "LIBERO_CONFIG_PATH" not in os.environ and "torch" not in sys.modules
assert ("once", None, DeprecationWarning, None, 0) not in warnings.filters
"""
    done = run_python(TRY + code, HOME=tmp_path, MUJOCO_GL=None, LIBERO_CONFIG_PATH=None)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not (tmp_path / ".libero").exists()


@pytest.mark.parametrize("lack", ["driver", "library"])
def test_states_need_no_gl_and_frames_say_how_to_get_it(lack):
    if lack == "driver":
        # EGL then finds no vendor's driver, as on a machine without Mesa.
        prelude, variables = "", {"__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull, "MUJOCO_GL": None}
    else:
        prelude, variables = "sys.modules.update(OpenGL=None, glfw=None, cv2=None)\n", {"MUJOCO_GL": "egl"}
    done = run_python(TRY + prelude + "attempt(); attempt(obs_type='pixels')", **variables)
    assert "apt-get install libegl1" in only_line(done)


@pytest.mark.parametrize("named", [True, False])
def test_missing_assets(tmp_path, named):
    done = run_python(TRY + "attempt()", HOME=tmp_path, WAMPROBE_LIBERO_ASSETS=tmp_path if named else None)
    line = only_line(done)
    assert "lerobot/libero-assets" in line
    assert "WAMPROBE_LIBERO_ASSETS" in line


def test_incomplete_assets(tmp_path):
    for name in os.listdir(os.environ["WAMPROBE_LIBERO_ASSETS"]):
        (tmp_path / name).mkdir()
    assert "incomplete" in only_line(run_python(TRY + "attempt()", WAMPROBE_LIBERO_ASSETS=tmp_path))


@pytest.mark.parametrize("package", ["libero", "robosuite", "mujoco", "numba"])
def test_missing_extra(package):
    done = run_python(TRY + f"sys.modules[{package!r}] = None\nattempt()")
    assert "pip install '.[libero]'" in only_line(done)


def test_the_step_compiles_where_no_cache_can_be_written():
    code = """
from wamprobe_gym.envs.libero.install import load_libero
load_libero()
import numba
numba.config.CACHE_LOCATOR_CLASSES = "IPythonCacheLocator"  # which has no place for a module's functions
attempt()
from wamprobe_gym.envs.libero import kernel
print(kernel.drive.stats.cache_path, len(kernel.drive.signatures))
"""
    assert only_line(run_python(TRY + code)) == "None 1"

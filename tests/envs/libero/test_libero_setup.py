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


@pytest.mark.parametrize("arguments", ["obs_type='pixels'", "render_mode='rgb_array'"])
def test_a_lack_of_gl_shows_when_the_env_is_made(arguments):
    code = f"""
try:
    gym.make_vec("wamprobe/LiberoCFMini-v0", 2, vectorization_mode="async", task="goal-task0", {arguments})
except MissingDependencyError as error:
    print(error)
"""
    done = run_python(TRY + code, __EGL_VENDOR_LIBRARY_FILENAMES=os.devnull, MUJOCO_GL=None)
    assert "apt-get install libegl1" in only_line(done)


VECTOR = """
import multiprocessing, os, signal, gymnasium as gym, numpy as np, wamprobe_gym as wp
def give_up(*_):
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(1)
signal.signal(signal.SIGALRM, give_up)
signal.alarm(300)
ID, SMALL = "wamprobe/LiberoCFMini-v0", {"task": "goal-task0", "image_size": 32}
def vector(context="fork", **arguments):
    return gym.make_vec(ID, 2, vectorization_mode="async", vector_kwargs={"context": context}, **SMALL, **arguments)
"""


def test_forked_workers_draw_what_a_single_env_does():
    code = """
pixels, rendered = vector(obs_type="pixels"), vector(render_mode="rgb_array")
for envs in (rendered, pixels):
    envs.reset(seed=[3, 4])
    seen = envs.step(np.ones((2, 7)))[0]
frames = rendered.render()
single = gym.make(ID, obs_type="pixels", **SMALL)
for row, seed in enumerate([3, 4]):
    single.reset(seed=seed)
    expected = single.step(np.ones(7))[0]
    np.testing.assert_equal({name: images[row] for name, images in seen.items()}, expected)
    np.testing.assert_equal(frames[row], expected["agentview"])
pixels.close(), rendered.close()
print(frames[0].std() > 10)
"""
    assert only_line(run_python(VECTOR + code)) == "True"


@pytest.mark.parametrize(
    ("drawing", "arguments"),
    [
        ("env = gym.make(ID, obs_type='pixels', **SMALL); env.reset(); env.close()", "render_mode='rgb_array'"),
        ("import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>')).close()", "obs_type='pixels'"),
    ],
    ids=["ours", "mujoco's"],
)
def test_a_fork_after_drawing_is_refused_and_the_remedy_works(drawing, arguments):
    code = f"""
{drawing}
try:
    vector({arguments}).reset(seed=0)
except wp.WamprobeError as error:
    print(error)
for envs in (vector(), vector("spawn", obs_type="pixels")):
    assert envs.reset(seed=0)[0] in envs.observation_space
    envs.close()
"""
    done = run_python(VECTOR + code, MUJOCO_GL="egl")
    assert done.returncode == 0, done.stderr
    assert "vector_kwargs={'context': 'spawn'}" in done.stdout

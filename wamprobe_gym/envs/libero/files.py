"""A task's problem file and init states, as hf-libero ships them."""

import codecs
import hashlib
import io
import pickle
import re
import runpy
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.envs.libero.install import libero_folder
from wamprobe_gym.envs.libero.tasks import LiberoTask

_REINSTALL = "reinstall hf-libero==0.1.6"


@dataclass(frozen=True, eq=False)
class TaskFiles:
    problem: Path
    init_states: Array  # a row is the time, qpos and qvel
    instruction: str


class _ArrayUnpickler(pickle.Unpickler):
    """Knows the four names that a pickled NumPy array refers to, and no others."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("_codecs", "encode"): codecs.encode,
        }
        key = module.replace("numpy._core", "numpy.core"), name
        if key not in allowed:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return allowed[key]


def read_init_states(content: bytes, label: str) -> Array:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            (member,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
            states = np.array(_ArrayUnpickler(io.BytesIO(archive.read(member))).load(), dtype=np.float64)
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError, TypeError, ValueError) as error:
        raise WamprobeError(f"{label} holds no plain array ({one_line(error)}); {_REINSTALL}") from error
    if states.ndim != 2 or not states.size or not np.isfinite(states).all():
        raise WamprobeError(f"{label} holds no table of finite init states; {_REINSTALL}")
    return states


def _read(path: Path, sha256: str | None) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise WamprobeError(f"can't read {path} ({error.strerror}); {_REINSTALL}") from error
    if sha256 is not None and hashlib.sha256(content).hexdigest() != sha256:
        raise WamprobeError(f"{path} is not the pinned file (its SHA-256 differs); {_REINSTALL}")
    return content


def load_task_files(task: LiberoTask) -> TaskFiles:
    root = libero_folder()
    # By path, because importing the package around this list would need torch.
    names = runpy.run_path(str(root / "benchmark" / "libero_suite_task_map.py"))["libero_task_map"]
    name = names[task.suite][task.index]
    problem = root / "bddl_files" / task.suite / f"{name}.bddl"
    init_file = root / "init_files" / task.suite / f"{name}.pruned_init"
    _read(problem, task.problem_sha256)
    init_states = read_init_states(_read(init_file, task.init_states_sha256), str(init_file))
    # Policies are trained on the words of the file's name, which differ from those inside the file.
    return TaskFiles(problem, init_states, re.sub(r"^[A-Z_]+SCENE\d+_", "", name).replace("_", " "))

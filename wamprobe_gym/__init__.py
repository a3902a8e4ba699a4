"""Tell whether a world model responds to actions, responds correctly, and helps a controller choose.

Importing the package registers the ``wamprobe/`` environments. Every other name loads on first use.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from wamprobe_gym.core.context import Context
    from wamprobe_gym.core.errors import ModelError, WamprobeError
    from wamprobe_gym.core.log import BranchLog
    from wamprobe_gym.core.model import ActionPredictorAdapter, ModelCapabilities, Prediction, WAMAdapter
    from wamprobe_gym.core.snapshot import Snapshot
    from wamprobe_gym.core.task import TaskSpec
    from wamprobe_gym.models.step_function import from_step
    from wamprobe_gym.snapshots.check import check_snapshot
    from wamprobe_gym.snapshots.stack import restore, snapshot
    from wamprobe_gym.studies.action_chunks import evaluate_action_chunks
    from wamprobe_gym.studies.baselines import baselines
    from wamprobe_gym.studies.closed_loop import evaluate_closed_loop
    from wamprobe_gym.studies.evaluate import evaluate
    from wamprobe_gym.studies.record import record
    from wamprobe_gym.studies.result import Result
    from wamprobe_gym.studies.scorecard import Scorecard, scorecard
    from wamprobe_gym.studies.videos import render_video

__version__ = "0.2.0"

__all__ = [
    "ActionPredictorAdapter",
    "BranchLog",
    "Context",
    "ModelCapabilities",
    "ModelError",
    "Prediction",
    "Result",
    "Scorecard",
    "Snapshot",
    "TaskSpec",
    "WAMAdapter",
    "WamprobeError",
    "baselines",
    "check_snapshot",
    "evaluate",
    "evaluate_action_chunks",
    "evaluate_closed_loop",
    "from_step",
    "record",
    "render_video",
    "restore",
    "scorecard",
    "snapshot",
]

_SUBPACKAGES = ("models", "planners", "wrappers")


def _lazy_names(package: str, homes: dict[str, list[str]], subpackages: tuple[str, ...] = ()) -> Callable[[str], Any]:
    """A module's `__getattr__`, which imports each name from its home on first use."""

    def find(name: str) -> Any:
        if name in subpackages:
            return import_module(f"{package}.{name}")
        for module, names in homes.items():
            if name in names:
                return getattr(import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


__getattr__ = _lazy_names(
    __name__,
    {
        "core.context": ["Context"],
        "core.errors": ["ModelError", "WamprobeError"],
        "core.log": ["BranchLog"],
        "core.model": ["ActionPredictorAdapter", "ModelCapabilities", "Prediction", "WAMAdapter"],
        "core.snapshot": ["Snapshot"],
        "core.task": ["TaskSpec"],
        "models.step_function": ["from_step"],
        "snapshots.check": ["check_snapshot"],
        "snapshots.stack": ["restore", "snapshot"],
        "studies.closed_loop": ["evaluate_closed_loop"],
        "studies.baselines": ["baselines"],
        "studies.evaluate": ["evaluate"],
        "studies.record": ["record"],
        "studies.result": ["Result"],
        "studies.action_chunks": ["evaluate_action_chunks"],
        "studies.videos": ["render_video"],
        "studies.scorecard": ["Scorecard", "scorecard"],
    },
    _SUBPACKAGES,
)


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES, "__version__"])


def _register() -> None:
    for name, time_limit in (
        ("PointMass", 30),
        ("BlockPush", 50),
        ("GripperCatch", 40),
        ("OccludedObject", 20),
    ):
        gymnasium.register(
            f"wamprobe/{name}-v0",
            entry_point=f"wamprobe_gym.envs.planar.env:{name}Env",
            vector_entry_point=f"wamprobe_gym.envs.planar.vector:{name}VectorEnv",
            max_episode_steps=time_limit,
        )
    # The longest of the step limits that LIBERO's suites are commonly run with.
    gymnasium.register("wamprobe/LiberoCFMini-v0", "wamprobe_gym.envs.libero.env:LiberoEnv", max_episode_steps=520)


_register()

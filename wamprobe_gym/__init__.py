"""Tell whether a world model responds to actions, responds correctly, and helps a controller choose.

Importing the package registers the ``wamprobe/`` environments. Every other name loads on first use.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from wamprobe_gym.envs.registry import register_all

if TYPE_CHECKING:
    from wamprobe_gym.core.context import Context
    from wamprobe_gym.core.errors import ModelError, SnapshotError, WamprobeError
    from wamprobe_gym.core.model import ActionPredictorAdapter, ModelCapabilities, Prediction, WAMAdapter
    from wamprobe_gym.core.task import TaskSpec
    from wamprobe_gym.envs.families import register_family
    from wamprobe_gym.harness.goals.goals import Goals
    from wamprobe_gym.logs.branch_log import BranchLog
    from wamprobe_gym.models.adapters.latent import from_latent
    from wamprobe_gym.models.adapters.recurrent import from_recurrent
    from wamprobe_gym.models.adapters.step_function import from_step
    from wamprobe_gym.reports.export import export_table
    from wamprobe_gym.results.experience import Experience
    from wamprobe_gym.results.result import Result
    from wamprobe_gym.scorecard import Scorecard, scorecard
    from wamprobe_gym.snapshots.check import check_snapshot
    from wamprobe_gym.snapshots.snapshot import Snapshot
    from wamprobe_gym.snapshots.stack import restore, snapshot
    from wamprobe_gym.studies.action_chunks import evaluate_action_chunks
    from wamprobe_gym.studies.baselines import baselines
    from wamprobe_gym.studies.closed_loop import evaluate_closed_loop
    from wamprobe_gym.studies.diagnosis import diagnose
    from wamprobe_gym.studies.evaluate import evaluate
    from wamprobe_gym.studies.imagine import imagine
    from wamprobe_gym.studies.libero_suite import evaluate_libero_suite
    from wamprobe_gym.studies.mending import mend
    from wamprobe_gym.studies.policies import rank_policies
    from wamprobe_gym.studies.ranking import rank_models
    from wamprobe_gym.studies.record import record
    from wamprobe_gym.studies.robustness import evaluate_robustness
    from wamprobe_gym.studies.videos.render import render_video

__version__ = "0.3.0"

__all__ = [
    "ActionPredictorAdapter",
    "BranchLog",
    "Context",
    "Experience",
    "Goals",
    "ModelCapabilities",
    "ModelError",
    "Prediction",
    "Result",
    "Scorecard",
    "Snapshot",
    "SnapshotError",
    "TaskSpec",
    "WAMAdapter",
    "WamprobeError",
    "baselines",
    "check_snapshot",
    "diagnose",
    "evaluate",
    "evaluate_action_chunks",
    "evaluate_closed_loop",
    "evaluate_libero_suite",
    "evaluate_robustness",
    "export_table",
    "from_latent",
    "from_recurrent",
    "from_step",
    "imagine",
    "mend",
    "rank_models",
    "rank_policies",
    "record",
    "register_family",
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
                found = vars(sys.modules[package])[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return found
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


__getattr__ = _lazy_names(
    __name__,
    {
        "core.context": ["Context"],
        "core.errors": ["ModelError", "SnapshotError", "WamprobeError"],
        "envs.families": ["register_family"],
        "harness.goals.goals": ["Goals"],
        "logs.branch_log": ["BranchLog"],
        "core.model": ["ActionPredictorAdapter", "ModelCapabilities", "Prediction", "WAMAdapter"],
        "snapshots.snapshot": ["Snapshot"],
        "core.task": ["TaskSpec"],
        "models.adapters.latent": ["from_latent"],
        "models.adapters.recurrent": ["from_recurrent"],
        "models.adapters.step_function": ["from_step"],
        "snapshots.check": ["check_snapshot"],
        "snapshots.stack": ["restore", "snapshot"],
        "studies.closed_loop": ["evaluate_closed_loop"],
        "studies.diagnosis": ["diagnose"],
        "studies.mending": ["mend"],
        "results.experience": ["Experience"],
        "studies.ranking": ["rank_models"],
        "studies.baselines": ["baselines"],
        "studies.evaluate": ["evaluate"],
        "studies.record": ["record"],
        "studies.imagine": ["imagine"],
        "studies.policies": ["rank_policies"],
        "studies.robustness": ["evaluate_robustness"],
        "studies.libero_suite": ["evaluate_libero_suite"],
        "reports.export": ["export_table"],
        "results.result": ["Result"],
        "studies.action_chunks": ["evaluate_action_chunks"],
        "studies.videos.render": ["render_video"],
        "scorecard": ["Scorecard", "scorecard"],
    },
    _SUBPACKAGES,
)


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES, "__version__"])


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the folder `scorecard` would otherwise put it in the place of the function.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
register_all()

"""Our environments, and what each declares about itself. It imports none of them until one is made."""

from typing import Any, NamedTuple

import gymnasium as gym


class EnvEntry(NamedTuple):
    """The defaults are those of a planar task."""

    name: str
    benchmark: str  # its name on the command line
    path: str  # "module:Class", within this folder
    time_limit: int
    suites: tuple[str, ...] = ("challenge",)
    vectorised: bool = True  # whether it runs as arrays, and has a vector env beside its class
    deterministic: bool = True  # whether its forks are known to be exact and free of noise
    costly: bool = False
    libraries: tuple[str, ...] = ()  # beside Gymnasium and NumPy, those that decide its dynamics
    tasks: tuple[str, ...] = ()  # the values of its `task` argument that the benchmark is made of
    # The two baselines that WAMProbe 0.1 named, and the deviation of the second one's noise.
    oracle_id: str = "oracle-simulator"
    noisy_id: str = "noisy-dynamics"
    noise: float = 0.01

    @property
    def id(self) -> str:
        return f"wamprobe/{self.name}-v0"

    @property
    def entry_point(self) -> str:
        return f"{__package__}.{self.path}"

    @property
    def vector_entry_point(self) -> str:
        return f"{self.entry_point.removesuffix('Env')}VectorEnv"

    def env_type(self) -> Any:
        return gym.envs.registration.load_env_creator(self.entry_point)


_CALIBRATED = ("reference", "challenge")
LIBERO = EnvEntry(
    "LiberoCFMini",
    "libero",
    "libero.env:LiberoEnv",
    520,  # the longest of the step limits that its suites are commonly run with
    _CALIBRATED,
    vectorised=False,
    costly=True,
    libraries=("mujoco", "robosuite", "hf-libero"),
    tasks=("spatial-task0", "object-task0", "goal-task0", "long-horizon-task0"),
)
ENTRIES = (
    EnvEntry("PointMass", "pointmass", "planar.pointmass:PointMassEnv", 30, _CALIBRATED)._replace(
        oracle_id="oracle-pointmass", noisy_id="noisy-linear", noise=0.04
    ),
    EnvEntry("BlockPush", "blockpush", "planar.blockpush:BlockPushEnv", 50, _CALIBRATED),
    EnvEntry("GripperCatch", "gripper-catch", "planar.grippercatch:GripperCatchEnv", 40, _CALIBRATED),
    EnvEntry("OccludedObject", "occluded-object", "planar.occluded:OccludedObjectEnv", 20),
    EnvEntry(
        "ImageGoalNav",
        "navigation",
        "navigation.env:ImageGoalNavEnv",
        100,
        ("challenge", "walls"),
        vectorised=False,
        libraries=("miniworld",),
    ),
    LIBERO,
)
BENCHMARKS = {entry.benchmark: entry for entry in ENTRIES}


def entry_for_id(env_id: str | None) -> EnvEntry | None:
    return next((entry for entry in ENTRIES if env_id in (entry.id, f"wamprobe_gym:{entry.id}")), None)


def register_all() -> None:
    for entry in ENTRIES:
        vector = entry.vector_entry_point if entry.vectorised else None
        gym.register(entry.id, entry.entry_point, max_episode_steps=entry.time_limit, vector_entry_point=vector)

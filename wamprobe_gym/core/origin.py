"""Where a log came from."""

from typing import Any

import gymnasium as gym

from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.storage.documents import Part


class Origin(Part):
    """The env, suite and library versions behind a log."""

    env_id: str | None
    env_kwargs: dict[str, Any]
    time_limit: int | None
    layers: list[str]
    remakeable: bool  # whether `gym.make` on the id and arguments gives an equal env
    suite: str
    seed: int | None
    libraries: dict[str, str]

    @property
    def label(self) -> str:
        name = self.env_id or self.layers[0]
        return f"{name} ({self.env_kwargs['task']})" if "task" in self.env_kwargs else name


def is_ours(env_id: str | None) -> bool:
    spec = gym.registry.get((env_id or "").removeprefix("wamprobe_gym:"))
    return spec is not None and str(spec.entry_point).startswith("wamprobe_gym.envs.")


def completed_task(stored: TaskSpec, origin: Origin) -> TaskSpec:
    """Give a task read from a file its functions back, if it is one of ours.

    The file only picks among this package's registered ids; it can't name code to import.
    """
    spec = gym.registry.get(origin.env_id or "")
    if spec is None or not is_ours(spec.id):
        return stored
    env_type: Any = gym.envs.registration.load_env_creator(str(spec.entry_point))
    task: TaskSpec = env_type._complete_task(stored, **origin.env_kwargs)
    return task

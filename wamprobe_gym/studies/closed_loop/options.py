"""What the studies that play episodes take, and the presets that fill it in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from wamprobe_gym.core.defaults import Suggested
from wamprobe_gym.core.errors import require_choice
from wamprobe_gym.core.task import StateFunction
from wamprobe_gym.planners import PlainCEM, Planner
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.goals.goals import SuiteChoice
from wamprobe_gym.studies.goals.suite import GOALS

PRESETS: dict[str, dict[str, Any]] = {
    # With this planner, the oracle would simulate 450,000 steps for each episode.
    "jepa": {
        "suite": GOALS,
        "planner": PlainCEM(),
        "execute_prefix": Suggested(25),
        "steps": 50,
        "controls": ("no-op", "random"),
    }
}


@dataclass(frozen=True)
class LoopOptions:
    """The fields are the arguments of `evaluate_closed_loop` of the same names."""

    planner: Planner | None = None
    episodes: int | None = None
    execute_prefix: int | None = None
    horizon: int | None = None
    steps: int | None = None
    suite: SuiteChoice = None
    controls: Sequence[str] | None = None
    budgets: Sequence[int] = ()
    stop_at_success: bool = False
    discount: float = 1.0
    terminal_value: StateFunction | None = None
    keep_trajectories: bool | None = False  # None where they fit
    preset: str | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**{each.name: arguments[each.name] for each in fields(cls) if each.name in arguments})

    def filled(self) -> Self:
        """With the preset's values wherever none was given."""
        if self.preset is None:
            return self
        require_choice("preset", self.preset, PRESETS)
        left_open = {name: value for name, value in PRESETS[self.preset].items() if getattr(self, name) is None}
        return replace(self, **left_open, stop_at_success=True, preset=None)


def scaled_to_the_data(planner: Planner | None, models: Sequence[Any], environment: EnvHandle) -> Planner | None:
    """The JEPA papers search in actions that are standardised by their training data."""
    shape = environment.simulator.action_space.shape
    if not isinstance(planner, PlainCEM) or not shape:
        return planner
    scalers = (model.action_statistics(shape[0]) for model in models if hasattr(model, "action_statistics"))
    if (found := next(filter(None, scalers), None)) is None and environment.goals is not None:
        actions = np.concatenate([episode.actions for episode in environment.goals.episodes])
        # A number that the episodes never vary has no scale, as in scikit-learn's scaler.
        found = actions.mean(axis=0), np.where(np.ptp(actions, axis=0) > 0, actions.std(axis=0), 1.0)
    scale: dict[str, Any] = {
        name: tuple(np.round(values, 6).tolist())
        for name, values in zip(("mean", "deviation"), found or (), strict=False)
        if getattr(planner, name) is None
    }
    return replace(planner, **scale)

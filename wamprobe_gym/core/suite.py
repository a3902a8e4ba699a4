"""How a task describes a way to choose contexts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.limits import MAX_CONTEXTS, MAX_HISTORY


class SuiteRequest(NamedTuple):
    indices: Array
    seed: int
    horizon: int
    history: int


def _no_arguments(horizon: int) -> Mapping[str, Any]:
    return {}


@dataclass(frozen=True)
class Suite:
    """A way to choose contexts and candidates. Context i must not depend on which others are requested."""

    build: Callable[[Any, SuiteRequest], Any]  # from a `Simulator`, which holds the task, to `ForkPoints`
    horizon: int | None = None  # None takes the task's
    default_contexts: int = 200
    max_contexts: int = MAX_CONTEXTS
    latest_start: int = MAX_HISTORY - 1  # no context lies later in its episode
    is_calibration: bool = False  # laid out so that one of the task's own candidates wins within a horizon
    phases: tuple[str, ...] = ()
    phase_of: Callable[[Array, Array], Array] | None = None  # the phase's name, for `states[B, D]` and `goal[B, G]`
    env_kwargs: Callable[[int], Mapping[str, Any]] = field(default=_no_arguments)
    """For a horizon, the constructor arguments that the suite needs of an env made from its id."""

"""`baselines`: the oracle and the broken models that suit a log or an env."""

import warnings
from contextlib import closing, suppress
from typing import Any

from wamprobe_gym.core.errors import MissingDependencyError
from wamprobe_gym.core.model import WAMAdapter
from wamprobe_gym.envs.registry import entry_for_id
from wamprobe_gym.harness.env_handle import EnvHandle, environment_baselines
from wamprobe_gym.models.baselines.lineups import make_baselines
from wamprobe_gym.recording.sources import names_an_env, recorded_sources


def baselines(log: Any) -> list[WAMAdapter]:
    """The oracle, then the noisy, copy-last-frame, wrong-direction and action-agnostic baselines.

    A task that hides fields also gets `memoryless` and `wrong-memory`.

    Args:
        log: A `BranchLog`, a log folder or an env id; or an env, which is reset in the process.
    """
    if names_an_env(log):
        with closing(EnvHandle.of(log)) as environment:
            return environment_baselines(environment, environment.verify())
    source = recorded_sources(log)[0]
    first = source.read(source.pieces()[0], None)
    arrays = None
    if first.starts.snapshots is None:
        with suppress(MissingDependencyError):
            arrays = source.environment.simulator
    if source.task.visible is not None and arrays is None:
        warnings.warn("memoryless and wrong-memory need an unmodified planar env, and are left out", stacklevel=2)
    entry, is_random = entry_for_id(source.origin.env_id), first.all_states.shape[1] > 1
    return make_baselines(source.task, entry, is_random=is_random, arrays=arrays)

"""`diagnose`."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from wamprobe_gym.core.model import DEFAULT_SAMPLES
from wamprobe_gym.core.task import StateFunction, TaskSpec
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES
from wamprobe_gym.models.valuation import FrameDistance, FrameEncoder
from wamprobe_gym.planners import Planner
from wamprobe_gym.results.result import Result
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.diagnosis.study import Diagnosis
from wamprobe_gym.studies.goals.goals import SuiteChoice
from wamprobe_gym.studies.options import StudyOptions


def diagnose(
    models: Any,
    env: str | Env,
    planner: Planner | None = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    contexts: int | None = None,
    suite: SuiteChoice = None,
    keep_trajectories: bool | None = None,
    execute_prefix: int | None = None,
    horizon: int | None = None,
    steps: int | None = None,
    stop_at_success: bool = False,
    discount: float = 1.0,
    terminal_value: StateFunction | None = None,
    task: TaskSpec | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    frame_distance: FrameDistance | None = None,
    frame_encoder: FrameEncoder | None = None,
    non_finite: str = "raise",
    samples: int = DEFAULT_SAMPLES,
    resamples: int = DEFAULT_RESAMPLES,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
    preset: str | None = None,
) -> Result:
    """Say whether each model controls and, if it doesn't, why. See `result.verdicts` and `result.causes`.

    It profiles the models in open loop and lets them steer. For each that falls short of the oracle, it then changes
    one part of the loop at a time, on the same starts and seeds. Other arguments are as in `evaluate_closed_loop`.

    Args:
        models: One `WAMAdapter` or several.
        env: An id, or an env with its wrappers.
        planner: By default as in `evaluate_closed_loop`; but a smaller `CEM` on an env that is forked one step at a
            time, or for models that use frames.
        episodes: By default 50; 16 in those slower cases; and 5 where the task is costly.
        seed: Decides the contexts, the starts, the planner's draws and the bootstrap.
        contexts: Of the profile; by default 200, 48 or 16.
        suite: `"goals"`, `Goals` or their file, for both the profile and the episodes.
        keep_trajectories: By default they are kept, unless they would pass the limit.
        preset: As in `evaluate_closed_loop`, but with every control. The oracle then takes most of the time.
        frame_encoder: For the profile, as in `evaluate`.

    Raises:
        ModelError: If a model fails. The others are diagnosed first, and its `result` attribute has them.
    """
    options, loop = StudyOptions.among(locals()), LoopOptions.among(locals())
    return Diagnosis(models, options.environment(env), contexts, loop, options).run()

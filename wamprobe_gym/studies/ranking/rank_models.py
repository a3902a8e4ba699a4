"""`rank_models`."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from wamprobe_gym.core.model import DEFAULT_SAMPLES
from wamprobe_gym.core.task import StateFunction, TaskSpec
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES
from wamprobe_gym.models.valuation import FrameDistance
from wamprobe_gym.planners import Planner
from wamprobe_gym.results.result import Result
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.options import StudyOptions
from wamprobe_gym.studies.ranking.study import Ranking


def rank_models(
    models: Any,
    env: str | Env,
    budget: int = 240,
    planner: Planner | None = None,
    seed: int = 0,
    *,
    execute_prefix: int | None = None,
    horizon: int | None = None,
    steps: int | None = None,
    stop_at_success: bool = False,
    discount: float = 1.0,
    terminal_value: StateFunction | None = None,
    task: TaskSpec | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    frame_distance: FrameDistance | None = None,
    non_finite: str = "raise",
    samples: int = DEFAULT_SAMPLES,
    resamples: int = DEFAULT_RESAMPLES,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
) -> Result:
    """Race many models on the same starts, and drop those that fall behind.

    `result.table` is in order of `rank`, and says how many `episodes` each model played and whether it is a `leader`:
    one that can't be told from the winner. The winner's figures come from fresh episodes, so being chosen doesn't
    inflate them. Other arguments are as in `evaluate_closed_loop`.

    Args:
        models: `WAMAdapter`s or `ActionPredictorAdapter`s.
        env: An id, or an env with its wrappers.
        budget: The most episodes to play, over all models. Ten for each model is a good start, and three the least.
        planner: As in `evaluate_closed_loop`.
        seed: Decides the starts, the planner's draws and the bootstrap.

    Raises:
        ModelError: If a model fails. The others race on, and its `result` attribute has them.
    """
    options, loop = StudyOptions.among(locals()), LoopOptions.among(locals())
    return Ranking(models, options.environment(env), budget, loop, options).run()

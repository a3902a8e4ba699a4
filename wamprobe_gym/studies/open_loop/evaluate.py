"""`evaluate`."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import DEFAULT_SAMPLES
from wamprobe_gym.core.task import TaskSpec
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.models.valuation import FrameDistance, FrameEncoder
from wamprobe_gym.results.result import Result
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.studies.goals.goals import SuiteChoice
from wamprobe_gym.studies.open_loop.profile import profile
from wamprobe_gym.studies.options import StudyOptions
from wamprobe_gym.studies.recording.plan import plan_for
from wamprobe_gym.studies.recording.sources import PlannedSource, names_an_env, recorded_sources


def evaluate(
    models: Any,
    log: Any,
    *,
    seed: int | None = None,
    samples: int = DEFAULT_SAMPLES,
    resamples: int = DEFAULT_RESAMPLES,
    by_step: bool = True,
    frame_distance: FrameDistance | None = None,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
    suite: SuiteChoice = None,
    contexts: int | None = None,
    horizon: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    non_finite: str = "raise",
    task: TaskSpec | None = None,
    frame_encoder: FrameEncoder | None = None,
) -> Result:
    """Hold each model's predictions against the true branches.

    Args:
        models: One `WAMAdapter` or several.
        log: A `BranchLog`, a log folder, or a list of those, whose contexts are pooled. Or an env id, which is
            recorded on the way. Folders and ids are streamed, so memory grows only with the result.
        seed: Decides the models' seeds and the bootstrap, and with an env id the contexts; by default the log's.
        samples: Draws from each stochastic model.
        resamples: Of the bootstrap.
        by_step: Also compute every metric at each step of the horizon. Turn it off to encode fewer frames.
        frame_distance: Replaces the distances between frames, and to the goal image: a function of two uint8 arrays
            `[M, height, width, 3]` that returns `[M]`, such as LPIPS.
        cache_dir: Keep predictions here, per context, and reuse them. A model that has changed is asked anew.
        executor: Spreads the work over its workers.
        suite: With an env id, as in `record`.
        contexts: With an env id, as in `record`.
        horizon: With an env id, as in `record`.
        env_kwargs: With an env id, as in `record`.
        non_finite: `"diverge"` counts a prediction that holds NaN or infinity as divergence, and goes on.
        task: Replaces the env's or the log's own `TaskSpec`. A log's returns must be its scores.
        frame_encoder: Encodes uint8 frames `[M, height, width, 3]` as `[M, ...]`, such as DINO does. Models of frames
            then get the latent diagnostics, and the state metrics through a probe.

    Raises:
        ModelError: If a model fails. The others are run to the end first, and its `result` attribute has them.
    """
    options, listed = StudyOptions.among(locals()), model_list(models)
    if names_an_env(log):
        plan = plan_for(listed, options.environment(log), suite, contexts, options.seed, horizon)
        return profile(listed, [PlannedSource(plan)], options)
    sources = recorded_sources(log, task)
    if any(value is not None for value in (suite, contexts, horizon, env_kwargs)):
        raise WamprobeError("suite, contexts, horizon and env_kwargs go with an env id; a log has settled them")
    return profile(listed, sources, replace(options, seed=sources[0].origin.seed or 0) if seed is None else options)

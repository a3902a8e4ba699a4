"""`evaluate_closed_loop`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import DEFAULT_SAMPLES
from wamprobe_gym.core.task import StateFunction, TaskSpec
from wamprobe_gym.evaluators.statistics import DEFAULT_RESAMPLES
from wamprobe_gym.models.valuation import FrameDistance
from wamprobe_gym.planners import Planner
from wamprobe_gym.results.result import Result
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.closed_loop.study import ClosedLoopStudy
from wamprobe_gym.studies.goals.goals import SuiteChoice
from wamprobe_gym.studies.options import StudyOptions


def evaluate_closed_loop(
    models: Any,
    env: str | Env,
    planner: Planner | None = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    execute_prefix: int | None = None,
    horizon: int | None = None,
    steps: int | None = None,
    suite: SuiteChoice = None,
    controls: Sequence[str] | None = None,
    budgets: Sequence[int] = (),
    offline: Result | None = None,
    task: TaskSpec | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    frame_distance: FrameDistance | None = None,
    cache_dir: StrPath | None = None,
    executor: Executor | None = None,
    non_finite: str = "raise",
    samples: int = DEFAULT_SAMPLES,
    stop_at_success: bool = False,
    discount: float = 1.0,
    terminal_value: StateFunction | None = None,
    keep_trajectories: bool = False,
    preset: str | None = None,
) -> Result:
    """Let each model steer the same episodes, beside controls that show what the planner and luck can do.

    Args:
        models: `WAMAdapter`s, which plan; or `ActionPredictorAdapter`s, whose chunks are executed as they come.
        env: An id, or an env with its wrappers, which is reset and stepped in the process.
        planner: By default `CEM()`; `PolicyProposals()` where the task has a policy or is costly, as LIBERO is;
            and `FixedCandidates()` on the reference suite.
        episodes: By default 100, or 5 where the task is costly.
        seed: Decides the starts, the planner's draws and the bootstrap.
        execute_prefix: Steps executed per decision; by default one step of the model, or the horizon where the task
            has a policy or is costly.
        horizon: Replaces the planner's. It is cut to the steps left in the episode.
        steps: The length of an episode; by default the time limit, or one horizon on the reference suite.
        suite: Start from the contexts of this suite, and not from the env's own starts. Where those lie in mid-episode,
            as in `"challenge"` and `"random"`, the time limit counts the steps that led there. With `"goals"`,
            `Goals` or their file, each pair is an episode, by default of twice the steps that its goal lies ahead.
        controls: Which of `"oracle"`, `"no-op"`, `"random"`, `"best-fixed-action"` and `"policy-alone"` to run;
            by default all that apply. Those left out appear in `skipped`.
        budgets: Also play with each of these numbers of candidates, for `result.budget_sweep`.
        offline: The same models' open-loop result, for `result.offline_correlation`.
        task: Replaces the env's own `TaskSpec`.
        env_kwargs: Arguments for `gym.make`.
        resamples: Of the bootstrap.
        frame_distance: As in `evaluate`, for the distance to a goal image.
        cache_dir: Keep each finished episode here, so that an interrupted run resumes.
        executor: Spreads the work over its workers.
        non_finite: `"diverge"` ranks a candidate last if its prediction holds NaN or infinity, and goes on.
        samples: Draws from each stochastic model, whose values are averaged.
        stop_at_success: End each episode at its first success, and judge it there.
        discount: For each step, of the rewards that a model or the oracle predicts. Episodes' returns have none.
        terminal_value: `(states[..., D], goal) -> values[...]`, added to those rewards for the plan's last state,
            unless the model predicts termination.
        keep_trajectories: Keep every step, for `result.trajectories` and `result.replay`.
        preset: `"jepa"` stops at success, and gives the JEPA papers' values to the suite, planner, prefix and steps
            that are left open. The controls are then the no-op and random actions.

    Raises:
        ModelError: If a model fails. The others are run to the end first, and its `result` attribute has them. Its
            `finished` attribute is a table of every episode that was completed.
    """
    options, loop = StudyOptions.among(locals()), LoopOptions.among(locals())
    if offline is not None and (not isinstance(offline, Result) or offline.kind != "open_loop"):
        raise WamprobeError("offline must be a result of evaluate")
    return ClosedLoopStudy(models, options.environment(env), loop, options).run(offline)

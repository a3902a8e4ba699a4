"""`diagnose`: the profile, closed loop, and a search for the cause where a model falls short."""

import time
from contextlib import closing, suppress
from dataclasses import replace

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Models
from wamprobe_gym.core.watch import OutOfTime
from wamprobe_gym.experiments.diagnosing import Diagnosis
from wamprobe_gym.experiments.effort import FEWER_WHERE_SLOW, sized, with_shared_goals
from wamprobe_gym.experiments.time_left import TimeLeft
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.harness.waiting import Wait
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.records.run import Stop
from wamprobe_gym.results.result import Result
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.errors import StorageError
from wamprobe_gym.storage.user_cache import discard, lasting_cache, unfinished_work


@study(
    Topic.CONTEXTS
    | Topic.PROFILE
    | Topic.EPISODES
    | Topic.PLANNING
    | Topic.YARDSTICK
    | Topic.WAITING
    | Topic.STATISTICS,
    positional=("planner", "episodes", "seed"),
    says=FEWER_WHERE_SLOW
    | {"by_step": "Also compute every metric at each step; by default, unless the env has to render each frame."},
)
def diagnose(models: Models, env: str | Env, *, options: Options) -> Result:
    """Say whether each model controls and, if it doesn't, why. See `result.verdicts` and `result.causes`.

    It lets the models steer beside the controls, and profiles them in open loop. For each that falls short, it then
    changes one part of the loop at a time, on the same starts and seeds. It runs every control, whatever the preset.
    Where the oracle has to step the env, it plays only as far as a verdict or a cause needs it.

    Args:
        models: One `WAMAdapter` or several.
        env: An id, or an env with its wrappers.

    Raises:
        ModelError: If a model fails. The others are diagnosed first, and its `result` attribute has them.
    """
    began = time.monotonic()
    if not (listed := model_list(models)):
        raise WamprobeError("there are no models to diagnose")
    environment = with_shared_goals(listed, options.environment(env), options)
    effort, options = sized(listed, environment, replace(options, controls=None))
    unfinished = None
    if options.cache is None:
        unfinished = unfinished_work(
            environment.name, [each.capabilities.model_id for each in listed], str(options.seed)
        )
        options = replace(options, cache_dir=unfinished and replace(unfinished, lasting=lasting_cache()))
    diagnosis, stop = Diagnosis(listed, environment, options, effort), None
    with closing(diagnosis.loop.environment), closing(diagnosis.plan.environment):
        wait = Wait(
            began, options.minutes, TimeLeft(diagnosis.loop, diagnosis.plan).seconds_left, is_shown=options.progress
        )
        try:
            with wait.watching():
                diagnosis.work(wait)
        except KeyboardInterrupt as interruption:
            stop = Stop(stage=wait.stage, is_out_of_time=isinstance(interruption, OutOfTime))
            diagnosis.loop.environment.close()  # it may have been left in mid-step
        result = diagnosis.result(stop)
    if (error := diagnosis.profile_error) is not None:
        error.result = result
        raise error
    diagnosis.failures.raise_with(result)
    if stop is None:
        discard(unfinished)
    elif unfinished is not None:
        with suppress(StorageError):
            result.save(folder := unfinished.folder / "so-far")
            wait.say(f"Stopped. What is known so far is saved in {folder}, and the same call goes on from there.")
    return result

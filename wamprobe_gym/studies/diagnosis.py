"""`diagnose`: the profile, closed loop, and a search for the cause where a model falls short."""

from contextlib import closing
from dataclasses import replace

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Models
from wamprobe_gym.experiments.causes.explaining import Explaining
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.effort import FEWER_WHERE_SLOW, sized, with_shared_goals
from wamprobe_gym.experiments.sparing import play_sparing_the_oracle
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.failures import Failures, outlasting
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.profiling.profile import profile
from wamprobe_gym.recording.plan import plan_for
from wamprobe_gym.recording.sources import PlannedSource
from wamprobe_gym.results.result import Result, run_of, summary_of
from wamprobe_gym.results.run import with_profile
from wamprobe_gym.snapshots.layers import Env


@study(
    Topic.CONTEXTS | Topic.PROFILE | Topic.EPISODES | Topic.PLANNING | Topic.YARDSTICK | Topic.STATISTICS,
    positional=("planner", "episodes", "seed"),
    says=FEWER_WHERE_SLOW,
)
def diagnose(models: Models, env: str | Env, *, options: Options) -> Result:
    """Say whether each model controls and, if it doesn't, why. See `result.verdicts` and `result.causes`.

    It profiles the models in open loop and lets them steer. For each that falls short of the oracle, it then changes
    one part of the loop at a time, on the same starts and seeds. It runs every control, whatever the preset.

    Args:
        models: One `WAMAdapter` or several.
        env: An id, or an env with its wrappers.

    Raises:
        ModelError: If a model fails. The others are diagnosed first, and its `result` attribute has them.
    """
    if not (listed := model_list(models)):
        raise WamprobeError("there are no models to diagnose")
    environment = with_shared_goals(listed, options.environment(env), options)
    effort, options = sized(listed, environment, replace(options, controls=None))
    loop, failures = ClosedLoop(listed, environment, options, keeps_what_fits=True), Failures(listed)
    plan = plan_for(listed, environment, replace(options, horizon=None))
    with closing(loop.environment), closing(plan.environment):
        profiled, failure = outlasting(lambda: profile(listed, [PlannedSource(plan)], options))
        run = loop.summed_up(played := play_sparing_the_oracle(loop, failures), failures)
        found, untried = Explaining(loop, played, run, summary_of(profiled), plan, effort).record(failures)
    run = run.with_record(study=found, skipped=[*run.record.skipped, *untried])
    result = Result(with_profile(run, replace(run_of(profiled), stored=summary_of(profiled))))
    if failure is not None:
        failure.result = result
        raise failure
    failures.raise_with(result)
    return result

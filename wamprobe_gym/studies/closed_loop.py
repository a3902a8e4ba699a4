"""`evaluate_closed_loop`."""

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Models
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.results.result import Result
from wamprobe_gym.snapshots.layers import Env


@study(
    Topic.EPISODES | Topic.PLANNING | Topic.CONTROLS | Topic.YARDSTICK | Topic.STATISTICS,
    positional=("planner", "episodes", "seed"),
)
def evaluate_closed_loop(models: Models, env: str | Env, *, offline: Result | None = None, options: Options) -> Result:
    """Let each model steer the same episodes, beside controls that show what the planner and luck can do.

    Args:
        models: `WAMAdapter`s, which plan; or `ActionPredictorAdapter`s, whose chunks are executed as they come.
        env: An id, or an env with its wrappers, which is reset and stepped in the process.
        offline: The same models' open-loop result, for `result.offline_correlation`.

    Raises:
        ModelError: If a model fails. The others are run to the end first, and its `result` attribute has them. Its
            `finished` attribute is a table of every episode that was completed.
    """
    if offline is not None and (not isinstance(offline, Result) or offline.kind != "open_loop"):
        raise WamprobeError("offline must be a result of evaluate")
    return ClosedLoop(models, options.environment(env), options).run(offline)

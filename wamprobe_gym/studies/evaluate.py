"""`evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model, Models
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.models.checks import model_list
from wamprobe_gym.profiling.profile import profile
from wamprobe_gym.recording.plan import plan_for
from wamprobe_gym.recording.sources import PlannedSource, names_an_env, recorded_sources
from wamprobe_gym.results.result import Result

SETTLED_BY_A_LOG = {"suite", "contexts", "horizon", "env_kwargs"}


def profile_of_logs(models: Sequence[Model], log: Any, options: Options) -> Result:
    sources = recorded_sources(log, options.task)
    if options.given & SETTLED_BY_A_LOG:
        raise WamprobeError("suite, contexts, horizon and env_kwargs go with an env id; a log has settled them")
    seed = options.seed if "seed" in options.given else sources[0].origin.seed or 0
    return profile(models, sources, replace(options, seed=seed))


@study(
    Topic.CONTEXTS | Topic.PROFILE | Topic.STATISTICS,
    says={
        "seed": "Decides the models' seeds and the bootstrap, and with an env the contexts. A log brings its own.",
        "task": "Replaces the env's or the log's own `TaskSpec`. A log's returns must be its scores.",
    },
)
def evaluate(models: Models, log: Any, *, options: Options) -> Result:
    """Hold each model's predictions against the true branches.

    Args:
        models: One `WAMAdapter` or several.
        log: A `BranchLog`, a log folder, or a list of those, whose contexts are pooled. Or an env id, which is
            recorded on the way. Folders and ids are streamed, so memory grows only with the result.

    Raises:
        ModelError: If a model fails. The others are run to the end first, and its `result` attribute has them.
    """
    listed = model_list(models)
    if names_an_env(log):
        return profile(listed, [PlannedSource(plan_for(listed, options.environment(log), options))], options)
    return profile_of_logs(listed, log, options)

"""`mend`: collect data, have the user train on it, and prove the gain."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wamprobe_gym.control.episodes import start_signatures
from wamprobe_gym.core.errors import ModelError, require_count
from wamprobe_gym.core.model import Model
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.effort import FEWER_WHERE_SLOW, sized, with_shared_goals
from wamprobe_gym.experiments.mending.collecting import MAX_BUDGET, fresh_experience
from wamprobe_gym.experiments.mending.mending import Mending
from wamprobe_gym.harness.declaring import Topic, as_plain_data
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.models.weights import weights_digest
from wamprobe_gym.results.experience import Experience
from wamprobe_gym.results.result import Result
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.user_cache import discard


class _Interrupted(NamedTuple):
    """A `train` that goes on training one network can't give its first model again, so its study stays in memory."""

    call: str
    digest: str  # of that `train`, as it was left
    mending: Mending


_interrupted: list[_Interrupted] = []


@study(
    Topic.EPISODES | Topic.PLANNING | Topic.YARDSTICK | Topic.WAITING | Topic.STATISTICS,
    positional=("seed",),
    without=["minutes", "keep_trajectories"],
    says=FEWER_WHERE_SLOW | {"progress": "Print a line for each round, on stderr."},
)
def mend(train: Callable[[Experience], Model], env: str | Env, budget: int = 20_000, *, options: Options) -> Result:
    """Train a model on data from under its own control, round by round, and say whether that data is what helped.

    `result.model` is the best model, and `result.table` has it on starts that no round saw. `result.remedies` sets the
    data beside its controls, and `result.causes` says `data` or `capacity`. After an interruption, the same call goes
    on from the last finished round.

    Args:
        train: Your own training, on your own data and on the `Experience` that it is given. That holds all the new data
            so far, and is empty the first time. It returns a model.
        env: An id, or an env with its wrappers.
        budget: The most steps to simulate for new data. The control with random play takes as many again.

    Raises:
        ModelError: If `train` or its model fails. Its `result` attribute has the rounds that were finished.
    """
    budget = require_count("budget", budget, MAX_BUDGET)
    with closing(environment := options.environment(env)):
        given = {name: as_plain_data(getattr(options, name)) for name in sorted(options.given)}
        call = repr([env if isinstance(env, str) else id(env), budget, given])
        earlier = _interrupted.pop() if _interrupted else None
        if earlier and (earlier.call, earlier.digest) == (call, weights_digest(train)):
            mending = earlier.mending
        else:
            mending = Mending(train, environment, budget, options)
        try:
            with closing(mending.loop.environment):
                result = mending.result()
            if (error := mending.error) is not None:
                error.result = result
                raise error
        except (ModelError, KeyboardInterrupt):
            if mending.trainer.keeps_state:
                _interrupted.append(_Interrupted(call, mending.trainer.digest(), mending))
            raise
    discard(mending.unfinished)
    return result


def experience_without_a_study(model: Model, environment: EnvHandle, budget: int, options: Options) -> Experience:
    """Under the controller that `diagnose` would give the model, and from none of its starts."""
    environment = with_shared_goals([model], environment, options)
    loop = ClosedLoop([model], environment, sized([model], environment, replace(options, controls=None))[1])
    (controller,) = (each.controller for each in loop.entrants)
    measured = start_signatures(loop.episodes.starts(controller, np.arange(loop.count))[0])
    return fresh_experience(loop.episodes, controller, measured, budget, 0)

"""Contexts along the episodes of a user's own policy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, cast

import numpy as np

from wamprobe_gym.control.controller import Decisions
from wamprobe_gym.control.episodes import EpisodeLoop, Step
from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, map_nest
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.limits import MAX_HORIZON
from wamprobe_gym.core.model import Policy, is_adapter
from wamprobe_gym.core.simulator import ForkPoints, Simulator
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.suite import SuiteRequest
from wamprobe_gym.models.checks import capabilities_of
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.simulation.random_suite import varied_candidates

_LONGEST_EPISODE = 1000


@dataclass(frozen=True)
class _Player:
    """Executes all of a chunk from an `ActionPredictorAdapter`, or one action from a function of the observation."""

    policy: Policy
    prefix: int = MAX_HORIZON
    keeps_to_mask: bool = False

    def decide(
        self, situations: Situations, steps_left: int | None, leftover: Array | None, *, recheck: bool = False
    ) -> Decisions:
        if is_adapter(self.policy):
            seeds = seeding.seeds(seeding.text_keys(situations.ids), 1)[:, 0]
            return Decisions.given(ModelRunner(self.policy, situations).act(seeds)[:, None])
        starts = situations.starts
        observation = map_nest(lambda history: history[0, -1].copy(), starts.observations)
        try:
            action = situations.flat_actions(cast(Callable[[Any], Any], self.policy)(observation), "")
        except Exception as error:
            raise WamprobeError(
                f"the policy failed at step {starts.elapsed[0]} of an episode: {one_line(error)}"
            ) from error
        return Decisions.given(action[None, None, None].copy())


def require_policy(policy: Policy) -> None:
    if is_adapter(policy):
        capabilities_of(policy)
    elif not callable(policy):
        raise WamprobeError(f"a policy is a function from an observation to an action, not a {type(policy).__name__}")


def policy_episode(policy: Policy, simulator: Simulator, seed: Array, history: int) -> Iterator[Step]:
    start, steps = simulator.reset(seed, history), simulator.time_limit or _LONGEST_EPISODE
    return EpisodeLoop.begin(simulator, _Player(policy), start, seed, steps, is_random=False).play()


def policy_fork_points(policy: Policy, simulator: Simulator, request: SuiteRequest, fork_every: int) -> ForkPoints:
    """A context before every `fork_every`-th step. One candidate is what the policy went on to do."""
    require_policy(policy)
    # Where the task hides things, the first state has no history to infer them from.
    first = 0 if simulator.task.visible is None else 1
    found: list[tuple[StateBatch, Array, int]] = []
    for episode in count():
        seed = seeding.seeds(seeding.derive(np.array([episode]), "policy", request.seed), 1)[:, 0]
        played = policy_episode(
            policy, simulator, simulator.dealt(seed, np.array([episode]), request.seed), request.history
        )
        situations, actions = zip(*((step.before, step.actions[0]) for step in played), strict=True)
        for step in range(min(first, len(actions) - 1), len(actions), fork_every):
            ahead = np.minimum(np.arange(step, step + request.horizon), len(actions) - 1)
            found.append((situations[step], np.stack([actions[index] for index in ahead]), episode))
        if len(found) >= len(request.indices):
            break
    starts, plans, episodes = zip(*found[: len(request.indices)], strict=True)
    keys = seeding.derive(request.indices, "policy candidates", request.seed)
    batch = StateBatch.concatenate(starts)
    candidates = varied_candidates(simulator, batch, keys, request.horizon, np.stack(plans))
    return ForkPoints(batch, candidates, np.full(len(keys), "policy"), np.array(episodes))

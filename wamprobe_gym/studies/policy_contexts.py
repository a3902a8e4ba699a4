"""Contexts along the episodes of a user's own policy."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import checked_actions
from wamprobe_gym.core.arrays import Array, map_nest
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.scene import Scene
from wamprobe_gym.core.simulator import Probes, Simulator, SuiteRequest
from wamprobe_gym.core.starts import Starts
from wamprobe_gym.envs.random_suite import varied_candidates
from wamprobe_gym.models.checks import capabilities_of
from wamprobe_gym.models.query import Query
from wamprobe_gym.wrappers.controller import decision_ids

_LONGEST_EPISODE = 1000


def _next_actions(policy: Any, simulator: Simulator, starts: Starts, seed: Array) -> Array:
    """`[L, A]`: a chunk from an `ActionPredictorAdapter`, or one action from a function of the observation."""
    if hasattr(policy, "predict_action"):
        ids = decision_ids(seed, int(starts.elapsed[0]))
        scene = Scene(starts, ids, simulator.task, simulator.action_space, simulator)
        return np.asarray(Query(policy, scene).act(seeding.seeds(seeding.text_keys(ids), 1)[:, 0])[0])
    observation = map_nest(lambda history: history[0, -1].copy(), starts.observations)
    try:
        return checked_actions(policy(observation), simulator.action_space, "")[None].copy()
    except Exception as error:
        raise WamprobeError(
            f"the policy failed at step {starts.elapsed[0]} of an episode: {one_line(error)}"
        ) from error


def _episode(policy: Any, simulator: Simulator, seed: Array, history: int) -> Iterator[tuple[Starts, Array]]:
    starts = simulator.reset(seed, history)
    while True:
        for action in _next_actions(policy, simulator, starts, seed):
            yield starts, action
            starts, _, terminated, truncated, _ = simulator.advance(starts, action[None])
            if terminated[0] or truncated[0] or starts.elapsed[0] >= (simulator.time_limit or _LONGEST_EPISODE):
                return


def policy_probes(policy: Any, simulator: Simulator, request: SuiteRequest, fork_every: int) -> Probes:
    """A context before every `fork_every`-th step. One candidate is what the policy went on to do."""
    if hasattr(policy, "predict_action"):
        capabilities_of(policy)
    elif not callable(policy):
        raise WamprobeError(f"a policy is a function from an observation to an action, not a {type(policy).__name__}")
    # Where the task hides things, the first state has no history to infer them from.
    first = 0 if simulator.task.visible is None else 1
    found: list[tuple[Starts, Array, int]] = []
    for episode in count():
        seed = seeding.seeds(seeding.derive(np.array([episode]), "policy", request.seed), 1)[:, 0]
        situations, actions = zip(*_episode(policy, simulator, seed, request.history), strict=True)
        for step in range(min(first, len(actions) - 1), len(actions), fork_every):
            ahead = np.minimum(np.arange(step, step + request.horizon), len(actions) - 1)
            found.append((situations[step], np.stack([actions[index] for index in ahead]), episode))
        if len(found) >= len(request.indices):
            break
    starts, plans, episodes = zip(*found[: len(request.indices)], strict=True)
    keys = seeding.derive(request.indices, "policy candidates", request.seed)
    candidates = varied_candidates(simulator, keys, request.horizon, np.stack(plans))
    return Probes(Starts.concatenate(starts), candidates, np.full(len(keys), "policy"), np.array(episodes))

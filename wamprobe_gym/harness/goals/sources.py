"""Episodes to take goals from: recorded ones, a policy's, or random play."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import wandering
from wamprobe_gym.core.arrays import Nest
from wamprobe_gym.core.errors import WamprobeError, as_list, one_line
from wamprobe_gym.core.model import Policy
from wamprobe_gym.core.native_actions import flat_actions
from wamprobe_gym.core.simulator import Simulator
from wamprobe_gym.harness.goals.suite import begun
from wamprobe_gym.harness.policy_play import policy_episode, require_policy
from wamprobe_gym.logs.goal_pairs import GoalEpisode
from wamprobe_gym.simulation.random_suite import LONGEST_WARM_UP, sought_actions
from wamprobe_gym.storage.documents import json_bytes, parse_json


class Source(NamedTuple):
    number: int  # a recorded episode keeps it when it comes round again
    episode: GoalEpisode
    observations: Nest = None  # `[steps + 1, ...]` as they were recorded
    step: int | None = None  # where its pair starts, if not anywhere


def random_play(simulator: Simulator, seed: int, ahead: int) -> Iterator[Source]:
    """In stretches of five steps, since actions that change at every step go nowhere.

    Where that leaves an object alone, most episodes seek it, and their pairs end as it moves.
    """
    for number in count():
        key = seeding.derive(np.array([number]), "goal episode", seed)
        actions = np.concatenate(wandering(simulator.action_space, key, -(-(LONGEST_WARM_UP + ahead) // 5), 5)[0])
        own = simulator.dealt(seeding.seeds(key, 1)[:, 0], np.array([number]), seed)
        step = None
        if (sought := sought_actions(simulator, number, key, own)) is not None:
            step, actions = (
                max(len(sought) - ahead, 0),
                np.concatenate([sought, actions[: max(ahead - len(sought), 0)]]),
            )
        if not simulator.vectorised and (start := simulator.reset(own, 1)).mask is not None:
            actions = np.asarray(simulator.rollout(start, actions[None, None]).actions)[0, 0]
        yield Source(number, GoalEpisode(seed=int(own[0]), options=None, actions=actions.tolist()), step=step)


def policy_play(policy: Policy, simulator: Simulator, seed: int, history: int) -> Iterator[Source]:
    require_policy(policy)
    for number in count():
        own = seeding.seeds(seeding.derive(np.array([number]), "goal episode", seed), 1)[:, 0]
        own = simulator.dealt(own, np.array([number]), seed)
        actions = [step.actions[0].tolist() for step in policy_episode(policy, simulator, own, history)]
        yield Source(number, GoalEpisode(seed=int(own[0]), options=None, actions=actions))


def _from_minari(dataset: Any, place: int) -> dict[str, Any]:
    indices = [int(dataset.episode_indices[place])]
    episode, metadata = (
        next(iter(dataset.iterate_episodes(indices))),
        next(iter(dataset.storage.get_episode_metadata(indices))),
    )
    return {"actions": episode.actions, "observations": episode.observations} | {
        name: metadata.get(name) for name in ("seed", "options")
    }


def _ignores_options(simulator: Simulator, episode: GoalEpisode) -> bool:
    """On two seeds, since the options may name the very start that one of them gives."""
    given, plain = (
        [begun(simulator, seed, options, 1).state for seed in (0, 1)] for options in (episode.options, None)
    )
    return np.array_equal(given, plain)


def _checked(number: int, given: Any, simulator: Simulator) -> Source:
    if not isinstance(given, Mapping) or "actions" not in given:
        raise WamprobeError(f"episode {number} must be a dict with 'seed' and 'actions', not a {type(given).__name__}")
    if given.get("seed") is None and not given.get("options"):
        raise WamprobeError(
            f"episode {number} has neither a seed nor options for its reset, so it can't be played again"
        )
    try:
        options = parse_json(json_bytes(given.get("options")).decode(), "its options")
        actions = flat_actions(given["actions"], simulator.env_action_space, simulator.action_space, "H").tolist()
        episode = GoalEpisode(seed=given.get("seed") or 0, options=options, actions=actions)
    except (TypeError, ValueError, WamprobeError) as error:
        raise WamprobeError(f"episode {number} can't be used: {one_line(error)}") from error
    if given.get("seed") is None and _ignores_options(simulator, episode):
        raise WamprobeError(
            f"episode {number} has no seed, and its options {list(options)} make no difference to this env's reset: "
            "use the keys that the env reads, or give the seed"
        )
    return Source(number, episode, given.get("observations"))


def listed(episodes: Any) -> Any:
    if not hasattr(episodes, "iterate_episodes"):
        episodes = as_list("episodes", [episodes] if isinstance(episodes, Mapping) else episodes)
    if not len(episodes):
        raise WamprobeError("there are no episodes to take goals from")
    return episodes


def recorded(episodes: Any, simulator: Simulator, seed: int) -> Iterator[Source]:
    """In a shuffled order, and round again for as long as pairs are wanted. A data set is read as it is needed."""
    order = seeding.derive(np.arange(len(episodes)), "goal episode", seed).argsort().tolist()
    while True:
        for number in order:
            given = episodes[number] if isinstance(episodes, list) else _from_minari(episodes, number)
            yield _checked(number, given, simulator)

"""The snapshot contract, as a checker."""

import pickle
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from wamprobe_gym.core.errors import SnapshotError, require_count
from wamprobe_gym.snapshots.base import journal_of, reset_restorably
from wamprobe_gym.snapshots.generators import global_state, globals_moved, seed_globals, set_global_state
from wamprobe_gym.snapshots.layers import Env, layers_of
from wamprobe_gym.snapshots.replay import same_but_for_rounding
from wamprobe_gym.snapshots.stack import load_snapshot, restore, snapshot
from wamprobe_gym.snapshots.traces import off_screen, require_unrecorded

_OUTCOME = ("observation", "reward", "terminated", "truncated", "info")
_LONG_LEAD_IN = 30
_GLOBAL_NOISE = (
    "its steps draw from a global random generator, which a restore leaves to you: draw from self.np_random instead"
)


def differences(first: Any, second: Any, path: str) -> Iterator[str]:
    """Describe each place where two nested values differ."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        if first.keys() != second.keys():
            yield f"{path} has the keys {list(second)} instead of {list(first)}"
        for key in first:
            if key in second:
                yield from differences(first[key], second[key], f"{path}[{key!r}]" if path else str(key))
    elif isinstance(first, tuple | list) and isinstance(second, tuple | list) and len(first) == len(second):
        for index, pair in enumerate(zip(first, second, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif (expected := np.asarray(first)).shape != (found := np.asarray(second)).shape:
        yield f"{path} has the shape {found.shape} instead of {expected.shape}"
    elif expected.dtype != object and (unequal := (expected != found) & ~_both_nan(expected, found)).any():
        at = tuple(np.argwhere(unequal)[0].tolist())
        place = f"{path}{list(at)}" if at else path
        yield f"{place} is {found.item(at)!r} instead of {expected.item(at)!r}"


def _both_nan(first: Any, second: Any) -> Any:
    return (first != first) & (second != second)


def _run(env: Env, actions: list[Any]) -> list[dict[str, Any]]:
    clocks = [layer._stats_key for layer in layers_of(env) if isinstance(layer, wrappers.RecordEpisodeStatistics)]
    trace = []
    for action in actions:
        outcome: dict[str, Any] = dict(zip(_OUTCOME, deepcopy(env.step(action)), strict=True))
        outcome["state"] = deepcopy(getattr(env.unwrapped, "state", None))
        for key in clocks:
            outcome["info"].get(key, {}).pop("t", None)
        trace.append(outcome)
        if outcome["terminated"] or outcome["truncated"]:
            break
    return trace


def _forgiving_rounding(expected: dict[str, Any], found: dict[str, Any]) -> dict[str, Any]:
    """`found`, with the reward and the numbers in its info as `expected` where only rounding parts them."""

    def settled(first: Any, second: Any) -> Any:
        is_number = isinstance(first, float) and isinstance(second, float)
        return first if is_number and same_but_for_rounding(first, second) else second

    info = {key: settled(expected["info"].get(key), value) for key, value in found["info"].items()}
    return found | {"reward": settled(expected["reward"], found["reward"]), "info": info}


def _require_same(expected: Any, found: Any, path: str, when: str, cause: str) -> None:
    if difference := next(differences(expected, found, path), None):
        raise SnapshotError(f"the env doesn't restore exactly: {when}, {difference}; {cause}")


def _check_episode(env: Env, seed: int, steps: int, lead_in: int, *, seeded: bool, seeds_globals: bool) -> None:
    space = deepcopy(env.action_space)
    space.seed(seed)

    def random_actions(count: int) -> list[Any]:
        return [space.sample() for _ in range(count)]

    def continuation() -> list[dict[str, Any]]:
        if seeds_globals:
            seed_globals(seed)
        return _run(env, actions)

    env.reset(seed=seed if seeded else None)
    last = _run(env, random_actions(lead_in))[-1]
    ended = last["terminated"] or last["truncated"]
    observation = deepcopy(env.reset(seed=seed if seeded else None)[0]) if ended else last["observation"]
    saved, actions, users = pickle.loads(pickle.dumps(snapshot(env))), random_actions(steps), global_state()
    expected = continuation()
    cause = _GLOBAL_NOISE if globals_moved(users) and not seeds_globals else "it keeps state that its snapshot lacks"

    for occasion in ("a restore", "other actions and a restore", "another reset and a restore"):
        if occasion.startswith("other"):
            load_snapshot(env, saved)
            _run(env, random_actions(steps))
        elif occasion.startswith("another"):
            env.reset(seed=seed + 1)
            _run(env, random_actions(2))
        occasion += ", in an episode begun with no seed" * (not seeded)
        if (restored := restore(env, saved)) is not None:
            _require_same(observation, restored, "observation", f"right after {occasion}", cause)
        for step, pair in enumerate(zip(expected, continuation(), strict=False), start=1):
            found = _forgiving_rounding(*pair) if journal_of(env) is not None else pair[1]
            _require_same(pair[0], found, "", f"at step {step} after {occasion}", cause)


def check_episodes(env: Env, seed: int, steps: int, *, as_a_study: bool) -> None:
    """A study seeds every episode, and lends the env global generators that it seeds too."""
    require_unrecorded(env)
    holder: gym.Wrapper[Any, Any, Any, Any] = gym.Wrapper(env)
    users = global_state()
    try:
        with off_screen(env):
            reset_restorably(holder, seed, None)
            space = deepcopy(env.action_space)
            space.seed(seed)
            # Seeding the global generators for an env that doesn't draw from them would disturb other threads.
            _run(holder.env, [space.sample() for _ in range(3 + steps)])
            lends = as_a_study and globals_moved(users)
            _check_episode(holder.env, seed, steps, 3, seeded=True, seeds_globals=lends)
            if not as_a_study:
                _check_episode(holder.env, seed, steps, _LONG_LEAD_IN, seeded=False, seeds_globals=False)
    finally:
        if globals_moved(users):
            set_global_state(users)


def check_snapshot(env: Env, *, seed: int = 0, steps: int = 8) -> None:
    """Check that a restored `env` continues bit for bit, and raise on the first thing that diverges.

    It plays a few random actions, takes a snapshot and plays `steps` more. It then restores and replays them:
    at once, after other actions, and after a reset. It does so again later in an episode that begins with no seed.
    The env is reset in the process.
    """
    check_episodes(env, seed, require_count("steps", steps, 100_000), as_a_study=False)

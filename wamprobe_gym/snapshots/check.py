"""The snapshot contract, as a checker."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.actions import random_actions
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import SnapshotError, require_count
from wamprobe_gym.core.legal_moves import MaskReader, made_legal
from wamprobe_gym.core.native_actions import flat_space, native_action
from wamprobe_gym.snapshots.accounts import account_of
from wamprobe_gym.snapshots.generators import global_state, globals_moved, seed_globals, set_global_state
from wamprobe_gym.snapshots.graph import Graph
from wamprobe_gym.snapshots.journal import followed, journal_of, same_but_for_rounding
from wamprobe_gym.snapshots.layers import Env, stateful_layers
from wamprobe_gym.snapshots.packages import is_known
from wamprobe_gym.snapshots.rewinding import first_difference
from wamprobe_gym.snapshots.stack import load_snapshot, restore, snapshot
from wamprobe_gym.snapshots.traces import require_unrecorded, unwatched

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


def _run(env: Env, play: Callable[[int], tuple[Any, ...]], steps: int) -> list[dict[str, Any]]:
    trace = []
    for step in range(steps):
        outcome: dict[str, Any] = dict(zip(_OUTCOME, deepcopy(play(step)), strict=True))
        outcome["state"] = deepcopy(getattr(env.unwrapped, "state", None))
        # Gymnasium's and Stable-Baselines3's episode statistics hold the time that it took.
        for part in outcome["info"].values():
            if isinstance(part, dict) and part.keys() >= {"r", "l", "t"}:
                del part["t"]
        trace.append(outcome)
        if outcome["terminated"] or outcome["truncated"]:
            break
    return trace


class HookAudit:
    """What the user's own hooks leave out shows as a difference between two runs from one snapshot, long before it
    changes a step. Make one after the first run."""

    def __init__(self, env: Env) -> None:
        self._layers = stateful_layers(env)
        accounts = (account_of(layer, frozenset(), "snapshot") for layer in self._layers)
        self._roots = [
            place
            for place, (layer, account) in enumerate(zip(self._layers, accounts, strict=True))
            if account.vouches and (not account.has_hooks or not is_known(layer.snapshot_state))
        ]
        self._first = Graph(self._layers, "everything") if self._roots else None

    def require_same(self) -> None:
        if (first := self._first) is None:
            return
        # What its code only writes can't matter, such as a count of calls.
        unread = {name for each in first.readings for name in each.names}.difference(
            *(each.read for each in first.readings)
        )
        now, roots = Graph(self._layers, "everything"), [*self._roots, len(self._layers)]
        if found := first_difference(first.table, now, roots=roots, ignored=unread):
            raise SnapshotError(
                f"the env doesn't restore exactly: two runs from one snapshot left {found} different, so the state "
                "that it saves itself must include that"
            )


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


class _Player:
    """Plays random actions, which keep to the env's mask if it has one."""

    def __init__(self, env: Env, seed: int, reset: Callable[[Any], tuple[Any, Any]]) -> None:
        self._env, self._reset, self._space = env, reset, flat_space(env.action_space)
        self._keys = (seeding.derive(np.array([turn]), "check", seed) for turn in count())
        self._mask_in = MaskReader(env).read
        self.mask: Array | None = None

    def reset(self, seed: int | None) -> Any:
        observation, info = self._reset(seed)
        self.mask = self._mask_in(observation, info)
        return deepcopy(observation)

    def new_actions(self, steps: int) -> Array:
        return np.asarray(random_actions(self._space, next(self._keys), steps)[0])

    def run(self, actions: Array) -> list[dict[str, Any]]:
        def play(step: int) -> tuple[Any, ...]:
            action = (
                actions[step]
                if self.mask is None
                else made_legal(actions[[step]], self._space, self.mask[None], step)[0]
            )
            outcome = self._env.step(native_action(self._env.action_space, action))
            self.mask = self._mask_in(outcome[0], outcome[4])
            return outcome

        return _run(self._env, play, len(actions))


def _check_episode(env: Env, player: _Player, seed: int | None, steps: int, *, lent: int | None) -> None:
    """`lent` seeds the global generators before each run."""

    def continuation() -> list[dict[str, Any]]:
        if lent is not None:
            seed_globals(lent)
        player.mask = mask
        return player.run(actions)

    player.reset(seed)
    last = player.run(player.new_actions(_LONG_LEAD_IN if seed is None else 3))[-1]
    observation = player.reset(seed) if last["terminated"] or last["truncated"] else last["observation"]
    saved, actions, users, mask = snapshot(env), player.new_actions(steps), global_state(), player.mask
    expected, audit = continuation(), HookAudit(env)
    cause = _GLOBAL_NOISE if globals_moved(users) and lent is None else "it keeps state that its snapshot lacks"

    for occasion in ("a restore", "other actions and a restore", "another reset and a restore"):
        if occasion.startswith("other"):
            load_snapshot(env, saved)
            player.mask = mask
            player.run(player.new_actions(steps))
        elif occasion.startswith("another"):
            player.reset((seed or 0) + 1)
            player.run(player.new_actions(2))
            saved = pickle.loads(pickle.dumps(saved))  # as it would reach another process
        is_same_episode = not occasion.startswith("another")
        occasion += ", in an episode begun with no seed" * (seed is None)
        if (restored := restore(env, saved)) is not None:
            _require_same(observation, restored, "observation", f"right after {occasion}", cause)
        for step, pair in enumerate(zip(expected, continuation(), strict=False), start=1):
            found = _forgiving_rounding(*pair) if (journal := journal_of(env)) and journal.follows_a_reset else pair[1]
            _require_same(pair[0], found, "", f"at step {step} after {occasion}", cause)
        if is_same_episode:
            audit.require_same()


def check_episodes(
    env: Env, seed: int, steps: int, reset: Callable[[Any], tuple[Any, Any]], *, as_a_study: bool
) -> None:
    """A study seeds every episode, and lends the env global generators that it seeds too."""
    player, users = _Player(env, seed, reset), global_state()
    try:
        with unwatched(env):
            player.reset(seed)
            # Seeding the global generators for an env that doesn't draw from them would disturb other threads.
            player.run(player.new_actions(3 + steps))
            _check_episode(env, player, seed, steps, lent=seed if as_a_study and globals_moved(users) else None)
            if not as_a_study:
                _check_episode(env, player, None, steps, lent=None)
    finally:
        if globals_moved(users):
            set_global_state(users)


def check_snapshot(env: Env, *, seed: int = 0, steps: int = 8) -> None:
    """Check that a restored `env` continues bit for bit, and raise on the first thing that diverges.

    It plays a few random actions, takes a snapshot and plays `steps` more. It then restores and replays them:
    at once, after other actions, and after a reset. It does so again later in an episode that begins with no seed.
    The env is reset in the process.
    """
    steps, env = require_count("steps", steps, 100_000), followed(env)
    require_unrecorded(env)
    check_episodes(env, seed, steps, lambda seed: env.reset(seed=seed), as_a_study=False)

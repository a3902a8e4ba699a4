"""Restoring an env that can't be copied, by beginning its episode again and replaying its actions."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from wamprobe_gym.core.errors import SnapshotError
from wamprobe_gym.core.shadowing import shadowed
from wamprobe_gym.core.tensors import checksum
from wamprobe_gym.envs.families import UNKNOWN, family_of
from wamprobe_gym.envs.families.family import Family
from wamprobe_gym.snapshots.accounts import Account
from wamprobe_gym.snapshots.first_format import load_first_format
from wamprobe_gym.snapshots.generators import global_state, globals_at, globals_moved, seed_generators
from wamprobe_gym.snapshots.graph import Graph, Originals
from wamprobe_gym.snapshots.layers import Env, is_transparent, layers_of, stateful_layers
from wamprobe_gym.snapshots.packages import package_name
from wamprobe_gym.snapshots.rewinding import first_difference, put_back, put_back_copyable
from wamprobe_gym.snapshots.stand_ins import StandIns
from wamprobe_gym.snapshots.table import Table
from wamprobe_gym.snapshots.traces import past_the_time_limit, unwatched
from wamprobe_gym.storage.packing import NotPlainData, pack, unpack

_MAPPING_ACTIONS = (wrappers.RescaleAction, wrappers.ClipAction)
_AFTER_THE_STEP = (gym.ObservationWrapper, gym.RewardWrapper, wrappers.FrameStackObservation, wrappers.NormalizeReward)


def same_but_for_rounding(first: Any, second: Any) -> bool:
    """For rewards. Replay rebuilds an env's objects, and one that sums over a set of them, as gym-pusht does,
    then rounds in another order; so it does between two ordinary runs."""
    return bool(np.allclose(first, second, rtol=1e-12, atol=1e-14))


def _packed(action: Any) -> Any:
    try:
        return pack(action)
    except NotPlainData:
        return deepcopy(action)  # which a snapshot that needs it refuses by name


def generators_of(env: Env) -> list[Any]:
    """The env's `np_random`, and then every other that it or a wrapper can reach."""
    found = Graph(stateful_layers(env), "everything").generators()
    base = env.unwrapped
    return list({id(each): each for each in (base.np_random, *family_of(base).generators(base), *found)}.values())


def _reseed(env: Env, generators: list[Any], seed: int) -> None:
    seed_generators(generators, seed)
    family_of(env.unwrapped).redraw(env.unwrapped, seed)


def _leaves_the_base_alone(layer: Env) -> bool:
    is_gymnasiums = package_name(type(layer)) == "gymnasium"
    return is_transparent(layer) or (is_gymnasiums and isinstance(layer, (*_MAPPING_ACTIONS, *_AFTER_THE_STEP)))


def _unrenewed(live: Graph) -> str | None:
    """An object that can't be read can't be checked. It can't be renewed either, if the reset never touches it."""
    unread = {index for index in live.table.replayed if live.nodes[index][1] is None}
    for root, account in enumerate(live.kinds[: live.table.roots] if unread else ()):
        for name in sorted(account.reading.unrenewed) if isinstance(account, Account) else ():
            if type(value := live.nodes[root][2].get(name)) is list and value[0] in unread:
                return live.table.name_of(root, name)
    return None


class Journal(gym.Wrapper[Any, Any, Any, Any]):
    """Steps a whole stack, and notes what would bring it to the present again. It is never put inside the stack.

    An episode is followed from its reset, or else from the last moment at which everything could be copied.
    """

    _is_transparent = _is_bystander = True
    _lent: int | None = None

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        _, *stack = layers_of(env)
        # Such a replay steps the base env alone, and skips its drawing and its rewards.
        self._is_quick = self._family.muted is not None and all(map(_leaves_the_base_alone, stack))
        self._mappers: list[Any] = [each for each in stack[::-1] if self._is_quick and type(each) in _MAPPING_ACTIONS]
        self.rewinds_base = False  # whether the base env was seen to carry state over a reset
        self.may_need_replay = self.has_begun = False
        self.forget()

    def forget(self) -> None:
        self.opening: dict[str, Any] | None = None
        self.originals: Originals | None = None  # of the opening's table
        self.actions: list[
            Any
        ] = []  # packed already where they will be stored, so that a long episode's snapshot is cheap
        self.events: dict[int, dict[str, Any]] = {}  # what else bore on a step; the reset is step -1
        self.seen = 0  # a checksum of every observation so far, or in a quick replay of every state

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"originals": None, "_outlived": None}

    @property
    def _family(self) -> Family:
        return family_of(self.unwrapped)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec

    @property
    def follows_a_reset(self) -> bool:
        return self.opening is not None and "seed" in self.opening

    def begin_at(self, table: Table | bytes, originals: Originals | None) -> None:
        self.forget()
        self.opening, self.originals = {"table": table}, originals

    def begin_here(self, layers: list[Any]) -> None:
        now = Graph(layers)
        self.begin_at(pack(list(now.table)), now.originals)

    def _note(self, index: int, **event: Any) -> None:
        # Anew, since a snapshot may hold the old one.
        self.events[index] = self.events.get(index, {}) | event

    def _seen_after(self, observation: Any) -> int:
        return checksum(np.asarray(self._family.state(self.unwrapped)) if self._is_quick else observation, self.seen)

    def _reset(self, opening: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        lent = opening.get("lent_seed")
        with nullcontext() if lent is None else self._family.seeded(self.unwrapped, lent):
            self._family.prepare(self.unwrapped)
            return self.env.reset(seed=opening["seed"], options=deepcopy(opening["options"]))

    @contextmanager
    def lending(self, seed: int) -> Iterator[None]:
        """Meanwhile, it also seeds what a family's reset would have the operating system seed."""
        with shadowed(self, _lent=seed):
            yield

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.forget()
        lent, self.has_begun = self._lent, True
        layers, users = stateful_layers(self.env), global_state()
        before = Graph(layers, "carried")
        if lent is None and seed is None and self._family.replays and self._family.seeded is not UNKNOWN.seeded:
            lent = secrets.randbits(32)
        opening = {"seed": seed, "options": deepcopy(options), "lent_seed": lent, "table": pack(list(before.table))}
        observation, info = self._reset(opening)
        after = Graph(layers, "carried")
        # The user's code may come to hold something that can't be copied.
        self.may_need_replay = bool(after.readings)
        if after.table.watched or after.table.replayed:
            self.opening, self.originals, self.seen = opening, before.originals, self._seen_after(observation)
            if globals_moved(users):
                self._note(-1, globals=users)
        elif self.may_need_replay:
            self.begin_here(layers)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self.opening is None:
            return self.env.step(action)
        if not self.follows_a_reset:
            self.actions.append(action.copy() if type(action) is np.ndarray else deepcopy(action))
            return self.env.step(action)
        # Watching the global generators is slow, and the families that mute their steps never draw from them.
        users, noted = None if self._is_quick else global_state(), action
        for layer in self._mappers:
            noted = layer.action(noted)
        noted, outcome = _packed(noted), self.env.step(action)
        if users is not None and globals_moved(users):
            self._note(len(self.actions), globals=users)
        self.actions.append(noted)
        self.seen = self._seen_after(outcome[0])
        return outcome

    def past_the_limit(self, env: Env) -> AbstractContextManager[None]:
        """For the next step."""
        self._note(len(self.actions), unlimited=True)
        return past_the_time_limit(env)

    def reseed(self, generators: list[Any], seed: int) -> None:
        """Give the env other noise from here on, and change nothing else."""
        _reseed(self.env, generators, seed)
        self._note(len(self.actions), reseed=seed)

    def record(self) -> dict[str, Any]:
        assert self.opening is not None
        if isinstance(table := self.opening.get("table"), Table):
            self.opening = {"table": pack(list(table))}
        return {"opening": self.opening, "actions": self.actions, "events": self.events, "seen": self.seen}

    def adopt(self, record: dict[str, Any], originals: Originals | None) -> None:
        self.opening, self.actions, self.events, self.seen = (
            record[name] for name in ("opening", "actions", "events", "seen")
        )
        self.originals = originals

    def may_rewind_base(self, live: Graph) -> bool:
        """Beside a simulator that can't be seen, an old flag or id could do harm. So there it is the last resort."""
        return self.rewinds_base or self._family.replays or 0 not in live.table.leading_to(live.table.replayed)

    def _rewind(self, table: Table, originals: Originals | None) -> set[int]:
        """To before a reset, as far as is safe. Returns the ids of the objects that may outlive the reset."""
        live = Graph(stateful_layers(self.env), "carried")
        if (unrenewed := _unrenewed(live)) is not None:
            raise SnapshotError(
                f"this env can't be restored: {unrenewed} can be neither copied nor read, and no reset renews it. Give "
                "its holder snapshot_state() and restore_state(state), which may save nothing if no step changes it"
            )
        self._outlived = live.objects  # so that no new object takes one of their ids
        put_back_copyable(table, originals, live, range(0 if self.may_rewind_base(live) else 1, table.roots))
        return set(map(id, [*live.objects, *(originals.objects if originals else ())]))

    def _open(self, opening: dict[str, Any], originals: Originals | None, lent: Any) -> set[int]:
        self.seen = 0
        if "restore" in opening:
            load_first_format(self.env, unpack(opening["restore"]))
            return set()
        table = Table(*unpack(opening["table"]))
        if "seed" not in opening:
            originals = originals or StandIns(table, Graph(stateful_layers(self.env))).covering(range(len(table.nodes)))
            put_back(table, originals)
            return set(map(id, originals.objects))
        older = self._rewind(table, originals)
        with globals_at(lent):
            observation = self._reset(opening)[0]
        self.seen = self._seen_after(observation)
        return older

    def _play(self, record: dict[str, Any], originals: Originals | None) -> Callable[[Any], bool]:
        opening, actions, events = record["opening"], record["actions"], record["events"]
        older = self._open(opening, originals, events.get(-1, {}).get("globals"))
        stepped, muted = self.unwrapped if self._is_quick else self.env, self._family.muted
        # Only the last observation is needed.
        hush: AbstractContextManager[Any] = muted(stepped) if muted and self._is_quick else nullcontext()
        for context, indices in ((hush, range(len(actions))[:-1]), (nullcontext(), range(len(actions))[-1:])):
            with context:
                for index in indices:
                    action = unpack(actions[index]) if isinstance(actions[index], bytes) else deepcopy(actions[index])
                    if (event := events.get(index)) is None:
                        observation = stepped.step(action)[0]
                    else:
                        observation = self._step_with(event, stepped, action)
                    self.seen = self._seen_after(observation) if "seed" in opening else 0
        return lambda thing: id(thing) in older

    def _step_with(self, event: dict[str, Any], stepped: Env, action: Any) -> Any:
        if "reseed" in event:
            _reseed(self.env, generators_of(self.env), event["reseed"])
        with globals_at(event.get("globals")), past_the_time_limit(stepped) if "unlimited" in event else nullcontext():
            return stepped.step(action)[0]

    def replay(self, record: dict[str, Any], originals: Originals | None, table: Table, layers: list[Any]) -> None:
        """Bring `layers`, which begin with those of this journal, to `table`; or refuse."""
        self.opening = None
        followed = [*range(len(stateful_layers(self.env))), table.roots - 1]
        while True:
            with unwatched(self.env):
                lasts = self._play(record, originals)
            live, repeats = Graph(layers), self.seen == record["seen"]
            may_do_more = not (self.rewinds_base or self._family.replays)
            if not may_do_more or (repeats and first_difference(table, live, lasts, followed) is None):
                break
            self.rewinds_base = True
        difference = first_difference(table, live, lasts)
        if repeats and difference is not None:
            # Clocks, and the wrappers that weren't replayed.
            put_back_copyable(table, None, live, range(table.roots), lasts)
            difference = first_difference(table, Graph(layers), lasts)
        if difference is not None or not repeats:
            raise SnapshotError(self._refusal(record, table, difference, repeats))
        self.adopt(record, originals)

    def _refusal(self, record: dict[str, Any], table: Table, difference: str | None, repeats: bool) -> str:
        hidden = [table.name_of(*table.place_of(index)) for index in (*table.replayed, *table.watched)[:1]]
        found = f"left {difference} other than it was" if repeats else "gave other observations than at first"
        unseeded = "; this episode began with no seed, so try reset(seed=...)" * (
            record["opening"].get("seed", 0) is None
        )
        return (
            f"{type(self.unwrapped).__name__} can't be restored: {hidden[0]} can't be copied, and replaying its "
            f"{len(record['actions'])} steps {found}, so it keeps state that a reset doesn't renew{unseeded}. Renew "
            "that in reset, or give it snapshot_state() and restore_state(state). Reset it before you go on"
        )


def journal_of(env: Env) -> Journal | None:
    """The one that follows this env's episode, or that of the wrappers beneath it."""
    while isinstance(env, gym.Wrapper):
        if isinstance(found := vars(env).get("_journal", env), Journal):
            return found
        env = env.env
    return None


def followed(env: Env) -> Env:
    """The env, beneath a new journal unless one of its wrappers has one."""
    return env if journal_of(env) is not None else Journal(env)

"""`snapshot` and `restore`."""

from itertools import zip_longest
from typing import Any

import gymnasium as gym
from gymnasium import wrappers

from wamprobe_gym.core.errors import SnapshotError, StorageError
from wamprobe_gym.envs.families import libraries_of
from wamprobe_gym.snapshots.first_format import load_first_format
from wamprobe_gym.snapshots.generators import global_state, globals_moved, set_global_state
from wamprobe_gym.snapshots.graph import Graph
from wamprobe_gym.snapshots.journal import Journal, journal_of
from wamprobe_gym.snapshots.layers import Env, Identity, identity_of, stateful_layers
from wamprobe_gym.snapshots.observation import layers_to_ask, present_observation
from wamprobe_gym.snapshots.rewinding import first_difference, put_back
from wamprobe_gym.snapshots.snapshot import Snapshot, snapshot_bytes
from wamprobe_gym.snapshots.stand_ins import StandIns
from wamprobe_gym.snapshots.table import Table
from wamprobe_gym.snapshots.traces import unwatched
from wamprobe_gym.storage.packing import NotPlainData, pack, unpack

_REMEDY = "so that it is restored by replay, or give it snapshot_state() and restore_state(state)"


def _never_reset(env: Env) -> bool:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, wrappers.OrderEnforcing) and not env.has_reset:
            return True
        env = env.env
    return False


def needs_replay(env: Env) -> bool:
    """Whether going back is likely to need it. A set is watched since it changes, and a table just in case."""
    graph = Graph(stateful_layers(env), "carried")
    return bool(graph.table.replayed) or any(isinstance(graph.objects[index], set) for index in graph.table.watched)


def keeps_its_objects(saved: Snapshot, env: Env) -> bool:
    """Whether each restore brings back the very same objects, as neither a replay nor the user's hooks may."""
    originals, _ = saved._ties.get(tuple(map(id, layers := stateful_layers(env))), (None, None))
    is_copied = isinstance(saved._content, dict) and originals is not None
    return is_copied and not any(account.vouches for account in originals.kinds[: len(layers)])


def _require_replayable(table: Table, journal: Journal | None) -> None:
    followed = 0 if journal is None or journal.opening is None else len(stateful_layers(journal))
    covered = table.reachable([*range(followed), table.roots - 1] if followed else [])
    for index in table.replayed:
        if index not in covered:
            where = "inside CounterfactualWrapper" if followed else "in CounterfactualWrapper before reset"
            raise SnapshotError(
                f"can't copy this env, since {table.name_of(*table.place_of(index))} isn't plain data: wrap it "
                f"{where}, {_REMEDY}"
            )


def snapshot(env: Env) -> Snapshot:
    """Capture all that decides the future of `env` and its wrappers, or refuse and name what can't be captured.

    An env or a wrapper can do that itself with `snapshot_state()`, which returns plain data, and
    `restore_state(state)`.
    """
    if _never_reset(env):
        raise SnapshotError("reset the env before taking a snapshot")
    layers, record, opening = stateful_layers(env), None, None
    descriptions, hashes = zip(*map(identity_of, layers), strict=True)
    try:
        graph = Graph(layers)
        if (table := graph.table).replayed or table.watched:
            _require_replayable(table, journal := journal_of(env))
            if journal is not None and journal.opening is not None:
                record, opening = journal.record(), journal.originals
        content = {"table": list(table), "settings": list(hashes), "journal": record}
        # A journal goes on changing.
        data = content if record is None else pack(content)
    except NotPlainData as error:
        raise SnapshotError(f"a snapshot holds only plain data, but the env's state has {error}") from error
    return Snapshot(descriptions, data, libraries_of(layers[0]), {tuple(map(id, layers)): (graph.originals, opening)})


def _require_same_env(saved: Snapshot, layers: list[Any], settings: list[dict[str, str]]) -> None:
    identities: list[Identity] = list(map(identity_of, layers))
    for theirs, ours in zip_longest(
        saved.layers, (each.description for each in identities), fillvalue="no further wrapper"
    ):
        if theirs != ours:
            raise SnapshotError(f"the snapshot is of another env: it has {theirs} where this env has {ours}")
    for layer, identity, hashes in zip(layers, identities, settings, strict=False):
        if hashes != identity.hashes:
            unequal = sorted(name for name, _ in hashes.items() ^ identity.hashes.items())
            raise SnapshotError(f"the snapshot is of another env: its {type(layer).__name__} had another {unequal[0]}=")


def _load(env: Env, saved: Snapshot, layers: list[Any], table: Table, record: Any) -> None:
    originals, opening = saved._ties.get(key := tuple(map(id, layers)), (None, None))
    journal, changed = journal_of(env), None
    if not table.replayed:
        try:
            originals = originals or StandIns(table, Graph(layers)).covering(range(len(table.nodes)))
        except SnapshotError:
            if record is None or journal is None:
                raise
        else:
            saved._ties[key] = originals, opening
            put_back(table, originals)
            changed = first_difference(table, Graph(layers)) if table.watched else None
            if changed is None:
                return _follow_on(journal, table, layers, originals, record, opening)
    if record is None or journal is None:
        cause = f"{changed} has changed, and can't be put back" if changed else "this snapshot is restored by replay"
        raise SnapshotError(f"{cause}: wrap the env in CounterfactualWrapper before reset, {_REMEDY}")
    return journal.replay(record, opening, table, layers)


def _follow_on(
    journal: Journal | None, table: Table, layers: list[Any], originals: Any, record: Any, opening: Any
) -> None:
    if journal is None:
        return
    if record is not None:
        journal.adopt(record, opening)
    elif journal.opening is None and not journal.may_need_replay:
        return
    elif len(layers) == len(followed := stateful_layers(journal)):
        journal.begin_at(table, originals)
    else:
        journal.begin_here(followed)


def _load_older(env: Env, states: list[Any]) -> None:
    with unwatched(env):
        load_first_format(env, states)
    if (journal := journal_of(env)) is not None:
        journal.forget()
        journal.opening = {"restore": pack(states[: len(stateful_layers(journal))])}


def load_snapshot(env: Env, saved: Snapshot) -> None:
    """`restore`, without the cost of rebuilding the observation."""
    if not isinstance(saved, Snapshot):
        raise SnapshotError(f"expected a Snapshot, not a {type(saved).__name__}")
    layers = stateful_layers(env)
    stored: Any = unpack(content) if isinstance(content := saved._content, bytes) else content
    if tuple(map(id, layers)) in saved._ties:
        return _load(env, saved, layers, Table(*stored["table"]), stored["journal"])
    try:
        is_first_format = isinstance(stored, list)
        _require_same_env(saved, layers, (stored[0] if is_first_format else stored).get("settings", ()))
        if _never_reset(env):
            with unwatched(env):
                env.reset(seed=0)
        if is_first_format:
            return _load_older(env, stored)
        return _load(env, saved, layers, Table(*stored["table"]), stored["journal"])
    except (LookupError, TypeError) as error:
        raise StorageError(f"the snapshot is damaged, or of another version of this env ({error!r})") from error


def restore(env: Env, snapshot: Snapshot) -> Any:
    """Put `env`, or an equal env, back to where the snapshot was taken, and return the observation there.

    The observation is None where no layer kept it, as under a bare `DelayObservation`; the restore is exact
    all the same. Under `CounterfactualWrapper` it is always there.
    """
    load_snapshot(env, snapshot)
    asked, is_harmless = layers_to_ask(env)
    if is_harmless:
        return present_observation(asked)
    before, users = _data_of(env), global_state()
    observation = present_observation(asked)
    if _data_of(env) != before or globals_moved(users):
        # Asking drew noise, or shifted a history, so this isn't the observation that was seen.
        set_global_state(users)
        load_snapshot(env, snapshot)
        return None
    return observation


def _data_of(env: Env) -> bytes:
    return snapshot_bytes(snapshot(env))

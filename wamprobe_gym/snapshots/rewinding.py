"""Putting a graph back, and finding where two differ.

The very objects that it was taken from are filled again, so whoever else holds one sees it rewound too.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

import gymnasium as gym

from wamprobe_gym.snapshots import kinds
from wamprobe_gym.snapshots.accounts import Account
from wamprobe_gym.snapshots.bytecode import MISSING
from wamprobe_gym.snapshots.graph import Graph, Originals
from wamprobe_gym.snapshots.kinds import Kind
from wamprobe_gym.snapshots.packages import is_users
from wamprobe_gym.snapshots.stand_ins import StandIns
from wamprobe_gym.snapshots.table import RAW, Table, items_of
from wamprobe_gym.storage.packing import pack


def _assign(thing: Any, kind: Kind | Account | None, attributes: dict[str, Any]) -> None:
    if isinstance(kind, Account):
        kind.assign(thing, attributes)
    elif kind is None:
        for label in attributes.keys() & thing.keys():
            value = MISSING if type(value := attributes[label]) is bytes and value == MISSING else value
            if thing[label].get() is not value:
                thing[label].set(value)
    else:
        for slot in kind.slots:
            if slot.__name__ in attributes:
                slot.__set__(thing, attributes.pop(slot.__name__))
            else:
                with suppress(AttributeError):
                    slot.__delete__(thing)
        if kind.has_attributes:
            vars(thing).update(attributes)
            for name in vars(thing).keys() - attributes.keys():
                del vars(thing)[name]


def put_back(table: Table, originals: Originals, indices: Iterable[int] | None = None) -> None:
    chosen, (objects, kinds_) = range(len(table.nodes)) if indices is None else sorted(indices), originals
    _fill(table, originals, chosen)
    watched = {index: kinds_[index] for index in table.watched if index in chosen}
    if remade := {index: kind.make for index, kind in watched.items() if isinstance(kind, Kind) and kind.is_remade}:
        for index, make in remade.items():
            items = [objects[v[0]] if type(v) is list else v for v in items_of(table.nodes[index])]
            objects[index] = make and make(None, items)
        _fill(table, originals, chosen)


def _fill(table: Table, originals: Originals, chosen: Iterable[int]) -> None:
    objects, nodes = originals.objects, table.nodes
    kinds_: list[Any] = originals.kinds
    # Attributes come first, since a key's hash may rest on them.
    for index in chosen:
        held, kind = nodes[index][2], kinds_[index]
        if type(kind) is Account or (held if kind is None else kind.has_attributes or kind.slots):
            _assign(objects[index], kind, {name: objects[v[0]] if type(v) is list else v for name, v in held.items()})
    for index in chosen:
        if (kind := kinds_[index]) is not None and kind.fill is not None:
            items = nodes[index][1] or ()
            items = items[RAW] if type(items) is dict else [objects[v[0]] if type(v) is list else v for v in items]
            kind.fill(objects[index], items)


def put_back_copyable(
    table: Table,
    originals: Originals | None,
    live: Graph,
    roots: Iterable[int],
    lasts: Callable[[Any], bool] = lambda thing: True,
) -> None:
    """Only what leads to nothing hidden, either then or now: a pointer to a freed body must not come back.

    It looks inside the user's objects that hold hidden ones, if they `last`.
    """
    then, now = table.leading_to(table.replayed), live.table.leading_to(live.table.replayed)
    whole: list[int] = []
    partly: dict[int, dict[str, Any]] = {}
    seen = set()
    for ours, theirs in (waiting := [(root, root) for root in roots]):
        if ours not in then and theirs not in now:
            whole.append(ours)
            continue
        for step, saved, present in table.beside(ours, live.table, theirs):
            hides = type(saved) is list and saved[0] in then, type(present) is list and present[0] in now
            if not any(hides) and step[0] == "." and saved is not ...:
                partly.setdefault(theirs, {})[step[1:]] = saved
            elif (
                all(hides) and saved[0] >= table.roots and saved[0] not in seen and _may_enter(live, present[0], lasts)
            ):
                seen.add(saved[0])
                waiting.append((saved[0], present[0]))
    held = [v[0] for own in partly.values() for v in own.values() if type(v) is list and v[0] >= table.roots]
    indices = table.reachable([*whole, *held])
    originals = originals or StandIns(table, live).covering(indices)
    put_back(table, originals, indices)
    for index, attributes in partly.items():
        thing, kind = live.objects[index], live.kinds[index]
        for name, value in attributes.items():
            value = originals.objects[value[0]] if type(value) is list else value
            if kind is None:
                _assign(thing, kind, {name: value})
            elif name in getattr(thing, "__dict__", ()):
                vars(thing)[name] = value
            else:
                object.__setattr__(thing, name, value)


def _may_enter(live: Graph, index: int, lasts: Callable[[Any], bool]) -> bool:
    thing = live.objects[index]
    is_open = isinstance(thing, list | dict | tuple | gym.Env) or type(thing) in kinds.NATIVE
    return lasts(thing) and (is_open or is_users(type(thing), live.packages))


def first_difference(
    table: Table,
    live: Graph,
    lasts: Callable[[Any], bool] = lambda thing: True,
    roots: Collection[int] | None = None,
    ignored: Collection[str] = (),
) -> str | None:
    """Names where the env differs from the table. Objects that a reset builds anew around a simulator don't count."""
    if pack(table.nodes) == pack(live.nodes):
        return None
    other = live.table
    hiding = other.leading_to(other.replayed)
    seen = set(range(table.roots))
    for root in range(table.roots) if roots is None else roots:
        for ours, theirs, way in (waiting := [(root, root, "")]):
            first, second = table.nodes[ours], other.nodes[theirs]
            is_raw = type(first[1]) is dict or type(second[1]) is dict
            if first[0] != second[0] or (is_raw and pack(first[1]) != pack(second[1])):
                return table.name_of(root, way.removeprefix(".") or "its saved state")
            for step, saved, present in table.beside(ours, other, theirs):
                place = way + step * (step[0] == "." or type(saved) is list)
                if step[0] == "." and step[1:] in ignored:
                    continue
                if type(saved) is type(present) is list:
                    if saved[0] not in seen and _counts(live, present[0], hiding, lasts):
                        seen.add(saved[0])
                        waiting.append((saved[0], present[0], place))
                elif saved is ... or present is ... or pack(saved) != pack(present):
                    return table.name_of(root, place.removeprefix("."))
    return None


def _counts(live: Graph, index: int, hiding: set[int], lasts: Callable[[Any], bool]) -> bool:
    if index in hiding:
        return _may_enter(live, index, lasts) or (index in live.table.replayed and lasts(live.objects[index]))
    # A new set of objects has another order, as in any two runs.
    return not isinstance(live.objects[index], set) or lasts(live.objects[index])

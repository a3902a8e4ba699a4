"""Putting a graph back, and finding where two differ.

In the env that it was taken from, the very objects are filled again, so whoever else holds one sees it rewound too. In
another env, the objects in the same places stand in, and what is missing is made. No code is imported or run for that,
and only classes and functions that the env itself holds or names can come about.
"""

import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from types import FunctionType
from typing import Any

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.errors import SnapshotError, one_line
from wamprobe_gym.snapshots import kinds
from wamprobe_gym.snapshots.accounts import Account, account_of
from wamprobe_gym.snapshots.graph import Graph, Originals
from wamprobe_gym.snapshots.kinds import CONSTANT, HIDDEN, Kind
from wamprobe_gym.snapshots.packages import is_users, label_of, package_name
from wamprobe_gym.snapshots.table import BORROWED, LARGE, OBJECTS, RAW, UNORDERED, VIEW, Table, items_of
from wamprobe_gym.storage.packing import pack

_VARIANTS = {OBJECTS: kinds.OBJECT_ARRAY, UNORDERED: kinds.UNORDERED_SET, VIEW: kinds.ARRAY, BORROWED: kinds.ARRAY}
_ALWAYS_MAKEABLE = {label_of(kind): kind for kind in (*kinds.NATIVE, *np.sctypeDict.values())}


def _assign(thing: Any, kind: Kind | Account | None, attributes: dict[str, Any]) -> None:
    if isinstance(kind, Account):
        kind.assign(thing, attributes)
    elif kind is None:
        for label in attributes.keys() & thing.keys():
            if thing[label].get() is not attributes[label]:
                thing[label].set(attributes[label])
    else:
        for slot in kind.slots:
            with suppress(AttributeError):
                slot.__set__(thing, attributes.pop(slot.__name__)) if slot.__name__ in attributes else slot.__delete__(
                    thing
                )
        if kind.has_attributes:
            vars(thing).clear()
            vars(thing).update(attributes)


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
    (objects, kinds_), nodes = originals, table.nodes
    # Attributes come first, since a key's hash may rest on them.
    for index in chosen:
        held, kind = nodes[index][2], kinds_[index]
        if type(kind) is Account or (held if kind is None else kind.has_attributes or kind.slots):
            _assign(objects[index], kind, {name: objects[v[0]] if type(v) is list else v for name, v in held.items()})
    for index in chosen:
        if (kind := kinds_[index]) is not None and kind.fill is not None:
            items = nodes[index][1] or ()
            items = items[RAW] if type(items) is dict else [objects[v[0]] if type(v) is list else v for v in items]
            kind.fill(objects[index], items)  # type: ignore[arg-type]


def _pairs(table: Table, ours: int, other: Table, theirs: int) -> list[tuple[str, Any, Any]]:
    """The values in the same places of two nodes; `...` where one has none."""
    first, second = dict(table.children(ours)), dict(other.children(theirs))
    return [(step, first.get(step, ...), second.get(step, ...)) for step in first | second]


class StandIns:
    """For each node of a table from elsewhere, an object of the env that `live` was just taken from."""

    def __init__(self, table: Table, live: Graph) -> None:
        self._table, self._live = table, live
        self._counterparts = {root: root for root in range(table.roots)}
        taken = set(self._counterparts)
        for index in (waiting := list(self._counterparts)):
            for _, ours, theirs in _pairs(table, index, live.table, self._counterparts[index]):
                if type(ours) is type(theirs) is list and ours[0] not in self._counterparts and theirs[0] not in taken:
                    self._counterparts[ours[0]] = theirs[0]
                    if table.nodes[ours[0]][0] == live.nodes[theirs[0]][0]:
                        taken.add(theirs[0])
                        waiting.append(ours[0])
        count = len(table.nodes) - table.roots
        self.originals = Originals(
            live.objects[: table.roots] + [...] * count, live.kinds[: table.roots] + [None] * count
        )
        self._met = {node[0]: index for index, node in enumerate(live.nodes)}
        self._named = {label: each for reading in live.readings for label, each in reading.makeable.items()}

    def covering(self, indices: Iterable[int]) -> Originals:
        for index in indices:
            try:
                self._stand_in(index)
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                place = self._table.name_of(*self._table.place_of(index))
                raise SnapshotError(f"this env has nothing to take the place of {place} ({one_line(error)})") from error
        return self.originals

    def _value(self, value: Any) -> Any:
        return self._stand_in(value[0]) if type(value) is list else value

    def _stand_in(self, index: int) -> Any:
        objects, kinds_ = self.originals
        if objects[index] is ...:
            objects[index], kinds_[index] = self._kept(index) or self._made(index)
        return objects[index]

    def _kept(self, index: int) -> tuple[Any, Kind | Account | None] | None:
        label, items = self._table.nodes[index][0], items_of(self._table.nodes[index])
        if (place := self._counterparts.get(index)) is None or self._live.nodes[place][0] != label:
            return None
        thing, kind, present = self._live.objects[place], self._live.kinds[place], items_of(self._live.nodes[place])
        if isinstance(kind, Account) or kind is None or kind.care != "copied" or kind is CONSTANT:
            fits = True
        elif isinstance(thing, np.ndarray):
            # The user may still hold it as an observation, so it isn't written over unless its memory is a simulator's.
            is_own = label.endswith(BORROWED) or (present == items and thing.base is None)
            fits = is_own and present[:2] == items[:2] and kind is not kinds.OBJECT_ARRAY
        elif kind.fill is None:
            wanted, held = list(map(self._value, items)) if not kind.is_raw else [], kind.read(thing)
            fits = pack(items) == pack(present) if kind.is_raw else _are_same(wanted, held)
        elif kind.is_raw:
            fits = _form(present) == _form(items)
        else:
            fits = True
        return (thing, kind) if fits else None

    def _class(self, label: str) -> Any:
        if found := self._named.get(label) or _ALWAYS_MAKEABLE.get(label):
            return found
        if label in self._met:
            return type(self._live.objects[self._met[label]])
        module, _, name = label.rpartition(".")
        packages = {
            package_name(each) for layer in self._live.objects[: self._table.roots - 1] for each in type(layer).__mro__
        }
        found = getattr(sys.modules.get(module), name, None)
        if not isinstance(found, type) or package_name(found) not in packages - sys.stdlib_module_names:
            raise LookupError(f"its code doesn't name {label}")
        return found

    def _function(self, index: int, name: str) -> tuple[Any, Kind]:
        label, items = self._table.nodes[index][0], items_of(self._table.nodes[index])
        met = self._live.objects[self._met[label]] if label in self._met else None
        if not items:
            return met or self._class(name), CONSTANT
        if met is not None and not isinstance(met, FunctionType):
            owner = self._value(items[0])
            return getattr(owner, met.__name__), kinds.BOUND
        if met is None and name not in self._named:
            # Of a function that an env was given, only the presence is compared.
            return self._live.objects[self._counterparts[index]], CONSTANT
        code, variables = self._named[name] if met is None else (met.__code__, met.__globals__)
        defaults, keywords, *cells = map(self._value, items)
        function = FunctionType(code, variables, None, defaults, tuple(cells))
        function.__kwdefaults__ = keywords
        return function, kinds.FUNCTION

    def _made(self, index: int) -> tuple[Any, Kind | Account | None]:
        (label, _, attributes), items = self._table.nodes[index], items_of(self._table.nodes[index])
        name, _, variant = label.partition("|")
        if not name:
            return self._function(index, variant)
        if index in self._table.replayed or variant == LARGE:
            return None, HIDDEN
        if variant == VIEW:
            offset, *strides = attributes["at"]
            return np.ndarray(
                items[1], kinds.plain_dtype(items[0]), self._value(attributes["of"]), offset, strides
            ), kinds.ARRAY
        if label in self._met and self._live.kinds[self._met[label]] is CONSTANT and not items:
            return self._live.objects[self._met[label]], CONSTANT
        if issubclass(made := self._class(name), gym.Env):
            env = object.__new__(made)
            return env, account_of(env, self._live.packages, "snapshot")
        if (kind := _VARIANTS.get(variant) or kinds.kind_of_class(made)).make is None:
            if kind is CONSTANT or kind.care != "copied":
                return None, HIDDEN
            raise TypeError(f"a {name} can't be made")
        return kind.make(made, list(map(self._value, items)) if kind.fill is None and not kind.is_raw else items), kind


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(
        ours is theirs
        or (type(ours) is type(theirs) and isinstance(ours, int | float | str | bytes) and ours == theirs)
        for ours, theirs in zip(first, second, strict=True)
    )


def _form(items: Any) -> Any:
    """Of a tensor its type and shape, and of a generator its algorithm."""
    return items[0].get("bit_generator") if isinstance(items[0], dict) else items[:-1]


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
        for step, saved, present in _pairs(table, ours, live.table, theirs):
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
            else:
                object.__setattr__(thing, name, value) if name not in getattr(thing, "__dict__", ()) else vars(
                    thing
                ).update({name: value})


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
            for step, saved, present in _pairs(table, ours, other, theirs):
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

"""Objects for a table that was taken from another env.

Those in the same places stand in, and what is missing is made. No code is imported for that, and only classes and
functions that the env itself holds or names can come about.
"""

import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import gymnasium as gym
import numpy as np

from wamprobe_gym.core.errors import SnapshotError, one_line
from wamprobe_gym.snapshots import kinds
from wamprobe_gym.snapshots.accounts import Account, account_of
from wamprobe_gym.snapshots.graph import Graph, Originals
from wamprobe_gym.snapshots.kinds import CONSTANT, HIDDEN, Kind
from wamprobe_gym.snapshots.packages import is_known, label_of, package_name
from wamprobe_gym.snapshots.table import BORROWED, LARGE, OBJECTS, TIES, UNORDERED, VIEW, Table, items_of
from wamprobe_gym.storage.packing import pack

_VARIANTS = {OBJECTS: kinds.OBJECT_ARRAY, UNORDERED: kinds.UNORDERED_SET, VIEW: kinds.ARRAY, BORROWED: kinds.ARRAY}
_HOLDERS = (dict, list, set)
_ALWAYS_MAKEABLE = {label_of(kind): kind for kind in (*kinds.NATIVE, *np.sctypeDict.values())}


class StandIns:
    """For each node of a table from elsewhere, an object of the env that `live` was just taken from."""

    def __init__(self, table: Table, live: Graph) -> None:
        self._table, self._live = table, live
        self._counterparts = {root: root for root in range(table.roots)}
        taken = set(self._counterparts)
        for index in (waiting := list(self._counterparts)):
            for _, ours, theirs in table.beside(index, live.table, self._counterparts[index]):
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
        ours, theirs = (each.nodes[each.roots - 1][2].get(TIES) for each in (self._table, self._live.table))
        if ours and tuple(ours) != theirs:
            raise SnapshotError(
                "only the env that this snapshot is of can take it: it keeps the id() of objects, or views of tensors"
            )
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
            package_name(each) for layer in self._live.objects[: self._table.roots] for each in type(layer).__mro__
        }
        packages |= {package_name(kind) for kind in map(type, self._live.objects) if not is_known(kind)}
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
        if (
            met is None
            and len(items) == 2
            and type(items[1]) is str
            and type(owner := self._value(items[0])) in _HOLDERS
        ):
            return getattr(owner, items[1]), kinds.BOUND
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

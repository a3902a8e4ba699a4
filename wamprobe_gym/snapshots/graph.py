"""One walk over everything that can be reached from an env and its wrappers."""

import io
import sys
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from wamprobe_gym.envs.families import family_of
from wamprobe_gym.envs.families.family import Family
from wamprobe_gym.snapshots import kinds
from wamprobe_gym.snapshots.accounts import Account, Purpose, account_for, account_of
from wamprobe_gym.snapshots.bytecode import (
    Reading,
    Variable,
    calls_a_binary,
    code_label,
    is_memoised,
    reading_of_class,
    reading_of_function,
)
from wamprobe_gym.snapshots.generators import is_generator, is_global
from wamprobe_gym.snapshots.kinds import CONSTANT, HIDDEN, LARGE_BYTES, Kind
from wamprobe_gym.snapshots.layers import is_bystander
from wamprobe_gym.snapshots.packages import is_known, is_users, label_of, module_name, package_name
from wamprobe_gym.snapshots.table import (
    BORROWED,
    INLINE,
    LARGE,
    OBJECTS,
    RAW,
    TIES,
    UNORDERED,
    VIEW,
    Node,
    Table,
    items_of,
)

_ARRAY_LABEL = "numpy.ndarray"


class Originals(NamedTuple):
    """The objects that a table's nodes stand for in one env, and how each is filled."""

    objects: list[Any]
    kinds: list[Kind | Account | None]


@lru_cache(256)
def _plan(
    classes: tuple[type, ...], families: tuple[Family, ...], purpose: Purpose
) -> tuple[frozenset[str], list[Account], list[str]]:
    """The packages that the env comes from, each layer's account, and the labels of the roots."""
    packages = frozenset(package_name(each) for kind in classes for each in kind.__mro__ if not is_known(each))
    accounts = [account_for(*pair, packages, purpose) for pair in zip(classes, families, strict=True)]
    return packages, accounts, [*map(label_of, classes), "shared variables"]


@lru_cache(1024)
def _of_class(kind: type, packages: frozenset[str]) -> tuple[str, Kind, Reading | None]:
    if any(is_users(each, packages) for each in kind.__mro__):
        return label_of(kind), kinds.kind_of_class(kind), reading_of_class(kind, packages)
    return label_of(kind), HIDDEN if calls_a_binary(kind) else kinds.kind_of_class(kind), None


def _owner(view: Any) -> Any:
    while isinstance(view, np.ndarray) and view.base is not None:
        view = view.base
    return view


def _leaf_spaces(space: Any) -> list[Any]:
    parts = getattr(space, "spaces", None)
    if parts is None:
        return [space]
    return [leaf for part in (parts.values() if isinstance(parts, dict) else parts) for leaf in _leaf_spaces(part)]


class Graph:
    """One walk. Nothing is left out but what `Account` skips; what can't be copied is listed in the table."""

    def __init__(self, layers: list[Any], purpose: Purpose = "snapshot") -> None:
        _ = layers[0].np_random  # which is made on first use, and would then be seeded by the operating system
        self.packages, accounts, labels = _plan(tuple(map(type, layers)), tuple(map(family_of, layers)), purpose)
        self._purpose = purpose
        self.variables: dict[str, Variable] = {}
        self.objects: list[Any] = [*layers, self.variables]
        self.kinds: list[Kind | Account | None] = [*accounts, None]
        self.nodes: list[Node] = [[label, None, {}] for label in labels]
        self.table = Table(self.nodes, len(self.nodes), [], [])
        self.outputs: list[int] = []
        self.readings: list[Reading] = []
        self._indices = {id(layer): index for index, layer in enumerate(layers)}
        self._views: list[int] = []
        self._spaces: list[Any] = []
        self._read = 0
        self._read_all()
        if self.readings and any("sample" in each.names for each in self.readings):
            held = (getattr(layer, name, None) for layer in layers for name in ("action_space", "observation_space"))
            leaves = [leaf for space in (*held, *self._spaces) if space is not None for leaf in _leaf_spaces(space)]
            self.nodes[len(layers)][2]["the generators of spaces"] = self._refer([each.np_random for each in leaves])
        if self._views:
            self._tie_views()
        self._read_all()
        if self.readings and (ties := self._ties()):
            self.nodes[len(layers)][2][TIES] = ties

    def _ties(self) -> tuple[int, ...]:
        """Addresses of objects that it keeps as numbers, and where its tensors lie within others."""
        ties: list[int] = []
        if any("id" in each.read for each in self.readings):
            values = (value for node in self.nodes for value in (*items_of(node), *node[2].values()))
            ties += [value for value in values if type(value) is int and value in self._indices]
        if "torch" in sys.modules:
            tensors = (each for each, node in zip(self.objects, self.nodes, strict=True) if node[0] == "torch.Tensor")
            ties += [each.storage_offset() for each in tensors if id(each._base) in self._indices]
        return tuple(ties)

    @property
    def originals(self) -> Originals:
        return Originals(self.objects, self.kinds)

    def generators(self) -> list[Any]:
        return [
            each
            for each, kind in zip(self.objects, self.kinds, strict=True)
            if type(kind) is Kind and kind.is_raw and kind is not kinds.ARRAY and is_generator(each)
        ]

    def _add(self, thing: Any, label: str, kind: Kind | Account) -> list[int]:
        self._indices[id(thing)] = index = len(self.nodes)
        self.objects.append(thing)
        self.kinds.append(kind)
        self.nodes.append([label, None, {}])
        return [index]

    def _refer(self, value: Any, name: str = "", holder: Reading | None = None, *, of_env: bool = False) -> Any:
        if (kind := type(value)) in INLINE:
            return value
        if (index := self._indices.get(id(value))) is not None:
            return [index]
        if (
            kind is np.ndarray
            and value.base is None
            and (of_env or value.nbytes < LARGE_BYTES)
            and not value.dtype.hasobject
        ):
            return self._add(value, _ARRAY_LABEL, kinds.ARRAY)
        if (simple := _SIMPLE.get(kind)) is not None:
            return self._add(value, *simple)
        if kind is object and of_env:
            return self._add(value, "builtins.object", HIDDEN)  # it holds nothing, so it stands for something else
        if kind is tuple and INLINE.issuperset(map(type, value)):
            return value
        if isinstance(value, np.ndarray):
            return self._add(value, *self._of_array(value, of_env))
        if kind is set and holder is not None and name in holder.names:
            readings = (each.reading for each in self.kinds[: self.table.roots] if isinstance(each, Account))
            if not any(name in each.ordered for each in (holder, *readings, *self.readings)):
                return self._add(value, f"builtins.set|{UNORDERED}", kinds.UNORDERED_SET)
        return self._add(value, *self._of_object(value))

    def _of_array(self, values: Any, of_env: bool) -> tuple[str, Kind]:
        label = _label(type(values))
        if values.dtype.hasobject:
            return f"{label}|{OBJECTS}", kinds.OBJECT_ARRAY
        if values.nbytes >= LARGE_BYTES and not (of_env and values.flags.writeable):
            is_sealed = not (
                values.flags.writeable or (isinstance(owner := _owner(values), np.ndarray) and owner.flags.writeable)
            )
            return f"{label}|{LARGE}", CONSTANT if is_sealed else kinds.CHECKSUM
        if isinstance(_owner(values), np.ndarray):
            self._views += [len(self.nodes)] * (values.base is not None)
            return label, kinds.kind_of_class(values.__class__)
        return f"{label}|{BORROWED}", kinds.ARRAY

    def _of_object(self, thing: Any) -> tuple[str, Kind | Account]:
        if isinstance(thing, type | ModuleType | np.ufunc):
            return f"|{label_of(thing) if not isinstance(thing, np.ufunc) else thing.__name__}", CONSTANT
        if isinstance(thing, FunctionType):
            if is_users(thing, self.packages):
                self._take(reading_of_function(thing, self.packages))
            is_constant = not thing.__closure__ and not is_users(thing, self.packages)
            return f"|{code_label(module_name(thing), thing.__code__)}", CONSTANT if is_constant else kinds.FUNCTION
        if isinstance(thing, BuiltinFunctionType | MethodWrapperType):
            is_unbound = isinstance(thing.__self__, ModuleType | type | None)
            return f"|{label_of(thing)}", CONSTANT if is_unbound else kinds.BOUND
        if isinstance(thing, gym.Env):
            looks_on = is_bystander(thing) and thing.unwrapped is self.objects[0]
            return _label(type(thing)), CONSTANT if looks_on else account_of(thing, self.packages, self._purpose)
        if isinstance(thing, gym.Space) and (package_name(type(thing)) == "gymnasium" or "_value" not in vars(thing)):
            self._spaces.append(thing)
            return _label(type(thing)), CONSTANT
        if is_memoised(thing) and "<locals>" in thing.__qualname__:
            return _label(type(thing)), HIDDEN  # made by the env, so its results may be of this episode
        if isinstance(thing, io.IOBase):
            return _label(type(thing)), kinds.kind_of_file(thing)
        label, kind, reading = _of_class(thing.__class__, self.packages)
        if reading is not None:
            self._take(reading)
        return label, CONSTANT if kind.is_raw and is_global(thing) else kind

    def _take(self, reading: Reading) -> None:
        if not reading.names or reading in self.readings:
            return
        self.readings.append(reading)
        shared = self.nodes[self.table.roots - 1][2]
        for name in sorted({*reading.unseen} - shared.keys()):
            shared[name] = self._add(object(), name, HIDDEN)
        for variable in reading.variables:
            if variable.label not in self.variables and self._is_state(value := variable.get(), variable, reading):
                self.variables[variable.label] = variable
                shared[variable.label] = self._refer(value, variable.name)

    def _is_state(self, value: Any, variable: Variable, reading: Reading) -> bool:
        """A constant stays the user's to edit, and a library's object, such as a logger or a model, stays its own."""
        if isinstance(value, gym.Space) and "sample" not in reading.names:
            return False
        if type(value) in INLINE:
            return variable.name in reading.stored
        kind = type(value)
        is_data = kind in kinds.NATIVE or package_name(kind) in ("builtins", "collections", "itertools", "queue")
        return is_data or is_generator(value) or isinstance(value, gym.Space) or is_users(kind, self.packages)

    def _read_env(self, index: int, env: Any, account: Account) -> None:
        if (reading := account.reading).names:
            self._take(reading)
        node, refer = self.nodes[index], self._refer
        node[1] = {RAW: account.read(env)} if account.saves else None
        skipped, walked = account.skipped, account.walked
        node[2] = {
            name: value if type(value) in INLINE else refer(value, name, reading, of_env=True)
            for name, value in vars(env).items()
            if name not in skipped and (name in walked or not account.skips(name, value))
        }
        if account.family.replays and not account.has_hooks:
            node[2]["its simulator"] = self._add(object(), "simulator", HIDDEN)

    def _read_object(self, index: int, thing: Any, kind: Kind) -> None:
        node, refer = self.nodes[index], self._refer
        try:
            items = kind.read(thing)
        except Exception:  # as from a compiled object that can't be copied
            items, kind = [], HIDDEN
            self.kinds[index] = kind
        if kind.is_raw:
            node[1] = {RAW: items}
        elif items:
            node[1] = items if INLINE.issuperset(map(type, items)) else list(map(refer, items))
        if kind.has_attributes or kind.slots:
            reading = _of_class(thing.__class__, self.packages)[2]
            node[2] = {
                name: value if type(value) in INLINE else refer(value, name, reading)
                for name, value in _attributes_of(thing, kind).items()
            }
        if kind.care != "copied":
            lists = {"watched": self.table.watched, "replayed": self.table.replayed, "output": self.outputs}
            lists[kind.care].append(index)

    def _read_all(self) -> None:
        while (index := self._read) < len(self.nodes):
            self._read += 1
            if isinstance(kind := self.kinds[index], Kind):
                self._read_object(index, self.objects[index], kind)
            elif kind is not None:
                self._read_env(index, self.objects[index], kind)

    def _tie_views(self) -> None:
        """Arrays that share memory must share it in another env too."""
        owners = Counter(id(_owner(self.objects[index])) for index in self._views)
        for index in self._views[:]:
            view, node = self.objects[index], self.nodes[index]
            if id(owner := _owner(view)) in self._indices or owners[id(owner)] > 1:
                offset = view.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
                node[0], node[2] = f"{_ARRAY_LABEL}|{VIEW}", {"of": self._refer(owner), "at": (offset, *view.strides)}


_label: Callable[[Any], str] = lru_cache(1024)(label_of)
# The commonest, which need no closer look.
_SIMPLE = {
    kind: (label_of(kind), kinds.kind_of_class(kind))
    for kind in (list, dict, np.random.Generator, np.float64, np.float32, np.int64)
}


def _attributes_of(thing: Any, kind: Kind) -> dict[str, Any]:
    found = dict(vars(thing)) if kind.has_attributes else {}
    for slot in kind.slots:
        try:
            found[slot.__name__] = slot.__get__(thing)
        except AttributeError:
            continue
    return found

"""What an env's code does with names, read from its bytecode. It finds the state that no attribute holds."""

import inspect
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib import import_module
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import gymnasium as gym

from wamprobe_gym.snapshots.instructions import codes_in, uses_of, writes_files
from wamprobe_gym.snapshots.packages import (
    is_known,
    is_local,
    is_unknown_binary,
    is_users,
    label_of,
    module_name,
    package_name,
)
from wamprobe_gym.snapshots.table import INLINE

_WRAPPER_ENTRIES = ("step", "reset", "observation", "action", "reward")
# The walk takes these for constants.
_SETUP = frozenset({"action_space", "observation_space", "metadata"})
MISSING: Any = b"\0not set yet"


def code_label(module: str, code: CodeType) -> str:
    """The lambdas of one function share a name, so their content tells them apart."""
    constants = [each for each in code.co_consts if isinstance(each, int | float | str)]
    content = zlib.crc32(code.co_code + repr((code.co_names, constants)).encode())
    return f"{module}.{code.co_qualname}" + (f"#{content}" if code.co_name == "<lambda>" else "")


def functions_behind(member: Any) -> list[FunctionType]:
    if isinstance(member, property):
        return [each for part in (member.fget, member.fset) for each in functions_behind(part)]
    if isinstance(member, cached_property):
        return functions_behind(member.func)
    if isinstance(member, staticmethod | classmethod):
        return functions_behind(member.__func__)
    inner = inspect.getattr_static(member, "__wrapped__", None) if callable(member) else None
    return ([member] if isinstance(member, FunctionType) else []) + (functions_behind(inner) if inner else [])


def names_in(functions: Iterable[FunctionType]) -> set[str]:
    return {name for function in functions for code in codes_in(function.__code__) for name in code.co_names}


def methods_of(classes: Iterable[type]) -> dict[str, list[FunctionType]]:
    methods: dict[str, list[FunctionType]] = {}
    for kind in classes:
        for name, member in vars(kind).items():
            methods.setdefault(name, []).extend(functions_behind(member))
    return {name: functions for name, functions in methods.items() if functions}


def called_from(
    methods: dict[str, list[FunctionType]], entries: Iterable[str], avoided: Iterable[str] = ()
) -> set[str]:
    reached, waiting = set(), [name for name in entries if name in methods]
    while waiting:
        reached.add(name := waiting.pop())
        waiting += (names_in(methods[name]) & methods.keys()).difference(reached, avoided)
    return reached


class Variable(NamedTuple):
    """A place outside any instance: in a module, a class, a closure, or among a function's defaults or attributes."""

    label: str
    holder: Any
    name: str

    def get(self) -> Any:
        if isinstance(self.holder, type | dict):
            return (vars(self.holder) if isinstance(self.holder, type) else self.holder).get(self.name, MISSING)
        with suppress(ValueError, AttributeError):
            return self.holder.cell_contents if isinstance(self.holder, CellType) else getattr(self.holder, self.name)
        return MISSING

    def set(self, value: Any) -> None:
        name, is_missing = "cell_contents" if isinstance(self.holder, CellType) else self.name, value is MISSING
        if isinstance(self.holder, dict):
            self.holder.pop(name, None) if is_missing else self.holder.update({name: value})
        elif not isinstance(self.holder, _Singleton):
            delattr(self.holder, name) if is_missing else setattr(self.holder, name, value)


def _imported(modules: set[str], function: FunctionType) -> Iterator[str]:
    """What a function imports, and is loaded. The user's own modules are loaded now, as it would load them later."""
    for name in sorted(filter(None, modules)):
        for full in (name, f"{function.__globals__.get('__package__')}.{name}"):
            with suppress(Exception):
                if full in sys.modules or (is_local(full) and import_module(full)):
                    yield full


def is_memoised(thing: Any) -> bool:
    return type(thing).__name__ == "_lru_cache_wrapper"


@dataclass(frozen=True)
class _Singleton:
    """The one object that a cached function of no arguments gives all its callers."""

    make: Callable[[], Any]

    @property
    def result(self) -> Any:
        return self.make() if self.make.cache_info().currsize else MISSING  # type: ignore[attr-defined]


@dataclass(eq=False)
class Reading:
    """What some of the user's code does, with all of the user's code that it calls."""

    packages: frozenset[str]
    names: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    ordered: set[str] = field(default_factory=set)
    variables: list[Variable] = field(default_factory=list)  # those whose values it uses
    unseen: list[str] = field(default_factory=list)  # where it may keep state that no walk finds, as compiled code
    makeable: dict[str, Any] = field(default_factory=dict)  # by label: classes, and code with its globals
    drawing: set[str] = field(default_factory=set)  # attributes that only its rendering uses
    unrenewed: set[str] = field(default_factory=set)  # attributes that its steps use, and its reset never names
    writing: list[FunctionType] = field(default_factory=list)  # those of its functions that write files
    writes_files: bool = False  # in its steps
    _collected: set[str] = field(default_factory=set)
    _seen: set[int] = field(default_factory=set)

    def _is_new(self, thing: Any) -> bool:
        return id(thing) not in self._seen and not self._seen.add(id(thing))  # type: ignore[func-returns-value]

    def _meet(self, variable: Variable, names: set[str]) -> None:
        value = variable.get()
        if isinstance(value, ModuleType | BuiltinFunctionType) and is_unknown_binary(value):
            self.unseen.append(module_name(value))
        elif isinstance(value, ModuleType):
            for name in sorted(names & vars(value).keys()) if is_users(value, self.packages) else ():
                self._meet(Variable(f"{module_name(value)}.{name}", vars(value), name), names - {name})
        elif isinstance(value, type):
            self.add_class(value)
        elif package_name(type(value)) == "numba":
            self.unseen += [variable.label] * ("random" in names_in(functions_behind(value)))
        elif isinstance(value, ContextVar):
            self.unseen.append(variable.label)
        else:
            self.add_functions(behind := functions_behind(value))
            if is_memoised(value) and any(not each.__code__.co_argcount for each in behind):
                self.variables.append(Variable(f"{variable.label}()", _Singleton(value), "result"))
        if not any(each.holder is variable.holder and each.name == variable.name for each in self.variables):
            twins = sum(each.label.rstrip("'") == variable.label for each in self.variables)
            self.variables.append(variable._replace(label=variable.label + "'" * twins))

    def add_functions(self, functions: Iterable[FunctionType], *, with_closure: bool = True) -> None:
        for function in functions:
            if not (is_users(function, self.packages) and self._is_new(function)):
                continue
            code, module, label = function.__code__, module_name(function), label_of(function)
            uses, names = uses_of(code), names_in([function])
            for ours, theirs in zip((self.read, self._collected, self.stored, self.ordered), uses[:4], strict=True):
                ours |= theirs
            self.names |= names
            self.unseen += [f"the __class__ that {label} sets"] * ("__class__" in uses.stored)
            self.unseen += [f"the cache that {label} clears"] * ("cache_clear" in names)
            self.writing += [function] * writes_files([function])
            self.makeable |= {code_label(module, each): (each, function.__globals__) for each in codes_in(code)}
            found = [Variable(f"{module}.{name}", function.__globals__, name) for name in sorted(uses.globals)]
            found += [Variable(name, sys.modules, name) for name in _imported(uses.imported, function)]
            if with_closure:
                own = {*vars(function), *(uses.stored if function.__name__ in uses.edited else ())}
                cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
                found += [Variable(f"{label}.{name}", cell, name) for name, cell in cells if name != "__class__"]
                found += [Variable(f"{label}.{name}", function, name) for name in sorted(own) if name[:2] != "__"]
                found += [Variable(f"{label}.{name}", function, name) for name in ("__defaults__", "__kwdefaults__")]
            for variable in found:
                self._meet(variable, names)

    def add_class(self, kind: type, methods: dict[str, list[FunctionType]] | None = None) -> None:
        self.makeable[label_of(kind)] = kind
        if self._is_new(kind):
            classes = [each for each in kind.__mro__ if is_users(each, self.packages)]
            for functions in (methods_of(classes) if methods is None else methods).values():
                self.add_functions(functions)
            for owner in classes:
                for name, member in vars(owner).items():
                    if name[:2] != "__" and name != "metadata" and not hasattr(type(member), "__get__"):
                        self._meet(Variable(f"{label_of(owner)}.{name}", owner, name), set())

    def settled(self) -> "Reading":
        """Without the variables that it only writes, such as a count of calls. Those can't change what the env does."""

        def matters(variable: Variable) -> bool:
            if isinstance(value := variable.get(), type | ModuleType | FunctionType | BuiltinFunctionType):
                return variable.name in self.stored and variable.holder is not sys.modules
            if variable.name.endswith("defaults__"):
                return not isinstance(value, tuple | None) or not INLINE.issuperset(map(type, value or ()))
            is_acted_on = variable.name in self._collected and not isinstance(value, list | set | dict | deque)
            return variable.name in self.read or is_acted_on or isinstance(variable.holder, _Singleton)

        self.variables = list(filter(matters, self.variables))
        return self


@lru_cache(512)
def reading_of_class(kind: type, packages: frozenset[str], vouched: type = object) -> Reading:
    """The code of `vouched` and of its bases is left out. So is an env's code for setting up and drawing."""
    reading = Reading(packages)
    methods = methods_of(each for each in kind.__mro__ if is_users(each, packages) and each not in vouched.__mro__)
    steps: list[FunctionType] = []
    if issubclass(kind, gym.Env):
        drawing = [name for name in methods if "render" in name or name == "close"]
        aside = [*drawing, "__init__", "__post_init__", "__del__", "__getstate__", "__setstate__"]
        running = called_from(methods, (methods.keys() - called_from(methods, aside)) | {*_WRAPPER_ENTRIES}, aside)
        reading.drawing = names_in(each for name in called_from(methods, drawing) for each in methods[name])
        stepping = called_from(methods, _WRAPPER_ENTRIES, aside)
        steps = [each for name in stepping for each in methods[name]]
        own = called_from(methods, ("step", "action", "reward"), aside)
        renewing = called_from(methods, (running - own) | {"reset", "observation"}, aside)
        reading.unrenewed = names_in(each for name in own for each in methods[name])
        reading.unrenewed -= names_in(each for name in renewing for each in methods[name])
        for uses in (uses_of(each.__code__) for name in sorted(own) for each in methods[name]):
            reading.unseen += [f"its {name}" for name in sorted(_SETUP & (uses.stored | uses.edited))]
            reading.unseen += [f"the generator that its step makes with {name}" for name in uses.makes_generators]
        methods = {name: methods[name] for name in sorted(running)}
    reading.add_class(kind, methods)
    called = names_in(steps)
    reading.writes_files = any(each in steps or each.__name__ in called for each in reading.writing)
    reading.drawing -= reading.names
    return reading.settled()


_OF_FUNCTIONS: dict[tuple[CodeType, int, frozenset[str]], Reading] = {}


def reading_of_function(function: FunctionType, packages: frozenset[str]) -> Reading:
    """Of a function that an env holds. Its closure and defaults belong to that one object, and are saved with it."""
    if (key := (function.__code__, id(function.__globals__), packages)) not in _OF_FUNCTIONS:
        reading = Reading(packages)
        reading.add_functions([function], with_closure=False)
        _OF_FUNCTIONS[key] = reading.settled()
    return _OF_FUNCTIONS[key]


@lru_cache(512)
def calls_a_binary(kind: type) -> bool:
    """For a library's class, such as a client of pybullet, whose attributes look like plain data."""
    methods = methods_of(each for each in kind.__mro__ if not is_known(each))
    used = (each.__globals__.get(name) for own in methods.values() for each in own for name in names_in([each]))
    return any(isinstance(value, ModuleType) and is_unknown_binary(value) for value in used)

"""What an env's code does with names, read from its bytecode. It finds the state that no attribute holds."""

import dis
import inspect
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import gymnasium as gym

from wamprobe_gym.snapshots.layers import is_setting
from wamprobe_gym.snapshots.packages import is_known, is_unknown_binary, is_users, label_of, module_name, package_name

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS = (*_ATTRIBUTE_LOADS, "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR")
_COLLECTING = frozenset({"append", "appendleft", "add", "extend", "update"})
_BLIND_METHODS = frozenset({"add", "discard", "remove", "update", "clear", "issubset", "issuperset", "isdisjoint"})
_BLIND_USES = ("CONTAINS_OP", "COMPARE_OP", "POP_JUMP", "TO_BOOL", "UNARY_NOT")
_WRITING_MODES = frozenset({"w", "a", "wb", "ab", "wt", "at", "w+", "a+"})
_WRITERS = frozenset({"write_text", "write_bytes", "to_csv", "savetxt", "savez", "savez_compressed", "imwrite"})
_WRAPPER_ENTRIES = ("step", "reset", "observation", "action", "reward")
MISSING: Any = object()


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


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


class _Uses(NamedTuple):
    read: set[str]  # their values go somewhere. `calls += 1` reads nothing
    collected: set[str]  # as in `calls.append(...)`
    stored: set[str]
    ordered: set[str]  # attributes that are used in a way in which a set's order could show
    globals: set[str]


def _hides_order(steps: list[dis.Instruction], at: int) -> bool:
    after = steps[at + 1]
    if after.opname in ("PRECALL", "CALL"):
        return steps[at - 2].argval in ("len", "sorted", "min", "max", "bool")
    return after.opname.startswith(_BLIND_USES) or (after.opname in _ATTRIBUTE_LOADS and after.argval in _BLIND_METHODS)


@lru_cache(4096)
def _uses(function_code: CodeType) -> _Uses:
    uses = _Uses(set(), set(), set(), set(), set())
    for code in codes_in(function_code):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        # A load that begins where an assignment's target begins is part of that target.
        starts = [step.positions and (step.positions.lineno, step.positions.col_offset) for step in steps]
        targets = {start for step, start in zip(steps, starts, strict=True) if step.opname in _STORES}
        collectors = {start for step, start in zip(steps, starts, strict=True) if step.argval in [*_COLLECTING]}
        for at, (step, start) in enumerate(zip(steps, starts, strict=True)):
            if step.opname in _STORES and step.argval:
                uses.stored.add(step.argval)
            if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
                uses.globals.add(step.argval)
            if step.opname in _LOADS and (start not in targets or not start or start[1] is None):
                (uses.collected if start in collectors else uses.read).add(step.argval)
            if step.opname in _ATTRIBUTE_LOADS and not _hides_order(steps, at):
                uses.ordered.add(step.argval)
    return uses


def stored_by(functions: Iterable[FunctionType]) -> set[str]:
    return {name for function in functions for name in _uses(function.__code__).stored}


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
        if isinstance(self.holder, dict):
            self.holder[self.name] = value
        else:
            setattr(self.holder, "cell_contents" if isinstance(self.holder, CellType) else self.name, value)


@dataclass(eq=False)
class Reading:
    """What some of the user's code does, with all of the user's code that it calls."""

    packages: frozenset[str]
    names: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    ordered: set[str] = field(default_factory=set)
    variables: list[Variable] = field(default_factory=list)  # those whose values it uses
    binaries: list[str] = field(default_factory=list)  # compiled code that may hold state
    makeable: dict[str, Any] = field(default_factory=dict)  # by label: classes, and code with its globals
    drawing: set[str] = field(default_factory=set)  # attributes that only its rendering uses
    unrenewed: set[str] = field(default_factory=set)  # attributes that its steps use, and its reset never names
    writes_files: bool = False
    _collected: set[str] = field(default_factory=set)
    _seen: set[int] = field(default_factory=set)

    def _is_new(self, thing: Any) -> bool:
        return id(thing) not in self._seen and not self._seen.add(id(thing))  # type: ignore[func-returns-value]

    def _meet(self, variable: Variable, names: set[str]) -> None:
        value = variable.get()
        if isinstance(value, ModuleType | BuiltinFunctionType) and is_unknown_binary(value):
            self.binaries.append(module_name(value))
        elif isinstance(value, ModuleType):
            for name in sorted(names & vars(value).keys()) if is_users(value, self.packages) else ():
                self._meet(Variable(f"{module_name(value)}.{name}", vars(value), name), names - {name})
        elif isinstance(value, type):
            self.add_class(value)
        elif package_name(type(value)) == "numba":
            self.binaries += [variable.label] * ("random" in names_in(functions_behind(value)))
        else:
            self.add_functions(functions_behind(value))
        if not any(each.holder is variable.holder and each.name == variable.name for each in self.variables):
            twins = sum(each.label.rstrip("'") == variable.label for each in self.variables)
            self.variables.append(variable._replace(label=variable.label + "'" * twins))

    def add_functions(self, functions: Iterable[FunctionType], *, with_closure: bool = True) -> None:
        for function in functions:
            if not (is_users(function, self.packages) and self._is_new(function)):
                continue
            code, module, label = function.__code__, module_name(function), label_of(function)
            uses, names = _uses(code), names_in([function])
            for ours, theirs in zip((self.read, self._collected, self.stored, self.ordered), uses, strict=False):
                ours |= theirs
            self.names |= names
            self.makeable |= {code_label(module, each): (each, function.__globals__) for each in codes_in(code)}
            found = [Variable(f"{module}.{name}", function.__globals__, name) for name in sorted(uses.globals)]
            if with_closure:
                cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
                found += [Variable(f"{label}.{name}", cell, name) for name, cell in cells if name != "__class__"]
                found += [Variable(f"{label}.{name}", function, name) for name in vars(function) if name[:2] != "__"]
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
                return variable.name in self.stored
            if variable.name.endswith("defaults__"):
                return not isinstance(value, tuple | None) or not all(map(is_setting, value or ()))
            is_acted_on = variable.name in self._collected and not isinstance(value, list | set | dict | deque)
            return variable.name in self.read or is_acted_on

        self.variables = list(filter(matters, self.variables))
        return self


def _writes_files(functions: list[FunctionType]) -> bool:
    for code in (each for function in functions for each in codes_in(function.__code__)):
        modes = _WRITING_MODES.intersection(each for each in code.co_consts if isinstance(each, str))
        if _WRITERS.intersection(code.co_names) or ("open" in code.co_names and modes):
            return True
    return False


@lru_cache(512)
def reading_of_class(kind: type, packages: frozenset[str], vouched: type = object) -> Reading:
    """The code of `vouched` and of its bases is left out. So is an env's code for setting up and drawing."""
    reading = Reading(packages)
    methods = methods_of(each for each in kind.__mro__ if is_users(each, packages) and each not in vouched.__mro__)
    if issubclass(kind, gym.Env):
        drawing = [name for name in methods if "render" in name or name == "close"]
        aside = [*drawing, "__init__", "__post_init__", "__del__", "__getstate__", "__setstate__"]
        running = called_from(methods, (methods.keys() - called_from(methods, aside)) | {*_WRAPPER_ENTRIES}, aside)
        reading.drawing = names_in(each for name in called_from(methods, drawing) for each in methods[name])
        stepping = called_from(methods, _WRAPPER_ENTRIES, aside)
        reading.writes_files = _writes_files([each for name in stepping for each in methods[name]])
        own = called_from(methods, ("step", "action", "reward"), aside)
        renewing = called_from(methods, (running - own) | {"reset", "observation"}, aside)
        reading.unrenewed = names_in(each for name in own for each in methods[name])
        reading.unrenewed -= names_in(each for name in renewing for each in methods[name])
        methods = {name: methods[name] for name in sorted(running)}
    reading.add_class(kind, methods)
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

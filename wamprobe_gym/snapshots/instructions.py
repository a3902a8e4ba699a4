"""What one function does with the names in it, read from its instructions."""

import dis
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS = (*_ATTRIBUTE_LOADS, "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR")
_COLLECTING = frozenset({"append", "appendleft", "add", "extend", "update"})
_BLIND_METHODS = frozenset({"add", "discard", "remove", "update", "clear", "issubset", "issuperset", "isdisjoint"})
_BLIND_USES = ("CONTAINS_OP", "COMPARE_OP", "POP_JUMP", "TO_BOOL", "UNARY_NOT")
_WRITING_MODES = frozenset({"w", "a", "wb", "ab", "wt", "at", "w+", "a+"})
_WRITERS = frozenset({"write_text", "write_bytes", "to_csv", "savetxt", "savez", "savez_compressed", "imwrite"})
_READING_BACK = frozenset({"fetchone", "fetchall", "lastrowid"})
_GENERATORS = ("default_rng", "RandomState", "Random")


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


class Uses(NamedTuple):
    read: set[str]  # their values go somewhere. `calls += 1` reads nothing
    collected: set[str]  # as in `calls.append(...)`
    stored: set[str]
    ordered: set[str]  # attributes that are used in a way in which a set's order could show
    globals: set[str]
    edited: set[str]  # on the way to the target of an assignment
    imported: set[str]
    makes_generators: list[str]  # whose draws no saved state decides


def _hides_order(steps: list[dis.Instruction], at: int) -> bool:
    after = steps[at + 1]
    if after.opname in ("PRECALL", "CALL"):
        return steps[at - 2].argval in ("len", "sorted", "min", "max", "bool")
    return after.opname.startswith(_BLIND_USES) or (after.opname in _ATTRIBUTE_LOADS and after.argval in _BLIND_METHODS)


def _makes_a_generator(steps: list[dis.Instruction], at: int) -> bool:
    """One that it spawns, or one with no seed that it doesn't keep."""
    if steps[at].argval == "spawn":
        return any(part in str(steps[at - 1].argval) for part in ("rng", "random", "generator"))
    after = [each.opname for each in steps[at + 1 : at + 6] if each.opname not in ("PRECALL", "PUSH_NULL")]
    return steps[at].argval in _GENERATORS and after[0] == "CALL" and after[2:3] != ["STORE_ATTR"]


@lru_cache(4096)
def uses_of(function_code: CodeType) -> Uses:
    uses = Uses(set(), set(), set(), set(), set(), set(), set(), [])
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
            elif step.opname in _LOADS:
                uses.edited.add(step.argval)
            if step.opname == "IMPORT_NAME":
                uses.imported.add(step.argval)
            if step.opname in _LOADS and _makes_a_generator(steps, at):
                uses.makes_generators.append(step.argval)
            if step.opname in _ATTRIBUTE_LOADS and not _hides_order(steps, at):
                uses.ordered.add(step.argval)
    return uses


def stored_by(functions: Iterable[FunctionType]) -> set[str]:
    return {name for function in functions for name in uses_of(function.__code__).stored}


def writes_files(functions: list[FunctionType]) -> bool:
    for code in (each for function in functions for each in codes_in(function.__code__)):
        modes = _WRITING_MODES.intersection(each for each in code.co_consts if isinstance(each, str))
        statements = {str(each).lower()[:7] for each in code.co_consts if isinstance(each, str)}
        inserts = "insert " in statements and "execute" in code.co_names and not _READING_BACK & {*code.co_names}
        saves = "save" in code.co_names and {"np", "numpy", "torch"}.intersection(code.co_names)
        if _WRITERS.intersection(code.co_names) or ("open" in code.co_names and modes) or inserts or saves:
            return True
    return False

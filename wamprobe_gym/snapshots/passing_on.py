"""Whether a class's `step` and `reset` return an observation just as they got it, read from their source."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from wamprobe_gym.snapshots.bytecode import called_from, methods_of, names_in
from wamprobe_gym.snapshots.instructions import stored_by

_BENEATH = ("super().step", "super().reset", "self.env.step", "self.env.reset")
_MOVING = {"set_state", "do_simulation", "append", "extend", "pop", "popleft", "remove", "update", "clear", "fill"}


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.Lambda):
            yield child
            yield from _own_nodes(child)


class _Method:
    def __init__(self, function: Any, getter: str) -> None:
        self.nodes = list(_own_nodes(ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]))
        self._getter, self.first_line, self.asks_its_base = f"self.{getter}", 10**9, False

    def _is_source(self, call: ast.AST, names: tuple[str, ...]) -> bool:
        if found := isinstance(call, ast.Call) and ast.unparse(call.func) in names:
            self.asks_its_base |= ast.unparse(call).startswith("super")
            self.first_line = min(self.first_line, call.lineno)
        return found

    def _is_only_ever(self, name: str, holds: Any, *, may_unpack: bool) -> bool:
        """Whether each binding of a local name passes `holds`, and nothing writes into its value."""
        sound = 0
        for node in self.nodes:
            if isinstance(node, ast.Assign) and len(node.targets) == 1:
                if may_unpack and isinstance(target := node.targets[0], ast.Tuple):
                    sound += ast.unparse(target.elts[0]) == name and self.is_outcome(node.value)
                else:
                    sound += ast.unparse(node.targets[0]) == name and holds(node.value)
        stores = [ast.unparse(node) for node in self.nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
        changes = [node.func for node in self.nodes if isinstance(node, ast.Call)]
        is_edited = any(
            isinstance(each, ast.Attribute) and each.attr in _MOVING and ast.unparse(each.value) == name
            for each in changes
        )
        return 0 < sound == sum(each == name or each.startswith(f"{name}[") for each in stores) and not is_edited

    def is_observation(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return self._is_only_ever(node.id, self.is_observation, may_unpack=True)
        if isinstance(node, ast.Subscript):
            return ast.unparse(node.slice) == "0" and self.is_outcome(node.value)
        return self._is_source(node, (self._getter,))

    def is_outcome(self, node: ast.AST | None) -> bool:
        if isinstance(node, ast.Tuple):
            return self.is_observation(node.elts[0])
        if isinstance(node, ast.Name):
            return self._is_only_ever(node.id, self.is_outcome, may_unpack=False)
        return node is not None and self._is_source(node, _BENEATH)

    def changed_afterwards(self, kind: type) -> set[str]:
        """The names on the way to whatever is assigned or moved, once the observation is made."""
        methods, changed = methods_of(kind.__mro__), set()
        for node in (each for each in self.nodes if getattr(each, "lineno", 0) > self.first_line):
            if isinstance(node, ast.Attribute) and node.attr in methods and "render" not in node.attr:
                called = called_from(methods, [node.attr])
                changed |= stored_by(each for name in called for each in methods[name]) | (
                    {"data"} if called & _MOVING else set()
                )
            if isinstance(node, ast.Attribute | ast.Subscript) and (
                isinstance(node.ctx, ast.Store) or getattr(node, "attr", "") in _MOVING
            ):
                changed |= {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}
        return changed


@lru_cache(256)
def passes_on(kind: type, getter: str, trusted: tuple[type, ...]) -> bool:
    """The observation comes from the layer beneath or from the method `getter`, and still stands on return.

    The `trusted` among its bases are taken at their word.
    """
    methods = methods_of(kind.__mro__)
    shown = names_in(each for name in called_from(methods, [getter]) for each in methods[name]) | {"env", "unwrapped"}
    doubted = [each for each in kind.__mro__ if each not in trusted]
    for name in ("step", "reset"):
        for function in (vars(each)[name] for each in doubted if name in vars(each)):
            try:
                method = _Method(function, getter)
                is_sound = all(method.is_outcome(node.value) for node in method.nodes if isinstance(node, ast.Return))
            except (OSError, TypeError, SyntaxError, RecursionError):  # no source, or a name that is bound to itself
                return False
            if not is_sound or method.changed_afterwards(kind) & shown:
                return False
            if not method.asks_its_base:
                break
    return True

"""The objects of an env as plain data.

A node is `[label, items, attributes]`, and a value in it is either itself or `[index]` of another node. Items that
are plain data throughout, such as an array's bytes, stand as `{RAW: items}`. The first nodes are the layers, and then
comes one for the variables that their code shares with the rest of the process.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

Node: TypeAlias = list[Any]
RAW = 0
INLINE = frozenset({type(None), bool, int, float, str, bytes})
# A label is that of a class, perhaps followed by | and one of these; or | and that of a function or a constant.
VIEW, BORROWED, OBJECTS, UNORDERED, LARGE = "view", "borrowed", "objects", "unordered", "large"
TIES = "ties between its objects"  # among the shared variables: what can't be made in another env


def items_of(node: Node) -> list[Any]:
    items: list[Any] = node[1][RAW] if type(node[1]) is dict else node[1] or []
    return items


class Table(NamedTuple):
    """A graph as it is stored."""

    nodes: list[Node]
    roots: int  # the layers and the shared variables
    watched: list[int]
    replayed: list[int]

    def children(self, index: int) -> Iterator[tuple[str, Any]]:
        """Each value of a node, with the step that leads to it."""
        _, items, attributes = self.nodes[index]
        if type(items) is list:
            yield from ((f"[{place}]", value) for place, value in enumerate(items))
        yield from ((f".{name}", value) for name, value in attributes.items())

    def beside(self, ours: int, other: "Table", theirs: int) -> list[tuple[str, Any, Any]]:
        """The values in the same places of two nodes; `...` where one has none."""
        first, second = dict(self.children(ours)), dict(other.children(theirs))
        return [(step, first.get(step, ...), second.get(step, ...)) for step in first | second]

    def reachable(self, starts: Iterable[int]) -> dict[int, str]:
        """With the way to each. It leads through no layer but those that it starts from."""
        found = dict.fromkeys(starts, "")
        waiting = list(found)
        for index in waiting:
            for step, value in self.children(index):
                if type(value) is list and value[0] >= self.roots and value[0] not in found:
                    found[value[0]] = found[index] + step
                    waiting.append(value[0])
        return found

    def leading_to(self, targets: Iterable[int]) -> set[int]:
        """Those nodes, and all from which one of them can be reached."""
        if not (found := set(targets)):
            return found
        holders: dict[int, list[int]] = {}
        for index in range(len(self.nodes)):
            for _, value in self.children(index):
                if type(value) is list and value[0] >= self.roots:
                    holders.setdefault(value[0], []).append(index)
        for index in (waiting := list(found)):
            waiting += (new := set(holders.get(index, ())) - found)
            found |= new
        return found

    def place_of(self, index: int) -> tuple[int, str]:
        """The first root that leads to a node, and the attributes on the way."""
        ways = ((root, self.reachable([root]).get(index)) for root in range(self.roots))
        return next((root, way.removeprefix(".")) for root, way in ways if way is not None)

    def name_of(self, root: int, way: str) -> str:
        if root == self.roots - 1:
            return f"the variable {way!r}"
        return f"{self.nodes[root][0].rpartition('.')[2]}'s attribute {way!r}"

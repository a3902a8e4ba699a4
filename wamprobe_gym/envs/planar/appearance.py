"""How a planar task looks, and what the canvas needs of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Appearance:
    """Sizes are multiples of the usual, and change only the drawing."""

    effector_colour: Sequence[int] = (33, 102, 196)
    object_colour: Sequence[int] = (230, 120, 23)
    goal_colour: Sequence[int] = (26, 152, 108)
    background: Sequence[int] = (247, 246, 242)
    effector_size: float = 1.0
    object_size: float = 1.0
    goal_size: float = 1.0
    distractors: int = 0
    clutter: int = 0  # decides where they lie, and how they look


class Drawable(Protocol):
    physics: Any
    appearance: Appearance

    def named_floats(self, state: Sequence[float], goal: Sequence[float]) -> tuple[Any, Any]: ...

    def paint(self, canvas: Any, state: Any, goal: Any) -> None: ...

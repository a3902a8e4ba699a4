"""What a family of other people's environments declares."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def is_instance(env: Any, path: str) -> bool:
    """`isinstance` for a class named as "module:Class". If its module isn't loaded, nothing can be one."""
    module, _, name = path.partition(":")
    return isinstance(env, getattr(sys.modules.get(module), name, ()))


@dataclass(frozen=True)
class Family:
    """A snapshot copies an env's plain-data attributes. A family says what else it needs, and what it doesn't.

    Attributes:
        classes: Each as "module:Class". Subclasses belong too.
        libraries: The packages that decide its dynamics, whose versions go with stored data.
        is_fixed: Whether an attribute of that name never changes, and so isn't saved.
        save: Returns as plain data the state that the attributes don't hold, and `load` puts it back.
        observe: The present observation, for an env that has no method for it.
        fixed_noise: Names any randomness in its steps that comes from no generator that we can seed.
        is_picture: Whether a part of its observation that looks like an image is one. Others join the state.
    """

    classes: tuple[str, ...]
    libraries: tuple[str, ...] = ()
    is_fixed: Callable[[str], bool] = lambda name: False
    save: Callable[[Any], Any] | None = None
    load: Callable[[Any, Any], None] = lambda env, saved: None
    observe: Callable[[Any], Any] = lambda env: None
    fixed_noise: Callable[[Any], str] = lambda env: ""
    is_picture: Callable[[Any, Any], bool] = lambda env, space: True

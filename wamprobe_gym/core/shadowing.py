"""Changing an object of someone else's, changing it back, and noticing that somebody changed ours."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def shadowed(holder: Any, **replacements: Any) -> Iterator[None]:
    """Give one object other attributes or methods for a while."""
    attributes = vars(holder)
    before = {name: attributes[name] for name in replacements if name in attributes}
    attributes.update(replacements)
    try:
        yield
    finally:
        for name in replacements:
            del attributes[name]
        attributes.update(before)


def still_has(holder: Any, originals: Mapping[str, Any]) -> bool:
    """Whether none of these attributes of its class was replaced, in a subclass, in the class or on the object."""
    return all(getattr(type(holder), name, None) is own and name not in vars(holder) for name, own in originals.items())

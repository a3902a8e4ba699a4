"""Changing an object of someone else's, and changing it back."""

from collections.abc import Iterator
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

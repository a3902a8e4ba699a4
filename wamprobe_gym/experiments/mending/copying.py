"""Copies of the user's objects and functions, with the variables that those close over or find in their module."""

import io
import pickle
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any

import cloudpickle

_MOST_BYTES = 2 * 2**30


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_BYTES:
            raise MemoryError
        return super().write(data)


class Frozen:
    """A thing as it is now. Its bytes never leave this process.

    Classes and modules are shared with the copies, since cloudpickle would write a copy's methods into the original.
    """

    def __init__(self, thing: Any, home: ModuleType | None) -> None:
        """Functions of the module `home` get globals of their own."""
        self._shared, self._bytes = dict[int, Any](), b""
        with ExitStack() as stack, suppress(Exception):
            if home and home.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(home)
                stack.callback(cloudpickle.unregister_pickle_by_value, home)
            pickler = type("Sharing", (cloudpickle.Pickler,), {"persistent_id": self._share})
            pickler(buffer := _Bounded()).dump(thing)
            self._bytes = buffer.getvalue()

    def _share(self, thing: Any) -> int | None:
        return id(self._shared.setdefault(id(thing), thing)) if isinstance(thing, type | ModuleType) else None

    def copy(self) -> Any:
        """None if it is too large, or holds what can't be copied."""
        with suppress(Exception):
            unpickler = type("Sharing", (pickle.Unpickler,), {"persistent_load": self._shared.__getitem__})
            return unpickler(io.BytesIO(self._bytes)).load()
        return None

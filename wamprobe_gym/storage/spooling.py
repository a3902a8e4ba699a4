"""Arrays that grow by blocks, and stay on disk if they grow large."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wamprobe_gym.storage.errors import explained

IN_MEMORY_BYTES = 64 * 2**20


class Spool:
    """Its file has no name, so it goes away with the array."""

    def __init__(self, like: NDArray[Any]) -> None:
        self._dtype, self._shape, self._rows = like.dtype, like.shape[1:], 0
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115

    def add(self, rows: NDArray[Any]) -> None:
        with explained("write to", Path(tempfile.gettempdir())):
            self._file.write(np.ascontiguousarray(rows, self._dtype).reshape(-1).view(np.uint8).data)
        self._rows += len(rows)

    def array(self) -> NDArray[Any]:
        """Read-only. Nothing can be added afterwards."""
        shape = (self._rows, *self._shape)
        with self._file as file:
            if file.tell() > IN_MEMORY_BYTES:
                file.flush()
                return np.memmap(file, self._dtype, "r", shape=shape)
            file.seek(0)
            return np.frombuffer(file.read(), self._dtype).reshape(shape)

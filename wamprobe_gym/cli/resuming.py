"""Keeping a command's finished work until the command has ended well."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.storage.atomic import require_writable_folder
from wamprobe_gym.storage.cache import Cache, cache_key

_KEPT_SECONDS = 30 * 24 * 3600


@contextmanager
def resumable(output: Path) -> Iterator[Cache | None]:
    """The cache of whichever command writes to `output`; None where the user has no cache folder to write in."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute()
    folder = home / "wamprobe-gym" / "unfinished" / cache_key(os.fsencode(output.resolve()))[:24]
    try:
        require_writable_folder(folder)
    except WamprobeError:
        yield None
        return
    with suppress(OSError):
        os.utime(folder)
    with suppress(OSError):
        for abandoned in (
            each for each in folder.parent.iterdir() if each.stat().st_mtime < time.time() - _KEPT_SECONDS
        ):
            shutil.rmtree(abandoned)
    yield Cache(folder, is_temporary=True)
    shutil.rmtree(folder, ignore_errors=True)

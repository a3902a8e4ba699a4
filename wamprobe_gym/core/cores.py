"""Using more than one core, with the same results as on one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def usable_cores() -> int:
    """Those that this process may run on, or fewer if OMP_NUM_THREADS says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(int(asked), cores), 1) if asked.isdecimal() else cores


def threaded(function: Callable[[Item], Outcome], items: Iterable[Item], most: int) -> Iterator[Outcome]:
    """`map` on up to `most` threads, which keep only a little ahead of whoever takes the results."""
    if (threads := min(usable_cores(), most)) < 2:
        yield from map(function, items)
        return
    waiting: deque[Callable[[], Outcome]] = deque()
    # The linear algebra library's own threads would only get in the way.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads - 1) as pool:
        for place, item in enumerate(items):
            # The caller takes its turn too, since it can't reuse the memory that another thread is done with.
            work = partial(copy_context().run, function, item)
            waiting.append(pool.submit(work).result if place % threads else work)
            if len(waiting) >= 2 * threads:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

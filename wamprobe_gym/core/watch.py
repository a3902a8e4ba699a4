"""How long work tells whoever waits for it that it is still going, and is told to stop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class OutOfTime(KeyboardInterrupt):
    """The user's time is up. It ends the work as Ctrl-C does."""


listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


def heartbeat(steps: int = 0) -> None:
    """Call it wherever work can be given up, with the steps of episodes since the last. It may raise `OutOfTime`."""
    if (listen := listener.get()) is not None:
        listen(steps)


@contextmanager
def set_to(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)

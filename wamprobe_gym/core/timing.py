"""What latency is measured in."""

from typing import NamedTuple


class Timing(NamedTuple):
    """One call. Its time isn't divided by its batch, since every context in it waits for the whole."""

    seconds: float
    batch_size: int

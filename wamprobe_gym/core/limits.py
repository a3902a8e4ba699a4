"""Sizes past which a request is refused."""

MAX_HORIZON = 1000
MAX_HISTORY = 256
MAX_CONTEXTS = 1_000_000

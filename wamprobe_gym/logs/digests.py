"""Hashes of content, by which runs are paired."""

import hashlib
from collections.abc import Sequence

import numpy as np

from wamprobe_gym.core.arrays import Array


def row_digests(parts: Sequence[Array], variation: str = "") -> Array:
    """Looks don't show in the numbers, so the variation is hashed with them."""
    flat = np.concatenate([part.reshape(len(part), part[0].size) for part in parts], axis=1, dtype=np.float64)
    rows, ending = np.ascontiguousarray(flat + 0.0, "<f8"), variation.encode()
    return np.array([hashlib.sha256(row.tobytes() + ending).hexdigest()[:24] for row in rows])


def fingerprint_of(digests: Array) -> str:
    return hashlib.sha256("".join(sorted(digests.tolist())).encode()).hexdigest()

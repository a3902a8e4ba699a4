"""Randomness addressed by content: row i's numbers don't depend on which rows are drawn beside it."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import require_count

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def require_seed(seed: Any) -> int:
    return require_count("seed", seed, 2**63 - 1, lowest=0)


def mix(bits: Array) -> Array:
    """The SplitMix64 finaliser, on an array of uint64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = bits ^ (bits >> np.uint64(31))
    return mixed


@lru_cache(4096)  # closed loop asks about the same episodes at every decision
def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def text_keys(texts: Iterable[str]) -> Array:
    return np.frombuffer(b"".join(map(_digest, texts.tolist() if isinstance(texts, np.ndarray) else texts)), "<u8")


def derive(keys: Array, *labels: object) -> Array:
    """For each integer in `keys`, a 64-bit key of an independent stream named by `labels`."""
    label = text_keys(["\0".join(map(str, labels))])[0]
    return mix(mix(np.asarray(keys).astype(np.uint64) * _GOLDEN + label) + _GOLDEN)


def _bits(keys: Array, count: int) -> Array:
    return mix(keys.astype(np.uint64)[..., None] + np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN)


def seeds(keys: Array, count: int) -> Array:
    """`[..., count]` seeds below 2**31, which every library's generator accepts."""
    return (_bits(keys, count) >> np.uint64(33)).astype(np.int64)


def uniform(keys: Array, *shape: int) -> Array:
    """`[..., *shape]` numbers in [0, 1) for `keys[...]`."""
    numbers: Array = (_bits(keys, int(np.prod(shape))) >> np.uint64(11)) * 2.0**-53
    return numbers.reshape(*keys.shape, *shape)


def normal(keys: Array, *shape: int) -> Array:
    radius, angle = uniform(derive(keys, "radius"), *shape), uniform(derive(keys, "angle"), *shape)
    numbers: Array = np.sqrt(-2.0 * np.log1p(-radius)) * np.cos(2.0 * np.pi * angle)
    return numbers


def as_ids(keys: Array) -> Array:
    # The letter keeps a spreadsheet from reading an id as a number.
    return np.array([f"x{key:016x}" for key in keys.tolist()])

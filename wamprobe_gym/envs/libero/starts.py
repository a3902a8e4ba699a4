"""Which init state an episode takes, and where its fixtures stand."""

from itertools import count
from typing import NamedTuple

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.envs.libero.controls import SETTLING_STEPS
from wamprobe_gym.envs.libero.protocols import Protocol

_SEED_LIMIT = 2**32  # of NumPy's global generator, which LIBERO's placement draws from


class Start(NamedTuple):
    init_state: int
    seed: int
    resets: range = range(1)
    settling_steps: int = SETTLING_STEPS


class Starts:
    """No init state comes twice before all have come, until a reset is seeded."""

    def __init__(self, init_states: int, protocol: Protocol | None) -> None:
        self.count, self._protocol = init_states, protocol
        self.used: list[int] = []

    def _draws(self, generator: np.random.Generator) -> list[int]:
        return [int(each) for each in generator.integers([self.count, _SEED_LIMIT])]

    def next(self, generator: np.random.Generator, seed: int | None, named: int | None) -> tuple[Start, int]:
        """With a key for whatever else the episode draws."""
        (drawn, key), protocol = self._draws(generator), self._protocol
        if protocol is not None:
            drawn = seed % self.count if seed is not None else (self.used[-1] + 1) % self.count if self.used else 0
        if seed is not None or len(set(self.used)) == self.count:
            self.used = []
        if protocol is None and drawn in self.used:
            unused = sorted({*range(self.count)} - {*self.used})
            drawn = unused[key % len(unused)]
        chosen = drawn if named is None else named
        self.used = [*(each for each in self.used if each != chosen), chosen]
        if protocol is not None:
            return Start(chosen, *protocol.placement(chosen), protocol.settling_steps), key
        return Start(chosen, seed if seed is not None and seed < _SEED_LIMIT else key), key

    def _first(self, seed: int) -> int:
        return seed % self.count if self._protocol else self._draws(np.random.default_rng(seed))[0]

    def dealt(self, seeds: Array, episodes: Array, study_seed: int) -> Array:
        """The next seeds up from `seeds` with which these episodes of a study go through the init states."""
        lots = seeding.uniform(seeding.derive(np.array([study_seed]), "init states"), self.count)[0]
        wanted = (np.arange(self.count) if self._protocol else lots.argsort())[episodes % self.count]
        pairs = zip(seeds.tolist(), wanted.tolist(), strict=True)
        return np.array([next(each for each in count(seed) if self._first(each) == state) for seed, state in pairs])

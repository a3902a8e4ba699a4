"""Episodes like a study's, from starts that it doesn't measure on."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from wamprobe_gym.control.episodes import start_signatures
from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.experiments.episodes import Episodes
from wamprobe_gym.harness.goals.goals import with_other_goals

_GOALS, _TRIES = 100, 64


@dataclass(eq=False)
class OtherStarts:
    """Each `purpose` has a stream of its own, which no study's seed leads to."""

    like: Episodes
    purpose: str
    measured: Array = field(default_factory=lambda: np.zeros(0))  # signatures of starts that are passed over
    repeats_measured: bool = False  # whether the env turned out to have no others
    next_index: int = 0

    @cached_property
    def episodes(self) -> Episodes:
        environment, plan = self.like.environment, self.like.plan
        seed = int(seeding.derive(np.array([plan.seed]), self.purpose)[0] >> np.uint64(1))
        if environment.goals is not None:
            environment = with_other_goals(environment, _GOALS, seed)
        plan = replace(plan, seed=seed, keeps_trajectories=False, checks_every=plan.steps)
        return replace(self.like, environment=environment, plan=plan, cache=None)

    @contextmanager
    def in_use(self) -> Iterator[Episodes]:
        """Two handles may share one env, which only one can drive at a time."""
        if self.like.environment.goals is None:
            yield self.episodes
            return
        self.like.environment.close()
        with closing(self.episodes.environment):
            yield self.episodes

    def take(self, count: int) -> Array:
        """The numbers of the next episodes: at least one, and at most so many."""
        simulator, passed = self.episodes.environment.simulator, 0
        while True:
            indices = np.arange(self.next_index, self.next_index + count)
            starts, self.next_index = self.episodes.plan.starts(simulator, indices, 1)[0], self.next_index + count
            if self.repeats_measured or (is_new := ~np.isin(start_signatures(starts), self.measured)).any():
                return indices if self.repeats_measured else indices[is_new]
            passed += count
            self.repeats_measured = passed >= _TRIES

"""Every metric at each step of the horizon, with an interval, in memory that doesn't grow with the contexts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.evaluators.catalog import in_catalog_order
from wamprobe_gym.evaluators.metric import Column, Terms
from wamprobe_gym.evaluators.statistics import jackknife
from wamprobe_gym.records.parts import Slice

_BUCKETS = 64


@dataclass
class StepTotals:
    """Episodes fall by lot into a few buckets, and terms are summed within each."""

    sums: dict[tuple[Column, range], Array] = field(default_factory=dict)  # [buckets, steps, m]
    contexts: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, terms: Terms, kept: Array, episodes: Array, *, counted: bool = True) -> "StepTotals":
        """`terms[N, steps, m]` end at the last of the `kept` steps, which count from 0. `episodes[N]` are keys."""
        buckets = seeding.derive(episodes, "bucket") % _BUCKETS
        members, steps = (buckets[:, None] == np.arange(_BUCKETS)) * 1.0, range(kept[0] + 1, kept[-1] + 2, kept[0] + 1)
        sums = {
            (name, steps[-own.shape[1] :]): (own.T.reshape(-1, len(own)) @ members).reshape(*own.T.shape[:-1], -1).T
            for name, own in terms.items()
        }
        return cls(sums, Counter(dict.fromkeys(steps, len(episodes) * counted)))

    def add(self, other: "StepTotals") -> None:
        self.sums |= {key: self.sums[key] + own if key in self.sums else own for key, own in other.sums.items()}
        self.contexts.update(other.contexts)

    def discard(self, name: Column) -> None:
        self.sums = {key: own for key, own in self.sums.items() if key[0] != name}

    def _merged(self) -> dict[Column, tuple[list[int], Array]]:
        """Pooled logs may differ in their horizons."""
        merged: dict[Column, tuple[list[int], Array]] = {}
        for (name, steps), sums in self.sums.items():
            if name in merged:
                earlier, before = merged[name]
                every = sorted({*earlier, *steps})
                both = np.zeros((_BUCKETS, len(every), sums.shape[2]))
                both[:, np.searchsorted(every, earlier)] += before
                both[:, np.searchsorted(every, steps)] += sums
                merged[name] = every, both
            else:
                merged[name] = list(steps), sums
        return merged

    def slices(self, model_id: str) -> Iterator[Slice]:
        merged = self._merged()
        estimates: dict[int, dict[str, list[float | None]]] = {step: {} for step in sorted(self.contexts)}
        for name in in_catalog_order(merged):
            steps, sums = merged[name]
            found = jackknife(name.metric, sums)
            for step, estimate in zip(steps, np.where(np.isnan(found), None, found).tolist(), strict=True):  # type: ignore[call-overload]
                estimates[step][str(name)] = estimate
        for step, own in estimates.items():
            metrics = {name: estimate for name, (estimate, _, _) in own.items()}
            intervals = {name: (lower, upper) for name, (_, lower, upper) in own.items()}
            yield Slice(model_id=model_id, at=step, contexts=self.contexts[step], metrics=metrics, intervals=intervals)

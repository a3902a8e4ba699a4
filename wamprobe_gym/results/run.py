"""All that a study found. Users get it as a `Result`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, Rows
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.seeding import require_seed, text_keys
from wamprobe_gym.evaluators.catalog import OPEN_LOOP_METRICS, column, in_catalog_order
from wamprobe_gym.evaluators.metric import IN_CLOSED_LOOP, Column, Terms
from wamprobe_gym.evaluators.statistics import Estimate, Resampler, require_resamples
from wamprobe_gym.logs.digests import fingerprint_of
from wamprobe_gym.records.run import Latency, RunRecord
from wamprobe_gym.records.summary import RunSummary
from wamprobe_gym.results.experience import Experience
from wamprobe_gym.results.rows import ContextTable
from wamprobe_gym.results.trajectories import Trajectories


@dataclass(frozen=True, eq=False)
class Run:
    record: RunRecord
    contexts: ContextTable
    terms: dict[str, Terms]  # by model
    latency: Sequence[Latency] = ()
    stored: RunSummary | None = None
    profile: "Run | None" = None  # the open-loop half of a diagnosis
    trajectories: Trajectories | None = None
    # These two last only as long as the process.
    collectors: Mapping[str, Callable[[int | None, int], Experience]] = field(
        default_factory=dict
    )  # by budget and seed
    model: Model | None = None  # that `mend` found

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"collectors": {}, "model": None}

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "terms", {each.model_id: self.terms.get(each.model_id, {}) for each in self.record.models}
        )

    @cached_property
    def columns(self) -> list[Column]:
        return in_catalog_order(name for own in self.terms.values() for name in own)

    @cached_property
    def fingerprint(self) -> str | None:
        return fingerprint_of(self.contexts.digests) if self.contexts.digests[0] else None

    @cached_property
    def _episodes(self) -> Array:
        """Those with the same contexts are one. A calibration repeats its few situations on purpose."""
        digests, episodes = self.contexts.digests, self.contexts.episodes
        if (
            not digests[0]
            or self.record.settings.get("suite") == "reference"
            or len(set(digests.tolist())) == len(digests)
        ):
            return episodes
        names, places = np.unique(episodes, return_inverse=True)
        contents = np.zeros(len(names), dtype=np.uint64)
        np.add.at(contents, places, text_keys(digests))
        _, first, alike = np.unique(contents, return_index=True, return_inverse=True)
        return np.asarray(names[first[alike]][places])

    def trials(self, model_id: str) -> Array:
        """For each row, a label of what is resampled as one. A model's identical episodes share theirs."""
        firsts = self.record.repeats.get(model_id)
        return self._episodes if firsts is None else self._episodes[firsts]

    def resampler(self, rows: Rows = slice(None), trials: Array | None = None) -> Resampler:
        units, record = self._episodes if trials is None else trials, self.record
        return Resampler(units[rows], self.contexts.digests[rows], record.resamples, record.bootstrap_seed)

    def estimates(self, rows: Array | None = None, models: Iterable[str] = ()) -> dict[str, dict[Column, Estimate]]:
        """Of the given models on the given contexts; by default, of all on all."""
        within = slice(None) if rows is None else rows
        tables = {name: {c: values[within] for c, values in self.terms[name].items()} for name in models or self.terms}
        found = self.resampler(within).estimates(
            {name: own for name, own in tables.items() if name not in self.record.repeats}
        )
        for name in tables.keys() & self.record.repeats.keys():
            found |= self.resampler(within, self.trials(name)).estimates({name: tables[name]})
        return {name: found[name] for name in tables if name in found}

    def with_record(self, **changes: Any) -> "Run":
        return replace(self, record=self.record.model_copy(update=changes))

    def resampled(self, resamples: int | None, seed: int | None) -> "Run":
        """The same rows, to be summed up again by today's rules, with other settings for the bootstrap if given."""
        changes = {
            "resamples": self.record.resamples if resamples is None else require_resamples(resamples),
            "bootstrap_seed": self.record.bootstrap_seed if seed is None else require_seed(seed),
        }
        profile = self.profile and self.profile.resampled(resamples, seed)
        return replace(self.with_record(**changes), stored=None, profile=profile)

    def half_with(self, metric: str) -> "Run":
        """The run that has a metric's rows."""
        return self.profile if self.profile is not None and metric in self.profile.columns else self


def joint_trials(first: Array, second: Array) -> Array:
    """A pair of episodes is one trial with another only if both sides repeat."""
    return np.asarray(np.strings.add(np.strings.add(first, "|"), second))


def with_profile(loop: Run, profile: Run) -> Run:
    """Both halves as one run. Where both have a metric, closed loop's is marked."""

    def marked(name: Column) -> Column:
        return column(name, output=IN_CLOSED_LOOP) if name in OPEN_LOOP_METRICS else name

    terms = {model_id: {marked(name): values for name, values in own.items()} for model_id, own in loop.terms.items()}
    steering = (each.model_copy(update={"metric": str(marked(column(each.metric)))}) for each in loop.record.skipped)
    settings = loop.record.settings | {
        f"profile {name}": profile.record.settings[name] for name in ("suite", "horizon")
    }
    options = profile.record.options | loop.record.options
    run = loop.with_record(options=options, settings=settings, skipped=[*profile.record.skipped, *steering])
    return replace(run, terms=terms, profile=profile)

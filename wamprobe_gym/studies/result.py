"""The result of any study, as pandas tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_gym.core.errors import require_choice
from wamprobe_gym.core.log import fingerprint_of
from wamprobe_gym.core.run_format import (
    BudgetInterval,
    Correlation,
    FindingEntry,
    Interval,
    Latency,
    RunRecord,
    RunSummary,
    Skip,
)
from wamprobe_gym.evaluators.catalog import Terms, in_catalog_order
from wamprobe_gym.evaluators.statistics import Estimate, Resampler
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.documents import Part
from wamprobe_gym.studies.rows import ContextTable, row_values
from wamprobe_gym.studies.summary import summarise

if TYPE_CHECKING:
    import pandas as pd


def _frame(rows: Sequence[Part], kind: type[Part]) -> pd.DataFrame:
    import pandas as pd

    numbers = {name: float for name, field in kind.model_fields.items() if field.annotation == float | None}
    return pd.DataFrame([vars(row) for row in rows], columns=list(kind.model_fields)).astype(numbers)


class Result:
    """What `evaluate` and the other studies return. An undefined value is NaN, and is left out of means."""

    def __init__(
        self,
        run: RunRecord,
        contexts: ContextTable,
        terms: dict[str, Terms],
        latency: Sequence[Latency] = (),
        stored: RunSummary | None = None,
    ) -> None:
        self._stored = stored
        self._run, self._contexts, self._latency = run, contexts, list(latency)
        self._terms = {entry.model_id: terms.get(entry.model_id, {}) for entry in run.models}
        self._metrics = in_catalog_order(name for own in self._terms.values() for name in own)

    def _resampler(self, rows: Any = slice(None)) -> Resampler:
        contexts = self._contexts
        return Resampler(contexts.episodes[rows], contexts.digests[rows], self._run.resamples, self._run.bootstrap_seed)

    @cached_property
    def _summary(self) -> RunSummary:
        # A stored run keeps what it was published with, even if today's rules would say otherwise.
        return self._stored or summarise(
            self._run, self._contexts, self._terms, self._resampler().estimates(self._terms), self.fingerprint
        )

    @property
    def kind(self) -> str:
        """`"open_loop"`, `"closed_loop"` or `"action_chunks"`."""
        return self._run.kind

    @cached_property
    def fingerprint(self) -> str | None:
        """A hash of the contexts' content; None for a run of WAMProbe 0.1, which has none."""
        return fingerprint_of(self._contexts.digests) if self._contexts.digests[0] else None

    @property
    def table(self) -> pd.DataFrame:
        """One row per `model_id` (the index), and one column per metric."""
        wide = self.intervals.pivot(index="model_id", columns="metric", values="estimate")
        return wide.reindex(index=list(self._terms), columns=self._metrics).rename_axis(columns=None)

    @property
    def intervals(self) -> pd.DataFrame:
        """`model_id, metric, estimate, lower, upper, contexts`: 95% intervals, and where each is defined."""
        return _frame(self._summary.intervals, Interval)

    @property
    def findings(self) -> pd.DataFrame:
        """`model_id, finding, metric, message`: what each model gets wrong, in plain words."""
        return _frame(self._summary.findings, FindingEntry)

    @property
    def skipped(self) -> pd.DataFrame:
        """`model_id, metric, reason`."""
        return _frame(self._run.skipped, Skip)

    @property
    def per_context(self) -> pd.DataFrame:
        """One row per model and context (in closed loop, episode), with its phase and each metric.

        A pooled metric, such as `effect_error`, is a ratio of sums, and so not the mean of its column here.
        """
        import pandas as pd

        labels = {
            "context_id": self._contexts.ids,
            "episode": self._contexts.episodes,
            "phase": self._contexts.phases,
        }
        undefined = dict.fromkeys(self._metrics, np.nan)
        parts = [
            {"model_id": model_id} | labels | undefined | row_values(terms) for model_id, terms in self._terms.items()
        ]
        return pd.concat([pd.DataFrame(part) for part in parts], ignore_index=True)

    @property
    def by_phase(self) -> pd.DataFrame:
        """`intervals` within each phase, with a `phase` column."""
        import pandas as pd

        rows = []
        for phase in np.unique(self._contexts.phases).tolist():
            within = self._contexts.phases == phase
            tables = {
                model_id: {name: values[within] for name, values in terms.items()}
                for model_id, terms in self._terms.items()
            }
            for model_id, estimates in self._resampler(within).estimates(tables).items():
                rows += [(model_id, phase, metric, *estimate) for metric, estimate in estimates.items()]
        return pd.DataFrame(rows, columns=["model_id", "phase", "metric", *Estimate._fields])

    @property
    def by_step(self) -> pd.DataFrame:
        """`model_id, step, metric, estimate`: each metric as if the horizon ended at that step."""
        import pandas as pd

        rows = [(entry.model_id, entry.at, *item) for entry in self._run.by_step for item in entry.metrics.items()]
        return pd.DataFrame(rows, columns=["model_id", "step", "metric", "estimate"]).astype({"estimate": float})

    @property
    def budget_sweep(self) -> pd.DataFrame:
        """In closed loop with `budgets`: `intervals` for each number of `candidates`."""
        return _frame(self._run.budget_sweep, BudgetInterval)

    @property
    def offline_correlation(self) -> pd.DataFrame:
        """In closed loop with `offline`: each open-loop metric's rank correlation with return, across models."""
        return _frame(self._run.offline_correlation, Correlation)

    @property
    def latency(self) -> pd.DataFrame:
        """In closed loop and for action chunks: seconds for a batch of decisions, with its size. It varies by run."""
        return _frame(self._latency, Latency)

    def _terms_of(self, model_id: str, metric: str) -> Any:
        require_choice("model", model_id, self._terms)
        require_choice(f"metric of model {model_id!r}:", metric, self._terms[model_id])
        return self._terms[model_id][metric]

    def compare(self, left: str, right: str, metric: str, *, other: Result | None = None) -> pd.Series[Any]:
        """Model `left` minus model `right` on the same contexts, with a paired 95% interval.

        Returns `estimate, lower, upper, contexts` for the difference, and each side's value. With `other`, `right` is
        a model of that result; results on different contexts are refused.
        """
        import pandas as pd

        from wamprobe_gym.studies.comparison import paired_comparison

        return pd.Series(paired_comparison(self, left, other or self, right, metric))

    def save(self, path: StrPath) -> list[Path]:
        """Write `summary.json`, `results.jsonl`, `report.md` and `report.html` to a folder: all of them or none."""
        from wamprobe_gym.studies.run_folder import save_run

        return save_run(self, Path(path))

    @classmethod
    def load(cls, path: StrPath) -> Result:
        """Read a run folder, ours or WAMProbe 0.1's."""
        from wamprobe_gym.studies.run_folder import load_run

        return load_run(Path(path))

    def __repr__(self) -> str:
        from wamprobe_gym.reports.terminal import plain_text

        return plain_text(self._summary)

    def _repr_html_(self) -> str:
        from wamprobe_gym.reports.documents import notebook_html

        return notebook_html(self._summary)

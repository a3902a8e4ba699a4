"""The result of any study, as pandas tables."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from pydantic.fields import FieldInfo

from wamprobe_gym.core.errors import WamprobeError, as_list, require_choice
from wamprobe_gym.core.model import Model
from wamprobe_gym.evaluators.metric import QUESTIONS
from wamprobe_gym.evaluators.statistics import Estimate
from wamprobe_gym.records.parts import Interval
from wamprobe_gym.records.run import AnyStudyRecord, ControllerEntry, Latency, Skip
from wamprobe_gym.records.summary import FindingEntry, RunSummary, TrustHorizon
from wamprobe_gym.reports.documents import notebook_html
from wamprobe_gym.reports.terminal import plain_text
from wamprobe_gym.results.across import COLUMNS, IMPROVEMENT, ONE_SEED, method_rows
from wamprobe_gym.results.comparison import paired_comparison
from wamprobe_gym.results.experience import Experience
from wamprobe_gym.results.folder import load_run, save_run
from wamprobe_gym.results.horizons import step_rows
from wamprobe_gym.results.plotting import plot
from wamprobe_gym.results.rows import row_values
from wamprobe_gym.results.run import Run
from wamprobe_gym.results.summary import summarise
from wamprobe_gym.results.trajectories import Trajectories
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.documents import DocumentPart

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def _frame(rows: Sequence[DocumentPart], kind: type[DocumentPart]) -> pd.DataFrame:
    import pandas as pd

    numbers = {name: float for name, field in kind.model_fields.items() if field.annotation == float | None}
    return pd.DataFrame([vars(row) for row in rows], columns=list(kind.model_fields)).astype(numbers)


class Result:
    """What `evaluate` and the other studies return. An undefined value is NaN, and is left out of means."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @cached_property
    def _summary(self) -> RunSummary:
        return summarise(self._run)

    @property
    def kind(self) -> str:
        """`"open_loop"`, `"closed_loop"`, `"diagnosis"`, `"ranking"`, `"action_chunks"`, `"robustness"`,
        `"policies"`, `"libero_suite"` or `"mending"`.
        """
        return self._run.record.study.kind

    @property
    def options(self) -> dict[str, Any]:
        """The shared options that the run was made with, as plain data. Runs stored before 0.3.0 have none."""
        return deepcopy(self._run.record.options)

    @property
    def is_complete(self) -> bool:
        """False for a diagnosis that was stopped, by `minutes` or by Ctrl-C. The same call goes on from there."""
        return self._run.record.stop is None

    @property
    def fingerprint(self) -> str | None:
        """A hash of the contexts' content; None for a run of WAMProbe 0.1, which has none."""
        return self._run.fingerprint

    @property
    def table(self) -> pd.DataFrame:
        """One row per `model_id` (the index), and one column per metric.

        A ranking adds each one's standing, and a robustness study the columns that end in `_change`.
        """
        import pandas as pd

        run, profile = self._run, self._run.profile
        columns = [*map(str, run.columns), *map(str, profile.columns if profile else ())]
        wide = self.intervals.pivot(index="model_id", columns="metric", values="estimate")
        table = wide.reindex(index=list(run.terms), columns=columns).rename_axis(columns=None)
        added = pd.DataFrame(run.record.study.columns())
        return table.join(added) if len(added) else table

    @property
    def verdicts(self) -> pd.DataFrame:
        """One row per `model_id` (the index), with the columns `responds`, `correct` and `useful`.

        Each is `"fails"`, `"inconclusive"`, `"no fault found"`, `"partly tested"` or `"not tested"`.
        """
        import pandas as pd

        said, models = self._summary.verdicts, pd.Index(list(self._run.terms), name="model_id")
        rows = [[said.get(name, {}).get(question, "not tested") for question in QUESTIONS] for name in models]
        return pd.DataFrame(rows, index=models, columns=["responds", "correct", "useful"])

    @property
    def profile(self) -> Result | None:
        """The open-loop half of a diagnosis, whose `per_context` has the contexts and not the episodes."""
        return Result(self._run.profile) if self._run.profile else None

    def _kept(self) -> Trajectories:
        if self._run.trajectories is None:
            raise WamprobeError("this result has no trajectories: run closed loop with keep_trajectories=True")
        return self._run.trajectories

    @property
    def trajectories(self) -> pd.DataFrame:
        """Where they were kept: one row per model, episode and step, with the action and the state that it led to."""
        return self._kept().to_frame()

    def replay(self, model_id: str, context_id: str, env: Env) -> list[Any]:
        """Reset `env` and take a kept episode's actions in it. An env that then goes elsewhere is refused.

        Returns the frames, if the env's `render_mode` is `"rgb_array"`. Wrap it in `RecordVideo` for a video.
        """
        if suite := self._run.record.settings.get("suite"):
            raise WamprobeError(
                f"no reset leads to the starts of the suite {suite!r}; draw the states in `trajectories`"
            )
        return self._kept().replay(model_id, context_id, env)

    def experience(self, model_id: str | None = None, budget: int | None = None, seed: int = 0) -> Experience:
        """Data to train a model on: episodes under its own control, and the true futures of its most mistaken plans.

        The episodes are played now, as this result's were, but from starts that no study measures on. So the result
        must have been made in this process, and not loaded.

        Args:
            model_id: It may be left out where the result has one model of yours.
            budget: The steps to simulate; by default as many as the model's episodes had.
            seed: Another gives other starts.
        """
        if not (collectors := self._run.collectors):
            why = "a stored result doesn't hold its models" if self._run.record.study.STEERS else "no model steered"
            raise WamprobeError(
                f"there is no experience to collect, since {why}: use evaluate_closed_loop(model, env, controls=[])"
                ".experience(), or the command experience"
            )
        own = [each.model_id for each in self._run.record.models if not each.baseline]
        name = own[0] if model_id is None and len(own) == 1 else model_id
        require_choice("model", name, collectors)
        return collectors[str(name)](budget, seed)

    @property
    def model(self) -> Model:
        """The best model that `mend` got from your `train`. It isn't saved with the result."""
        if self._run.model is None:
            raise WamprobeError("only a result that mend has just returned holds a model")
        return self._run.model

    @property
    def intervals(self) -> pd.DataFrame:
        """`model_id, metric, estimate, lower, upper, contexts`: 95% intervals, and where each is defined."""
        return _frame(self._summary.intervals, Interval)

    @property
    def findings(self) -> pd.DataFrame:
        """`model_id, finding, metric, message`: what each model gets wrong, in plain words."""
        return _frame(self._summary.findings, FindingEntry).drop(columns="statement")

    @property
    def controllers(self) -> pd.DataFrame:
        """`model_id, controller, estimate, lower, upper`: an agent's return by its policy alone, and with search.

        Then come `success`; the paired `gain` over the policy alone, with `gain_lower` and `gain_upper`; and `is_own`,
        for the row that the verdict is about.
        """
        return _frame(self._run.record.controllers, ControllerEntry)

    @property
    def skipped(self) -> pd.DataFrame:
        """`model_id, metric, reason`."""
        return _frame(self._run.record.skipped, Skip)

    @property
    def per_context(self) -> pd.DataFrame:
        """One row per model and context (in closed loop, episode), with its phase and each metric.

        A pooled metric, such as `effect_error`, is a ratio of sums, and so not the mean of its column here.
        """
        import pandas as pd

        labels = dict(zip(("context_id", "episode", "phase"), self._run.contexts, strict=False))
        undefined = dict.fromkeys(list(map(str, self._run.columns)), np.nan)
        parts = [
            {"model_id": model_id} | labels | undefined | row_values(terms)
            for model_id, terms in self._run.terms.items()
        ]
        return pd.concat([pd.DataFrame(part) for part in parts], ignore_index=True)

    @property
    def by_phase(self) -> pd.DataFrame:
        """`intervals` within each phase, with a `phase` column."""
        import pandas as pd

        run = self._run.profile or self._run
        phases = run.contexts.phases
        rows = [
            (model_id, phase, str(metric), *estimate)
            for phase in np.unique(phases).tolist()
            for model_id, estimates in run.estimates(phases == phase).items()
            for metric, estimate in estimates.items()
        ]
        return pd.DataFrame(rows, columns=["model_id", "phase", "metric", *Estimate._fields])

    @property
    def by_step(self) -> pd.DataFrame:
        """`model_id, step, metric, estimate, lower, upper`: each metric as if the horizon ended at that step."""
        import pandas as pd

        rows = list(step_rows(self._summary.open_loop.by_step, self._summary.intervals))
        numbers = dict.fromkeys(["estimate", "lower", "upper"], float)
        return pd.DataFrame(rows, columns=["model_id", "step", "metric", *numbers]).astype(numbers)

    @property
    def trust_horizon(self) -> pd.DataFrame:
        """`model_id, group, steps, lower, upper, horizon, probed`: for how long `effect_error` stays within 0.25.

        Where `steps` equals `horizon`, the model may be good for longer: no more steps were tested.
        """
        return _frame(self._summary.trust_horizons, TrustHorizon)

    @property
    def latency(self) -> pd.DataFrame:
        """In closed loop and for action chunks: seconds for a batch of decisions, with its size. It varies by run."""
        return _frame(self._run.latency, Latency)

    def compare(
        self, left: str, right: str, metric: str, *, other: Result | None = None, differing: Sequence[str] = ()
    ) -> pd.Series[Any]:
        """Model `left` minus model `right` on the same contexts, with a paired 95% interval.

        Returns `estimate, lower, upper, contexts` for the difference, and each side's value. With `other`, `right` is
        a model of that result; results on different contexts are refused. So are results under another planner or
        other settings, unless `differing` names those, as in `differing=["planner"]`.
        """
        import pandas as pd

        return pd.Series(
            paired_comparison(self._run, left, (other or self)._run, right, metric, as_list("differing", differing))
        )

    def across(
        self,
        methods: Mapping[str, Sequence[str]],
        *,
        against: str | None = None,
        others: Sequence[Result] = (),
        aggregate: str = "mean",
    ) -> pd.DataFrame:
        """`method, metric, estimate, lower, upper, seeds, note`, with 95% intervals over training seeds and contexts.

        Args:
            methods: Each method's name, with the model ids of its seeds. With one seed, there is no interval.
            against: One of the methods. Each other's rows then hold its lead over that one, and `improvement`: the
                probability that one of its seeds is better than one of that method's.
            others: Further results to pool, with more seeds or of other tasks.
            aggregate: `"mean"`, in which tasks weigh alike; or `"iqm"`, the interquartile mean of all seeds and tasks.
        """
        import pandas as pd

        results = [self, *([others] if isinstance(others, Result) else as_list("others", others))]
        if not all(isinstance(each, Result) for each in results):
            raise WamprobeError("others must be a list of results")
        rows = list(method_rows([each._run for each in results], methods, against, aggregate))
        table = pd.DataFrame(rows, columns=COLUMNS + IMPROVEMENT * (against is not None))
        for name in table.method[table.note == ONE_SEED].unique():
            warnings.warn(f"{name} gets no interval, since {ONE_SEED}: train three or more", stacklevel=2)
        return table

    def plot(
        self,
        kind: str = "profile",
        *,
        metrics: Sequence[str] | None = None,
        models: Sequence[str] | None = None,
        methods: Mapping[str, Sequence[str]] | pd.DataFrame | None = None,
    ) -> Figure:
        """A matplotlib figure with 95% intervals, to edit or to save. It needs the extra `plot`.

        Args:
            kind: `"profile"`; `"horizon"`, error by step; `"causes"`; `"methods"`; `"robustness"`; or `"imagined"`,
                for policies inside a model against the truth.
            metrics: One panel for each; by default the headline ones.
            models: Only these, each in a colour. By default your first ten are coloured, and baselines are grey.
            methods: For `"methods"`: what `across` takes, or the table that it gave.
        """
        import pandas as pd

        table = methods if methods is None or isinstance(methods, pd.DataFrame) else self.across(methods)
        if table is not None and not set(COLUMNS) <= set(table.columns):
            raise WamprobeError("a table of methods must be one that `across` gave")
        return plot(self._summary, kind, metrics, models, table)

    def scalars(self, model_id: str | None = None) -> dict[str, float]:
        """`table` and the trust horizons as a flat dict, for TensorBoard or Weights & Biases. NaN is left out.

        Keys are `"model_id/metric"`. With a `model_id`, they are that model's metrics alone, with no prefix.
        """
        table = self.table
        if model_id is not None:
            require_choice("model", model_id, table.index)
        values = [
            (name, metric, value) for name, row in table.astype(float).iterrows() for metric, value in row.items()
        ]
        values += [(e.model_id, f"trust_horizon_{e.group}", e.steps) for e in self._summary.trust_horizons]
        return {
            f"{name}/{metric}" if model_id is None else str(metric): float(value)
            for name, metric, value in values
            if model_id in (None, name) and value is not None and np.isfinite(value)
        }

    def save(self, path: StrPath) -> list[Path]:
        """Write `summary.json`, `results.jsonl`, `report.md` and `report.html` to a folder: all of them or none."""
        with ThreadPoolExecutor(1) as pool:
            return save_run(self._run, pool.submit(summary_of, self).result, Path(path))

    @classmethod
    def load(cls, path: StrPath) -> Result:
        """Read a run folder, ours or WAMProbe 0.1's."""
        return cls(load_run(Path(path)))

    def __repr__(self) -> str:
        return plain_text(self._summary)

    def _repr_html_(self) -> str:
        return notebook_html(self._summary)

    if TYPE_CHECKING:

        def __getattr__(self, table: str) -> pd.DataFrame: ...


def _study_table(name: str, field: FieldInfo) -> property:
    """It is empty in the results of other studies."""
    (row,) = get_args(field.annotation)

    def table(self: Result) -> pd.DataFrame:
        study = self._summary.run.study
        return _frame(getattr(study, name) if name in study.TABLES else [], row)

    return property(table, doc=field.description)


for _record in get_args(AnyStudyRecord):
    for _name in (each for each in _record.TABLES if not hasattr(Result, each)):
        setattr(Result, _name, _study_table(_name, _record.model_fields[_name]))


def run_of(result: Result) -> Run:
    return result._run


def summary_of(result: Result) -> RunSummary:
    return result._summary

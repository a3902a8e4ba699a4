"""Picking what a report shows as the batches stream by: a few contexts for all models, and each one's worst."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.model import ModelCapabilities
from wamprobe_gym.core.state_batch import StateBatch
from wamprobe_gym.core.task import position_groups, whole_state
from wamprobe_gym.evaluators.catalog import column
from wamprobe_gym.evaluators.metric import WITHOUT_FLAGS, Column
from wamprobe_gym.evaluators.statistics import shown
from wamprobe_gym.logs.branch_log import BranchLog
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.profiling.evidence import Scored
from wamprobe_gym.profiling.forecasts import Forecast, forecast_of
from wamprobe_gym.profiling.truth import TrueBranches
from wamprobe_gym.records.profile import Example, Panel
from wamprobe_gym.reports.filmstrip import filmstrip_png
from wamprobe_gym.reports.numbers import apart

_REGRET = column("top1_regret")
# A model's predictions are judged by the first of these that it has.
_ERRORS = column("state_fde", WITHOUT_FLAGS), column("state_fde"), column("psnr"), column("branch_retrieval")
_SIGN_OF_BAD: dict[Any, int] = dict(zip((*_ERRORS, _REGRET), (1, 1, -1, -1, 1), strict=True))
_SHARED, _TO_SHARE_FROM = 3, 32
_MOST_STEPS = 12
WorstSoFar = dict[tuple[str, str], float]
"""By model and metric, in this process. It only spares making exhibits that would be dropped."""


@dataclass
class PendingExample:
    """An example whose scene is yet to be drawn: one true branch, and a ghost over it."""

    example: Example
    start: StateBatch
    actions: Array  # [2, H, A] of that branch, and of the true one that can serve as the ghost
    states: Array  # [2, H, D]
    predicted: Array | None = None  # [its steps, D], which are the ghost where they can be drawn
    frames: Array | None = None  # [2, height, width, 3] of the true end and of the ghost, if they are at hand
    is_nearest: bool = False  # whether the second branch stands in for a prediction
    is_random: bool = False
    source: int = 0


def shared_contexts(log: BranchLog) -> list[str]:
    """From the truth alone: where the choice matters most, in as many phases as can be."""
    first = log[:_TO_SHARE_FROM]
    order = np.lexsort((first.ids, -shown(np.ptp(first.all_returns.mean(axis=1), axis=1))))
    places = np.sort(np.unique(first.phases[order], return_index=True)[1])
    return list(dict.fromkeys(first.ids[[*order[places], *order]].tolist()))[:_SHARED]


def _panels(truth: TrueBranches, row: int, branch: int, predicted: Array) -> list[Panel]:
    task, start = truth.log.task, truth.log.starts.state[[row]]
    steps = np.unique(np.linspace(0, len(predicted), _MOST_STEPS).round().astype(int))
    paths = np.array([np.concatenate([start, side])[steps] for side in (truth.paths.mean[row, branch], predicted)])
    groups = {name: task.groups[name] for name in position_groups(task)[:2]} or {"state": whole_state(task)}
    spread, panels = np.ptp(paths, axis=(0, 1)), []
    for name, group in groups.items():
        # A group of more than two fields is shown by the two along which the paths spread most.
        fields = sorted(sorted(group, key=lambda index: -spread[index])[:2])
        points, axes = paths[..., fields], [task.fields[index] for index in fields]
        if len(fields) == 1:
            clock = np.broadcast_to(steps[:, None] * truth.skip, points.shape)
            points, axes = np.concatenate([clock, points], axis=-1), ["step", *axes]
        true, imagined = points[:, None].round(5).tolist()
        panels.append(Panel(title=name, axes=(axes[0], axes[1]), true=true, predicted=imagined))
    return panels


@dataclass
class ExamplePicker:
    declared: ModelCapabilities
    truth: TrueBranches
    scored: Scored
    worst_so_far: WorstSoFar

    def _values(self, metric: Column) -> Array:
        """NaN where it is undefined."""
        terms = self.scored.terms[metric][:, -1]
        return np.where(terms[:, 1] > 0, shown(terms[:, 0]), np.nan)

    def _worst_row(self, metric: Column) -> int | None:
        badness = _SIGN_OF_BAD[metric] * self._values(metric)
        key, most = (self.declared.model_id, metric), np.fmax.reduce(badness)
        if not most >= self.worst_so_far.get(key, -np.inf):
            return None
        self.worst_so_far[key], worst = most, np.flatnonzero(badness == most)
        return int(worst[self.truth.log.ids[worst].argmax()])

    def _returns(self, row: int) -> Array:
        return np.asarray(self.truth.returns[row, :, :, -1].mean(axis=0))

    def _best(self, row: int) -> int:
        moved = length(self.truth.paths.mean[row, :, -1] - self.truth.log.starts.state[row])
        return int(np.lexsort((moved, shown(self._returns(row))))[-1])

    def _exhibit(self, row: int, branches: tuple[int, int], metric: Column, **shows: Any) -> PendingExample:
        truth, log, view = self.truth, self.truth.log, view_of(self.declared)
        shows |= {"model_id": self.declared.model_id, "context_id": str(log.ids[row]), "phase": str(log.phases[row])}
        example = Example(metric=metric, value=float(np.nan_to_num(self._values(metric)[row])), **shows)
        logged = truth.order[row, list(branches)]
        states = log.all_states[row][:, logged].mean(axis=0)
        exhibit = PendingExample(example, log.starts[np.array([row])], log.actions[row, logged], states)
        exhibit.is_random = truth.situations.is_random
        if truth.has_frames(view) and {"frames", "latents"} & set(self.declared.outputs):
            exhibit.frames = truth.frames(view, at_every_step=False)[row, list(branches), -1]
        return exhibit

    def _caption(self, row: int, branch: int, forecast: Forecast) -> str:
        if forecast.values is None or not forecast.values_are_returns:
            return ""
        return "Return: true {}, predicted {}.".format(*apart(self._returns(row)[branch], forecast.values[branch]))

    def _prediction(self, kind: Literal["worst", "shared"], row: int, metric: Column) -> PendingExample:
        forecast = forecast_of(self.scored, row)
        assert forecast.errors is not None
        assert forecast.nearest is not None
        errors, ends = forecast.errors, self.truth.paths.mean[row, :, -1]
        if forecast.states is None and forecast.frames is None:
            errors = length(ends[forecast.nearest] - ends)
        branch = self._best(row) if kind == "shared" else int(shown(errors).argmax())
        shows: dict[str, Any] = {"kind": kind, "caption": self._caption(row, branch, forecast)}
        if forecast.states is not None:
            shows["panels"] = _panels(self.truth, row, branch, forecast.states[branch])
        if kind == "worst" and metric == "psnr":
            assert forecast.frames is not None
            shows["filmstrip_png"] = filmstrip_png(self.truth.frames(view_of(self.declared))[row], forecast.frames)
        exhibit = self._exhibit(row, (branch, int(forecast.nearest[branch])), metric, **shows)
        exhibit.is_nearest = forecast.frames is None or exhibit.frames is None
        if exhibit.frames is not None and forecast.frames is not None:
            exhibit.frames[1] = forecast.frames[branch, -1]
        elif forecast.states is not None:
            exhibit.predicted, exhibit.frames = forecast.states[branch].copy(), None
        return exhibit

    def _choice(self, row: int) -> PendingExample:
        returns, favourites = self._returns(row), forecast_of(self.scored, row).favourites
        assert favourites is not None
        best, chosen = self._best(row), int(np.where(favourites, returns, np.inf).argmin())
        picks = "One of the actions that it values most" if favourites.sum() > 1 else "The action that it picks"
        caption = "{} ends at the pink ghost, with a return of {}. The best ends as drawn solid, with {}."
        return self._exhibit(
            row, (best, chosen), _REGRET, kind="choice", caption=caption.format(picks, *apart(*returns[[chosen, best]]))
        )

    def exhibits(self, shared: list[str]) -> list[PendingExample]:
        found, terms = [], self.scored.terms
        if (metric := next((each for each in _ERRORS if each in terms), None)) is not None:
            rows = np.flatnonzero(np.isin(self.truth.log.ids, shared) & ~self.scored.unusable) if shared else ()
            found = [self._prediction("shared", int(row), metric) for row in rows]
            if (worst := self._worst_row(metric)) is not None:
                found.append(self._prediction("worst", worst, metric))
        if _REGRET in terms and (row := self._worst_row(_REGRET)) is not None:
            found += (
                [self._choice(row)] if self._values(_REGRET)[row] > self.truth.log.task.resolution["returns"] else []
            )
        return found


def shortlist(exhibits: list[PendingExample]) -> list[PendingExample]:
    """For one model: the worst of each kind so far, and the shared ones."""

    def badness(exhibit: PendingExample) -> tuple[float, str]:
        return _SIGN_OF_BAD[exhibit.example.metric] * exhibit.example.value, exhibit.example.context_id

    worst, choice, shared = (
        [each for each in exhibits if each.example.kind == kind] for kind in ("worst", "choice", "shared")
    )
    return sorted(worst, key=badness)[-1:] + sorted(choice, key=badness)[-1:] + shared

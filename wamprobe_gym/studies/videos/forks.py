"""Videos of several actions from one state, alone or under a model's predictions."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import Model
from wamprobe_gym.harness.env_handle import EnvHandle
from wamprobe_gym.harness.options import Options
from wamprobe_gym.logs.branch_log import BranchLog, situations_of
from wamprobe_gym.models.checks import capabilities_of, predicts_futures
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.profiling.evidence import score_model
from wamprobe_gym.profiling.examples import shared_contexts
from wamprobe_gym.profiling.forecasts import Forecast, forecast_of
from wamprobe_gym.profiling.truth import TrueBranches
from wamprobe_gym.recording.plan import plan_for
from wamprobe_gym.reports.framing import GHOST, TRAIL_COLOURS, Trail
from wamprobe_gym.reports.numbers import apart
from wamprobe_gym.reports.video import Tile, compose, lingering
from wamprobe_gym.studies.videos.clips import Clip, Stage, filmed, times

_SHOWN_BRANCHES = 4
_TO_PICK_FROM, _TO_PICK_FROM_IF_COSTLY = 12, 4
_SECONDS = 2.5


def _varied_branches(truth: TrueBranches, forecast: Forecast) -> list[int]:
    """The best, the model's pick and the no-op, then whichever ends farthest from those; best first."""
    returns, ends = truth.returns[0, 0, :, -1], truth.states[0, 0, :, -1]
    marked = (each for each in (forecast.favourites, truth.layout.is_noop[0]) if each is not None and each.any())
    chosen = list(dict.fromkeys([int(returns.argmax()), *(int(each.argmax()) for each in marked)]))
    while len(chosen) < min(_SHOWN_BRANCHES, len(returns)):
        distances = length(ends[:, None] - ends[chosen]).min(axis=1)
        distances[chosen] = -1.0
        chosen.append(int(distances.argmax()))
    return sorted(chosen, key=lambda branch: -returns[branch])


class _Fork:
    """One context, with a model's forecast if there is one."""

    def __init__(self, log: BranchLog, stage: Stage, model: Model | None) -> None:
        self._stage = stage
        self._declared: Any = None if model is None else capabilities_of(model)
        predicts = self._declared and predicts_futures(self._declared)
        self._skip = self._declared.frame_skip if self._declared else 1
        self._truth = TrueBranches(log, stage.situations, self._skip, Options(by_step=False))
        self._forecast = forecast_of(score_model(model, self._truth), 0) if model and predicts else Forecast()
        if self._declared and self._forecast.nearest is None and self._forecast.frames is None:
            raise WamprobeError(
                f"model {self._declared.model_id!r} predicts no states or frames, nor latents of one certain future, "
                "so there is nothing to show"
            )
        self._draws_states = self._forecast.states is not None and stage.situations.can_draw
        self._shows_frames = self._forecast.frames is not None and not self._draws_states

    def _true(self, branch: int) -> Clip:
        log, situations, view = self._truth.log, self._stage.situations, self._stage.view
        logged = self._truth.order[0, [branch]]
        if self._stage.can_place:
            return self._stage.drawn(np.concatenate([log.starts.state, log.states[0, logged[0]]]))
        steps = np.arange(log.actions.shape[2])
        futures = situations.frames_of(view, log.actions[:, logged], log.states[:, logged], steps)[0, 0]
        return filmed([situations.present_frames(view)[0], *futures])

    def _predicted(self, branch: int) -> Clip:
        forecast, situations, skip = self._forecast, self._stage.situations, self._skip
        if self._draws_states and forecast.states is not None:
            own = self._stage.drawn(np.concatenate([situations.starts.state, forecast.states[branch]]))
        elif forecast.frames is not None:
            frames = [situations.present_frames(view_of(self._declared))[0], *forecast.frames[branch]]
            own = filmed([frame[:, : self._declared.image_size[1]] for frame in frames])
        else:
            assert forecast.nearest is not None
            return self._true(int(forecast.nearest[branch]))
        path_to = own.path_to
        return Clip(
            lambda time: own.frame_at(time / skip), own.steps * skip, path_to and (lambda time: path_to(time / skip))
        )

    def _seen(self, branch: int) -> Clip:
        """The truth as a model of frames is shown it, so that only its errors set the two apart."""
        view, situations = view_of(self._declared), self._stage.situations
        frames = [situations.present_frames(view)[0], *self._truth.frames(view)[0, branch]]
        return filmed(
            [frames[step // self._skip][:, : view.size[1]] for step in range(self._truth.log.actions.shape[2] + 1)]
        )

    def _caption(self, branch: int) -> str:
        forecast, true = self._forecast, self._truth.returns[0, :, branch, -1].mean()
        is_pick = forecast.favourites is not None and forecast.favourites[branch] and forecast.favourites.sum() == 1
        name = "its pick: " if is_pick else "no-op: " * bool(self._truth.layout.is_noop[0, branch])
        if forecast.values is None:
            return f"{name}return {apart(true, true)[0]}"
        if forecast.values_are_returns:
            return "{}return {}, predicted {}".format(name, *apart(true, forecast.values[branch]))
        place = 1 + (forecast.values > forecast.values[branch]).sum()
        return f"{name}return {apart(true, true)[0]}, its rank {place} of {len(forecast.values)}"

    @property
    def _legend(self) -> str:
        if not self._declared:
            return "The same start, and the best action first."
        if self._shows_frames or self._draws_states:
            return "The truth is solid, and the prediction is the pink ghost."
        what = "Latents" if self._forecast.states is None else "Predicted states"
        return f"{what} can't be drawn here. The pink ghost is the true future that each prediction lies nearest to."

    @property
    def _about_values(self) -> list[str]:
        only_ranks = self._forecast.values is not None and not self._forecast.values_are_returns
        return [
            "Each true return is beside the rank that the model gives that action, where 1 is its favourite."
        ] * only_ranks

    def _trails(self, clip: Clip, time: float, *, ghost: bool = False) -> list[Trail]:
        if clip.path_to is None:
            return []
        return self._stage.trails(clip.path_to(time), *((GHOST, 3) if ghost else ()))

    def _column(self, time: float, caption: str, true: Clip, predicted: Clip | None) -> list[Tile]:
        stage, frame, trails = self._stage, true.frame_at(time), self._trails(true, time)
        if predicted is None:
            return [stage.tile(frame, caption, trails=trails)]
        ghost, trails = predicted.frame_at(time), trails + self._trails(predicted, time, ghost=True)
        apiece = [stage.tile(frame, "true"), stage.tile(ghost, "predicted")] if self._shows_frames else []
        return [*apiece, stage.tile(frame, caption, ghost=ghost, trails=trails)]

    def frames(self, title: str) -> Iterator[Array]:
        branches = _varied_branches(self._truth, self._forecast)
        true = list(map(self._seen if self._shows_frames else self._true, branches))
        predicted = [self._predicted(branch) if self._declared else None for branch in branches]
        self._stage.frame_on([*true, *filter(None, predicted)])
        columns = list(zip(map(self._caption, branches), true, predicted, strict=True))
        legend, goal = [self._legend, *self._about_values], self._stage.goal_tiles()
        paths = np.insert(self._truth.log.states[0, self._truth.order[0, branches]], 0, self._truth.log.starts.state, 1)
        for time in times(true[0].steps, _SECONDS):
            first, *others = zip(*(self._column(time, *column) for column in columns), strict=True)
            above = self._stage.map_tiles(paths[0, 0], [(path[: int(time) + 1], TRAIL_COLOURS[0], 2) for path in paths])
            yield compose(f"{title}, step {int(time)}", [[*first, *above, *goal], *others], *legend)


def fork_frames(environment: EnvHandle, model: Model | None, options: Options, side: int) -> Iterator[Array]:
    """Of the few contexts in which the choice matters most, one after another."""
    models, is_costly = [model] if model else [], environment.simulator.task.costly
    contexts = _TO_PICK_FROM_IF_COSTLY if is_costly else _TO_PICK_FROM
    contexts = contexts if environment.goals is None else min(contexts, len(environment.goals.pairs))
    plan = plan_for(models, environment, replace(options, contexts=contexts))
    with closing(plan.environment):
        log = replace(plan, watches_noise=False).record(plan.pieces()[0])
        for context_id in shared_contexts(log)[: 1 if is_costly else None]:
            context = log[log.ids.tolist().index(context_id)]
            stage = Stage(plan.environment.env.unwrapped, situations_of(context, plan.environment.simulator), side)
            whose = f"{model.capabilities.model_id} on " if model else ""
            title = f"{whose}{log.origin.label.removeprefix('wamprobe/')}: {context.phases[0]}"
            yield from lingering(_Fork(context, stage, model).frames(title))

"""Drawing the chosen examples in the scene itself, once the study is done."""

import base64
import io
import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.errors import WamprobeError, one_line
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.profiling.examples import PendingExample
from wamprobe_gym.profiling.trails import can_place, goal_frames, trails_of
from wamprobe_gym.recording.sources import LogSource, simulator_in_use
from wamprobe_gym.records.profile import Example
from wamprobe_gym.reports.framing import GHOST, Trail, Window, can_overlay, ghosted, resized, side_by_side
from wamprobe_gym.reports.video import Tile, picture_of
from wamprobe_gym.storage.cache import Cache

_VIEW, _NOTICEABLE = View((448, 448)), 0.01  # the latter as a share of the pixels
_SIDES = {"shared": 200, "worst": 380, "choice": 380}
_NEEDS_GL = "a MuJoCo scene is drawn only if the variable MUJOCO_GL is set, such as to egl, or a model uses frames"
_PREDICTION = "The true future is solid, and the prediction is the ghost with a pink outline."
_OUT_OF_VIEW = "The prediction ends beyond the edge of the scene."
_APART = "The views differ too much to overlay, so the ghost is on the right."
_OWN = "The prediction lies nearest to this true future, which is its own."
_ANOTHERS = "The pink ghost is the true future that the prediction lies nearest to, which is another action's."


class _Scene(NamedTuple):
    true: Array
    ghost: Array
    others: Sequence[Array] = ()  # frames that say where the action is; with none, the scene stays whole
    trails: Sequence[Trail] = ()
    caption: str = ""
    is_out_of_view: bool = False


def _whose(exhibit: PendingExample) -> str:
    return "" if not exhibit.is_nearest else _OWN if np.array_equal(*exhibit.states[:, -1]) else _ANOTHERS


def _from_frames(exhibit: PendingExample) -> _Scene:
    assert exhibit.frames is not None
    return _Scene(exhibit.frames[0], exhibit.frames[1], caption=_whose(exhibit))


def _drawn(exhibit: PendingExample, situations: Situations, source: LogSource) -> _Scene | None:
    def last_frame(branch: int) -> Array:
        actions, states = exhibit.actions[None, [branch]], exhibit.states[None, [branch]]
        return np.asarray(situations.future_frames(_VIEW, actions, states, np.array([actions.shape[2] - 1]))[0, 0, 0])

    ghost_path, caption = exhibit.states[1], _whose(exhibit)
    if exhibit.predicted is not None and situations.can_draw:
        ghost_path, caption, end = exhibit.predicted, "", exhibit.predicted[None, -1]
        ghost = situations.kept("predicted", _VIEW, end, partial(situations.draw, end, _VIEW))[0]
    elif exhibit.is_random and not situations.can_draw:
        raise WamprobeError("this env is random, and can show only one of its many futures")
    elif exhibit.predicted is not None and caption == _OWN:
        return None  # the plot shows the error that this would hide
    else:
        ghost = last_frame(1)
        if exhibit.predicted is not None and (ghost != last_frame(0)).any(axis=-1).mean() < _NOTICEABLE:
            return None
    base, start = source.environment.env.unwrapped, exhibit.start.state
    if not can_place(base, situations):
        return _Scene(last_frame(0), ghost, caption=caption)
    true, others = last_frame(0), [situations.present_frames(_VIEW)[0], *goal_frames(situations, _VIEW)]
    trails = trails_of(base, situations, np.concatenate([start, exhibit.states[0]]))
    ghostly = trails_of(base, situations, np.concatenate([start, ghost_path]), GHOST, 3)
    has_left = any(np.abs(trail.points[-1] - 0.5).max() > 0.5 for trail in ghostly)
    return _Scene(true, ghost, others, trails + ghostly, caption, has_left and not caption)


def _jpeg(scene: _Scene, window: Window, side: int, *, is_overlaid: bool) -> str:
    if is_overlaid:
        frame = resized(ghosted(window.cut(scene.true), window.cut(scene.ghost)), side)
        picture = picture_of(Tile(frame, "", trails=[window.placed(trail, frame) for trail in scene.trails]))
    else:
        picture = side_by_side(resized(scene.true, side // 2), resized(scene.ghost, side // 2))
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=85, subsampling=0)
    return base64.b64encode(buffer.getvalue()).decode()


def _finish(exhibits: Sequence[PendingExample], scenes: Sequence[_Scene | None]) -> None:
    """These exhibits are of one context, and share their framing."""
    found = [(exhibit, scene) for exhibit, scene in zip(exhibits, scenes, strict=True) if scene is not None]
    window = Window.around(
        [[scene.true, scene.ghost, *scene.others] for _, scene in found if scene.others],
        [trail.points for _, scene in found for trail in scene.trails],
    )
    for exhibit, scene in found:
        about_ghost = scene.caption or _PREDICTION * (exhibit.example.kind == "worst")
        is_overlaid = can_overlay(scene.true, scene.ghost)
        where = _OUT_OF_VIEW * scene.is_out_of_view if is_overlaid else _APART
        caption = " ".join(filter(None, (about_ghost, where, exhibit.example.caption)))
        jpeg = _jpeg(scene, window, _SIDES[exhibit.example.kind], is_overlaid=is_overlaid)
        exhibit.example = exhibit.example.model_copy(update={"scene_jpeg": jpeg, "caption": caption})


def _by_context(exhibits: Sequence[PendingExample]) -> list[list[PendingExample]]:
    groups: dict[tuple[str, str], list[PendingExample]] = {}
    for each in exhibits:
        alone = "" if each.example.kind == "shared" else f"{each.example.kind} {each.example.model_id}"
        groups.setdefault((each.example.context_id, alone), []).append(each)
    return list(groups.values())


def _draw_all(exhibits: Sequence[PendingExample], source: LogSource, cache: Cache | None) -> None:
    with simulator_in_use(source) as simulator:
        frames = source.environment.frame_cache(cache)
        for group in _by_context(exhibits):
            start, ids = group[0].start, np.array([group[0].example.context_id])
            situations = Situations(start, ids, simulator.task, simulator.action_space, simulator, frame_cache=frames)
            _finish(group, [_drawn(each, situations, source) for each in group])


def with_scenes(
    exhibits: Sequence[PendingExample], sources: Sequence[LogSource], cache: Cache | None, *, opens_gl: bool
) -> tuple[list[Example], str]:
    """The examples, and why some have no scene. `opens_gl` says that drawing would be the study's first use of that."""
    for group in _by_context([each for each in exhibits if each.frames is not None]):
        _finish(group, list(map(_from_frames, group)))
    obstacle = ""
    for number in sorted({each.source for each in exhibits if each.frames is None}, reverse=True):
        # Without a working back end, opening GL can end the process.
        if opens_gl and os.environ.get("MUJOCO_GL", "disable") == "disable":
            obstacle = _NEEDS_GL
            break
        for other in (each for each in sources if each is not sources[number]):
            other.close()
        try:
            _draw_all(
                [each for each in exhibits if each.frames is None and each.source == number], sources[number], cache
            )
        except Exception as error:  # a picture is never worth a finished study
            obstacle = str(error) if isinstance(error, WamprobeError) else f"drawing failed: {one_line(error)}"
    return [each.example for each in exhibits if each.example.scene_jpeg or each.example.panels], obstacle

"""Something that moves through steps, and how it is put on a tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.rotations import continuous
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.task import FLAGS
from wamprobe_gym.profiling.trails import can_place, goal_frames, trails_of
from wamprobe_gym.reports.framing import Colour, Trail, Window, ghosted, resized
from wamprobe_gym.reports.video import FPS, INK, Tile

_KEY_FRAMES, _USUAL_SIDE = 9, 400
_SHARPER = 1.5  # frames are drawn larger than their tiles, since they are cut down


class Clip(NamedTuple):
    frame_at: Callable[[float], Array]  # at any time from 0 to `steps`
    steps: int
    path_to: Callable[[float], Array] | None = None  # the states so far, where they can be placed


def filmed(frames: Sequence[Array] | Array) -> Clip:
    return Clip(lambda time: frames[min(int(time), len(frames) - 1)], len(frames) - 1)


def times(steps: int, seconds: float) -> list[float]:
    """Of each frame of a video, in steps."""
    return np.linspace(0, steps, max(round(seconds * FPS), 2)).round(9).tolist()  # type: ignore[no-any-return]


@dataclass
class Stage:
    """The scene of one situation, as it is shown on tiles of one size."""

    base: Any
    situations: Situations
    side: int
    window: Window = Window()  # noqa: RUF009 - a tuple

    @property
    def can_place(self) -> bool:
        return can_place(self.base, self.situations)

    @property
    def has_map(self) -> bool:
        return hasattr(self.base, "_map_path") and self.situations.can_draw

    @property
    def view(self) -> View:
        side = round(self.side * _SHARPER) if self.can_place else self.side
        return View((side, side))

    def draw(self, state: Array) -> Array:
        simulator = self.situations.require_simulator("drawing")
        return np.asarray(simulator.draw(self.situations.starts, state[None], self.view)[0])

    def drawn(self, path: Array) -> Clip:
        """Of `path[L, D]`. Only our own envs are known to draw a state between two steps."""
        task = self.situations.task
        path, flags = continuous(task, path[None], path[:1])[0], list(task.groups.get(FLAGS, ()))
        between = 1 if not self.can_place else 2 if task.costly and len(path) < FPS else 1 if task.costly else FPS

        def snapped(time: float) -> float:
            return min(int(time * between) / between, len(path) - 1)

        def state_at(time: float) -> Array:
            before, after = path[int(time)], path[min(int(time) + 1, len(path) - 1)]
            state = before + (time % 1) * (after - before)
            state[flags] = before[flags]
            return np.asarray(state)

        def path_to(time: float) -> Array:
            return np.concatenate([path[: int(time) + 1], state_at(snapped(time))[None]])

        frame = lru_cache(1)(lambda time: self.draw(state_at(time)))
        return Clip(lambda time: frame(snapped(time)), len(path) - 1, path_to)

    def trails(self, path: Array, colour: Colour | None = None, width: int = 5) -> list[Trail]:
        return trails_of(self.base, self.situations, path, colour, width)

    def frame_on(self, clips: Sequence[Clip], *, needs_goal: bool = False) -> None:
        """On all that moves in these clips, and on the goal. Where a cut might lose the task, the scene stays whole."""
        if not self.can_place or (needs_goal and not goal_frames(self.situations, self.view)):
            return
        count = 2 if self.situations.task.costly else _KEY_FRAMES
        keys = [[clip.frame_at(time) for time in np.linspace(0, clip.steps, count).tolist()] for clip in clips]
        goal = [
            [self.situations.present_frames(self.view)[0], frame] for frame in goal_frames(self.situations, self.view)
        ]
        paths = [trail.points for clip in clips if clip.path_to for trail in self.trails(clip.path_to(clip.steps))]
        self.window = Window.around([*keys, *goal], paths)

    def goal_tiles(self) -> list[Tile]:
        """A goal that is a later situation, or another view, doesn't show in the scene."""
        is_elsewhere = self.situations.starts.target is not None or self.has_map
        return [self.tile(frame, "the goal") for frame in goal_frames(self.situations, self.view) if is_elsewhere]

    def map_tiles(self, state: Array, paths: Sequence[tuple[Array, Colour, int]]) -> list[Tile]:
        """Where the camera moves, a map shows the state, and each path of states in its colour and width."""
        if not self.has_map:
            return []
        starts, view = self.situations.starts, replace(self.view, cameras=("map",))
        frame = self.situations.require_simulator("drawing").draw(starts, state[None], view)[0]
        placed = ((self.base._map_path(path, starts.scene_goal[0]), colour, width) for path, colour, width in paths)
        trails = [Trail(np.nan_to_num(points), colour, width) for points, colour, width in placed if len(points) > 1]
        return [self.tile(frame, "from above", trails=trails)]

    def tile(
        self,
        frame: Array,
        caption: str,
        colour: Colour = INK,
        *,
        ghost: Array | None = None,
        trails: Sequence[Trail] = (),
    ) -> Tile:
        picture = self.window.cut(frame)
        if ghost is not None:
            picture = ghosted(picture, self.window.cut(ghost))
        picture = resized(picture, self.side, self.side)
        placed = [self.window.placed(trail, picture) for trail in trails]
        scale = max(self.side / _USUAL_SIDE, 1)
        return Tile(picture, caption, colour, [trail._replace(width=round(trail.width * scale)) for trail in placed])

"""A batch of true branches, in each form that some model is held against."""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, batch_first, map_nest
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.task import conceal, judge
from wamprobe_gym.evaluators.appearance import (
    FRAME_RESOLUTION,
    Appearances,
)
from wamprobe_gym.evaluators.coverage import Coverage
from wamprobe_gym.evaluators.paths import BranchLayout, BranchPaths, StateParts, cross_distances
from wamprobe_gym.evaluators.video import TrueVideo
from wamprobe_gym.harness.options import Options
from wamprobe_gym.logs.branch_log import BranchLog, branch_order, content_digests
from wamprobe_gym.models.inputs import Ways
from wamprobe_gym.models.staged import ModelInputs
from wamprobe_gym.models.valuation import (
    FrameDistance,
    frame_distances,
)


@dataclass
class TrueBranches:
    """A batch's true branches at one frame skip, in an order given by their actions. Models share it."""

    log: BranchLog
    situations: Situations
    skip: int
    options: Options
    _appearances: dict[View | tuple[View], Appearances] = field(default_factory=dict)
    _unmoved: dict[View, Array] = field(default_factory=dict)
    _videos: dict[View, TrueVideo] = field(default_factory=dict)

    @cached_property
    def order(self) -> Array:
        return branch_order(self.log)

    def sorted(self, array: Array, axis: int = 1) -> Array:
        """Reorder the branches, which are on `axis` 1 or, after samples or draws, 2."""
        lead = array.shape[: axis + 1]
        firsts = np.arange(0, math.prod(lead), lead[-1]).reshape(*lead[:-1], 1)
        places = firsts + (self.order if axis == 1 else self.order[:, None])
        return array.reshape(math.prod(lead), *array.shape[axis + 1 :]).take(places, axis=0)

    @cached_property
    def digests(self) -> Array:
        return content_digests(self.log)

    @cached_property
    def id_keys(self) -> Array:
        return seeding.text_keys(self.log.ids)

    @cached_property
    def episode_keys(self) -> Array:
        return seeding.text_keys(self.log.episodes)

    @cached_property
    def kept(self) -> Array:
        return np.arange(self.skip - 1, self.log.actions.shape[2], self.skip)

    @cached_property
    def layout(self) -> BranchLayout:
        log, horizon = self.log, len(self.kept)
        lengths = np.minimum((~log.all_terminated[:, 0][..., self.kept]).sum(axis=-1) + 1, horizon)
        if self.situations.is_random:
            # The draws of a branch end at different steps, so an ended one counts as standing still.
            lengths[:] = horizon
        steps = np.arange(horizon) if self.options.by_step else np.array([horizon - 1])
        lengths, is_noop = (batch_first(self.sorted(each)) for each in (lengths, self.situations.is_noop(log.actions)))
        return BranchLayout(lengths, is_noop, steps)

    @cached_property
    def states(self) -> Array:
        return self.sorted(self.log.all_states[:, :, :, self.kept], 2)

    @cached_property
    def paths(self) -> BranchPaths:
        return BranchPaths(self.states, self.log.starts.state, self.layout, StateParts(self.log.task))

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage.of(self.paths, self.log.starts.scene_goal, self.log.actions)

    @cached_property
    def returns(self) -> Array:
        """`[N, R, K, steps]`: at every step where that is wanted and can be known, else at the last."""
        log, final = self.log, self.sorted(self.log.all_returns, 2)[..., None]
        if not self.options.by_step or (log.scored and log.task.score is None):
            return final
        if log.scored and log.task.score is not None:
            so_far = judge(log.task.score, self.states, log.starts.goal)
        else:
            so_far = self.sorted(log.all_rewards.cumsum(axis=-1)[..., self.kept], 2)
        return np.concatenate([so_far[..., :-1], final], axis=-1)

    def looks(self, view: View, *, at_every_step: bool = True) -> Appearances:
        """Otherwise a step that no metric reads may repeat the next that one does, which spares rendering it."""
        needed, every = self.layout.needed_steps, np.arange(len(self.kept))
        is_whole = at_every_step or view in self._appearances or len(needed) == len(every)
        if (key := view if is_whole else (view,)) not in self._appearances:
            steps = self.kept if is_whole else self.kept[needed]
            frames = self.sorted(self.situations.future_frames(view, self.log.actions, self.log.states, steps))
            frames = frames if is_whole else frames[:, :, np.searchsorted(needed, every).clip(max=len(needed) - 1)]
            distance = self.options.distance
            measure = cross_distances if distance is None else partial(_user_distances, distance, view)
            self._appearances[key] = Appearances(flat(frames, 3)[:, None], self.layout, FRAME_RESOLUTION, measure)
        return self._appearances[key]

    def has_frames(self, view: View) -> bool:
        """Whether they have been drawn already."""
        return view in self._appearances or (view,) in self._appearances

    def frames(self, view: View, *, at_every_step: bool = True) -> Array:
        pixels = self.looks(view, at_every_step=at_every_step).mean
        return pixels.reshape(*pixels.shape[:3], *view.shape)

    def without_object_motion(self, view: View) -> Array | None:
        """`[N, K, wanted steps, F]` frames of the true endpoints, with their effect on the object taken out."""
        if "object" not in self.log.task.groups or not self.situations.can_draw:
            return None
        if view not in self._unmoved:
            wanted, fields = slice(self.layout.steps[0], None), list(self.log.task.groups["object"])
            states = self.paths.mean[:, :, wanted].copy()
            moved = self.paths.effect_sizes[:, :, wanted, self.paths.parts.names.index("object"), None] > 0
            states[..., fields] -= self.paths.effects[:, :, wanted][..., fields] * moved
            self._unmoved[view] = flat(
                self.situations.kept("unmoved", view, states, partial(self.situations.draw, states, view)), 3
            )
        return self._unmoved[view]

    def video(self, view: View) -> TrueVideo:
        if view not in self._videos:
            self._videos[view] = TrueVideo(self.frames(view), self.layout)
        return self._videos[view]

    @cached_property
    def observations(self) -> Any:
        simulator = self.situations.require_simulator("encoding true observations")
        seen = simulator.rollout(self.situations.starts, self.log.actions, observe=True).observations
        return map_nest(lambda array: self.sorted(array[:, :, self.kept]), seen)

    def shown(self, reads: tuple[str, ...], view: View, *, at_every_step: bool = True) -> ModelInputs:
        """`[N, K, H]`."""
        ways: Ways = {
            "states": lambda: conceal(self.log.task, self.states[:, 0]),
            "observations": lambda: self.observations,
            "frames": lambda: self.frames(view, at_every_step=at_every_step),
        }
        return {name: ways[name]() for name in reads}

    @cached_property
    def rewards(self) -> Array:
        """`[N, R, K, H]`, summed over the env steps that make one of the model's."""
        rewards = self.sorted(self.log.all_rewards, 2)
        return np.asarray(rewards.reshape(*rewards.shape[:3], -1, self.skip).sum(axis=-1))

    @cached_property
    def ended(self) -> Array:
        return self.sorted(self.log.all_terminated[..., self.kept], 2)


def flat(array: Array, axes: int) -> Array:
    return array.reshape(*array.shape[:axes], -1)


def _user_distances(distance: FrameDistance, view: View, first: Array, second: Array) -> Array:
    ours, theirs = (np.rint(side).astype(np.uint8).reshape(-1, *view.shape) for side in (first, second))
    return frame_distances(ours[:, None], theirs[None], distance)

"""Videos of episodes: one alone, one with its planning, or a failure beside the oracle's."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.task import position_groups
from wamprobe_gym.reports.framing import GHOST, Trail
from wamprobe_gym.reports.video import INK, MUTED, Tile, compose, lingering
from wamprobe_gym.studies.videos.clips import Clip, Stage, times
from wamprobe_gym.studies.videos.player import Episode, Player

_STARTS_TO_TRY, _STARTS_TO_TRY_IF_SLOW = 10, 3
_CLEAR_LEAD = 0.1  # of the oracle's return


def _from_above(stage: Stage, paths: Array) -> Tile:
    """The candidates in two of the state's fields, where the env can't place them in its scene."""
    task = stage.situations.task
    fields = [
        *task.groups.get("effector", ()),
        *(index for name in position_groups(task) for index in task.groups[name]),
    ]
    axes = list(dict.fromkeys([*fields, 0, len(task.fields) - 1]))[:2]
    offsets = paths[..., axes] - paths[0, 0, axes]
    if len(axes) == 1:
        offsets = np.stack(np.broadcast_arrays(np.linspace(0, 1, paths.shape[1]), offsets[..., 0]), axis=-1)
    points = stage.side * (0.5 + 0.45 * offsets * [1, -1] / np.maximum(np.abs(offsets).max(axis=(0, 1)), 1e-9))
    trails = [*(Trail(path, MUTED, 3) for path in points[:-1]), Trail(points[-1], GHOST, 6)]
    names = " and ".join(task.fields[index] for index in axes)
    return Tile(np.full((stage.side, stage.side, 3), 247, dtype=np.uint8), f"candidates, in {names}", INK, trails)


def _planning_tiles(episode: Episode, stage: Stage, clip: Clip) -> Callable[[float, bool], tuple[list[Tile], str]]:
    """For a time: the tiles that show the episode with its plan, and what the plan is thought to be worth."""
    ghost_at = lru_cache(1)(lambda key: stage.draw(np.frombuffer(key)))

    def tiles(time: float, candidates: bool) -> tuple[list[Tile], str]:
        paths, caption = episode.plans[min(int(time), len(episode.plans) - 1)]
        if stage.has_map:
            shown = (
                []
                if paths is None
                else [*((path, MUTED, 2) for path in paths[:-1] if candidates), (paths[-1], GHOST, 3)]
            )
            return [episode.tile(stage, clip, time), *episode.map_tiles(time, shown)], caption
        if paths is None or not stage.can_place:
            beside = [_from_above(stage, paths)] if candidates and paths is not None else []
            return [episode.tile(stage, clip, time), *beside], caption
        faint = [trail for path in paths[:-1] if candidates for trail in stage.trails(path, MUTED, 2)[:1]]
        ghost, trails = ghost_at(paths[-1, -1].astype(np.float64).tobytes()), faint + stage.trails(paths[-1], GHOST, 3)
        return [episode.tile(stage, clip, time, ghost=ghost, trails=trails)], caption

    return tiles


def _about_plans(episode: Episode, *, candidates: bool) -> str:
    if not episode.controller.plans:
        return "It is a policy, and has no candidates to draw."
    if episode.plans[0].candidates is None:
        return "It predicts no states, so its candidates can't be drawn."
    if episode.stage.can_place or episode.stage.has_map:
        return "Grey: candidates. " * candidates + "Pink: where it expects its plan to lead."
    return (
        "Candidates can't be drawn in this scene"
        + ", so they are beside it, with its choice in pink" * candidates
        + "."
    )


def episode_frames(player: Player, seed: int, *, planning: bool) -> Iterator[Array]:
    episode = player.play(player.model, seed)
    stage, clip = episode.stage, episode.clip()
    stage.frame_on([clip], needs_goal=True)
    title = f"{episode.controller.model_id}: {stage.situations.task.instruction}".removesuffix(": ")
    planned, goal = _planning_tiles(episode, stage, clip), stage.goal_tiles()

    def frame(time: float) -> Array:
        if not planning:
            return compose(title, [[episode.tile(stage, clip, time), *episode.map_tiles(time), *goal]])
        tiles, worth = planned(time, True)
        return compose(title, [[*tiles, *goal]], worth, _about_plans(episode, candidates=True))

    return lingering(map(frame, times(clip.steps, player.seconds(clip.steps))))


def _telling_pair(player: Player, seed: int) -> tuple[Episode, Episode, str]:
    """The first start from this seed on where the model fails and the oracle doesn't, or else the next best thing."""
    tries = _STARTS_TO_TRY if player.simulator.vectorised else _STARTS_TO_TRY_IF_SLOW
    fallback = None
    for start in range(seed, seed + tries):
        if (ours := player.play(player.model, start)).solved[-1] == 1:
            continue
        theirs, has_test = player.play(player.oracle, start), ours.solved[-1] == 0
        lead = theirs.returns[-1] - ours.returns[-1]
        if theirs.solved[-1] == 1 if has_test else lead > _CLEAR_LEAD * abs(theirs.returns[-1]):
            return ours, theirs, f"the same start, from seed {start}"
        remark = "the oracle fails here too" if has_test else f"it was not clearly worse on any of {tries} starts"
        fallback = fallback or (ours, theirs, remark)
    return fallback or (ours, player.play(player.oracle, start), f"it failed on none of {tries} starts")


def failure_frames(player: Player, seed: int) -> Iterator[Array]:
    ours, theirs, remark = _telling_pair(player, seed)
    stage, clips = ours.stage, (ours.clip(), theirs.clip())
    stage.frame_on(clips, needs_goal=True)
    steps, planned, goal = max(clip.steps for clip in clips), _planning_tiles(ours, stage, clips[0]), stage.goal_tiles()
    title = f"{ours.controller.model_id} (left) and the oracle: {remark}"

    def frame(time: float) -> Array:
        tiles, worth = planned(time, False)
        row = [*tiles, theirs.tile(stage, clips[1], time), *theirs.map_tiles(time), *goal]
        return compose(title, [row], worth, _about_plans(ours, candidates=False))

    return lingering(map(frame, times(steps, player.seconds(steps))))

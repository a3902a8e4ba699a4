"""Videos of episodes: one alone, one with its planning, or a failure beside the oracle's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodeLoop, Step, true_return
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.task import judge, position_groups
from wamprobe_gym.planners import Planner
from wamprobe_gym.reports.framing import GHOST, Trail
from wamprobe_gym.reports.numbers import apart
from wamprobe_gym.reports.video import BAD, GOOD, INK, MUTED, Tile, compose, lingering
from wamprobe_gym.studies.baselines import environment_baselines
from wamprobe_gym.studies.closed_loop.study import LoopOptions
from wamprobe_gym.studies.effort import sized
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.videos.clips import Clip, Stage, filmed, times

_SHOWN_CANDIDATES = 48
_STEPS_AFTER_SUCCESS, _USUAL_STEPS = 5, 200
_FEWEST_SECONDS, _SLOWEST_PACE = 6.0, 2.0  # the latter in steps a second
_STARTS_TO_TRY, _STARTS_TO_TRY_IF_SLOW = 10, 3


class _Plan(NamedTuple):
    candidates: Array | None  # [some, L, D] as predicted, with the chosen one last
    caption: str


@dataclass
class _Episode:
    name: str
    stage: Stage
    states: list[Array]
    returns: list[float]
    frames: list[Array]  # where they can only be taken in passing
    solved: list[float] = field(default_factory=lambda: [0.0])  # NaN where the task has no test
    plans: list[_Plan] = field(default_factory=list)  # for each step

    def clip(self) -> Clip:
        return filmed(self.frames) if self.frames else self.stage.drawn(np.array(self.states))

    def tile(
        self, stage: Stage, clip: Clip, time: float, ghost: Array | None = None, trails: Sequence[Trail] = ()
    ) -> Tile:
        step = min(int(time), clip.steps)
        word = "score" if stage.situations.task.score else "return"
        ending, colour = "", INK
        if self.solved[step] == 1:
            ending, colour = ", solved", GOOD
        elif step == clip.steps and self.solved[step] == 0:
            ending, colour = ", not solved", BAD
        behind = stage.trails(clip.path_to(time), width=3) if clip.path_to else []
        caption = f"step {step}, {word} {round(self.returns[step], 2) + 0.0:.2f}{ending}"
        return stage.tile(clip.frame_at(time), caption, colour, ghost=ghost, trails=[*trails, *behind])


def _plan_of(step: Step, controller: Controller) -> _Plan:
    made, situations, paths, caption = step.decisions, step.situations, None, ""
    if made.states is not None:
        futures = made.states[
            0, [*range(0, made.states.shape[1], -(-made.states.shape[1] // _SHOWN_CANDIDATES)), made.choice[0]]
        ]
        paths = np.concatenate([np.broadcast_to(situations.starts.state, futures[:, :1].shape), futures], axis=1)
    if controller.plans and controller.values_are_returns:
        true = true_return(step, situations.require_simulator("planning"), controller.valuation)[0]
        caption = "Its plan's return: predicted {}, true {}.".format(*apart(made.chosen(made.scores)[0], true))
    return _Plan(paths, caption)


class _Player:
    def __init__(self, environment: EnvHandle, model: Any, planner: Planner | None, side: int, *, plans: bool) -> None:
        self._is_random, self._side, self._plans = environment.verify(), side, plans
        self.simulator, self._base = environment.simulator, environment.env.unwrapped
        self.oracle = environment_baselines(environment, self._is_random)[0] if model is None or plans else None
        self.model = model or (None if plans else self.simulator.task.policy) or self.oracle
        # The planner is the one that a diagnosis would take.
        self._loop = sized([self.model], environment, LoopOptions(planner))[1]
        self._pace = environment.env.metadata.get("render_fps") or 10

    def seconds(self, steps: int) -> float:
        return float(max(steps / self._pace, min(_FEWEST_SECONDS, steps / _SLOWEST_PACE)))

    def play(self, model: Any, seed: int) -> _Episode:
        simulator, task, seeds = self.simulator, self.simulator.task, np.array([seed])
        controller = Controller.of(model, task, self._loop.planner)
        if controller.plans and self._loop.execute_prefix:
            controller = replace(controller, prefix=min(self._loop.execute_prefix, controller.horizon))
        starts, steps = simulator.reset(seeds, controller.history()), simulator.time_limit or _USUAL_STEPS
        steps = self._loop.steps or steps if controller.plans else steps
        loop = EpisodeLoop.begin(simulator, controller, starts, seeds, steps, self._is_random)
        stage = Stage(self._base, loop.situations, self._side)
        score = float(judge(task.score, starts.state, starts.goal)[0]) if task.score else 0.0
        frames = [] if stage.can_place else [loop.situations.present_frames(stage.view)[0]]
        episode = _Episode(controller.model_id, stage, [starts.state[0]], [score], frames)
        for step in loop.play():
            now, rewards, _, _, success = step.transition
            score = float(judge(task.score, now.state, now.goal)[0] if task.score else score + rewards[0])
            episode.states.append(now.state[0])
            episode.returns.append(score)
            episode.solved.append(float(success[0]))
            if frames:
                frames.append(replace(step.situations, starts=now).present_frames(stage.view)[0])
            if self._plans:
                episode.plans.append(episode.plans[-1] if step.offset else _plan_of(step, controller))
            if episode.solved[-_STEPS_AFTER_SUCCESS - 1 :].count(1) > _STEPS_AFTER_SUCCESS:
                break
        return episode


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


def _planning_tiles(episode: _Episode, stage: Stage, clip: Clip) -> Callable[[float, bool], tuple[list[Tile], str]]:
    """For a time: the tiles that show the episode with its plan, and what the plan is thought to be worth."""
    ghost_at = lru_cache(1)(lambda key: stage.draw(np.frombuffer(key)))

    def tiles(time: float, candidates: bool) -> tuple[list[Tile], str]:
        paths, caption = episode.plans[min(int(time), len(episode.plans) - 1)]
        if paths is None or not stage.can_place:
            beside = [_from_above(stage, paths)] if candidates and paths is not None else []
            return [episode.tile(stage, clip, time), *beside], caption
        faint = [trail for path in paths[:-1] if candidates for trail in stage.trails(path, MUTED, 2)[:1]]
        ghost, trails = ghost_at(paths[-1, -1].astype(np.float64).tobytes()), faint + stage.trails(paths[-1], GHOST, 3)
        return [episode.tile(stage, clip, time, ghost=ghost, trails=trails)], caption

    return tiles


def _about_plans(episode: _Episode) -> str:
    if episode.plans[0].candidates is None:
        return "It predicts no states, so its candidates can't be drawn."
    if not episode.stage.can_place:
        return "Candidates can't be drawn in this scene, so they are beside it, with its choice in pink."
    return "Grey: candidates. Pink: where it expects its plan to lead."


def episode_frames(
    environment: EnvHandle, model: Any, planner: Planner | None, seed: int, side: int, *, planning: bool
) -> Iterator[Array]:
    player = _Player(environment, model, planner, side, plans=planning)
    episode = player.play(player.model, seed)
    stage, clip = episode.stage, episode.clip()
    stage.frame_on([clip])
    title, planned = (
        f"{episode.name}: {stage.situations.task.instruction}".removesuffix(": "),
        _planning_tiles(episode, stage, clip),
    )

    def frame(time: float) -> Array:
        if not planning:
            return compose(title, [[episode.tile(stage, clip, time)]])
        tiles, worth = planned(time, True)
        return compose(title, [tiles], worth, _about_plans(episode))

    return lingering(map(frame, times(clip.steps, player.seconds(clip.steps))))


def _telling_pair(player: _Player, seed: int) -> tuple[_Episode, _Episode, str]:
    """The first start from this seed on where the model fails and the oracle doesn't, or else the next best thing."""
    tries = _STARTS_TO_TRY if player.simulator.vectorised else _STARTS_TO_TRY_IF_SLOW
    fallback = None
    for start in range(seed, seed + tries):
        if (ours := player.play(player.model, start)).solved[-1] == 1:
            continue
        theirs = player.play(player.oracle, start)
        if theirs.solved[-1] != 0:
            return ours, theirs, f"the same start, from seed {start}"
        fallback = fallback or (ours, theirs, "the oracle fails here too")
    if fallback is None:
        return ours, player.play(player.oracle, start), f"it failed on none of {tries} starts"
    return fallback


def failure_frames(
    environment: EnvHandle, model: Any, planner: Planner | None, seed: int, side: int
) -> Iterator[Array]:
    player = _Player(environment, model, planner, side, plans=True)
    ours, theirs, remark = _telling_pair(player, seed)
    stage, clips = ours.stage, (ours.clip(), theirs.clip())
    stage.frame_on(clips)
    steps, planned = max(clip.steps for clip in clips), _planning_tiles(ours, stage, clips[0])
    has_ghost = stage.can_place and ours.plans[0].candidates is not None

    def frame(time: float) -> Array:
        tiles, worth = planned(time, False)
        legend = "Pink: where it expects its plan to lead." if has_ghost else "Its plans can't be drawn here."
        title = f"{ours.name} (left) and the oracle: {remark}"
        return compose(title, [[*tiles, theirs.tile(stage, clips[1], time)]], worth, legend)

    return lingering(map(frame, times(steps, player.seconds(steps))))

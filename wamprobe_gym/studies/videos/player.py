"""Playing single episodes, and keeping what a video shows of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import Step, true_return
from wamprobe_gym.core.arrays import Array
from wamprobe_gym.core.model import Model
from wamprobe_gym.core.task import judge
from wamprobe_gym.experiments.closed_loop import ClosedLoop
from wamprobe_gym.experiments.effort import sized
from wamprobe_gym.harness.env_handle import EnvHandle, environment_baselines
from wamprobe_gym.harness.options import Options
from wamprobe_gym.models.checks import capabilities_of, predicts_futures
from wamprobe_gym.reports.framing import TRAIL_COLOURS, Colour, Trail
from wamprobe_gym.reports.numbers import apart
from wamprobe_gym.reports.video import BAD, GOOD, INK, Tile
from wamprobe_gym.studies.videos.clips import Clip, Stage, filmed

_SHOWN_CANDIDATES = 48
_STEPS_AFTER_SUCCESS, _USUAL_STEPS = 5, 200
_FEWEST_SECONDS, _SLOWEST_PACE = 6.0, 2.0  # the latter in steps a second


class Imagined(NamedTuple):
    candidates: Array | None  # [some, L, D] as predicted, with the chosen one last
    caption: str


@dataclass
class Episode:
    controller: Controller
    stage: Stage
    states: list[Array]
    returns: list[float]
    frames: list[Array]  # where they can only be taken in passing
    solved: list[float] = field(default_factory=lambda: [0.0])  # NaN where the task has no test
    plans: list[Imagined] = field(default_factory=list)  # for each step

    def clip(self) -> Clip:
        return filmed(self.frames) if self.frames else self.stage.drawn(np.array(self.states))

    def map_tiles(self, time: float, plans: Sequence[tuple[Array, Colour, int]] = ()) -> list[Tile]:
        walked = np.array(self.states[: int(time) + 1])
        return self.stage.map_tiles(walked[-1], [*plans, (walked, TRAIL_COLOURS[0], 3)])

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


def _plan_of(step: Step, controller: Controller) -> Imagined:
    made, situations, paths, caption = step.decisions, step.situations, None, ""
    if made.states is not None:
        futures = made.states[
            0, [*range(0, made.states.shape[1], -(-made.states.shape[1] // _SHOWN_CANDIDATES)), made.choice[0]]
        ]
        paths = np.concatenate([np.broadcast_to(situations.starts.state, futures[:, :1].shape), futures], axis=1)
    if controller.plans and controller.values_are_returns:
        true = true_return(situations, made, controller.valuation)[0]
        caption = "Its plan's return: predicted {}, true {}.".format(*apart(made.chosen(made.scores)[0], true))
    return Imagined(paths, caption)


class Player:
    """What `options` leaves open is as in a diagnosis. With no model, the task's policy or the oracle plays."""

    def __init__(
        self, environment: EnvHandle, model: Model | None, options: Options, side: int, *, plans: bool
    ) -> None:
        model = environment.simulator.task.policy if model is None and not plans else model
        if model is None or predicts_futures(capabilities_of(model)) or environment.goals is not None:
            options = sized([model] if model else [], environment, options)[1]
        if options.steps is None and environment.simulator.time_limit is None:
            options = replace(options, steps=_USUAL_STEPS)
        self._side, self._plans = side, plans
        loop = ClosedLoop(
            [model] if model else [], environment, replace(options, episodes=1, controls=("oracle",), seed=0)
        )
        # The oracle that is shown beside a model plans on that model's terms.
        self._template, self._own = loop.template, {each.model_id: each.controller for each in loop.entrants}
        self._environment, self._plan = loop.environment, loop.episodes.plan
        self.simulator, self.model = self._environment.simulator, self.oracle if model is None else model

    @cached_property
    def oracle(self) -> Any:
        return environment_baselines(self._environment, self._plan.is_random)[0]

    def close(self) -> None:
        self._environment.close()

    def seconds(self, steps: int) -> float:
        pace = self._environment.env.metadata.get("render_fps") or 10
        return float(max(steps / pace, min(_FEWEST_SECONDS, steps / _SLOWEST_PACE)))

    def play(self, model: Model, seed: int) -> Episode:
        """With goals, the seed is the number of the pair."""
        simulator, task, seeds = self.simulator, self.simulator.task, np.array([seed])
        controller = self._own.get(model.capabilities.model_id) or replace(self._template, model=model)
        history = controller.history(self._plan.latest_start(simulator))
        if (goals := self._environment.goals) is None:
            starts = simulator.reset(seeds, history)
        else:
            starts, seeds = self._plan.starts(simulator, seeds % len(goals.pairs), history)
        loop = self._plan.loop(simulator, controller, starts, seeds)
        stage = Stage(self._environment.env.unwrapped, loop.situations, self._side)
        score = float(judge(task.score, starts.state, starts.goal)[0]) if task.score else 0.0
        frames = [] if stage.can_place else [loop.situations.present_frames(stage.view)[0]]
        episode = Episode(controller, stage, [starts.state[0]], [score], frames)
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

"""`render_video`: episodes, branches, predictions and planning."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_gym.control.controller import Controller
from wamprobe_gym.control.episodes import EpisodeLoop, Step
from wamprobe_gym.core import seeding
from wamprobe_gym.core.arrays import Array, length
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.simulator import View
from wamprobe_gym.core.situations import Situations
from wamprobe_gym.core.task import judge
from wamprobe_gym.logs.recording import Recording, situations_of
from wamprobe_gym.models.checks import capabilities_of
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.models.runner import ModelRunner
from wamprobe_gym.planners import Planner
from wamprobe_gym.reports.video import (
    BAD,
    GOOD,
    INK,
    MUTED,
    TRAIL_COLOURS,
    Colour,
    Tile,
    compose,
    require_video_name,
    write_video,
)
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath, require_writable_file
from wamprobe_gym.studies.baselines import environment_baselines
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.recording.plan import plan_for

KINDS = ("episode", "branches", "prediction", "planning")
_CONTEXTS_TO_PICK_FROM = 4
_SHOWN_BRANCHES = 4
_SHOWN_CANDIDATES = 48
_STEPS_AFTER_SUCCESS = 5
Trails = list[tuple[Array, Colour, int]]


def _trails(base: Any, path: Array, view: View, width: int, colour: Colour | None = None) -> Trails:
    """Where things go along `path[L, D]`, for envs that can place them in a frame."""
    if not hasattr(base, "_pixel_paths") or len(path) < 2:
        return []
    paths = base._pixel_paths(path, view.size)
    return [(points, colour or own, width) for points, own in zip(paths, TRAIL_COLOURS, strict=False)]


def _varied_branches(log: Recording) -> list[int]:
    """The best and the no-op, then whichever ends farthest from those; best first."""
    returns, ends = log.returns[0], log.states[0, :, -1]
    idle = np.flatnonzero(situations_of(log).is_noop(log.actions)[0])[:1].tolist()
    chosen = list(dict.fromkeys([int(returns.argmax()), *idle]))
    while len(chosen) < min(_SHOWN_BRANCHES, len(returns)):
        apart = length(ends[:, None] - ends[chosen]).min(axis=1)
        apart[chosen] = -1.0
        chosen.append(int(apart.argmax()))
    return sorted(chosen, key=lambda branch: -returns[branch])


def _after(present: Array, futures: Array) -> Array:
    return np.concatenate([np.broadcast_to(present, futures[:, :1].shape), futures], axis=1)


def _from_present(situations: Situations, futures: Array) -> Array:
    return _after(situations.starts.state, futures)


def _predicted_row(model: Any, situations: Situations, actions: Array, view: View) -> tuple[Array, Array | None]:
    """Frames `[K, H + 1, ...]` of what the model expects, and its states where it predicts those."""
    capabilities, seeds = capabilities_of(model), seeding.seeds(seeding.text_keys(situations.ids), 1)
    outputs = ModelRunner(model, situations).predict(actions, seeds)
    # With a frame skip, each prediction is shown until the next is due.
    shown = np.arange(actions.shape[2] + 1) // capabilities.frame_skip
    if "states" in outputs and (situations.can_draw or "frames" not in outputs):
        paths = _from_present(situations, outputs["states"][0, 0])[:, shown]
        return situations.draw(paths[None], view)[0], paths
    if "frames" not in outputs:
        raise WamprobeError(
            f"model {capabilities.model_id!r} predicts neither states nor frames, so there is nothing to show"
        )
    frames = _after(situations.present_frames(view_of(capabilities)), outputs["frames"][0, 0])[:, shown]
    rows, columns = (np.arange(new) * old // new for new, old in zip(view.size, frames.shape[2:4], strict=True))
    return frames[:, :, rows][:, :, :, columns], None


def _branch_frames(environment: EnvHandle, model: Any, seed: int, view: View) -> Iterator[Array]:
    plan = plan_for([model] if model else [], environment, None, _CONTEXTS_TO_PICK_FROM, seed, None)
    with closing(plan.environment):
        log = replace(plan, watches_noise=False).record(plan.pieces()[0])
        log = log[int(np.ptp(log.returns, axis=1).argmax())]  # where the choice matters most
        situations, base = situations_of(log, plan.environment.simulator), plan.environment.env.unwrapped
        branches, idle = _varied_branches(log), situations.is_noop(log.actions)[0]
        true, steps = _from_present(situations, log.states[0, branches]), np.arange(log.actions.shape[2])
        futures = situations.frames_of(view, log.actions[:, branches], log.states[:, branches], steps)[0]
        rows = [(_after(situations.present_frames(view), futures), true)]
        captions = [[f"{'no-op' if idle[k] else f'action {k}'}: return {log.returns[0, k]:.2f}" for k in branches]]
        title = "one state, several actions"
        if model is not None:
            rows.append(_predicted_row(model, situations, log.actions[:, branches], view))  # type: ignore[arg-type]
            captions.append(["predicted"] * len(branches))
            title = f"the truth above, {model.capabilities.model_id} below"
        for step in range(true.shape[1]):
            tiles = [
                [
                    Tile(
                        frames[k, step],
                        caption,
                        INK,
                        [] if paths is None else _trails(base, paths[k, : step + 1], view, 4),
                    )
                    for k, caption in enumerate(labels)
                ]
                for (frames, paths), labels in zip(rows, captions, strict=True)
            ]
            yield compose(f"{log.origin.label.removeprefix('wamprobe/')}: {title} (step {step})", tiles)


def _imagined(base: Any, step: Step, view: View) -> tuple[Trails, Array | None]:
    """The candidates drawn over the scene; or, where the env can't place them, over a plan view beside it."""
    decisions, task = step.decisions, step.situations.task
    if decisions.states is None:
        return [], None
    paths = _from_present(step.situations, decisions.states[0])
    others, chosen = paths[:: -(-len(paths) // _SHOWN_CANDIDATES)], paths[decisions.choice[0]]
    if hasattr(base, "_pixel_paths"):
        faint = [trail for path in others for trail in _trails(base, path, view, 2, MUTED)[:1]]
        return faint + _trails(base, chosen, view, 5), None
    axes = list(task.groups.get("effector", (0, len(task.fields) - 1)))[:2]
    offsets = np.concatenate([others, chosen[None]])[..., axes] - chosen[0, axes]
    points = view.size[0] * (0.5 + 0.45 * offsets * [1, -1] / max(np.abs(offsets).max(), 1e-9))
    trails: Trails = [*((path, MUTED, 3) for path in points[:-1]), (points[-1], TRAIL_COLOURS[0], 6)]
    return trails, np.full(view.shape, 247, dtype=np.uint8)


def _episode_frames(
    environment: EnvHandle, model: Any, planner: Planner | None, seed: int, view: View, planning: bool
) -> Iterator[Array]:
    is_random = environment.verify()
    simulator, base = environment.simulator, environment.env.unwrapped
    task = simulator.task
    model = model or (None if planning else task.policy) or environment_baselines(environment, is_random)[0]
    controller = Controller.of(model, task, planner)
    starts, solved_for = simulator.reset(np.array([seed]), controller.history()), 0
    loop = EpisodeLoop.begin(simulator, controller, starts, np.array([seed]), simulator.time_limit or 200, is_random)
    for step in loop.play():
        frame = replace(step.situations, starts=starts).present_frames(view)[0]
        score = "" if task.score is None else f", score {judge(task.score, starts.state, starts.goal)[0]:.2f}"
        caption = f"step {step.number - 1}{score}{', solved' if solved_for else ''}"
        trails, plan_view = _imagined(base, step, view) if planning else ([], None)
        tiles = [Tile(frame, caption, GOOD if solved_for else INK, trails if plan_view is None else [])]
        if plan_view is not None:
            tiles.append(Tile(plan_view, "imagined paths from above, the choice in blue", INK, trails))
        title = f"{model.capabilities.model_id}: {task.instruction}".removesuffix(": ")
        yield compose(title, [tiles])
        starts, solved_for = step.transition.starts, (solved_for + 1) * int(step.transition.success[0] == 1)
        if solved_for > _STEPS_AFTER_SUCCESS:
            break
    ending = Tile(
        replace(step.situations, starts=starts).present_frames(view)[0],
        f"step {step.number}, {'solved' if solved_for else 'not solved'}",
        GOOD if solved_for else BAD,
    )
    yield compose(title, [[ending, *tiles[1:]]])


def render_video(
    env: str | Env,
    output: StrPath,
    kind: str = "episode",
    *,
    model: Any = None,
    planner: Planner | None = None,
    seed: int = 0,
    size: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Path:
    """Write an MP4 or a GIF, by the name of `output`. It needs no display and no system ffmpeg.

    Args:
        env: An id or an env that renders, has image observations or has a `draw_states` method.
        output: The file to write.
        kind: `"episode"`; `"branches"` from one state, side by side; `"prediction"`, the true futures above the
            model's; or `"planning"`, an episode with the imagined candidates drawn.
        model: Who predicts, or who steers. By default the oracle steers, or in an episode the task's own policy.
        planner: As in `evaluate_closed_loop`.
        seed: Decides the start.
        size: The side of each picture, in pixels.
        env_kwargs: Arguments for `gym.make`.
    """
    require_choice("kind of video", kind, KINDS)
    seeding.require_seed(seed)
    require_video_name(path := Path(output))
    require_writable_file(path)
    if kind == "prediction" and model is None:
        raise WamprobeError("a video of predictions needs a model")
    forks = kind in ("branches", "prediction")
    side = require_count("size", (300 if forks else 512) if size is None else size, 1080, 64)
    view = View((side, side))
    with closing(EnvHandle.of(env, env_kwargs)) as environment:
        if forks:
            frames, fps = _branch_frames(environment, model if kind == "prediction" else None, seed, view), 3
        else:
            frames = _episode_frames(environment, model, planner, seed, view, kind == "planning")
            fps = environment.env.metadata.get("render_fps", 10)
        write_video(path, frames, fps)
    return path

"""`render_video`."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from wamprobe_gym.core import seeding
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.planners import Planner
from wamprobe_gym.reports.video import require_video_name, write_video
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath, require_writable_file
from wamprobe_gym.studies.closed_loop.options import LoopOptions
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.goals.goals import SuiteChoice, is_goals, with_suite
from wamprobe_gym.studies.videos.episodes import episode_frames, failure_frames
from wamprobe_gym.studies.videos.forks import fork_frames
from wamprobe_gym.studies.videos.player import Player

KINDS = ("episode", "branches", "prediction", "planning", "failure")
_PAIRS = 10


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
    suite: SuiteChoice = None,
    horizon: int | None = None,
    steps: int | None = None,
    execute_prefix: int | None = None,
) -> Path:
    """Write an MP4 or a GIF, by the name of `output`. It needs no display and no system ffmpeg.

    Args:
        env: An id or an env that renders, has image observations or has a `draw_states` method.
        output: The file to write.
        kind: `"episode"`; `"branches"` from one state, side by side; `"prediction"`, those with the model's as a ghost;
            `"planning"`, an episode with the imagined candidates; or `"failure"`, one that the model fails beside
            the oracle's.
        model: Who predicts, or who steers. By default the oracle steers, or in an episode the task's own policy.
        planner: As in `diagnose`.
        seed: Decides the start.
        size: The side of each picture, in pixels.
        env_kwargs: Arguments for `gym.make`.
        suite: `"goals"`, `Goals` or their file. The goal is then shown too, and an episode's seed numbers its pair.
        horizon: The steps of a branch, or of a plan.
        steps: Of an episode, as in `diagnose`.
        execute_prefix: Likewise.
    """
    require_choice("kind of video", kind, KINDS)
    seeding.require_seed(seed)
    require_video_name(path := Path(output))
    require_writable_file(path)
    if kind in ("prediction", "failure") and model is None:
        raise WamprobeError(f"a video of the kind {kind!r} needs a model")
    forks = kind in ("branches", "prediction")
    side = require_count("size", (300 if forks else 512) if size is None else size, 1080, 64)
    if suite is not None and not is_goals(suite):
        raise WamprobeError(f"the suite of a video can only be 'goals', Goals or their file, not {suite!r}")
    with ExitStack() as stack:
        environment = stack.enter_context(closing(EnvHandle.of(env, env_kwargs)))
        environment = stack.enter_context(closing(with_suite(environment, suite, _PAIRS, seed)[0]))
        if forks:
            frames = fork_frames(environment, model if kind == "prediction" else None, seed, horizon, side)
        else:
            loop = LoopOptions.among(locals())
            player = stack.enter_context(closing(Player(environment, model, loop, side, plans=kind != "episode")))
            is_alone = kind != "failure"
            frames = (
                episode_frames(player, seed, planning=kind == "planning") if is_alone else failure_frames(player, seed)
            )
        write_video(path, frames)
    return path

"""`render_video`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from wamprobe_gym.core import seeding
from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.planners import Planner
from wamprobe_gym.reports.video import require_video_name, write_video
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath, require_writable_file
from wamprobe_gym.studies.env_handle import EnvHandle
from wamprobe_gym.studies.videos.episodes import episode_frames, failure_frames
from wamprobe_gym.studies.videos.forks import fork_frames

KINDS = ("episode", "branches", "prediction", "planning", "failure")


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
        kind: `"episode"`; `"branches"` from one state, side by side; `"prediction"`, those with the model's as a ghost;
            `"planning"`, an episode with the imagined candidates; or `"failure"`, one that the model fails beside
            the oracle's.
        model: Who predicts, or who steers. By default the oracle steers, or in an episode the task's own policy.
        planner: As in `diagnose`.
        seed: Decides the start.
        size: The side of each picture, in pixels.
        env_kwargs: Arguments for `gym.make`.
    """
    require_choice("kind of video", kind, KINDS)
    seeding.require_seed(seed)
    require_video_name(path := Path(output))
    require_writable_file(path)
    if kind in ("prediction", "failure") and model is None:
        raise WamprobeError(f"a video of the kind {kind!r} needs a model")
    forks = kind in ("branches", "prediction")
    side = require_count("size", (300 if forks else 512) if size is None else size, 1080, 64)
    with closing(EnvHandle.of(env, env_kwargs)) as environment:
        if forks:
            frames = fork_frames(environment, model if kind == "prediction" else None, seed, side)
        elif kind == "failure":
            frames = failure_frames(environment, model, planner, seed, side)
        else:
            frames = episode_frames(environment, model, planner, seed, side, planning=kind == "planning")
        write_video(path, frames)
    return path

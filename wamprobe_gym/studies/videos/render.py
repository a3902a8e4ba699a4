"""`render_video`."""

from contextlib import ExitStack, closing
from pathlib import Path

from wamprobe_gym.core.errors import WamprobeError, require_choice, require_count
from wamprobe_gym.core.model import Model
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.goals.goals import is_goals, with_suite
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.reports.video import require_video_name, write_video
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath, require_writable_file
from wamprobe_gym.studies.videos.episodes import episode_frames, failure_frames
from wamprobe_gym.studies.videos.forks import fork_frames
from wamprobe_gym.studies.videos.player import Player

KINDS = ("episode", "branches", "prediction", "planning", "failure")
_PAIRS = 10


@study(
    Topic.EPISODES | Topic.PLANNING,
    without=["episodes", "keep_trajectories", "cache_dir", "executor"],
    says={
        "planner": "By default as in `diagnose`.",
        "seed": "Decides the start. With goals, it is the number of the pair.",
        "suite": "`goals`, `Goals` or their file. The goal is then shown too.",
    },
)
def render_video(
    env: str | Env,
    output: StrPath,
    kind: str = "episode",
    *,
    model: Model | None = None,
    size: int | None = None,
    options: Options,
) -> Path:
    """Write an MP4 or a GIF, by the name of `output`. It needs no display and no system ffmpeg.

    Args:
        env: An id or an env that renders, has image observations or has a `draw_states` method.
        output: The file to write.
        kind: `"episode"`; `"branches"` from one state, side by side; `"prediction"`, those with the model's as a ghost;
            `"planning"`, an episode with the imagined candidates; or `"failure"`, one that the model fails beside
            the oracle's.
        model: Who predicts, or who steers. By default the oracle steers, or in an episode the task's own policy.
        size: The side of each picture, in pixels.
    """
    require_choice("kind of video", kind, KINDS)
    suite, seed = options.suite, options.seed
    require_video_name(path := Path(output))
    require_writable_file(path)
    if kind in ("prediction", "failure") and model is None:
        raise WamprobeError(f"a video of the kind {kind!r} needs a model")
    forks = kind in ("branches", "prediction")
    side = require_count("size", (300 if forks else 512) if size is None else size, 1080, 64)
    if suite is not None and not is_goals(suite):
        raise WamprobeError(f"the suite of a video can only be 'goals', Goals or their file, not {suite!r}")
    with ExitStack() as stack:
        environment = stack.enter_context(closing(options.environment(env)))
        environment = stack.enter_context(closing(with_suite(environment, suite, _PAIRS, seed)[0]))
        if forks:
            frames = fork_frames(environment, model if kind == "prediction" else None, options, side)
        else:
            player = stack.enter_context(closing(Player(environment, model, options, side, plans=kind != "episode")))
            is_alone = kind != "failure"
            frames = (
                episode_frames(player, seed, planning=kind == "planning") if is_alone else failure_frames(player, seed)
            )
        write_video(path, frames)
    return path

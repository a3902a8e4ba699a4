"""`record`: true futures for a suite of contexts."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from wamprobe_gym.core.arrays import leaves
from wamprobe_gym.core.errors import WamprobeError
from wamprobe_gym.core.model import ModelCapabilities, Policy
from wamprobe_gym.core.simulator import View
from wamprobe_gym.harness.declaring import Topic
from wamprobe_gym.harness.goals.goals import with_suite
from wamprobe_gym.harness.goals.suite import GOALS
from wamprobe_gym.harness.options import Options
from wamprobe_gym.harness.study import study
from wamprobe_gym.harness.workers import run_pieces
from wamprobe_gym.logs.branch_log import BranchLog, concatenate_logs, read_shards, write_piece
from wamprobe_gym.logs.reader import LogFolder
from wamprobe_gym.logs.writer import LogWriter, PieceReceipt, require_room_for_log
from wamprobe_gym.models.frames import view_of
from wamprobe_gym.recording.plan import PlanPiece, RecordingPlan
from wamprobe_gym.simulation.forking import LateNoise
from wamprobe_gym.snapshots.layers import Env
from wamprobe_gym.storage.atomic import StrPath
from wamprobe_gym.storage.cache import Cache, cache_key
from wamprobe_gym.storage.locking import locked

T = TypeVar("T")
MAX_BYTES_IN_MEMORY = 4 * 2**30


def _write_piece(
    plan: RecordingPlan, writer: LogWriter, cache: Cache | None, numbered: tuple[int, PlanPiece]
) -> PieceReceipt:
    number, piece = numbered
    done = writer.finished_piece(number)
    if done is not None and len(done.digests) == piece.rows.stop - piece.rows.start:
        return done
    return write_piece(writer, number, plan.record(piece, cache), plan.environment.simulator)


def stored_view(image_size: Sequence[int] | None, cameras: Sequence[str]) -> View | None:
    if image_size is None:
        if cameras:
            raise WamprobeError("cameras go with an image size")
        return None
    size: Any = image_size
    return view_of(ModelCapabilities("frames", image_size=size, cameras=tuple(cameras)))


def _minding_noise(work: Callable[[RecordingPlan], T], plan: RecordingPlan) -> T:
    try:
        return work(plan)
    except LateNoise:
        return work(plan.with_noise())


def write_log(plan: RecordingPlan, output: Path, view: View | None, options: Options) -> None:
    """Stream a log to disk. After an interruption, the same call keeps the pieces that were finished."""

    def write(plan: RecordingPlan) -> None:
        key = plan.key(to_resume=True)
        writer = LogWriter(output, view, key and cache_key(key, repr(view)))
        job = partial(_write_piece, plan, writer, options.cache)
        writer.finish(list(run_pieces(job, list(enumerate(plan.pieces())), options.executor)))

    with locked(output, wait=False):
        _minding_noise(write, plan)


def _gather(plan: RecordingPlan, options: Options) -> BranchLog:
    logs: list[BranchLog] = []
    for log in run_pieces(partial(plan.record, cache=options.cache), plan.pieces(), options.executor):
        size = log.all_states.nbytes + log.actions.nbytes + sum(a.nbytes for _, a in leaves(vars(log.starts)))
        if not logs and (total := size * plan.contexts // len(log)) > MAX_BYTES_IN_MEMORY:
            raise WamprobeError(
                f"{plan.contexts:,} contexts would take {total / 2**30:.0f} GB of memory, and the limit is "
                f"{MAX_BYTES_IN_MEMORY // 2**30}: give evaluate the env id, or use the record command; both stream"
            )
        logs.append(log)
    return concatenate_logs(logs)


@study(
    Topic.CONTEXTS,
    positional=("suite", "contexts", "seed"),
    says={"cache_dir": "Keep what a slow simulator recorded here, and reuse it."},
)
def record(
    env: str | Env,
    *,
    history: int | None = None,
    policy: Policy | None = None,
    fork_every: int | None = None,
    output: StrPath | None = None,
    image_size: tuple[int, int] | None = None,
    cameras: Sequence[str] = (),
    options: Options,
) -> BranchLog:
    """Fork an env at many contexts, and log what each candidate truly leads to.

    An env whose forks aren't exact is refused. In a random env each branch is drawn 64 times.

    Args:
        env: An id, or an env with its wrappers, which is reset and stepped in the process.
        history: Steps of history to keep: 4 by default, and at least the task's.
        policy: Take the contexts from this policy's episodes instead of a suite, or with `"goals"` the pairs: a
            function from an observation to an action, or an `ActionPredictorAdapter`.
        fork_every: Steps between the policy's contexts; by default the horizon.
        output: Also write the log to this folder, resuming an interrupted recording.
        image_size: Store frames of this (height, width) in `output`, for scoring with no simulator.
        cameras: The cameras of those frames.
    """
    suite, contexts, view = options.suite, options.contexts, stored_view(image_size, cameras)
    if policy is None and fork_every is not None:
        raise WamprobeError("fork_every needs a policy to play the episodes")
    if policy is not None and suite is not None and (suite != GOALS or fork_every is not None):
        raise WamprobeError("give a suite or a policy, not both: each decides the contexts")
    if view is not None and output is None:
        raise WamprobeError("image_size stores frames in an output folder; without one, frames are drawn on demand")
    if output is not None:
        require_room_for_log(Path(output))
    environment, suite = with_suite(options.environment(env), suite, contexts, options.seed, policy)
    followed = policy if suite is None else None
    plan = RecordingPlan.of(
        environment, suite if followed is None else "random", contexts, options.seed, options.horizon, history
    )
    with closing(plan.environment):
        plan = plan if followed is None else plan.along(followed, fork_every)
        plan.warn_if_slow()
        if output is None:
            log = _minding_noise(partial(_gather, options=options), plan)
        else:
            with locked(Path(output), wait=False):
                write_log(plan, Path(output), view, options)
                log = concatenate_logs(list(read_shards(LogFolder(Path(output), plan.environment.simulator.task))))
        keeps_env = not isinstance(env, str) or not log.origin.remakeable
        return replace(log, env=plan.environment.env if keeps_env else None)
